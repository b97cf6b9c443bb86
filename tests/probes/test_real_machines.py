"""Recordings of real, healthy machines leave no counter unread."""

import pytest

from nodeproof.judge.rules.unread import unread_findings
from nodeproof.probes import backend
from nodeproof.probes.recording import REPLAY_VARIABLE

MACHINES = ["gb200-x4", "gb300-x4", "h200-mig-idle", "h200-vm", "h200-x1", "hgx-b200-x8", "hgx-h100-x8", "l40s-x1"]


@pytest.mark.parametrize("name", [*MACHINES, "rtx-4080-super-desktop"])
def test_no_counter_is_a_gap(shared, monkeypatch, name):
    monkeypatch.setenv(REPLAY_VARIABLE, str(shared / "data/machines" / f"{name}.json"))
    driver = backend.open_backend()
    gpus = range(driver.driver_state().gpu_count)
    assert gpus
    for index in gpus:
        assert not any(
            finding.untested for finding in unread_findings(driver.describe_gpu(index), driver.read_health(index))
        )
