"""The rules for a window of telemetry, on either side of each limit."""

from dataclasses import replace

import pytest
from helpers import h100

from nodeproof.judge.causes import cause_of_low_clock
from nodeproof.judge.rules.telemetry import judge_load, load_findings
from nodeproof.records.health import ClockEvent, Telemetry, TelemetryReading
from nodeproof.records.inventory import Gpu
from nodeproof.records.limits import Limits

GPU = Gpu(index=0, max_sm_clock_mhz=2000, max_memory_clock_mhz=2000)
HEAT = ClockEvent.SOFTWARE_THERMAL
SLOWDOWN = ClockEvent.HARDWARE_SLOWDOWN
BRAKE = ClockEvent.POWER_BRAKE


def window(events, **columns):
    """One reading a second, for each of these clock events."""
    steady = {"sm_clock_mhz": 2000, "memory_clock_mhz": 2000, "temperature_c": 60} | columns
    series = Telemetry(gpu=0)
    for second, bits in enumerate(events):
        series.add(second, TelemetryReading(clock_events=bits, **steady))
    return series


def first(count, event, of=100):
    return [event] * count + [0] * (of - count)


def last(count, event, of):
    return first(count, event, of)[::-1]


def rated(series, limits=None):
    findings = load_findings(GPU, series, series, limits or Limits(), full_load=True)
    return {finding.code: finding.severity for finding in findings}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (first(2, HEAT), {}),
        (first(3, HEAT), {"thermal-slowdown": "warn"}),
        (first(24, HEAT), {"thermal-slowdown": "warn"}),
        (first(25, HEAT), {"thermal-slowdown": "fail"}),
        (last(24, HEAT, of=300), {"thermal-slowdown": "warn"}),
        (last(25, HEAT, of=300), {"thermal-slowdown": "fail"}),
        (last(3, HEAT, of=29), {"thermal-slowdown": "warn"}),
        (last(3, HEAT, of=30), {"thermal-slowdown": "fail"}),
        (first(49, SLOWDOWN, of=1000), {}),
        (first(5, SLOWDOWN), {"hardware-slowdown": "fail"}),
        (first(2, SLOWDOWN, of=10), {}),
        (first(3, SLOWDOWN, of=10), {"hardware-slowdown": "fail"}),
        (first(10, SLOWDOWN | ClockEvent.HARDWARE_THERMAL), {"thermal-slowdown": "warn"}),
        (first(3, HEAT) + first(20, SLOWDOWN), {"thermal-slowdown": "warn", "hardware-slowdown": "fail"}),
        (first(1, BRAKE), {"power-brake": "fail"}),
        (first(50, BRAKE | SLOWDOWN), {"power-brake": "fail"}),
        (first(100, ClockEvent.POWER_CAP), {}),
        ([None], {"not-seen": "warn"}),
    ],
)
def test_throttling_is_judged_by_how_long_it_lasts(events, expected):
    assert rated(window(events)) == expected


def burnt(*spells, seconds=180):
    """A burn from the 90th of 400 s, with readings that thin out. Its spells are timed from its start."""
    series, time = Telemetry(gpu=0), 0
    while time < 400:
        reading = {"clock_events": ClockEvent.POWER_CAP, "sm_clock_mhz": 1530, "temperature_c": 72}
        for start, end, changes in spells:
            if start <= time - 90 < end:
                reading |= {"clock_events": HEAT, "sm_clock_mhz": 1490, "temperature_c": 81} | changes
        series.add(time, TelemetryReading(**reading))
        time += max(0.05, (time - 60) / 1000)
    run = h100.healthy()
    run.telemetry = [series]
    run.checks = [replace(result, start=90, seconds=seconds) for result in run.results_in("power")]
    return run


FAN_LAG = (33, 42, {})  # as on a healthy H100


@pytest.mark.parametrize(
    ("spells", "severity"),
    [
        ([(26, 27, {}), FAN_LAG, (46, 47, {})], "info"),
        ([(0, 40, {})], "info"),
        ([(75, 85, {})], "info"),
        ([FAN_LAG, (150, 150.2, {})], "info"),
        ([FAN_LAG, (100, 102, {})], "warn"),
        ([FAN_LAG, (250, 252, {})], "warn"),
        ([(-80, 0, {})], "warn"),
        ([(33, 42, {"clock_events": ClockEvent.HARDWARE_THERMAL})], "warn"),
        ([(33, 42, {"sm_clock_mhz": 345})], "warn"),
        ([FAN_LAG, (100, 400, {"clock_events": None})], "warn"),
        ([FAN_LAG, (90, 180, {"clock_events": 0, "temperature_c": 93})], "warn"),
        ([(20, 70, {})], "fail"),
        ([(162, 180, {})], "fail"),
    ],
)
def test_heat_is_harmless_only_if_a_long_burn_outlasts_it(spells, severity):
    (finding,) = judge_load(burnt(*spells))
    assert (finding.code, finding.severity) == ("thermal-slowdown", severity)
    assert "--level standard" not in finding.action


