"""The global flags."""

import pytest
from helpers.commandline import nodeproof

from nodeproof.superbench.printing import formatted

LIST = ("benchmark", "list", "-n", "gpu-[bs]")


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ([], '[\n  "gpu-burn",\n  "gpu-stream"\n]\n'),
        (["-o", "YAML"], "- gpu-burn\n- gpu-stream\n"),
        (["--output", "table"], "Result\n----------\ngpu-burn\ngpu-stream\n"),
        (["-o", "none"], ""),
        (["--query", "length(@)"], "2\n"),
        (["--query", "[?contains(@, 'stream')]", "-o", "tsv"], "gpu-stream\n"),
        (["--query", "[].{name: @, letters: length(@)}", "-o", "tsv"], "gpu-burn\t8\ngpu-stream\t10\n"),
    ],
)
def test_output_and_query_stand_before_or_after_the_command(sb, flags, printed):
    assert sb(*LIST, *flags).output == sb(*flags, *LIST).output == printed


def test_maps_in_tables_and_fields():
    value = {"b": 1, "a": "x", "c": {"d": 1}, "e": [1, 2]}
    assert formatted(value, "table", None) == "A    B\n---  ---\nx    1\n"
    assert formatted(value, "tsv", None) == "x\t1\t\t2\n"
    assert formatted(value, "json", "absent") == "null\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*LIST, "--query", "[0"], "--query is not valid"),
        ([*LIST, "--query", "abs(@)"], "--query is not valid"),
        ([*LIST, "--query", "{all: @}", "-o", "table"], "cannot show nested values"),
        ([*LIST, "-o", "xml"], "invalid choice"),
        (["--host-password", "s3cret", "run"], "unknown command"),
        (["run", "--host=s3cret"], "--host could match"),
    ],
)
def test_bad_usage_is_named_without_a_password(sb, words, message):
    ended = sb(*words)
    assert ended.status == 2 and message in ended.errors and "s3cret" not in ended.errors + ended.output


def test_a_group_alone_lists_its_commands(sb):
    assert "generate-baseline" in sb("result").output and sb().status == 0


@pytest.mark.slow
@pytest.mark.parametrize("words", [["version"], ["benchmark", "list"], ["result", "summary", "--help"]])
def test_only_the_commands_that_read_a_config_import_omegaconf(words):
    ended = nodeproof("sb", *words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert ended.returncode == 0 and "nodeproof.superbench" in ended.stderr and "omegaconf" not in ended.stderr
