"""The commands, gathered into one program. It imports only the one that was asked for, so each starts quickly."""

import inspect
import pkgutil
from importlib import import_module
from typing import Annotated

import typer

import nodeproof
from nodeproof.cli import commands


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nodeproof {nodeproof.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Is this node, this cluster and this software fit to train on, and if not, which part is at fault?

    Start with `nodeproof check`. Exit status: 0 pass, 1 a fault was found, 2 bad usage or input, 3 incomplete.
    """


def build_app(wanted: str | None = None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    if wanted in names:
        names = [wanted]
    for name in names:
        command = import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:  # a summary that is given is wrapped, whereas one that Typer derives is cut short
            summary, _, _ = (inspect.getdoc(command) or "").partition("\n\n")
            app.command(name, short_help=summary)(command)
    return app
