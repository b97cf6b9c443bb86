from typing import Annotated

import typer

from nodeproof.cli.listing import listing, print_listing, reference_page
from nodeproof.cli.output import JsonFlag, print_json
from nodeproof.report.terminal.console import open_console
from nodeproof.suite.registry import all_checks


def command(
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """The checks, with their settings and metrics."""
    checks = list(all_checks().values())
    if as_json:
        print_json(listing(checks))
    elif markdown:
        print(reference_page(checks), end="")
    else:
        print_listing(open_console(), checks)
