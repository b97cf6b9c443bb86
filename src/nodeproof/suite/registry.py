"""Find the checks: our own modules, and other packages' entry points. None of this imports torch."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, get_args

from nodeproof import suite
from nodeproof.catalog.references import references
from nodeproof.checks.spec import Check
from nodeproof.errors import InputError, unknown_name
from nodeproof.records.metrics import Area, Direction, Role

ENTRY_POINT_GROUP = "nodeproof.checks"


def _own_checks() -> list[Check[Any]]:
    """Each module in a folder of this package is one check."""
    modules = pkgutil.walk_packages(suite.__path__, f"{suite.__name__}.")
    return [import_module(module.name).CHECK for module in modules if not module.ispkg and module.name != __name__]


@cache
def all_checks() -> dict[str, Check[Any]]:
    """Every check by name, in the order in which they run."""
    checks = {check.name: check for check in _own_checks()}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            check = entry.load()
        except Exception as error:
            raise InputError(f"the plug-in check {entry.value} cannot be loaded: {error!r}") from error
        if not isinstance(check, Check) or check.name in checks:
            raise InputError(f"the plug-in {entry.value} must be a Check with a name of its own")
        _check_metrics(check, entry.value)
        checks[check.name] = check
    return {check.name: check for check in sorted(checks.values(), key=lambda c: (c.stage, c.order, c.name))}


def _check_metrics(check: Check[Any], source: str) -> None:
    """A misspelt declaration would leave the figure unjudged, with nothing to show it."""
    for metric in check.metrics:
        declarations = (
            ("direction", metric.better, get_args(Direction)),
            ("area", metric.area, get_args(Area)),
            ("role", metric.role, get_args(Role)),
            ("reference", metric.reference, references()),
        )
        for kind, declared, known in declarations:
            if declared is not None and declared not in known:
                raise InputError(f"the metric {metric.name} of {source} has an {unknown_name(kind, declared, known)}")


def find_check(name: str) -> Check[Any]:
    if name not in all_checks():
        raise InputError(unknown_name("check", name, all_checks()))
    return all_checks()[name]
