import numpy as np
import pytest
from helpers.fleet_tables import columns_of, flat_table

from nodeproof.judge.fleet.blocks import blocks_of
from nodeproof.judge.fleet.groups import group_nodes


@pytest.mark.parametrize(
    ("nodes_with", "sizes"),
    [
        ({8: 40, 4: 2}, {8: 42}),
        ({8: 40, 4: 3}, {8: 40, 4: 3}),
        ({8: 30, 6: 10}, {8: 40}),
        ({8: 29, 6: 11}, {8: 29, 6: 11}),
        ({8: 10, 7: 30}, {8: 40}),
        ({8: 1, 4: 40}, {8: 1, 4: 40}),
        ({3: 1}, {3: 1}),
    ],
)
def test_a_rare_number_of_gpus_means_that_some_were_lost(nodes_with, sizes):
    counts = np.repeat(list(nodes_with), list(nodes_with.values())).tolist()
    table = flat_table(len(counts), columns_of("compute"))
    for node, gpus in zip(table.nodes, counts, strict=True):
        node.gpus = gpus
    assert {group.gpus: len(group.rows) for group in group_nodes(table, blocks_of(table.columns))} == sizes
