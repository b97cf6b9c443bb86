"""The planner and the judge of links, against a simulated network."""

import itertools

import pytest
from helpers.fleet_simulation import scan
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.fleet.links.schedule import every_pair, full_scan, quick_scan
from nodeproof.judge.links import judge_links, link_matrices
from nodeproof.records.links import Link


def codes(findings):
    return [finding.code for finding in findings if finding.code != "simulated"]


@pytest.mark.parametrize(("share", "code"), [(0.3, "slow-link"), (0, "dead-link")])
@pytest.mark.parametrize("bad", [0, 517, 1023])
def test_one_bad_node_among_1024_is_named_in_three_rounds(bad, share, code):
    blamed, fleet, rounds = scan(quick_scan, 1024, lambda *pair: share if bad in pair else 1)
    assert blamed == {bad: code}
    assert [len(pairs) for pairs in rounds] == [512, 2, 1]
    assert [finding.code for finding in fleet] == ["simulated"]


def test_a_healthy_fleet_takes_one_round():
    blamed, fleet, rounds = scan(quick_scan, 1024, lambda *_: 1)
    assert (blamed, codes(fleet), len(rounds)) == ({}, [], 1)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(3, 40), st.sets(st.integers(0, 39), min_size=1), st.sampled_from([quick_scan, full_scan]))
def test_no_innocent_node_is_blamed_and_no_dead_one_passes(count, chosen, planner):
    bad = {node % count for node in chosen}
    blamed, fleet, rounds = scan(planner, count, lambda *pair: bad.isdisjoint(pair))
    named = {node for node, code in blamed.items() if code == "dead-link"}
    assert planner is full_scan or len(rounds) <= 3
    assert named <= bad
    assert bad <= blamed.keys() or codes(fleet) == ["links-failed"]
    if len(bad) == 1 or len(bad) <= count // 8:
        assert named == bad == blamed.keys()


@pytest.mark.parametrize("count", range(3, 12))
def test_a_slow_node_is_named_wherever_it_sits_in_a_small_fleet(count):
    for bad in range(count):
        assert scan(quick_scan, count, lambda *pair, bad=bad: 0.1 if bad in pair else 1)[0] == {bad: "slow-link"}


@pytest.mark.parametrize("count", range(12))
def test_the_round_robin_covers_each_pair_once(count):
    rounds = list(every_pair(range(count)))
    assert sorted(itertools.chain(*rounds)) == list(itertools.combinations(range(count), 2))
    assert len(rounds) == (0 if count < 2 else count if count % 2 else count - 1)


@pytest.mark.parametrize(("planner", "pair"), [(quick_scan, (2, 3)), (full_scan, (1, 6))])
def test_a_bad_path_between_two_good_nodes_blames_neither(planner, pair):
    blamed, fleet, _ = scan(planner, 8, lambda *ends: 0.1 if tuple(sorted(ends)) == pair else 1)
    assert (blamed, codes(fleet), fleet[0].severity) == ({}, ["bad-path"], "fail")
    assert f"n000{pair[0]} and n000{pair[1]}" in fleet[0].message


@pytest.mark.parametrize("planner", [quick_scan, full_scan])
def test_one_slow_test_that_does_not_recur_is_no_alarm(planner):
    tests = itertools.count()
    blamed, fleet, _ = scan(planner, 8, lambda *_: 0.1 if next(tests) == 1 else 1)
    assert (blamed, codes(fleet)) == ({}, [])


def test_a_firewall_everywhere_blames_no_node_and_is_no_pass():
    blamed, fleet, _ = scan(quick_scan, 16, lambda *_: 0)
    assert (blamed, codes(fleet), fleet[0].untested) == ({}, ["links-failed"], True)


def links_of(nodes, change):
    links = [Link(nodes=pair, figures={"TCP round trip": (30, "us")}) for pair in itertools.combinations(nodes, 2)]
    for link in links:
        change(link)
    return links


def test_long_round_trips_name_their_node_and_mark_the_matrix():
    links = links_of("abcd", lambda link: "c" in link.nodes and link.figures.update({"TCP round trip": (4000, "us")}))
    assert {node: codes(found) for node, found in judge_links("abcd", links)[0].items()} == {"c": ["slow-link"]}
    (matrix,) = link_matrices("abcd", links)
    assert (matrix.bad, len(matrix.links), matrix.higher_is_better) == ([(0, 2), (1, 2), (2, 3)], 6, False)


def test_damaged_data_fails_even_if_a_second_test_is_clean():
    links = [Link(nodes=("a", "b"), corrupted={"TCP bandwidth": "byte 7"}), *links_of("abcd", lambda _: None)]
    assert [(finding.code, finding.severity) for finding in judge_links("abcd", links)[1]] == [("bad-path", "fail")]
    links = links_of("abcd", lambda link: "d" in link.nodes and link.corrupted.update({"TCP bandwidth": "byte 7"}))
    by_node, fleet = judge_links("abcd", links)
    assert (codes(by_node["d"]), list(by_node), fleet) == (["link-corrupts"], ["d"], [])


def test_a_test_that_could_not_run_and_a_pair_tested_once_are_reported():
    links = links_of("abcd", lambda link: link.untested.update({"RDMA": "perftest is not installed"}))
    links[0].figures["TCP round trip"] = (9000, "us")
    assert codes(judge_links("abcd", links)[1]) == ["path-unconfirmed", "links-untested"]
