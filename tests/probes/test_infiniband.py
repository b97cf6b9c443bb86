from helpers.sysfs import lay_out

from nodeproof.probes import infiniband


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
