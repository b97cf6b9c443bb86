import time

from helpers.h100 import recording

from nodeproof.workloads.burn_report import watching_power


def test_power_is_read_again_and_again_during_the_burn(tmp_path, monkeypatch):
    monkeypatch.setenv(*recording(tmp_path).popitem())
    give_up = time.monotonic() + 30
    with watching_power(0) as readings:
        while len(readings) < 2 and time.monotonic() < give_up:
            time.sleep(0.01)
    (earlier, watts), (later, _) = readings[:2]
    assert earlier < later and watts > 0
