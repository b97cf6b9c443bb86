"""The backend, on an edited recording of a real H100."""

import threading
from functools import partial
from itertools import islice, pairwise
from types import SimpleNamespace

import pytest
from helpers import h100

from nodeproof.probes import backend
from nodeproof.probes.nvidia import nvml
from nodeproof.probes.nvidia.backend import NvidiaBackend
from nodeproof.probes.recording import load_recording
from nodeproof.processes.pool import Pool
from nodeproof.records.health import ClockEvent, GpuHealth
from nodeproof.records.inventory import Gpu
from nodeproof.runner.survey import survey


def replayed(**edits):
    recording = load_recording(h100.RECORDING)
    recording.answers |= edits
    return NvidiaBackend(nvml.Nvml(partial(nvml.replayed, recording)))


@pytest.mark.parametrize(
    ("answer", "status", "gpus"),
    [(None, "ready", 1), ({"error": 9}, "missing", 0), ({"error": 12}, "missing", 0), ({"error": 18}, "broken", 0)],
)
def test_a_missing_driver_is_told_from_a_broken_one(tmp_path, monkeypatch, answer, status, gpus):
    for name, value in h100.recording(tmp_path, Init=answer).items():
        monkeypatch.setenv(name, value)
    state, _ = backend.read_driver()
    assert (state.status, state.gpu_count, state.error is None) == (status, gpus, status == "ready")


def test_a_reading_of_telemetry_is_in_our_units():
    edits = {"GetCurrentClocksEventReasons gpu0": 0x84, "GetFieldValues gpu0 186 0": 650_250}
    reading = replayed(**edits).read_telemetry(0)
    assert reading.clock_events == ClockEvent.POWER_CAP | ClockEvent.POWER_BRAKE
    assert reading.power_w == pytest.approx(650.2, abs=0.1)


@pytest.mark.parametrize(
    ("code", "recovery", "unknown_codes"), [(0, "none", {}), (1, "reset-gpu", {}), (99, "unknown", {"recovery": 99})]
)
def test_a_recovery_action_is_read_in_our_words(code, recovery, unknown_codes):
    health = replayed(**{"GetFieldValues gpu0 230 0": code}).read_health(0)
    assert (health.recovery, health.unknown_codes) == (recovery, unknown_codes)


def test_what_nvml_does_not_say_is_unknown_and_not_zero():
    denied = {"error": 4, "message": "Insufficient Permissions"}
    health = replayed(**{"GetRemappedRows gpu0": denied}).read_health(0)
    assert (health.remap_pending, health.retired_pages, health.nvlinks_up, health.ecc_uncorrected) == (
        None,
        None,
        None,
        0,
    )
    assert health.unreadable == {"remapped rows": "Insufficient Permissions"}


def test_nvlinks_remaps_and_the_fabric():
    edits = {f"GetNvLinkState gpu0 {link}": int(link != 4) for link in range(18)}
    edits |= {f"GetFieldValues gpu0 163 {link}": 2 for link in range(18)}
    edits |= {"GetRemappedRows gpu0": [3, 1, 1, 0], "GetGpuFabricInfoV gpu0": {"error": 25}}
    health = replayed(**edits, **{"GetGpuFabricInfo gpu0": {"state": 3, "status": 23}}).read_health(0)
    assert (health.nvlinks, health.nvlinks_up, health.nvlink_errors) == (18, 17, {"crc": 34})
    assert (health.remapped_corrected, health.remap_pending, health.remap_failed) == (3, True, False)
    assert (health.fabric_registration, health.fabric_error) == ("completed", "too few resources, NVML status 23")


def test_a_mig_slice_is_what_cuda_is_given():
    gpu = replayed(
        **{"GetMigMode gpu0": [1, 1], "GetMaxMigDeviceCount gpu0": 7, "GetUUID gpu0.2": "MIG-a"}
    ).describe_gpu(0)
    assert (gpu.mig, gpu.slices, gpu.cuda_name) == (True, ["MIG-a"], "MIG-a")


@pytest.mark.parametrize(
    ("variable", "visible"),
    [("", []), ("-1", []), ("2, 0", [0, 2]), ("0,7,1", [0]), ("GPU-b", [1]), ("MIG-y", [2])],
)
def test_cuda_visible_devices(variable, visible):
    gpus = [
        Gpu(index=0, uuid="GPU-aa"),
        Gpu(index=1, uuid="GPU-bb"),
        Gpu(index=2, uuid="GPU-cc", slices=["MIG-x", "MIG-y"]),
    ]
    backend.mark_visible(gpus, {"CUDA_VISIBLE_DEVICES": variable})
    assert [gpu.index for gpu in gpus if gpu.visible] == visible


def test_polling_keeps_its_interval_until_it_is_stopped():
    stop = threading.Event()
    readings = backend.poll(lambda: "reading", 0.02, stop)
    moments = [moment for moment, _ in islice(readings, 3)]
    assert all(later - earlier >= 0.019 for earlier, later in pairwise(moments))
    stop.set()
    assert list(readings) == []


@pytest.mark.parametrize(("timeout", "utilization"), [(60, 0), (0, 97)])
def test_utilisation_left_over_from_the_last_job_is_waited_out(timeout, utilization):
    readings = (GpuHealth(gpu=0, utilization=percent, processes=[4711]) for percent in (97, 40, 0))
    driver = SimpleNamespace(read_health=lambda index: next(readings))
    health = backend.read_settled_health(driver, 0, timeout)
    assert (health.utilization, health.busy) == (utilization, bool(utilization))


@pytest.mark.slow
def test_a_gpu_that_hangs_nvml_does_not_hide_its_sibling(tmp_path, monkeypatch):
    for name, value in h100.recording(tmp_path, gpus=2, GetRemappedRows_gpu0={"hangs": True}).items():
        monkeypatch.setenv(name, value)
    with Pool() as pool:
        found = survey(pool, deadline=3)
    assert [gpu.error for gpu in found.inventory.gpus] == ["the driver gave no answer within 3 s", None]
