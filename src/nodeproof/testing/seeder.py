"""The pytest plug-in's work, once it is switched on.

One run seed decides everything: the seed of each test, and that of what tests share (a module's import, a fixture of
wide scope). So xdist's workers agree, and the controller knows the seed of a test whose worker died.

The wrappers are of pluggy's old style, which is the only one that every pytest 7 has.
"""

from __future__ import annotations

import os
import random
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from nodeproof.testing.seeds import SEEDS, Generators, derive

MARK = "nodeproof_seed"
SEEDER = "nodeproof-seeder"
REPETITION = "_nodeproof_repetition"


def start_seeding(config: pytest.Config, mode: str, plugin: str) -> None:
    """`plugin` is the name by which `-p` loads it."""
    fixed = None if mode == "random" else _seed(mode, "--nodeproof-seed takes random, off or")
    config.pluginmanager.register(Seeder(config, fixed, plugin), SEEDER)


def seed_of(request: pytest.FixtureRequest) -> int:
    seeder = request.config.pluginmanager.get_plugin(SEEDER)
    return int(seeder.current) if seeder else _pinned(request.node) or 0


def _seed(value: object, complaint: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", str(value)) or int(str(value)) >= SEEDS:
        raise pytest.UsageError(f"{complaint} a whole number from 0 to {SEEDS - 1}, not {value!r}")
    return int(str(value))


def _pinned(item: pytest.Item) -> int | None:
    if (mark := item.get_closest_marker(MARK)) is None:
        return None
    given = (*mark.args, *mark.kwargs.values())
    return _seed(given[0] if len(given) == 1 else given, f"{item.nodeid}: the mark {MARK} takes")


def _without_group(nodeid: str) -> str:
    """xdist's loadgroup appends "@group", which selects nothing on a command line."""
    return re.sub(r"@[^\]:/]*$", "", nodeid)


class Seeder:
    """The hooks that exist only while seeding is on."""

    def __init__(self, config: pytest.Config, fixed: int | None, plugin: str) -> None:
        self.plugin = plugin
        self.config = config
        self.fixed = fixed
        repeat = config.getoption("nodeproof_repeat")
        run_seed = config.getoption("nodeproof_run_seed")
        if repeat is not None and repeat < 1:
            raise pytest.UsageError(f"--nodeproof-repeat takes a whole number from 1 up, not {repeat}")
        self.repeat: int = repeat or 1
        self.log: str | None = None
        if hasattr(config, "workerinput"):
            self.run_seed, self.log = config.workerinput[SEEDER]
        elif run_seed is not None:
            self.run_seed = _seed(run_seed, "--nodeproof-run-seed takes")
        else:
            self.run_seed = random.SystemRandom().randrange(SEEDS) if fixed is None else fixed
        self.current: int = self.run_seed
        self.commands: dict[str, str] = {}  # by the node id of a test that failed
        self.repetitions: dict[str, set[str]] = defaultdict(set)  # the node ids that ran, by the test that they repeat
        self.generators = Generators()
        sys.meta_path.insert(0, self.generators)
        config.add_cleanup(lambda: sys.meta_path.remove(self.generators))

    def seed_for(self, nodeid: str) -> int:
        return derive(self.run_seed, _without_group(nodeid)) if self.fixed is None else self.fixed

    def command(self, test: str, seed: int) -> str:
        words = [sys.executable, "-m", "pytest", _without_group(test), f"--nodeproof-seed={seed}"]
        if seed != self.run_seed:
            words.append(f"--nodeproof-run-seed={self.run_seed}")
        if self.repeat > 1:
            words.append(f"--nodeproof-repeat={self.repeat}")
        if any(str(argument).endswith(self.plugin) for argument in self.config.invocation_params.args):
            words += ["-p", self.plugin]
        return shlex.join(words)

    def command_for(self, item: pytest.Item) -> str:
        path = os.path.relpath(item.path, self.config.invocation_params.dir)
        return self.command("::".join([path, *item.nodeid.split("::", 1)[1:]]), self.current)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_sessionstart(self) -> Generator[None, Any, None]:
        if hasattr(self.config, "workerinput"):
            yield
            return
        self._start_log()  # before xdist starts its workers
        if (yield).excinfo:
            return
        if terminal := self.config.pluginmanager.get_plugin("terminalreporter"):  # even under -q: a crash may follow
            where = f"; each test's seed goes to {self.log}" if self.log else ""
            terminal.write_line(f"nodeproof: --nodeproof-run-seed={self.run_seed}{where}")
            terminal.flush()

    def _start_log(self) -> None:
        if asked := self.config.getoption("nodeproof_seed_log"):
            path = self.config.invocation_params.dir / asked
            try:
                path.open("a").close()
            except OSError as error:
                raise pytest.UsageError(f"--nodeproof-seed-log: cannot write {path}: {error.strerror}") from None
            self.log = str(path)
        elif hasattr(self.config, "cache"):
            with suppress(OSError):  # in a read-only checkout the run seed has to do
                path = self.config.cache.mkdir("nodeproof") / "seeds.log"
                path.write_bytes(b"")
                self.log = str(path)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[SEEDER] = (self.run_seed, self.log)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self.generators.seed(derive(self.run_seed, collector.nodeid))

    @pytest.fixture
    def _nodeproof_repetition(self) -> None:
        """Something to parametrize."""

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if self.repeat > 1:
            metafunc.fixturenames.append(REPETITION)
            metafunc.parametrize(REPETITION, range(self.repeat), indirect=True, ids=lambda n: f"repeat{n + 1}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, object, None]:
        pinned = _pinned(item)
        self.current = self.seed_for(item.nodeid) if pinned is None else pinned
        item.user_properties.append((MARK, self.current))
        if self.log:
            with suppress(OSError), Path(self.log).open("ab") as log:  # a test may have cleared the cache
                log.write(os.fsencode(self.command_for(item) + "\n"))
        self.generators.seed(self.current)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, None]:
        if fixturedef.scope == "function":
            yield
            return
        # A shared fixture must not depend on which test happened to need it first, nor that test on the fixture.
        name = f"{fixturedef.argname} in {Path(fixturedef.baseid).name}"
        self.generators.seed(derive(self.run_seed, name))
        yield
        self.generators.seed(self.current)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield
        if not outcome.excinfo and (report := outcome.get_result()).failed:
            report.nodeproof_command = self.command_for(item)  # xdist carries a report's attributes

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: Any, report: Any) -> None:
        test = str(self.config.cwd_relative_nodeid(crashitem))
        report.nodeproof_command = self.command(test, self.seed_for(crashitem))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and (command := getattr(report, "nodeproof_command", None)):
            self.commands[report.nodeid] = command
        if self.repeat > 1 and (report.failed or (report.when == "call" and report.passed)):
            test = re.sub(r"\[repeat\d+\]$|-repeat\d+(?=\]$)", "", _without_group(report.nodeid))
            self.repetitions[test].add(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.commands:
            terminalreporter.section("to repeat a failure")
            for command in self.commands.values():
                terminalreporter.write_line(command)
        if self.repetitions:
            terminalreporter.section("failures in repeated runs")
            for test, runs in sorted(self.repetitions.items()):
                if failed := len(runs & self.commands.keys()):
                    terminalreporter.write_line(f"{test}: {failed} of {len(runs)} failed ({failed / len(runs):.1%})")
            steady = sum(runs.isdisjoint(self.commands) for runs in self.repetitions.values())
            terminalreporter.write_line(f"{steady} of {len(self.repetitions)} tests never failed")
