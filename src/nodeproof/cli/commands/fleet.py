import secrets
import shlex
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, get_args

import typer

from nodeproof.cli import check_options as flags
from nodeproof.cli.fleet_input import AllFlag
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.cli.signals import cancelled_by_signals
from nodeproof.cli.state_folder import default_folder
from nodeproof.errors import InputError
from nodeproof.fleet.agent.connections import Reach
from nodeproof.fleet.coordinator import FleetObserver, run_fleet
from nodeproof.fleet.hosts.parse import find_hosts
from nodeproof.fleet.launchers.base import Launcher
from nodeproof.fleet.launchers.gridengine import GridEngineLauncher
from nodeproof.fleet.launchers.ray_cluster import ray_launcher
from nodeproof.fleet.launchers.slurm import slurm_launcher
from nodeproof.fleet.launchers.ssh import SshLauncher
from nodeproof.fleet.links.measure import LINK_TESTS
from nodeproof.fleet.store import FleetPlan, Scan, Store
from nodeproof.records.baseline import load_baseline
from nodeproof.records.versioned import save_versioned
from nodeproof.report.html import page
from nodeproof.report.terminal.fleet import show_diagnosis
from nodeproof.report.terminal.fleet_progress import FleetProgress, link_lines
from nodeproof.runner.options import parse_duration
from nodeproof.support.files import write_atomically
from nodeproof.support.text import printable

_SCANS: tuple[Scan, ...] = get_args(Scan)


def _flag(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help)


def command(
    hosts: Annotated[
        str | None, _flag("--hosts", "FILE_OR_LIST", "Over SSH: gpu[001-128], or a host file or inventory.")
    ] = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="On the nodes of this Slurm allocation, or of a new one.")
    ] = False,
    sge: Annotated[bool, typer.Option("--sge", help="On the hosts of this Grid Engine job.")] = False,
    ray: Annotated[str | None, _flag("--ray", "ADDRESS", "On a Ray cluster: its head's HOST:PORT, or auto.")] = None,
    slurm_args: Annotated[
        str | None, _flag("--slurm-args", "TEXT", "Ask salloc for a new allocation with these.")
    ] = None,
    ssh_config: Annotated[Path | None, _flag("--ssh-config", "FILE", "In place of ~/.ssh/config.")] = None,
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
) -> None:
    """Check many nodes and the network between them, and name the ones at fault."""
    if [hosts is not None, slurm or slurm_args is not None, sge, ray is not None].count(True) != 1:
        raise InputError("choose one of --hosts, --slurm, --sge and --ray")
    options = flags.options_from_flags(
        config=config, level=level, duration=duration, only=only, skip=skip, inject=inject, strict=strict, seed=seed
    )
    wanted = FleetPlan(
        nodes=[],
        options=options,
        scan=flags.choose("scan", links or "quick", _SCANS),
        link_tests=[flags.choose("link test", name.strip(), LINK_TESTS) for name in link_tests.split(",")]
        if link_tests
        else [],
        interface=interface,
    )
    reach = Reach(fanout=fanout, timeout=parse_duration(timeout), python=python, install=install)
    if reach.timeout < 3:
        raise InputError("--timeout must be 3 seconds or more")
    learnt = load_baseline(baseline) if baseline else None
    store = Store(out or _default_folder(resume))
    plan = _resumed(store, wanted) if resume else _begun(store, wanted)
    with _launcher(hosts, ssh_config, sge, ray, slurm_args) as launcher:
        plan.nodes = list(dict.fromkeys([*plan.nodes, *launcher.nodes]))
        with cancelled_by_signals() as cancel, FleetProgress() as shown:
            observer = FleetObserver(shown.stage, shown.working, shown.finished)
            assessment = run_fleet(
                launcher, plan, store, reach=reach, baseline=learnt, observer=observer, cancel=cancel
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


def _launcher(
    hosts: str | None, ssh_config: Path | None, sge: bool, ray: str | None, slurm_args: str | None
) -> AbstractContextManager[Launcher]:
    if hosts is not None:
        return nullcontext(SshLauncher(find_hosts(hosts), ssh_config))
    if ray is not None:
        return ray_launcher(ray)
    if sge:
        return nullcontext(GridEngineLauncher())
    try:
        return slurm_launcher(shlex.split(slurm_args or ""))
    except ValueError as error:
        raise InputError(f"--slurm-args cannot be split into words: {str(error).lower()}") from error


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
    # One seed for all: nodes that do the same work can be compared.
    return (
        replace(plan, options=replace(plan.options, seed=secrets.randbits(32))) if plan.options.seed is None else plan
    )


def _resumed(store: Store, wanted: FleetPlan) -> FleetPlan:
    """The saved plan holds. Its flags may be given again or left out, but not changed."""
    plan, plain = store.load_plan(), FleetPlan(nodes=[])
    for given, saved, default in ((wanted, plan, plain), (wanted.options, plan.options, plain.options)):
        for name, value in vars(given).items():
            if name != "options" and value not in (getattr(saved, name), getattr(default, name)):
                raise InputError(f"was begun with another setting of {name}. Leave it out to resume", store.folder)
    return plan
