import pytest

from nodeproof.judge.fleet.configuration import odd_fingerprints, usual_configuration
from nodeproof.records.table import Node


@pytest.mark.parametrize(
    ("agreeing", "usual", "codes"), [(59, {}, ["mixed-configuration"]), (60, {"driver": "580"}, [])]
)
def test_three_fifths_of_the_nodes_set_the_usual_configuration(agreeing, usual, codes):
    nodes = [Node(name=str(n), configuration={"driver": "580" if n < agreeing else "550"}) for n in range(100)]
    found, notes = usual_configuration(nodes)
    assert (found, [note.code for note in notes]) == (usual, codes)


@pytest.mark.parametrize(("digests", "odd_rows"), [("aabb", []), ("aaabb", [3, 4])])
def test_bits_are_odd_only_beside_a_majority(digests, odd_rows):
    nodes = {row: Node(name=str(row), fingerprints={("c", "work"): {0: digest}}) for row, digest in enumerate(digests)}
    assert [row for row, _ in odd_fingerprints(nodes)] == odd_rows
