"""The verdicts of a self-test and of a replay."""

from dataclasses import replace

from nodeproof.records.evidence import Evidence, WrongValue
from nodeproof.records.selftest import Replay, SelfTest

_LOCATED_SHARE = 0.95
# Addresses, SMs and cores are numbered by each device, so they do not count.
_PLACE_KEYS = ("row", "column", "offset", "lane")


def judge_selftest(outcome: SelfTest) -> SelfTest:
    injected = sum(tally.injected for tally in outcome.faults)
    located = sum(tally.located for tally in outcome.faults)
    missed = any(tally.caught < tally.injected for tally in outcome.faults)
    if missed or outcome.false_alarms or located < _LOCATED_SHARE * injected:
        return replace(outcome, verdict="fail")
    return replace(outcome, verdict="incomplete" if outcome.detail or not injected else "pass")


def judge_replay(outcome: Replay, original: Evidence, found: Evidence | None, failure: str = "") -> Replay:
    """Whether the fault follows the hardware or the software. `outcome` says where and how often it was run."""
    if failure:
        return replace(outcome, verdict="incomplete", message=f"It could not be run on {outcome.device}: {failure}.")
    if found is None:
        return _not_reproduced(outcome, original)
    return _reproduced(outcome, original, found)


def _not_reproduced(outcome: Replay, original: Evidence) -> Replay:
    right = f"{outcome.device} gave the right answer in all {outcome.runs:,} runs"
    if outcome.injected:
        return replace(outcome, verdict="pass", message=f"The fault had been injected, and did not recur: {right}.")
    if outcome.same_device:
        message = f"It did not recur: {right}. The fault is intermittent; soak the device before you trust it."
        return replace(outcome, verdict="warn", message=message)
    message = f"The fault stays with {original.device} on {original.node}: {right}."
    return replace(outcome, verdict="pass", follows="hardware", message=message)


def _reproduced(outcome: Replay, original: Evidence, found: Evidence) -> Replay:
    here = outcome.device
    outcome = replace(outcome, verdict="fail", reproduced=True, wrong=found.wrong)
    alike = any(_same(one, other) for one in original.wrong for other in found.wrong)
    if outcome.same_device:
        how = "in the same way" if alike else "in another place"
        message = f"{here} went wrong again, {how}. If another device gets it right, the fault follows this one."
        return replace(outcome, follows="hardware", message=message)
    if alike:
        message = f"{here} gives the very same wrong bits, so the fault follows the software, not the first device."
        return replace(outcome, follows="software", message=message)
    message = f"{here} is wrong too, but in another way: suspect both devices."
    return replace(outcome, follows="both-devices", message=message)


def _same(one: WrongValue, other: WrongValue) -> bool:
    same_place = all(one.position.get(key) == other.position.get(key) for key in _PLACE_KEYS)
    return same_place and one.actual_bits == other.actual_bits
