import pytest

from nodeproof.judge.selftest import judge_selftest
from nodeproof.records.selftest import FaultTally, SelfTest


@pytest.mark.parametrize(("located", "verdict"), [(95, "pass"), (94, "fail")])
def test_nearly_every_fault_must_be_located(located, verdict):
    tally = FaultTally(kind="bit-flip", injected=100, caught=100, located=located)
    assert judge_selftest(SelfTest(faults=[tally])).verdict == verdict
