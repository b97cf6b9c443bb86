"""Traffic patterns."""

import pytest

from nodeproof.errors import InputError
from nodeproof.superbench.config import patterns
from nodeproof.superbench.config.load import TrafficPattern


def rounds(count, **pattern):
    hosts = list(map(str, range(count)))
    return patterns.as_text(patterns.rounds_of(TrafficPattern(**pattern), hosts, {}), hosts)


def test_patterns():
    assert rounds(3, type="all-nodes") == ["0,1,2"]
    assert rounds(4, type="pair-wise") == ["0,3;1,2", "0,1;2,3", "0,2;3,1"]
    assert rounds(3, type="pair-wise") == ["1,2", "0,1", "0,2"]
    assert (rounds(7, type="k-batch", batch=3), rounds(2, type="k-batch", batch=3)) == (["0,1,2;3,4,5"], [])


def test_topo_aware_pairs_hosts_by_their_distance(tmp_path):
    ports = {"a": ["H-01", "H-02", "S-0c"], "b": ["H-03", "H-04", "S-0c"]}
    lines = [
        f'Switch 8 "S-0{leaf}" # "x"\n' + "".join(f'[1] "{end}"[1]\n' for end in ends) for leaf, ends in ports.items()
    ]
    (tmp_path / "fabric").write_text("".join(lines))
    (tmp_path / "ibstat").write_text("".join(f"VM_hostname {n}\n0x0{n + 1}\n" for n in range(4)))
    files = {"type": "topo-aware", "ibnetdiscover": str(tmp_path / "fabric"), "ibstat": str(tmp_path / "ibstat")}
    assert rounds(4, **files) == ["0,1;2,3", "0,2;1,3"]
    assert rounds(4, **files, min_dist=3) == ["0,2;1,3"]
    with pytest.raises(InputError, match="no adapter of the host 4"):
        rounds(5, **files)


def test_patterns_match_superbenchs_own_file(shared):
    folder = shared / "data" / "superbench" / "tool-output"
    files = {name: str(folder / f"ib_traffic_topo_aware_{name}.txt") for name in ("ibstat", "ibnetdiscover")}
    for block in (folder / "mpi_pattern.txt").read_text().strip().split("\n\n"):
        header, *expected = block.splitlines()
        pattern = TrafficPattern(type=header.split()[-1], batch=3, **files)
        hosts = [f"node{n}" for n in range(8)]
        hosts = (folder / "ib_traffic_topo_aware_hostfile").read_text().split() if "topo" in header else hosts
        assert patterns.as_text(patterns.rounds_of(pattern, hosts, {}), hosts) == expected
