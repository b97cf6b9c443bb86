"""One screen for one run: the verdict, what to do, and each figure beside its expected value."""

import statistics
from collections import defaultdict
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nodeproof.records.results import COMPLETED, Measurement, Result, Verdict
from nodeproof.records.run import Run
from nodeproof.report.terminal.console import (
    print_findings,
    print_table,
    print_verdict,
)
from nodeproof.support.text import figure, printable

_MEANINGS: dict[Verdict, str] = {
    "pass": "no fault was found",
    "warn": "no fault was found, but see the warnings",
    "fail": "not fit to train on",
    "incomplete": "no fault was found, but not everything could be tested",
}
# Their status is "error", though nothing went wrong in the check itself.
_NEVER_RAN = ("interrupted", "missing-library", "no-usable-gpu", "gpu-unreadable", "gpu-busy", "mig-without-slices")
_LABELS_WIDTH, _GPU_WIDTH = 55, 8
_MAX_FIGURES_IN_A_LINE = 8


def print_run(console: Console, run: Run, saved: Path | None = None) -> None:
    marks = [f"INJECTED FAULT: {run.injection}"] * run.injected + ["SIMULATED GPUS"] * run.simulated
    marks += ["interrupted"] * run.interrupted
    nothing_applies = run.verdict == "pass" and all(result.status == "not-applicable" for result in run.checks)
    meaning = "nothing was tested, as none of these checks applies here" if nothing_applies else _MEANINGS[run.verdict]
    print_verdict(console, run.verdict, f"{run.node}: {meaning}" + "".join(f" [{mark}]" for mark in marks))
    console.print(printable(f"{_hardware(run)}; {run.level} check in {run.seconds:.1f} s"), style="dim", soft_wrap=True)
    if run.findings:
        console.print()
        print_findings(console, run.findings)
    on_gpus = [result for result in run.checks if result.gpu is not None and _has_rows(result)]
    if on_gpus:
        console.print()
        print_table(console, _gpu_table(on_gpus, console.width))
    if (others := _other_checks(run, {result.name for result in on_gpus})).rows:
        console.print()
        print_table(console, others)
    if saved:
        console.print(f"\nSaved as {printable(str(saved))}", style="dim", soft_wrap=True)


def _hardware(run: Run) -> str:
    inventory, names = run.inventory, [gpu.name for gpu in run.inventory.gpus]
    gpus = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) or "no GPU"
    driver = f", driver {inventory.driver}" if inventory.driver else ""
    return f"{gpus}{driver}, torch {inventory.torch or 'absent'}, {inventory.cpus} CPUs"


def _has_rows(result: Result) -> bool:
    """Counters and proofs need only a status; figures need a row each."""
    return bool(result.measurements) and result.name not in ("gpu.health", "gpu.numerics")


def _label(result: Result, measurement: Measurement) -> str:
    """Units of an SM or ports share a row, which shows the worst. Models do not compare, so each has its own."""
    named = measurement.part and result.name.startswith("model.")
    return f"{measurement.metric} {measurement.part}" if named else measurement.metric


def _worst(measurements: list[Measurement]) -> Measurement:
    return min(measurements, key=lambda m: m.value if m.better == "higher" else -m.value)


def _gpu_table(results: list[Result], width: int) -> Table:
    gpus = sorted({result.gpu or 0 for result in results})
    rows = defaultdict[tuple[str, str], dict[int, list[Measurement]]](lambda: defaultdict(list))
    failed = {(result.name, result.gpu): result.status for result in results}
    for result in results:
        for measurement in result.measurements:
            rows[result.name, _label(result, measurement)][result.gpu or 0].append(measurement)
    # Where the columns would not fit, a check's name gets a line of its own, so that no figure is cut short.
    narrow = width < _LABELS_WIDTH + _GPU_WIDTH * len(gpus)
    table = Table(box=None, pad_edge=False, header_style="bold", padding=(0, 1, 0, 0) if narrow else (0, 1))
    for heading in ["GPU"] if narrow else ["check", "metric"]:
        table.add_column(heading)
    for heading in [*(str(gpu) if narrow else f"GPU {gpu}" for gpu in gpus), "expected"]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("")
    previous = None
    for (check, metric), by_gpu in rows.items():
        shown = {gpu: _worst(measurements) for gpu, measurements in by_gpu.items()}
        cells = [_cell(shown[gpu], failed[check, gpu]) if gpu in shown else Text("-") for gpu in gpus]
        unit = next(iter(shown.values())).unit
        if narrow and check != previous:
            table.add_row(check.removeprefix("gpu.").replace("memory-bandwidth", "bandwidth"))
        labels = [f" {metric}"] if narrow else [check if check != previous else "", metric]
        table.add_row(*labels, *cells, _expected(list(shown.values())), "" if unit == "share" else unit)
        previous = check
    return table


