"""Overrides and references, and what stays the shell's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from nodeproof.errors import InputError
from nodeproof.superbench.config.load import load_config
from nodeproof.superbench.config.tree import ConfigTree, escaped

CONTENT = {"number": 1, "sizes": {"n": 1, "k": 2}, "shared": "${sizes}", "modes": [{"n": 1}], "a:b": {"n": 1}}


def resolved(text):
    return ConfigTree({"number": 1, "text": text}).resolved("text")


def overridden(*assignments, content=CONTENT):
    tree = ConfigTree(content)
    for assignment in assignments:
        tree.override(assignment)
    return tree.resolved()


@pytest.mark.parametrize(
    "assignment",
    ["number=1e3", "shared.n=3", "shared={n: 3}", "a:b.n=[x:y]", "number.n=1", "sizes=", "sizes.n=${number}"],
)
def test_an_override_gives_what_superbenchs_own_calls_give(assignment):
    merged = OmegaConf.merge(OmegaConf.create(CONTENT), OmegaConf.from_dotlist([assignment]))
    assert overridden(assignment) == OmegaConf.to_container(merged, resolve=True)


@pytest.mark.parametrize("key", ["copy.0.n", "copy[0].n"])
def test_an_override_reaches_into_a_list_behind_a_reference(key):
    content = overridden(f"{key}=4", content=CONTENT | {"copy": "${modes}"})
    assert (content["copy"], content["modes"]) == ([{"n": 4}], [{"n": 1}])


@pytest.mark.parametrize(
    "assignment",
    [
        "modes.5.n=s3cret",
        "modes.x=s3cret",
        "sizes=[s3cret]",
        "number=[s3cret",
        "number=*s3cret",
        "number=!!set {s3cret}",
    ],
)
def test_a_bad_override_is_named_without_its_value(assignment):
    with pytest.raises(InputError) as raised:
        overridden(assignment)
    assert assignment.partition("=")[0] in str(raised.value) and "s3cret" not in str(raised.value)


@pytest.mark.parametrize("text", ["$HOME $(({proc_rank}/2))", "${{HOME}}", r"\${{HOME}}", "a ${", "???", "a\\b\\"])
def test_the_shells_text_is_left_alone(text):
    assert resolved(text) == overridden(f"number='{text}'")["number"] == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\${HOME} ${number}", "${HOME} 1"),
        (r"\\${HOME}", r"\${HOME}"),
        ("${A:-${number}}", "${A:-1}"),
        ("${oc.env:NODEPROOF_NOT_SET,none}", "none"),
    ],
)
def test_references_beside_the_shells_text(text, expected):
    assert resolved(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "${oc.env:NOPE,${oc.env:SECRET}}",
        "a ${oc.env:NOPE,'b ${oc.env:NOPE,${oc.env:SECRET}}'} c",
        "${oc.env:${var.name}}",
        "${oc.env:${oc.env:NOPE,${var.name}}}",
        "${oc.env:NOPE,${var.awkward}}",
        "${oc.env:NOPE,${var.nothing}}",
        "${oc.env:NOPE,'{rank}'}",
        "${oc.decode:${oc.env:SECRET}}",
        "${oc.decode:${var.secret}}",
        "${oc.decode:'[${oc.env:SECRET}, 2]'}",
        "${oc.decode:'{a: ${var.name}}'}",
        "${oc.select:var.absent,${oc.env:SECRET}}",
        "${oc.select:var.${oc.env:WHICH},0}",
        "${var.${oc.env:WHICH}}",
        "${var[${var.which}]}",
    ],
)
def test_nested_references_give_what_omegaconf_gives_and_save_no_secret(monkeypatch, text):
    monkeypatch.setenv("SECRET", "987654321")
    monkeypatch.setenv("WHICH", "secret")
    var = {"name": "SECRET", "secret": "${oc.env:SECRET}", "which": "name", "awkward": "it's, {a} \\", "nothing": None}
    content = {"var": var, "text": text}
    expected = OmegaConf.to_container(OmegaConf.create(content), resolve=True)["text"]
    saved = escaped(ConfigTree(content).savable("text"))
    assert ConfigTree(content).resolved("text") == resolved(saved) == expected
    assert "987654321" not in str(saved)


@pytest.mark.parametrize("text", ["${oc.env:A,${B}}", "${a.${b}}", "${${a}}", r"\${oc.env:A,\${B}}"])
def test_text_that_looks_like_nested_references_is_saved_as_text(text):
    assert resolved(escaped(text)) == text


@pytest.mark.parametrize("text", ["${HOME}", "${A:-1}", "${A// /_}", "${}"])
def test_a_shell_variable_that_is_not_escaped_stops_only_an_enabled_entry(tmp_path, text):
    entries = f"    good: {{enable: true}}\n    bad: {{modes: [{{prefix: '{text}'}}]}}\n"
    (path := tmp_path / "config.yaml").write_text(f"superbench:\n  benchmarks:\n{entries}")
    assert [entry.name for entry in load_config(path, []).enabled] == ["good"]
    with pytest.raises(InputError, match=r"line 4: bad: .* write \\\$\{NAME\}"):
        load_config(path, ["superbench.benchmarks.bad.enable=true"])


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["${", "$", "{", "}", "\\", "number", " "]), max_size=8).map("".join))
def test_a_saved_config_gives_the_same_text_again(text):
    assert resolved(escaped(text)) == text


@pytest.mark.slow
@pytest.mark.parametrize("seed", ["", 1000 * "x"], ids=["empty", "long"])
@pytest.mark.parametrize("repeated", [lambda text: 10 * text, lambda text: 10 * [text]], ids=["texts", "lists"])
def test_references_cannot_expand_without_limit(seed, repeated):
    content = {"v0": seed} | {f"v{n + 1}": repeated(f"${{v{n}}}") for n in range(12)}
    with pytest.raises(InputError, match="beyond the limit"):
        ConfigTree(content).resolved("v12")


@pytest.mark.parametrize("content", [{"a": "${b}", "b": "${a}"}, {"a": {"x": "${b}"}, "b": {"x": "${a}"}}])
def test_a_circle_of_references_is_refused(content):
    with pytest.raises(InputError):
        ConfigTree(content).resolved("a")


@pytest.mark.slow
def test_a_file_may_hold_thousands_of_plain_references():
    assert ConfigTree({"number": 1, "many": 2500 * ["${number}"]}).resolved("many") == 2500 * [1]
