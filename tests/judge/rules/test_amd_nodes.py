"""Verdicts on simulated AMD nodes."""

import json
import re

import pytest
from helpers import amd, h100
from helpers.commandline import FIXTURES, nodeproof

from nodeproof.catalog.orders import parse_order
from nodeproof.judge.clocks import locked_clock
from nodeproof.judge.node import judge
from nodeproof.probes.recording import load_recording
from nodeproof.records.health import Snapshot, Telemetry
from nodeproof.records.inventory import Inventory
from nodeproof.records.run import Run
from nodeproof.runner.options import Options
from nodeproof.runner.plan import plan

PASS = ("pass", set())
OF_NVIDIA = re.compile("nvidia|nvml|nvlink|xid|fabric manager|persistence|\\bmig\\b", re.IGNORECASE)
MI250X = amd.MI210 | {"device_id": 0x740C, "simd_count": 440}
UNSUPPORTED = {"error": 2}


def errors(**counts):
    return amd.NO_ERRORS | {f"{kind}_count": count for kind, count in counts.items()}


def on_links(**counts):
    block = f"get_gpu_ecc_count {amd.address(3)} GpuBlock.XGMI_WAFL"
    return {block: errors(**counts)} | amd.of_gpu(3, get_gpu_total_ecc_count=errors(**counts))


def words_of(run):
    return " ".join(f"{finding.message} {finding.action}" for finding in judge(run).findings)


def test_a_healthy_board_passes_with_nothing_to_say():
    assert judge(amd.surveyed(amd.board())).findings == []


@pytest.mark.parametrize(
    ("change", "verdict", "code"),
    [
        (amd.of_gpu(3, get_gpu_total_ecc_count=errors(uncorrectable=1)), "fail", "ecc-uncorrected"),
        (amd.of_gpu(3, get_gpu_total_ecc_count=errors(correctable=500)), "warn", "ecc-corrected"),
        (amd.of_gpu(3, get_gpu_total_ecc_count=errors(deferred=1)), "warn", "ecc-deferred"),
        (amd.of_gpu(3, get_gpu_bad_page_info=[{"status": 1}]), "fail", "remap-pending"),
        (amd.of_gpu(3, get_gpu_bad_page_info=[{"status": 0}] * 2000), "fail", "memory-worn"),
        (
            amd.of_gpu(3, get_gpu_bad_page_info=[{"status": 0}] * 20, get_gpu_bad_page_threshold=16),
            "fail",
            "memory-worn",
        ),
        (amd.of_gpu(3, get_gpu_xgmi_link_status={"status": list("XUUUDUUU")}), "fail", "nvlink-down"),
        (on_links(uncorrectable=1), "fail", "nvlink-errors"),
        (on_links(correctable=200), "warn", "nvlink-errors"),
        (
            amd.of_gpu(3, get_pcie_info={"pcie_static": {}, "pcie_metric": {"pcie_replay_count": 900}}),
            "fail",
            "pcie-errors",
        ),
        (amd.of_gpu(3, get_gpu_ecc_enabled=UNSUPPORTED), "incomplete", "not-seen"),
        (amd.of_gpu(3, get_gpu_metrics_info={"error": 43, "message": "Unexpected data"}), "incomplete", "not-seen"),
    ],
)
def test_a_fault_is_found_and_told_in_amds_words(change, verdict, code):
    run = amd.surveyed(amd.board(), change)
    assert h100.verdict(run) == (verdict, {(code, 3)})
    assert not OF_NVIDIA.search(words_of(run))


def test_a_partitioned_card_wears_out_as_a_whole_one_does():
    def with_pages(count):
        return amd.board(partitions=2) | amd.of_gpu(3, get_gpu_bad_page_info=[{"status": 0}] * count)

    assert amd.verdict(with_pages(1000)) == PASS
    assert amd.verdict(with_pages(2000)) == ("fail", {("memory-worn", 3)})


def test_seven_dies_are_no_whole_board():
    assert amd.verdict(without_link_status(amd.board(8, MI250X))) == PASS
    assert amd.verdict(without_link_status(amd.board(7, MI250X))) == ("warn", {("board-incomplete", None)})


