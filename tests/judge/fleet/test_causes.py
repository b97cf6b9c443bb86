import pytest
from helpers.fleet_tables import summary_of

from nodeproof.judge.areas import RULES
from nodeproof.judge.fleet.blocks import part_of
from nodeproof.judge.fleet.causes import findings_for, outliers_for
from nodeproof.judge.fleet.symptoms import BASELINE, Symptom
from nodeproof.records.table import Column, Node


def slow(area, gpu=None, peer=None, *, by=0.1):
    column = Column(check=area, metric="m", area=area, gpu=gpu, peer=peer)
    return Symptom(
        row=0,
        area=area,
        part=part_of(column),
        column=column,
        value=90,
        expected=100,
        log_slowdown=by,
        count=1,
        held_to=BASELINE,
    )


def findings(symptoms, gpus=8):
    return findings_for(symptoms, Node(name="a", gpus=gpus))


def test_a_finding_says_what_it_was_held_to():
    assert [finding.basis for finding in findings([slow("compute", 0)])] == ["baseline"]


@pytest.mark.parametrize(
    ("area", "weight", "rival"),
    [
        ("compute", 2, "host-link"),
        ("memory", 1.5, "host-link"),
        ("kernels", 0.3, "host-link"),
        ("launch", 0.2, "host-link"),
        ("small-message", 0.2, "collective"),
    ],
)
def test_the_weightiest_symptom_names_the_cause(area, weight, rival):
    for scale, leading in [(0.98, area), (1.02, rival)]:
        (finding,) = findings([slow(area, 0, by=0.1), slow(rival, 0, by=0.1 * weight * scale)])
        assert finding.code == RULES[leading].code


def test_slow_links_that_meet_and_what_they_drag_down_are_that_gpus():
    found = findings([slow("peer-link", 0, 3), slow("peer-link", 3, 5), slow("collective", by=0.5)])
    assert summary_of(found) == [("slow-peer-copy", "fail", 3)]


@pytest.mark.parametrize(("slow_gpus", "gpus", "causes"), [(5, 8, 5), (6, 8, 1), (8, 32, 8), (9, 32, 1), (1, 1, 1)])
def test_the_same_trouble_on_most_gpus_or_on_very_many_is_the_nodes(slow_gpus, gpus, causes):
    assert len(findings([slow("memory", gpu) for gpu in range(slow_gpus)], gpus)) == causes


@pytest.mark.parametrize(("links", "gpus", "causes"), [(7, 16, 7), (8, 16, 1), (7, 15, 1)])
def test_separate_links_are_the_nodes_trouble_if_they_are_half_as_many_as_its_gpus(links, gpus, causes):
    assert len(findings([slow("peer-link", 2 * link, 2 * link + 1) for link in range(links)], gpus)) == causes


def test_only_the_worst_outliers_are_listed():
    outliers = outliers_for([slow("memory", gpu, by=gpu / 100) for gpu in range(40)])
    assert [outlier.metric for outlier in outliers] == [f"memory/m (GPU {gpu})" for gpu in range(39, 15, -1)]