def _cell(measurement: Measurement, status: str) -> Text:
    if not measurement.verified:
        return Text("WRONG", "bold red")
    short = status != "passed" and measurement.expected is not None and measurement.value < 0.9 * measurement.expected
    text = figure(measurement.value, measurement.unit)
    return Text(f"!{text}", "bold red" if status == "failed" else "yellow") if short else Text(text)


def _expected(measurements: list[Measurement]) -> str:
    known = [measurement for measurement in measurements if measurement.expected is not None]
    if not known:
        return ""
    floor = ">=" if "floor" in (known[0].basis or "") and known[0].expected != 1 else ""
    return floor + figure(statistics.median(measurement.expected or 0 for measurement in known), known[0].unit)


def _other_checks(run: Run, tabled: set[str]) -> Table:
    table, by_name, absent = Table.grid(padding=(0, 2)), defaultdict[str, list[Result]](list), []
    for result in run.checks:
        if result.status == "not-applicable":
            absent.append(result.name)
        elif result.name not in tabled or result.status not in COMPLETED:
            by_name[result.name].append(result)
    for name, results in by_name.items():
        statuses = ", ".join(dict.fromkeys("not run" if r.cause in _NEVER_RAN else r.status for r in results))
        figures = _figures(results[0]) if results[0].gpu is None else ""
        table.add_row(name, Text(statuses, "" if statuses == "passed" else "yellow"), printable(figures))
    if burns := [result for result in run.results("gpu.burn") if result.facts.get("rates")]:
        slowest = min(burns, key=lambda result: result.facts["rates"][-1][1])
        table.add_row(
            "burn settled", f"GPU {slowest.gpu}", _settling(run, slowest) + " (the slowest)" * (len(burns) > 1)
        )
    if absent:
        table.add_row(Text("not applicable", "dim"), "", Text(", ".join(absent), "dim"))
    return table


def _figures(result: Result) -> str:
    by_metric = defaultdict[str, list[Measurement]](list)
    for measurement in result.measurements if result.name != "cpu.numerics" else ():
        by_metric[_label(result, measurement)].append(measurement)
    parts = []
    for metric, measurements in list(by_metric.items())[:_MAX_FIGURES_IN_A_LINE]:
        unit, values = measurements[0].unit, sorted(measurement.value for measurement in measurements)
        span = " to ".join(dict.fromkeys(figure(value, unit) for value in (values[0], values[-1])))
        expected = f" (expected {wanted})" if (wanted := _expected(measurements)) else ""
        text = (
            f"{span}{'' if unit == 'share' else ' ' + unit}{expected}"
            if all(m.verified for m in measurements)
            else "WRONG"
        )
        parts.append(f"{metric} {text}")
    return ", ".join(parts)


def _settling(run: Run, result: Result) -> str:
    """Speed from the first sustained problem to the last, and clock and temperature from the start to the end."""
    rates, series = result.facts["rates"], run.telemetry_of(result.gpu)
    parts = [f"{figure(rates[0][1])} -> {figure(rates[-1][1])} TFLOP/s"]
    for column, unit in (("sm_clock_mhz", "MHz"), ("temperature_c", "C")):
        if values := series.between(column, result.measurements[0].start, rates[-1][0]):
            parts.append(f"{values[0]:.0f} -> {statistics.median(values[-5:]):.0f} {unit}")
    return ", ".join(parts)
