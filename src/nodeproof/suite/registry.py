"""Find the checks: our own modules, and other packages' entry points. None of this imports torch."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from nodeproof import suite
from nodeproof.checks.spec import Check
from nodeproof.errors import InputError, unknown_name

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
        checks[check.name] = check
    return {check.name: check for check in sorted(checks.values(), key=lambda c: (c.stage, c.order, c.name))}


def find_check(name: str) -> Check[Any]:
    if name not in all_checks():
        raise InputError(unknown_name("check", name, all_checks()))
    return all_checks()[name]
