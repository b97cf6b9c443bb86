"""A dead node of a Ray cluster stays in the fleet until another takes its place."""

import pytest

from nodeproof.fleet.launchers.ray_nodes import Lifetime, nodes_by_name


@pytest.mark.parametrize(
    ("history", "fleet"),
    [
        ([("a", 0, 900), ("b", 5, 0)], "a b"),
        ([("a", 0, 30), ("b", 5, 0)], "a b"),
        ([("a", 0, 900), ("a", 950, 0)], "a"),
        ([("a", 0, 900), ("new", 950, 0)], "new"),
        ([("a", 0, 900), ("new", 880, 0)], "new"),
        ([("a", 0, 900), ("b", 0, 900), ("new", 950, 0)], "b new"),
        ([("a", 0, 900), ("b", 0, 900), ("b", 950, 0)], "a b"),
        ([("a", 0, 900), ("second", 950, 2000), ("third", 2050, 0)], "third"),
        ([("a", 0, 900), ("cpu", 950, 0)], "a cpu"),
    ],
)
def test_which_nodes_belong(history, fleet):
    records = [
        {
            "NodeID": str(number),
            "NodeManagerHostname": name,
            "Alive": not died,
            "DeathReason": 2 if died else 0,
            "Labels": {"ray.io/node-group": "cpu" if name == "cpu" else "gpu"},
        }
        for number, (name, _, died) in enumerate(history)
    ]
    lifetimes = {str(number): Lifetime(joined, died) for number, (_, joined, died) in enumerate(history)}
    assert sorted(nodes_by_name(records, lifetimes)) == fleet.split()