def test_a_gpu_that_the_kernel_did_not_join_to_its_siblings_fails_whatever_amdsmi_says():
    alone = {"kfd_links 5": [{"type": 2, "node_to": 0, "max_bandwidth": 64000}]}
    for answers in (amd.board(), without_link_status(amd.board(8, MI250X))):
        run = amd.surveyed(answers | alone)
        assert h100.verdict(run) == ("fail", {("nvlink-down", 3)})
        assert not OF_NVIDIA.search(words_of(run))
    assert amd.verdict(without_link_status(amd.board(4, MI250X)) | alone) == PASS


def test_the_one_gpu_that_does_not_show_its_links_is_no_pass():
    answers = amd.board() | amd.of_gpu(3, get_gpu_xgmi_link_status=UNSUPPORTED)
    assert amd.verdict(answers) == ("incomplete", {("not-seen", 3)})


def test_a_card_that_lacks_compute_units_does_not_meet_an_order():
    answers = amd.board()
    answers["kfd_nodes"][3]["simd_count"] = 266 * 4
    run = amd.surveyed(answers)
    run.order = parse_order("8 x MI300X")
    assert h100.verdict(run) == ("fail", {("not-as-ordered", 3)})


def test_the_pages_of_a_few_errors_are_no_wear():
    assert amd.verdict(amd.board() | amd.of_gpu(0, get_gpu_bad_page_info=[{"status": 0}] * 64)) == PASS


@pytest.mark.parametrize("states", ["XUUUDUUU", "XDDDDDDD"])
def test_links_that_were_down_from_the_start_fail(states):
    answers = amd.board() | amd.of_gpu(3, get_gpu_xgmi_link_status={"status": list(states)})
    assert amd.verdict(answers) == ("fail", {("nvlink-down", 3)})


def test_an_old_rocm_has_the_kernels_account_of_the_links():
    answers = without_link_status(amd.board())
    assert amd.verdict(answers) == PASS
    assert amd.verdict(answers | {"kfd_links 5": []}) == ("fail", {("nvlink-down", 3)})


@pytest.mark.parametrize("gpus", [1, 8])
def test_a_virtual_function_that_shows_every_link_down_passes(gpus):
    answers = amd.board(gpus, amd.MI300X | {"device_id": 0x74B5})
    answers |= {key: {"status": ["D"] * 8} for key in answers if "link_status" in key}
    assert amd.verdict(answers) == PASS


def without_link_status(answers):
    return {key: answer for key, answer in answers.items() if "link_status" not in key}


@pytest.mark.parametrize(
    ("gpus", "device_id", "link", "verdict"),
    [
        (8, 0x74A1, {"type": 2, "max_bandwidth": 64000}, "fail"),
        (1, 0x74A1, {"type": 2, "max_bandwidth": 64000}, "pass"),
        (2, 0x74B5, {"type": 2, "max_bandwidth": 64000}, "pass"),
        (8, 0x74A1, {"type": 11, "max_bandwidth": 0}, "pass"),
    ],
)
def test_a_board_whose_driver_started_with_no_link_at_all_fails(gpus, device_id, link, verdict):
    answers = without_link_status(amd.board(gpus, amd.MI300X | {"device_id": device_id}))
    answers |= {key: [link | {"node_to": 0}] for key in answers if "kfd_links" in key}
    assert amd.verdict(answers)[0] == verdict


def test_partitions_neither_hide_a_dead_link_nor_make_one():
    answers = amd.board(partitions=2)
    assert amd.verdict(answers) == amd.verdict(without_link_status(answers)) == PASS
    dead = amd.of_gpu(3, get_gpu_xgmi_link_status={"status": list("XUUUDUUU")})
    assert amd.verdict(answers | dead) == ("fail", {("nvlink-down", 3)})
    mixed = amd.board()
    mixed["kfd_nodes"][0]["partition_mode"] = "CPX"
    assert amd.verdict(without_link_status(mixed)) == PASS
    assert amd.verdict(mixed | dead) == ("fail", {("nvlink-down", 3)})


