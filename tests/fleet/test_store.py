"""The links of a fleet's folder, in today's format and in format 1."""

import json

from nodeproof.fleet.plan import FleetPlan
from nodeproof.fleet.store import Store
from nodeproof.records.links import TCP_BANDWIDTH, TCP_ROUND_TRIP, Link, LinkMetric, LinkResult


def test_every_result_of_format_1_opens_beside_new_lines(tmp_path):
    old = {
        "nodes": ["a", "b"],
        "round": 2,
        "figures": {
            "TCP round trip": [24.2, "us"],
            "RDMA write on mlx5_0/1": [49.0, "GB/s"],
            "NCCL all-reduce on 16 GPUs": [380.0, "GB/s"],
        },
        "failed": {"Gloo all-reduce": "reset"},
        "corrupted": {"TCP bandwidth": "byte 7"},
        "untested": {"RDMA": "no perftest", "Every test": "loopback"},
        "simulated": True,
    }
    (tmp_path / "links.jsonl").write_text(json.dumps({"format": 1, "kind": "link", "link": old}) + "\n")
    results = [
        LinkResult(TCP_ROUND_TRIP, "measured", 24.2),
        LinkResult(LinkMetric("rdma-write", port="mlx5_0/1"), "measured", 49.0),
        LinkResult(LinkMetric("gpu-all-reduce", gpus=16), "measured", 380.0),
        LinkResult(LinkMetric("cpu-all-reduce"), "failed", reason="reset"),
        LinkResult(TCP_BANDWIDTH, "corrupted", reason="byte 7"),
        LinkResult(LinkMetric("rdma-write"), "untested", reason="no perftest"),
        LinkResult(LinkMetric("every-test"), "untested", reason="loopback"),
    ]
    link = Link(nodes=("a", "b"), round=2, results=results, simulated=True)
    store = Store(tmp_path)
    store.add_link(link)
    assert list(store.links()) == [link, link]


def test_a_line_that_a_crash_cut_short_is_passed_over(tmp_path):
    store = Store(tmp_path)
    store.add_link(Link(nodes=("a", "b")))
    with (tmp_path / "links.jsonl").open("a") as file:
        file.write('{"format": 2, "kind": "link", "link": {"nod')
    assert [link.nodes for link in store.links()] == [("a", "b")]


def test_names_that_differ_only_in_unsafe_characters_get_files_of_their_own(tmp_path):
    store = Store(tmp_path)
    paths = [store.run_path(node) for node in ("a_b", "a/b", "a b", "../a_b")]
    assert len(set(paths)) == 4
    assert {path.parent for path in paths} == {store.runs}
    assert [path.name for path in paths[:2]] == ["a_b.json", "a_b_c14cddc0.json"]


def test_the_plan_is_private_since_its_settings_may_be_secrets(tmp_path):
    store = Store(tmp_path)
    for nodes in (["a"], ["a", "b"]):
        store.save_plan(FleetPlan(nodes=nodes))
        assert store.plan_path.stat().st_mode & 0o077 == 0
