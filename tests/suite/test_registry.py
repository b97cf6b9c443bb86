from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest

from nodeproof.checks.spec import Check, Metric
from nodeproof.errors import InputError
from nodeproof.suite import registry


def checks_with(monkeypatch, metric):
    check = Check(
        name="site.x", summary="x", run=print, settings=make_dataclass("S", []), metrics=(metric,), scope="gpu"
    )
    entry = SimpleNamespace(name="x", value="site:CHECK", load=lambda: check)
    monkeypatch.setattr(registry, "entry_points", lambda group: [entry])
    return registry.all_checks.__wrapped__()


def test_a_plug_in_may_name_a_figure_of_the_catalogue(monkeypatch):
    assert "site.x" in checks_with(monkeypatch, Metric("w", "GB/s", area="memory", reference="memory-copy"))


@pytest.mark.parametrize("declared", [{"area": "memroy"}, {"role": "sped"}, {"reference": "memory-cpy"}])
def test_a_misspelt_declaration_is_named(monkeypatch, declared):
    with pytest.raises(InputError, match="Did you mean"):
        checks_with(monkeypatch, Metric("w", "GB/s", **declared))
