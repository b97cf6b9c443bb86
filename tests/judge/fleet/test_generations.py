import math

import numpy as np
import pytest
from helpers.fleet_tables import columns_of, flat_table

from nodeproof.judge.fleet.blocks import blocks_of
from nodeproof.judge.fleet.generations import _clusters, generations_of

AREAS = ("compute", "memory", "host-link")


def sorted_as(table, gpus=8):
    """What becomes of the first node."""
    found = generations_of(table, blocks_of(table.columns), np.arange(len(table.nodes)), gpus)
    if len(found) == 1:
        return "same"
    return "doubted" if next(each for each in found if 0 in each.rows).doubt else "other"


def fleet(odd, nodes, gains):
    """The first `odd` nodes gain so much log speed in each of AREAS."""
    table = flat_table(nodes, [column for area in AREAS for column in columns_of(area)])
    table.values[:odd] *= np.exp(gains)
    return table


@pytest.mark.parametrize(
    ("odd", "gains", "kind"),
    [
        (15, (-0.115, -0.115, 0), "same"),
        (15, (-0.125, -0.125, 0), "other"),
        (15, (-0.125, 0, 0), "doubted"),
        (10, (-0.2, -0.2, 0), "same"),
        (11, (-0.2, -0.2, 0), "other"),
    ],
)
def test_more_nodes_than_can_be_faulty_are_another_kind(odd, gains, kind):
    assert sorted_as(fleet(odd, 40, gains)) == kind


@pytest.mark.parametrize(
    ("odd", "gains", "kind"),
    [
        (3, (-0.32, -0.2, 0), "same"),
        (3, (-0.34, -0.2, 0), "other"),
        (3, (-0.6, -0.17, 0), "same"),
        (3, (-0.6, -0.19, 0), "other"),
        (3, (-0.6, -0.6, -0.6), "doubted"),
        (2, (-0.6, -0.4, 0), "same"),
        (2, (-0.6, -0.32, -0.2), "same"),
        (2, (-0.6, -0.6, -0.6), "same"),
        (2, (-0.6, -0.34, -0.2), "other"),
        (1, (-0.6, -0.34, -0.2), "doubted"),
    ],
)
def test_a_few_nodes_must_differ_as_a_generation_does_and_not_as_a_throttled_node(odd, gains, kind):
    assert sorted_as(fleet(odd, 40, gains)) == kind


@pytest.mark.parametrize(
    ("nodes", "gpus", "gain", "kind"),
    [(59, 4, -0.25, "doubted"), (59, 4, -0.23, "same"), (59, 3, -0.25, "same"), (60, 4, -0.25, "same")],
)
def test_other_memory_on_every_gpu_may_be_another_model(nodes, gpus, gain, kind):
    assert sorted_as(fleet(3, nodes, (0, gain, 0)), gpus) == kind


@pytest.mark.parametrize(("reporting", "kind"), [(89, "same"), (90, "other")])
def test_only_metrics_that_nearly_all_nodes_report_tell_kinds_apart(reporting, kind):
    table = flat_table(100, columns_of("compute", metrics=2))
    table.values[:5, 1] *= 2
    table.values[reporting:, 1] = math.nan
    assert sorted_as(table) == kind


@pytest.mark.parametrize(("metrics", "kind"), [(127, "same"), (128, "other")])
def test_many_metrics_are_sampled(metrics, kind):
    table = flat_table(40, columns_of("compute", metrics=metrics))
    table.values[:3, ::3] *= 2
    assert sorted_as(table) == kind


@pytest.mark.parametrize(("nodes", "first_size"), [(31, 15), (32, 1)])
def test_the_seeds_of_clusters_are_sampled(nodes, first_size):
    profiles = np.arange(1, nodes + 1, dtype=np.float32)[:, None]
    profiles[1::2] = 0
    assert len(_clusters(profiles)[0]) == first_size


def test_the_search_for_clusters_ends_and_keeps_every_node():
    pairs = np.repeat(np.arange(66, dtype=np.float32), 2)[:, None]
    assert [len(cluster) for cluster in _clusters(pairs)] == [2] * 64 + [1] * 4
