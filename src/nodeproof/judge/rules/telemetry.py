"""What clocks, power, temperature and the PCIe link did under load."""

import statistics
from collections.abc import Iterator

from nodeproof.judge.expectations import link_under_load
from nodeproof.records.health import ClockEvent
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import COMPLETED, Finding, Measurement, Result, Severity
from nodeproof.records.run import Run

_THERMAL = ClockEvent.SOFTWARE_THERMAL | ClockEvent.HARDWARE_THERMAL
_COOLING = "Check its fans, heat sink or coolant, and the temperature of the air that reaches it."
_SUPPLY = "Check the power supplies and the GPU's power cables."
_RESEAT = "Reseat the GPU and its riser, and look for a firmware or boot setting that fixes the link."
_POSSIBLE_CELSIUS = (-20, 150)


def share_of(events: list[float], wanted: ClockEvent) -> float:
    return sum(bool(int(bits) & wanted) for bits in events) / len(events) if events else 0.0


def explain_slowness(run: Run, gpu: Gpu, measurements: list[Measurement]) -> tuple[str, str]:
    """The likely cause and the action, from what the GPU reported while those figures were taken."""
    series = run.telemetry_of(gpu.index)

    def during(column: str) -> list[float]:
        return [value for slow in measurements for value in series.between(column, slow.start, slow.end)]

    events, clocks, memory_clocks = during("clock_events"), during("sm_clock_mhz"), during("memory_clock_mhz")
    clock = f" at {statistics.median(clocks):.0f} MHz" if clocks else ""
    if share_of(events, ClockEvent.POWER_BRAKE) > 0.1:
        return f"An external power brake held it{clock}", _SUPPLY
    if share_of(events, _THERMAL) > 0.1:
        return f"Heat held it{clock} ({max(during('temperature_c'), default=0):.0f} C)", _COOLING
    if share_of(events, ClockEvent.HARDWARE_SLOWDOWN) > 0.1:
        return f"A hardware slowdown held it{clock}", f"{_SUPPLY} {_COOLING}"
    if gpu.power_limit_lowered:
        cause = f"Its power limit is {gpu.power_limit_w:.0f} W in place of {gpu.default_power_limit_w:.0f} W"
        return cause, "Have an administrator restore the default power limit."
    if memory_clocks and gpu.max_memory_clock_mhz and max(memory_clocks) < 0.95 * gpu.max_memory_clock_mhz:
        cause = f"Its memory ran at {max(memory_clocks):.0f} of {gpu.max_memory_clock_mhz} MHz"
        return cause, "Have an administrator reset the clocks, or reset the GPU."
    uncapped = share_of(events, ClockEvent.POWER_CAP) < 0.1
    stuck = bool(clocks and gpu.max_sm_clock_mhz and uncapped and max(clocks) < 0.9 * gpu.max_sm_clock_mhz)
    if stuck or share_of(events, ClockEvent.APPLICATION_CLOCKS) > 0.5:
        return (
            f"Its clock is set or locked{clock}",
            "Have an administrator reset the clocks (nvidia-smi -rgc and -rac).",
        )
    cause = "Its clocks, power and temperature show no cause" if clocks else "No telemetry was read meanwhile"
    return cause, "Reset the GPU and check again. If it is still slow, replace it."


def judge_links(run: Run) -> list[Finding]:
    results = [result for result in run.results("gpu.host-copy") if result.status in COMPLETED]
    links = {result.gpu: link for result in results if (link := link_under_load(run, result))}
    findings = []
    for result in results:
        if (gpu := run.inventory.gpu(result.gpu)) is None or gpu.index not in links:
            continue
        siblings = [
            links[other.index] for other in run.inventory.gpus if other.name == gpu.name and other.index in links
        ]
        rate = min(copy.value for copy in result.measurements)
        for code, severity, what, action in _link_remarks(run, gpu, links[gpu.index], siblings):
            message = f"GPU {gpu.index} copies at {rate:.3g} GB/s: its PCIe link {what}."
            findings.append(
                Finding(
                    code=code,
                    severity=severity,
                    gpu=gpu.index,
                    message=message,
                    action=action,
                    check=result.name,
                    pci=gpu.pci,
                )
            )
    return findings


