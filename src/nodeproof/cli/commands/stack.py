"""nodeproof stack"""

import re
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.catalog.dotted import Dotted
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.errors import InputError
from nodeproof.records.results import Verdict
from nodeproof.stack.answer import answer, supported
from nodeproof.stack.machines import Card, Machine, machines_of, parse_driver, parse_gpu
from nodeproof.stack.read.detect import read_stack
from nodeproof.stack.read.source import Choices
from nodeproof.stack.report import StackReport, stack_document, stack_text

_AS_VERDICT: dict[str, Verdict] = {"runs": "pass", "fails": "fail", "unknown": "incomplete"}
Several = list[str] | None


def command(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE",
            help="Requirements, a conda or project file, a Dockerfile, an image's name or details, a wheel or library, "
            "an environment's folder, or - for standard input. By default, the environment that nodeproof runs in.",
        ),
    ] = None,
    driver: Annotated[
        Several, typer.Option(metavar="VERSION", help="Such as 550.90.12. Repeat it, or use commas.")
    ] = None,
    gpu: Annotated[
        Several, typer.Option(metavar="MODEL", help="Such as H100 or 8.6. Repeat it, or use commas.")
    ] = None,
    fleet: Annotated[
        list[Path] | None, typer.Option(metavar="RESULTS", help="Saved runs, or a folder of them: judge their nodes.")
    ] = None,
    python: Annotated[str | None, typer.Option(metavar="X.Y", help="The Python version, for markers and pins.")] = None,
    extra: Annotated[Several, typer.Option(metavar="NAME", help="An extra or group of a project file.")] = None,
    build_arg: Annotated[Several, typer.Option(metavar="NAME=VALUE", help="An argument of a Dockerfile.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="STAGE", help="A Dockerfile's stage; by default the last.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Will this software run on that driver and GPU? By default, on this machine's.

    Exit status: 0 it runs, 1 it will not run, 2 bad input, 3 unknown.
    """
    if fleet and (driver or gpu):
        raise InputError("--fleet takes the drivers and GPUs from the saved runs, so leave out --driver and --gpu")
    choices = _choices(python, _split(extra), build_arg or [], target)
    # A text input is answered in half a second, so what it does not need is imported only where it is used.
    if file is None:
        from nodeproof.stack.local import this_environment

        stack = this_environment()
    else:
        stack = read_stack(file, choices)
    if fleet:
        from nodeproof.stack.fleet import read_fleet

        machines, without_gpu = read_fleet(fleet)
    else:
        machines, without_gpu = {machine: [] for machine in _machines(_split(driver), _split(gpu))}, []
    answers = [answer(stack, machine, nodes) for machine, nodes in machines.items()]
    report = StackReport(stack=stack, answers=answers, supports=supported(stack), without_gpu=without_gpu)
    if json:
        print_json(stack_document(report))
    else:
        print(stack_text(report))
    exit_with(_AS_VERDICT[report.worst.verdict])


def _split(values: Several) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]


def _choices(python: str | None, extras: list[str], build_args: list[str], stage: str | None) -> Choices:
    if python is not None and not re.fullmatch(r"[23]\.[0-9]{1,2}(\.[0-9]{1,3})?", python):
        raise InputError(f"--python takes a version such as 3.12, not {python!r}")
    if bad := [pair for pair in build_args if "=" not in pair]:
        raise InputError(f"--build-arg takes NAME=VALUE, not {bad[0]!r}")
    arguments = dict(pair.split("=", 1) for pair in build_args)
    return Choices(python=Dotted(python) if python else None, extras=tuple(extras), build_args=arguments, stage=stage)


def _machines(driver_names: list[str], gpu_names: list[str]) -> list[Machine]:
    """Every pair of the named drivers and GPUs. This machine supplies whichever was not named."""
    drivers, cards = list(map(parse_driver, driver_names)), list(map(parse_gpu, gpu_names))
    local = [Machine()]
    if not (drivers and cards):
        from nodeproof.runner.survey import survey_node

        local = machines_of(survey_node()) or local
    if not (drivers or cards):
        return local
    every_card: list[Card | None] = [*cards] or [machine.gpu for machine in local]
    every_driver: list[Dotted | None] = [*drivers] or [local[0].driver]
    return [Machine(driver, card) for card in every_card for driver in every_driver]
