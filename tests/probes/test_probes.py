"""Readers of sysfs trees that the tests lay out, and of an edited NVML recording."""

import os
from functools import partial

import pytest
from helpers import h100

from nodeproof.probes import host, infiniband, pci
from nodeproof.probes.nvidia import nvml
from nodeproof.probes.nvidia.gpu import describe_gpu, read_health
from nodeproof.probes.nvidia.nvml import Nvml, load_recording
from nodeproof.processes.pool import Pool
from nodeproof.records.inventory import Gpu, pci_address
from nodeproof.runner.survey import restrict, survey


def lay_out(root, **files):
    root.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name.rstrip("_")).write_text(f"{text}\n")


def replayed(**edits):
    recording = load_recording(h100.RECORDING)
    recording.answers |= edits
    return Nvml(partial(nvml.replayed, recording))


def test_a_gpu_s_place_on_the_bus(tmp_path):
    slot = tmp_path / "devices/pci0000:16/0000:16:01.0/0000:17:00.0"
    lay_out(slot, max_link_width=8, vendor="0x1000", class_="0x060400")
    lay_out(slot / "0000:18:00.0", numa_node=1, vendor="0x10de", class_="0x030200", device="0x2330")
    lay_out(slot / "0000:18:00.1", vendor="0x10de", class_="0x040300")  # its audio function
    lay_out(tmp_path / "bus/pci/devices")
    for device in slot.glob("0000:*"):
        (tmp_path / "bus/pci/devices" / device.name).symlink_to(device)
    assert [(card.pci, card.driver) for card in pci.nvidia_gpus(tmp_path)] == [("0000:18:00", None)]
    assert pci.place_of(pci_address("00000000:18:00.0"), tmp_path) == pci.PciLocation(1, "0000:16:01.0", 8)


def test_infiniband_ports(tmp_path):
    lay_out(tmp_path / "class/infiniband")
    assert infiniband.read_ports(tmp_path) == []
    folder = tmp_path / "class/infiniband/mlx5_0/ports/1"
    lay_out(folder, state="4: ACTIVE", phys_state="5: LinkUp", rate="400 Gb/sec (4X NDR)", link_layer="InfiniBand")
    lay_out(folder / "counters", symbol_error=3, link_downed="N/A (no PMA)", port_xmit_wait=99)
    (port,) = infiniband.read_ports(tmp_path)
    assert (port.name, port.state, port.rate_gbps, port.lanes, port.counters) == (
        "mlx5_0/1",
        "ACTIVE",
        400,
        4,
        {"symbol_error": 3},
    )


def test_numa_nodes_and_a_container_s_quota(tmp_path):
    lay_out(tmp_path / "devices/system/node/node0", cpulist="9000-9003")
    lay_out(tmp_path / "devices/system/node/node1", cpulist="0-8000,8002", meminfo="Node 1 MemTotal: 4 kB")
    lay_out(tmp_path / "devices/system/node/node2", cpulist="")  # memory without processors
    assert [(n.index, n.cpus, n.memory_bytes) for n in host.numa_nodes(tmp_path)] == [
        (1, sorted(os.sched_getaffinity(0)), 4096)
    ]
    lay_out(tmp_path / "fs/cgroup", **{"cpu.max": "50000 100000"})
    assert host.usable_cpus(tmp_path) == 1


def test_what_nvml_does_not_say_is_unknown_and_not_zero():
    denied = {"error": 4, "message": "Insufficient Permissions"}
    health = read_health(replayed(**{"GetRemappedRows gpu0": denied}), 0)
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
    health = read_health(replayed(**edits, **{"GetGpuFabricInfo gpu0": {"state": 3, "status": 23}}), 0)
    assert (health.nvlinks, health.nvlinks_up, health.nvlink_errors) == (18, 17, {"crc": 34})
    assert (health.remapped_corrected, health.remap_pending, health.remap_failed) == (3, True, False)
    assert (health.fabric_registration, health.fabric_error) == ("completed", "too few resources, NVML status 23")


def test_a_mig_slice_is_what_cuda_is_given():
    gpu = describe_gpu(
        replayed(**{"GetMigMode gpu0": [1, 1], "GetMaxMigDeviceCount gpu0": 7, "GetUUID gpu0.2": "MIG-a"}), 0
    )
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
    restrict(gpus, variable)
    assert [gpu.index for gpu in gpus if gpu.visible] == visible


def test_a_gpu_that_hangs_nvml_does_not_hide_its_sibling(tmp_path, monkeypatch):
    for name, value in h100.recording(tmp_path, gpus=2, GetRemappedRows_gpu0={"hangs": True}).items():
        monkeypatch.setenv(name, value)
    with Pool() as pool:
        found = survey(pool, deadline=3)
    assert [gpu.error for gpu in found.inventory.gpus] == ["NVML gave no answer within 3 s", None]