def _link_remarks(
    run: Run, gpu: Gpu, link: tuple[int, int], siblings: list[tuple[int, int]]
) -> Iterator[tuple[str, Severity, str, str]]:
    generation, width = link
    if generation < (offered := gpu.pcie_max_generation or 0):
        # A virtual machine cannot see its host's slots, which are often one generation older than the GPU.
        perhaps_the_host = gpu.slot_width is None and generation == offered - 1 == max(other for other, _ in siblings)
        action = "Ask whether the host's slots are that old. If not, reseat the GPU." if perhaps_the_host else _RESEAT
        yield (
            "pcie-degraded",
            "warn" if perhaps_the_host else "fail",
            f"ran at Gen{generation} under load, where Gen{offered} is expected",
            action,
        )
    most = gpu.pcie_max_width or 16
    wired = run.limits.pcie_width or min(most, gpu.slot_width or max(other for _, other in siblings))
    if width < wired:
        yield "pcie-degraded", "fail", f"ran on {width} lanes under load, where {wired} are expected", _RESEAT
    elif width < most:
        yield (
            "pcie-narrow",
            "info",
            f"has {width} of the GPU's {most} lanes, which is taken to be the platform's design",
            "",
        )


def judge_load(run: Run) -> list[Finding]:
    findings = []
    for gpu in run.inventory.gpus:
        worked = [
            result
            for result in run.checks
            if result.gpu == gpu.index and result.seconds and result.name != "gpu.health"
        ]
        if worked:
            burn = next((result for result in worked if result.name == "gpu.burn"), None)
            for code, severity, what, action in _load_remarks(run, gpu, [burn] if burn else worked):
                message = f"GPU {gpu.index} {what}."
                findings.append(
                    Finding(
                        code=code,
                        severity=severity,
                        gpu=gpu.index,
                        message=message,
                        action=action,
                        check=(burn or worked[0]).name,
                        pci=gpu.pci,
                    )
                )
    return findings


def _load_remarks(run: Run, gpu: Gpu, loads: list[Result]) -> Iterator[tuple[str, Severity, str, str]]:
    series = run.telemetry_of(gpu.index)
    loaded = [bits for load in loads for bits in series.between("clock_events", load.start, load.start + load.seconds)]
    events, temperatures = (series.between(column, 0, float("inf")) for column in ("clock_events", "temperature_c"))
    if impossible := [value for value in temperatures if not _POSSIBLE_CELSIUS[0] < value < _POSSIBLE_CELSIUS[1]]:
        yield (
            "invalid-telemetry",
            "fail",
            f"reports a temperature of {impossible[0]:.0f} C, so it is probably wedged",
            "Reboot the host.",
        )
        return
    if not loaded and loads[0].name == "gpu.burn" and not gpu.virtual and loads[0].status in COMPLETED:
        yield (
            "not-seen",
            "warn",
            "gave no clock event reasons under load, so throttling was not seen",
            "Check that `nvidia-smi -q -d PERFORMANCE` works.",
        )
    # Heat builds up, so a slowdown that has set in by the last third counts as sustained.
    thermal = max(
        share_of(loaded, _THERMAL), share_of(loaded[2 * len(loaded) // 3 :], _THERMAL) if len(loaded) >= 30 else 0
    )
    hottest = f"{max(temperatures, default=0):.0f} C"
    if share_of(events, ClockEvent.POWER_BRAKE):
        yield "power-brake", "fail", "was slowed by the chassis's power brake", _SUPPLY
    if thermal >= run.limits.thermal_share and thermal > 0:
        yield (
            "thermal-slowdown",
            "fail",
            f"was slowed by heat for {share_of(loaded, _THERMAL):.0%} of the load, at up to {hottest}",
            _COOLING,
        )
    elif share_of(events, _THERMAL) * len(events) >= 3:
        yield (
            "thermal-slowdown",
            "warn",
            f"was briefly slowed by heat, at up to {hottest}",
            "Run `nodeproof check --level standard` to see whether it lasts.",
        )
    # NVML also raises this bit for a moment when the clock changes, so a single reading proves nothing.
    elif (
        not share_of(events, ClockEvent.POWER_BRAKE)
        and (share := share_of(loaded, ClockEvent.HARDWARE_SLOWDOWN)) >= 0.05
        and share * len(loaded) >= 3
    ):
        yield (
            "hardware-slowdown",
            "fail",
            f"halved its clock to protect itself for {share:.0%} of the load",
            f"{_SUPPLY} {_COOLING}",
        )
