import itertools
import os

import pytest
import torch

from nodeproof.testing import tf32

backends = torch.backends
NEW = hasattr(backends, "fp32_precision")
OLD_SETTINGS = [
    "pass",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
]
NEW_SETTINGS = [
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'tf32'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'",
]


def old_switches():
    def read(switch):
        try:
            return switch()
        except RuntimeError:
            return "raises"

    return [
        read(lambda: backends.cuda.matmul.allow_tf32),
        read(lambda: backends.cudnn.allow_tf32),
        read(torch.get_float32_matmul_precision),
    ]


def switches():
    if not NEW:
        return old_switches()
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    owners = [backends, cudnn, backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    return old_switches() + [owner.fp32_precision for owner in owners]


def in_a_child(body):
    """torch's settings cannot all be reset, so each starting state gets a process."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            body()
        except BaseException as error:
            os.write(writer, repr(error).encode())
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        complaint = pipe.read()
    assert (complaint, os.waitpid(pid, 0)[1]) == ("", 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("settings", [*itertools.combinations(OLD_SETTINGS + NEW_SETTINGS * NEW, 2)], ids="; ".join)
@pytest.mark.slow
def test_sets_and_restores_from_any_state(settings):
    def body():
        exec("\n".join(settings))
        before = switches()
        for enabled in (True, False):
            with tf32(enabled):
                inside = switches()
                assert old_switches() == [enabled, enabled, "high" if enabled else "highest"]
                if NEW:
                    assert (backends.cuda.matmul.fp32_precision == "tf32") == enabled
                    assert (backends.cudnn.conv.fp32_precision == "tf32") == enabled
                with pytest.raises(KeyError), tf32(not enabled):
                    raise KeyError
                assert switches() == inside
            assert switches() == before

    in_a_child(body)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not NEW, reason="this torch has only the old switches")
@pytest.mark.slow
def test_a_switch_that_followed_its_parent_still_does():
    def body():
        backends.fp32_precision = "tf32"
        with tf32(False):
            pass
        backends.fp32_precision = "ieee"
        assert backends.cuda.matmul.fp32_precision == "ieee"

    in_a_child(body)


def test_a_word_is_not_taken_for_true():
    with pytest.raises(TypeError, match="True or False"), tf32("off"):
        pass
