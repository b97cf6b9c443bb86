import sys
from pathlib import Path

from nodeproof.cli import check_options as flags
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.cli.signals import cancelled_by_signals
from nodeproof.errors import InputError
from nodeproof.records.baseline import load_baseline
from nodeproof.report.terminal.console import open_console
from nodeproof.report.terminal.progress import Progress
from nodeproof.report.terminal.run import print_run
from nodeproof.runner.supervisor import Observer, run_node, run_path
from nodeproof.support.state_folder import default_folder


def command(
    level: flags.LevelFlag = None,
    duration: flags.DurationFlag = None,
    only: flags.OnlyFlag = None,
    skip: flags.SkipFlag = None,
    config: flags.ConfigFlag = None,
    out: flags.OutFlag = None,
    baseline: flags.BaselineFlag = None,
    inject: flags.InjectFlag = None,
    strict: flags.StrictFlag = False,
    seed: flags.SeedFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Is this node fit to train on?"""
    options = flags.options_from_flags(
        config=config, level=level, duration=duration, only=only, skip=skip, inject=inject, strict=strict, seed=seed
    )
    learnt = load_baseline(baseline) if baseline else None
    folder = out or _default_folder()
    with cancelled_by_signals() as cancel, Progress() as shown:
        observer = Observer(shown.planned, shown.progress, shown.finished)
        run = run_node(options, folder, observer=observer, cancel=cancel, baseline=learnt)
    if as_json:
        print_json(run)
    else:
        print_run(open_console(), run, folder and run_path(run, folder))
    exit_with(run.verdict)


def _default_folder() -> Path | None:
    try:
        return default_folder()
    except InputError as error:  # a read-only container still deserves its verdict
        print(f"nodeproof: this run is not saved, as {error}", file=sys.stderr)
        return None