def bridged(*bridges, cut=()):
    """Seven MI210s."""
    answers = without_link_status(amd.board(7, amd.MI210))
    for gpu in range(7):
        peers = [peer for bridge in bridges if gpu in bridge for peer in bridge if peer != gpu]
        answers[f"kfd_links {2 + gpu}"] = [
            {"type": 11, "node_to": 2 + peer, "max_bandwidth": 0 if {gpu, peer} == set(cut) else 150_000 // len(peers)}
            for peer in peers
        ]
    return answers


def test_a_dead_link_of_a_bridge_fails_and_any_whole_bridges_pass():
    assert amd.verdict(bridged()) == amd.verdict(bridged((0, 1, 2, 3), (4, 5))) == PASS
    assert amd.verdict(bridged((0, 1, 2, 3), cut=(1, 2))) == ("fail", {("nvlink-down", 1), ("nvlink-down", 2)})


def test_a_links_earlier_uncorrectable_errors_warn():
    assert amd.verdict(amd.board() | on_links(uncorrectable=2)) == ("warn", {("nvlink-errors", 3)})


def test_the_answers_of_older_bindings_raise_no_alarm():
    metrics = amd.METRICS | dict.fromkeys(["temperature_hotspot", "average_umc_activity"], 0xFFFF)
    older = amd.of_gpu(0, get_gpu_bad_page_info="No bad pages found.", get_gpu_metrics_info=metrics)
    assert amd.verdict(amd.board(1) | older) == PASS


def test_a_board_of_seven_warns():
    assert amd.verdict(amd.board(7)) == ("warn", {("board-incomplete", None)})


def test_without_amdsmi_a_node_is_incomplete_and_told_the_cure():
    absent = {"error": 4, "message": "amdsmi cannot be used: No module named 'amdsmi'"}
    run = amd.surveyed({key: answer if key.startswith("kfd") else absent for key, answer in amd.board().items()})
    assert h100.verdict(run) == ("incomplete", {("not-seen", gpu) for gpu in range(8)})
    assert "amd-smi-lib" in words_of(run)


@pytest.mark.parametrize(
    ("driver", "fault", "cure"),
    [(None, None, "modprobe amdgpu"), ("amdgpu", "no-permission", "--device /dev/kfd"), ("amdgpu", None, "/dev/dri")],
)
def test_a_node_with_no_usable_driver_is_incomplete_and_told_the_cure(driver, fault, cure):
    inventory = Inventory(gpu_vendor="amd", pci_gpus=amd.on_bus(8, driver), nvml_error="no", driver_fault=fault)
    checks = [task.result for task in plan(Options(only=["gpu"]), inventory, Snapshot())]
    run = Run(node="node", inventory=inventory, checks=checks)
    assert h100.verdict(run) == ("incomplete", {("driver-unusable", None)})
    assert cure in words_of(run)
    assert not OF_NVIDIA.search(words_of(run))


@pytest.mark.parametrize(("devices", "verdict"), [(8, "incomplete"), (1, "pass")])
def test_a_card_that_the_driver_leaves_out_counts_unless_a_container_lacks_it(devices, verdict):
    run = amd.surveyed(amd.board(1))
    run.inventory.pci_gpus, run.inventory.gpu_devices = amd.on_bus(8), devices
    assert judge(run).verdict == verdict
    assert not OF_NVIDIA.search(words_of(run))


@pytest.mark.parametrize(("level", "locked"), [("AUTO", None), ("DETERMINISM", 1400)])
def test_a_low_clock_is_a_lock_only_if_the_driver_says_so(level, locked):
    answers = amd.board(1) | amd.of_gpu(0, get_gpu_perf_level=f"AMDSMI_DEV_PERF_LEVEL_{level}")
    loaded = Telemetry(gpu=0, sm_clock_mhz=[1400] * 5, clock_events=[0] * 5)
    assert locked_clock(amd.backend_of(answers).describe_gpu(0), loaded) == locked


@pytest.mark.parametrize(
    ("text", "answers", "fits"),
    [
        ("8 x MI300X", amd.board(), True),
        ("8x AMD Instinct\N{TRADE MARK SIGN} MI300X OAM 192GB HBM3", amd.board(), True),
        ("gpu:mi300x:8", amd.board(), True),
        ("MI300X x8", amd.board(), True),
        ("8 MI-300X", amd.board(), True),
        ("BM.GPU.MI300X.8", amd.board(), True),
        ("8 x MI325X", amd.board(), False),
        ("8 x H100", amd.board(), False),
        ("8 x MI300X", amd.board(1), False),
        ("2 x MI300X", amd.board(2, partitions=8), False),
        ("4 x MI210", amd.board(4, amd.MI210), True),
        ("4 x MI250X 128GB", amd.board(8, MI250X), True),
        ("8 x MI250X", amd.board(8, MI250X), True),
        ("4 x MI250X", amd.board(6, MI250X), False),
        ("4 x MI250X", amd.board(8, MI250X | {"simd_count": 416}), False),
        ("8 x MI355X", amd.board(8, amd.MI300X | {"device_id": 0x75A3, "memory_bytes": 309220868096}), True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_order_is_held_to_the_cards(text, answers, fits):
    run = amd.surveyed(answers)
    run.order = parse_order(text)
    assert h100.verdict(run)[1] == set() if fits else h100.finding(run, "not-as-ordered").severity == "fail"
    assert not OF_NVIDIA.search(words_of(run))


def test_watch_sees_an_error_between_two_readings(tmp_path):
    (tmp_path / "kernel.log").touch()
    (tmp_path / "site.yaml").write_text("expect: {gpus: 8 x MI300X}")

    def watch(answers):
        options = [
            "--state",
            tmp_path / "state",
            "--kernel-log",
            tmp_path / "kernel.log",
            "--config",
            tmp_path / "site.yaml",
        ]
        return json.loads(nodeproof("watch", "--once", "--json", *options, env=amd.replay(tmp_path, answers)).stdout)

    assert watch(amd.board())["findings"] == []
    (finding,) = watch(amd.board() | on_links(uncorrectable=2))["findings"]
    assert (finding["code"], finding["gpu"], finding["severity"]) == ("nvlink-errors", 3, "fail")
    assert "XGMI links" in finding["message"]


def test_copies_are_held_to_the_xgmi_links():
    run = amd.surveyed(amd.board())
    h100.set_peer_copies(run, lambda sender, receiver: 48)
    assert h100.verdict(run) == PASS
    run = amd.surveyed(amd.board())
    h100.set_peer_copies(run, lambda sender, receiver: 12 if 5 in (sender, receiver) else 48)
    assert h100.verdict(run) == ("fail", {("slow-peer-copy", 5)})
    assert not OF_NVIDIA.search(words_of(run))


def test_the_uneven_links_of_an_mi250x_are_no_fault():
    def links(sender, receiver):
        return 4 if sender // 2 == receiver // 2 else 1

    answers = {key: answer for key, answer in amd.board(4, MI250X).items() if "link_status" not in key}
    for gpu in range(4):
        rates = {2 + far: 50000 * links(gpu, far) for far in range(4) if far != gpu}
        answers[f"kfd_links {2 + gpu}"] = [{"type": 11, "node_to": far, "max_bandwidth": rates[far]} for far in rates]
    run = amd.surveyed(answers)
    h100.set_peer_copies(run, lambda sender, receiver: 50 if links(sender, receiver) > 1 else 33)
    assert h100.verdict(run) == PASS


def test_a_recording_of_the_first_format_is_still_judged():
    recording = load_recording(FIXTURES / "node/amd-simulated-recording.json")
    run = amd.surveyed(recording.answers)
    assert [(gpu.name, gpu.power_limit_w) for gpu in run.inventory.gpus] == [("AMD Instinct MI300X", 750)]
    assert (h100.verdict(run), run.before.gpus[0].ecc_uncorrected) == (PASS, 0)
