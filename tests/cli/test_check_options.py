"""The flags that choose a device or a config."""

import pytest
from helpers import h100
from helpers.commandline import nodeproof

pytestmark = pytest.mark.slow


def test_a_recorded_gpu_is_not_offered_to_the_self_test(tmp_path):
    done = nodeproof("selftest", "--device", "gpu:0", env=h100.recording(tmp_path))
    assert (done.returncode, done.stderr) == (2, "nodeproof: this node has no device 'gpu:0'. Choose from: cpu\n")


def test_a_no_break_space_in_a_config_is_named(tmp_path):
    (path := tmp_path / "c.yaml").write_text("level: quick\nonly:\xa0host\nseed: 1\n")
    done = nodeproof("check", "--config", path)
    assert done.returncode == 2 and "Line 2 has a no-break space" in done.stderr
