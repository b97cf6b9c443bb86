from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from nodeproof.cli.fleet_input import GpuOption, ResultPaths, read_table, refuse_overwrite
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.judge.fleet.baseline import learn_baseline
from nodeproof.records.baseline import save_baseline
from nodeproof.records.results import verdict_of
from nodeproof.support.text import counted, printable


def command(
    paths: ResultPaths,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to save it.")] = Path("nodeproof-baseline.json"),
    gpu: GpuOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Save what a fleet's healthy nodes reach, for `check --baseline` and `diagnose --baseline`."""
    refuse_overwrite(out, paths)
    table = read_table(paths, gpu)
    baseline, left_out = learn_baseline(table)
    save_baseline(baseline, out)
    if as_json:
        groups = {group.name: group.nodes for group in baseline.groups}
        print_json({"path": str(out), "groups": groups, "left_out": left_out, "findings": table.findings})
    else:
        lines = [f"Saved {out}"]
        for group in baseline.groups:
            lines.append(f"  {group.name}: {counted(len(group.metrics), 'metric')} from {counted(group.nodes, 'node')}")
        if left_out:
            lines.append("Left out: " + ", ".join(f"{n:,} {why}" for why, n in Counter(left_out.values()).items()))
        lines += [f"Not read: {finding.message}" for finding in table.findings]
        typer.echo("\n".join(map(printable, lines)))
    exit_with(verdict_of(table.findings))
