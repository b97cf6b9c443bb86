"""SB_MICRO_PATH, whose `bin` and `lib` go first on the search paths."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def search_paths(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that change."""
    changed = {}
    if micro := environment.get("SB_MICRO_PATH"):
        for name, first in (("PATH", f"{micro}/bin"), ("LD_LIBRARY_PATH", f"{micro}/lib")):
            others = [folder for folder in environment.get(name, "").split(os.pathsep) if folder not in ("", first)]
            changed[name] = os.pathsep.join([first, *others])
    return changed


@contextmanager
def own_search_paths() -> Iterator[None]:
    changed = search_paths(os.environ)
    earlier = {name: os.environ[name] for name in changed if name in os.environ}
    os.environ.update(changed)
    try:
        yield
    finally:
        for name in changed:
            del os.environ[name]
        os.environ.update(earlier)
