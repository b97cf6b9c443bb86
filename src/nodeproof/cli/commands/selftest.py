import secrets
from typing import Annotated

import typer
from rich.table import Table

from nodeproof.cli.check_options import DeviceFlag
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.cli.signals import cancelled_by_signals
from nodeproof.records.selftest import SelfTest
from nodeproof.report.terminal.console import open_console, print_table, print_verdict
from nodeproof.runner.selftest import run_selftest


def command(
    device: DeviceFlag = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Repeat an earlier self-test.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Prove that the detectors fire, by injecting faults behind their backs."""
    with cancelled_by_signals() as cancel:
        outcome = run_selftest(device, secrets.randbits(32) if seed is None else seed, cancel.is_set)
    if as_json:
        print_json(outcome)
    else:
        _print(outcome)
    exit_with(outcome.verdict)


def _print(outcome: SelfTest) -> None:
    console = open_console()
    injected = sum(tally.injected for tally in outcome.faults)
    caught = sum(tally.caught for tally in outcome.faults)
    summary = f"{caught:,} of {injected:,} injected faults caught on {outcome.device}"
    if outcome.detail:
        summary += f"; it stopped because {outcome.detail}"
    print_verdict(console, outcome.verdict, summary)
    if outcome.faults:
        table = Table("fault", box=None, pad_edge=False)
        for heading in ("injected", "caught", "located"):
            table.add_column(heading, justify="right")
        for tally in outcome.faults:
            table.add_row(tally.kind, str(tally.injected), str(tally.caught), str(tally.located))
        print_table(console, table)
    alarms = f"False alarms: {outcome.false_alarms} in {outcome.clean_trials:,} clean trials"
    console.print(f"{alarms}. Seed {outcome.seed}, {outcome.seconds} s.")
