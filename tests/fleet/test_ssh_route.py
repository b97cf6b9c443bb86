"""Which hosts are this machine. Only `ssh -G` runs, so nothing is contacted."""

import os
import shutil
from pathlib import Path

import pytest

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.parse import load_hosts, parse_hosts
from nodeproof.fleet.launchers.ssh import SshLauncher

TUNNEL = "gpu-a ansible_host=127.0.0.1"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH's client")
@pytest.mark.parametrize(
    ("line", "config", "is_local"),
    [
        (f"{TUNNEL} ansible_ssh_common_args='-o Port=2201'", "", False),
        (f"{TUNNEL} ansible_ssh_extra_args='-p 2222'", "", False),
        (f"{TUNNEL} ansible_ssh_args='-J j'", "", False),
        (f"{TUNNEL} ansible_ssh_args='-o \"ProxyCommand false\"'", "", False),
        (f"{TUNNEL} ansible_ssh_args=-oNoSuchOption=1", "", False),
        (f"{TUNNEL} ansible_connection=ssh", "", False),
        (TUNNEL, "ProxyJump j", False),
        ("localhost ansible_ssh_args=-oProxyJump=j", "", False),
        ("localhost", "Host localhost\n HostName gpu-a", False),
        ("localhost", "Host localhost\n Port 2201", False),
        ("localhost", "Host localhost\n Prot 2201", False),
        ("localhost", "Host *\n ProxyJump j\n Port 2222\n HostName %h.lab", True),
        ("localhost", "Host localhost\n HostName 127.0.0.1", True),
        ("::1", "", True),
        (f"{TUNNEL} ansible_ssh_common_args='-o StrictHostKeyChecking=no'", "", True),
        (f"{TUNNEL} ansible_connection=local ansible_ssh_args='-J j'", "", True),
    ],
)
def test_the_near_end_of_a_tunnel_is_not_this_machine(tmp_path, line, config, is_local):
    (tmp_path / "hosts").write_text(line)
    (tmp_path / "config").write_text(config)
    launcher = SshLauncher(load_hosts(tmp_path / "hosts"), tmp_path / "config")
    assert launcher.is_local(launcher.nodes[0]) == is_local


def test_localhost_needs_no_ssh_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert SshLauncher(parse_hosts("localhost")).is_local("localhost")


@pytest.mark.parametrize("name", ["absent", "x" * 300, "."], ids=["absent", "long", "folder"])
def test_a_configuration_that_is_no_file(name):
    with pytest.raises(InputError, match="is no file"):
        SshLauncher(parse_hosts("localhost"), Path(name))


def test_the_null_device_is_an_empty_configuration():
    assert SshLauncher([], Path(os.devnull)).config == Path(os.devnull)
