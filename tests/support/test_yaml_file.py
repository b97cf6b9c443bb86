from pathlib import Path

import msgspec
import pytest

from nodeproof.errors import InputError
from nodeproof.support.yaml_file import YamlLimits, at, parse_yaml, parse_yaml_nodes, read_yaml

PATH = Path("file.yaml")


@pytest.mark.parametrize("parse", [parse_yaml, parse_yaml_nodes])
@pytest.mark.parametrize(
    ("text", "depth", "values"), [("[[1, 2]]", 2, 4), ("a: &a [1]\nb: [*a, *a]", 3, 8), ("a: [[]]", 3, 3)]
)
def test_the_limits_are_exact_and_count_aliases_in_full(parse, text, depth, values):
    parse(text, PATH, YamlLimits(depth, values))
    for limits in (YamlLimits(depth - 1, values), YamlLimits(depth, values - 1)):
        with pytest.raises(InputError, match="limit"):
            parse(text, PATH, limits)


@pytest.mark.parametrize("text", ["a: !!bool maybe", "a: !!int ''", "a: !!timestamp x", "a: 2027-13-01", "? [a]\n: 1"])
def test_a_value_that_cannot_be_built_is_bad_input(text):
    with pytest.raises(InputError) as raised:
        parse_yaml(text, PATH)
    assert raised.value.path == PATH


@pytest.mark.parametrize(("key", "line"), [(("a", "b"), 2), (("c", "b"), 4), (("absent",), None)])
def test_an_error_gets_the_line_of_its_key_or_of_the_nearest_parent(key, line):
    document = parse_yaml("a: &a\n  b: 1\n\nc: {<<: *a}", PATH)
    with pytest.raises(InputError) as raised, document.at(*key, subject="entry"):
        msgspec.convert({"b": "x"}, dict[str, int])
    assert (raised.value.path, raised.value.line) == (PATH, line) and raised.value.cause.startswith("entry: ")


def test_an_error_in_another_file_keeps_its_own_place():
    with pytest.raises(InputError) as raised, at(PATH, 1):
        raise InputError("is empty", "other", 7)
    assert (raised.value.path, raised.value.line) == ("other", 7)


def test_a_file_pasted_with_its_markdown_fences_keeps_its_line_numbers(tmp_path):
    (tmp_path / "pasted").write_text("```yaml\na: 1\n```\n")
    document = read_yaml(tmp_path / "pasted")
    assert (document.content, document.lines) == ({"a": 1}, {("a",): 2})


def test_a_byte_that_is_not_utf8_is_refused_in_a_value_but_not_in_a_comment(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes("# café\npath: /data\n".encode("cp1252"))
    assert read_yaml(path).content == {"path": "/data"}
    path.write_bytes("size: 1\npath: /café\n".encode("cp1252"))
    with pytest.raises(InputError, match="not UTF-8") as refused:
        read_yaml(path)
    assert refused.value.line == 2
