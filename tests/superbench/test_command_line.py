"""The global flags, and `node info`."""

import json
import os
from pathlib import Path

import pytest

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


def test_node_info_reads_the_firmware_and_the_drives(sb, tmp_path, monkeypatch):
    disk = {"name": "nvme0n1", "size": "3.5T", "model": "M", "rota": False, "phy-sec": 512}
    programs = {
        "dmidecode": r"[ $2 = processor ] && printf '\tMax Speed: 3800 MHz\n' && exit; echo '# dmidecode 3.4'; exit 1",
        "lsblk": f"echo '{json.dumps({'blockdevices': [disk]})}'",
        "nvme": "echo '/dev/nvme0n1  /dev/ng0n1  S6  Drive 3.84TB  1    26.39  GB /   3.84  TB    512   B +  0 B  G5'",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    printed = sb("node", "info", "--output-dir", "o", "--query", "Storage.block_device[0].Nvme_usage").output
    saved = json.loads(Path("o/sys_info.json").read_text())
    assert printed == '"26.39 GB / 3.84 TB"\n'
    assert (saved["CPU"]["Max Speed"], saved["System"]["dmidecode"]) == ("3800 MHz", None)