def test_a_short_burn_cannot_show_that_heat_has_passed():
    (finding,) = judge_load(burnt(FAN_LAG, seconds=100))
    assert finding.severity == "warn" and "--level standard" in finding.action


@pytest.mark.parametrize("start", [0, 60, 120])
def test_a_share_of_the_load_is_one_of_time_wherever_it_lies(start):
    (finding,) = judge_load(burnt((start, start + 54, {})))
    assert "for 30% of the load" in finding.message


@pytest.mark.parametrize("spans", [[(200, 270), (90, 200)], [(180, 270), (90, 270)], [(120, 270), (90, 120)]])
def test_spans_give_the_same_even_readings_in_any_order(spans):
    (series,) = burnt().telemetry
    assert series.window(spans).evenly_spaced() == series.window([(90, 270)]).evenly_spaced()


def test_a_long_run_that_lacks_a_column_is_still_judged():
    run = burnt((20, 70, {}))
    run.telemetry[0].processes = []
    assert [finding.severity for finding in judge_load(run)] == ["fail"]


def test_a_thermal_limit_of_zero_fails_any_slowdown_and_no_cool_gpu():
    assert rated(window(first(0, HEAT)), Limits(thermal_share=0)) == {}
    assert rated(window(first(1, HEAT)), Limits(thermal_share=0)) == {"thermal-slowdown": "fail"}


@pytest.mark.parametrize(("degrees", "wedged"), [(-20, True), (-19, False), (149, False), (150, True)])
def test_an_impossible_temperature(degrees, wedged):
    assert ("invalid-telemetry" in rated(window([0], temperature_c=degrees))) == wedged


def test_no_readings_are_expected_of_a_light_load_or_a_virtual_gpu():
    empty = Telemetry(gpu=0)
    assert load_findings(GPU, empty, empty, Limits(), full_load=False) == []
    assert load_findings(replace(GPU, virtual=True), empty, empty, Limits(), full_load=True) == []


@pytest.mark.parametrize(
    ("events", "columns", "cause"),
    [
        *((first(10, event), {}, "no cause") for event in (BRAKE, HEAT, SLOWDOWN)),
        (first(11, BRAKE), {}, "power brake"),
        (first(11, HEAT), {}, "Heat"),
        (first(11, SLOWDOWN), {}, "hardware slowdown"),
        (first(50, ClockEvent.APPLICATION_CLOCKS), {}, "no cause"),
        (first(51, ClockEvent.APPLICATION_CLOCKS), {}, "locked"),
        ([0], {"memory_clock_mhz": 1880}, "no cause"),
        ([0], {"memory_clock_mhz": 1879}, "Its memory"),
        ([0] * 3, {"sm_clock_mhz": 1504}, "no cause"),
        ([0] * 2, {"sm_clock_mhz": 1503}, "no cause"),
        (first(75, ClockEvent.POWER_CAP), {"sm_clock_mhz": 1503}, "locked"),
        (first(76, ClockEvent.POWER_CAP), {"sm_clock_mhz": 1503}, "no cause"),
        ([], {}, "No telemetry"),
    ],
)
def test_the_cause_of_slowness_is_named(events, columns, cause):
    assert cause in cause_of_low_clock(h100.healthy(), GPU, window(events, **columns))[0]


def test_a_window_holds_both_ends_of_each_span():
    assert window([0] * 10).window([(1, 2), (None, 5), (7.5, 99)]).time == [1, 2, 8, 9]


def test_the_full_load_is_found_under_any_name():
    run = h100.healthy()
    h100.set_telemetry(run, 0, during="gpu.burn", clock_events=SLOWDOWN)
    h100.result(run, "gpu.burn").name = "site.burn"
    assert [(finding.code, finding.check) for finding in judge_load(run)] == [("hardware-slowdown", "site.burn")]
