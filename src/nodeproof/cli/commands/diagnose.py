from nodeproof.cli.fleet_input import AllFlag, BaselineOption, GpuOption, ResultPaths, assess
from nodeproof.cli.output import JsonFlag, exit_with, print_json
from nodeproof.report.terminal.fleet import show_diagnosis


def command(
    paths: ResultPaths,
    baseline: BaselineOption = None,
    gpu: GpuOption = None,
    everything: AllFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Find the bad nodes of a fleet, and say why. It needs no baseline and no rules."""
    diagnosis = assess(paths, baseline, gpu).diagnosis
    if as_json:
        print_json(diagnosis)
    else:
        show_diagnosis(diagnosis, everything)
    exit_with(diagnosis.verdict)
