from typing import Any, NoReturn

import typer
from typer.core import TyperGroup


class _Untouched(TyperGroup):
    """Hands every word on. SuperBench's flags, such as `-sr FILE` and `-C a=1 b=2`, follow argparse's grammar."""

    def parse_args(self, ctx: Any, args: list[str]) -> NoReturn:
        from nodeproof.cli.signals import cancelled_by_signals
        from nodeproof.superbench.command_line import main

        raise typer.Exit(main(args, cancelled_by_signals))


command = typer.Typer(cls=_Untouched, help="SuperBench's command line: put `nodeproof` before `sb`.")
