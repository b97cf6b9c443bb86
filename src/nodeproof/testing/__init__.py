"""Test numerical code without flaky tolerances."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nodeproof.numerics.compare import assert_close
    from nodeproof.numerics.effective import measure_precision
    from nodeproof.numerics.tf32 import tf32

__all__ = ["assert_close", "measure_precision", "tf32"]
_HOMES = {"assert_close": "compare", "measure_precision": "effective", "tf32": "tf32"}


def __getattr__(name: str) -> Any:
    # pytest imports this package for the plug-in in every run, before a conftest.py can set up NumPy's environment.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"nodeproof.numerics.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
