"""A pytest plug-in that seeds each test and says how to repeat a failure. It does nothing until it is switched on.

pytest loads this file in every run, whatever its version. So it imports nothing else before it is needed.
"""

from __future__ import annotations

import pytest

_OLDEST_PYTEST = 7


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("nodeproof", "reproducible seeds (nodeproof)")
    group.addoption("--nodeproof-seed", metavar="random|N|off", help="seed Python, NumPy and torch for each test")
    group.addoption("--nodeproof-run-seed", metavar="N", help="repeat a run's random seeds and shared fixtures")
    group.addoption("--nodeproof-repeat", metavar="N", type=int, help="run each test N times, and count its failures")
    group.addoption("--nodeproof-seed-log", metavar="FILE", help="where each test's seed is written before it starts")
    parser.addini("nodeproof_seed", "the default of --nodeproof-seed")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "nodeproof_seed(seed): pin this test's seed")
    implied = any(config.getoption(name) is not None for name in ("nodeproof_repeat", "nodeproof_run_seed"))
    mode = config.getoption("nodeproof_seed") or config.getini("nodeproof_seed") or ("random" if implied else "off")
    if mode == "off" and implied:
        raise pytest.UsageError("--nodeproof-repeat and --nodeproof-run-seed need seeding, which is set to off")
    if mode == "off":
        return
    if getattr(pytest, "version_tuple", (0,))[0] < _OLDEST_PYTEST:
        raise pytest.UsageError(f"--nodeproof-seed needs pytest {_OLDEST_PYTEST} or later")
    from nodeproof.testing.seeder import start_seeding

    start_seeding(config, mode, plugin=__name__)


@pytest.fixture
def nodeproof_seed(request: pytest.FixtureRequest) -> int:
    """This test's seed, for generators of its own. While seeding is off, the pinned seed or 0."""
    from nodeproof.testing.seeder import seed_of

    return seed_of(request)
