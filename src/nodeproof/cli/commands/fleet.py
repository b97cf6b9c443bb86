import secrets
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from nodeproof.cli import check_options as flags
from nodeproof.cli.fleet_input import AllFlag
from nodeproof.cli.launcher_options import given_flags, with_launcher_options
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.cli.signals import cancelled_by_signals
from nodeproof.errors import InputError
from nodeproof.fleet.agent.connections import ConnectionOptions
from nodeproof.fleet.coordinator import FleetObserver, run_fleet
from nodeproof.fleet.launchers.table import choose_launcher
from nodeproof.fleet.links.measure import LINK_TESTS
from nodeproof.fleet.store import FleetPlan, Scan, Store
from nodeproof.records.baseline import load_baseline
from nodeproof.records.versioned import save_versioned
from nodeproof.report.html import page
from nodeproof.report.terminal.fleet import show_diagnosis
from nodeproof.report.terminal.fleet_progress import FleetProgress, link_lines
from nodeproof.runner.options import parse_duration
from nodeproof.support.files import write_atomically
from nodeproof.support.state_folder import default_folder
from nodeproof.support.text import printable

_SCANS: tuple[Scan, ...] = get_args(Scan)


def _flag(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help)


@with_launcher_options
def command(
    install: Annotated[
        bool, typer.Option("--install", help="Put this version in the user's home on each node.")
    ] = False,
    python: Annotated[str | None, _flag("--python", "PATH", "The interpreter on the nodes.")] = None,
    fanout: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Nodes at once. Default: 256; on Ray, 10000.")
    ] = None,
    timeout: Annotated[str, _flag("--timeout", "TIME", "Give up on a node that is silent for this long.")] = "60s",
    links: Annotated[
        str | None, _flag("--links", "SCAN", "quick (3 rounds, the default), full (every pair) or none.")
    ] = None,
    link_tests: Annotated[
        str | None, _flag("--link-tests", "NAME,...", "Of tcp, rdma and collectives. Default: all that suit the nodes.")
    ] = None,
    interface: Annotated[
        str | None, _flag("--interface", "NAME", "Test links on this interface, or network as in 10.1.0.0/16.")
    ] = None,
    level: flags.LevelFlag = None,
    duration: flags.DurationFlag = None,
    only: flags.OnlyFlag = None,
    skip: flags.SkipFlag = None,
    config: flags.ConfigFlag = None,
    baseline: flags.BaselineFlag = None,
    inject: flags.InjectFlag = None,
    strict: flags.StrictFlag = False,
    seed: flags.SeedFlag = None,
    out: Annotated[
        Path | None, _flag("--out", "DIR", "Where to save. Default: under ~/.local/state/nodeproof/fleets.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the run in --out, or else the latest.")] = False,
    everything: AllFlag = False,
    as_json: JsonFlag = False,
    **launcher_options: Any,
) -> None:
    """Check many nodes and the network between them, and name the ones at fault."""
    open_launcher = choose_launcher(given_flags(launcher_options))
    options = flags.options_from_flags(
        config=config, level=level, duration=duration, only=only, skip=skip, inject=inject, strict=strict, seed=seed
    )
    named_tests = link_tests.split(",") if link_tests else []
    wanted = FleetPlan(
        nodes=[],
        options=options,
        scan=flags.choose("scan", links or "quick", _SCANS),
        link_tests=[flags.choose("link test", name.strip(), LINK_TESTS) for name in named_tests],
        interface=interface,
    )
    connection_options = ConnectionOptions(
        fanout=fanout, timeout=parse_duration(timeout), python=python, install=install
    )
    if connection_options.timeout < 3:
        raise InputError("--timeout must be 3 seconds or more")
    learnt = load_baseline(baseline) if baseline else None
    store = Store(out or _default_folder(resume))
    plan = _resumed(store, wanted) if resume else _begun(store, wanted)
    with open_launcher() as launcher:
        plan.nodes = list(dict.fromkeys([*plan.nodes, *launcher.nodes]))
        with cancelled_by_signals() as cancel, FleetProgress() as shown:
            observer = FleetObserver(shown.stage, shown.working, shown.finished)
            assessment = run_fleet(
                launcher,
                plan,
                store,
                connection_options=connection_options,
                baseline=learnt,
                observer=observer,
                cancel=cancel,
            )
    save_versioned(assessment.diagnosis, store.folder / "diagnosis.json")
    write_atomically(store.folder / "report.html", page.render(assessment))
    if as_json:
        print_json(assessment.diagnosis)
    else:
        show_diagnosis(assessment.diagnosis, everything)
        saved = printable(f"Saved in {store.folder}, with report.html")
        typer.echo("\n".join([*link_lines(assessment.links), "", saved]))
    exit_with(assessment.diagnosis.verdict)


def _default_folder(resume: bool) -> Path:
    fleets = default_folder().with_name("fleets")
    if not resume:
        return fleets / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3]
    if (latest := max(fleets.glob("*/fleet.json"), default=None)) is None:
        raise InputError("holds no run to resume. Name its folder with --out", fleets)
    return latest.parent


def _begun(store: Store, plan: FleetPlan) -> FleetPlan:
    if store.plan_path.exists() or store.runs.exists():
        raise InputError("already holds a run. Add --resume to finish it, or choose another folder", store.folder)
    if plan.options.seed is not None:
        return plan
    # One seed for all: nodes that do the same work can be compared.
    return replace(plan, options=replace(plan.options, seed=secrets.randbits(32)))


def _resumed(store: Store, wanted: FleetPlan) -> FleetPlan:
    """The saved plan holds. Its flags may be given again or left out, but not changed."""
    plan = store.load_plan()
    plain = FleetPlan(nodes=[])
    for given, saved, default in ((wanted, plan, plain), (wanted.options, plan.options, plain.options)):
        for name, value in vars(given).items():
            if name != "options" and value not in (getattr(saved, name), getattr(default, name)):
                raise InputError(f"was begun with another setting of {name}. Leave it out to resume", store.folder)
    return plan
