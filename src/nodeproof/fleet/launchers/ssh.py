"""Nodes through OpenSSH, with the user's own configuration, keys and host-key checking."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.parse import Host, find_hosts
from nodeproof.fleet.launchers.base import Launcher, LocalProcess, Process, own_environment
from nodeproof.fleet.launchers.ssh_route import leads_elsewhere

# What ssh prints when sshd drops it before the login, as it does at random beyond its MaxStartups.
_DROPPED = re.compile(r"_exchange_identification: |Connection (closed|reset) by \S+ port |Exceeded MaxStartups")
# A jump host that let us in, or refused our key, was not too busy.
_ANSWERED = re.compile(r"open failed|Permission denied|Host key verification failed|Could not resolve|connect to host")


class SshLauncher(Launcher):
    def __init__(self, hosts: Sequence[Host], config: Path | None = None) -> None:
        # Path's own test raises on a long name.
        if config is not None and not os.path.isfile(config) and str(config) != os.devnull:  # noqa: PTH113
            raise InputError("is no file", config)
        self.hosts = {host.name: _settled(host, config) for host in hosts}
        self.config = config
        self.nodes = list(self.hosts)
        if not all(host.local for host in self.hosts.values()) and shutil.which("ssh") is None:
            raise InputError("ssh is not on the PATH. Install OpenSSH's client")

    async def start(self, node: str, command: Sequence[str]) -> Process:
        if self.hosts[node].local:
            return await LocalProcess.start(command, own_environment())
        return await LocalProcess.start(self.ssh_command(node, command))

    def was_turned_away(self, errors: str) -> bool:
        return bool(_DROPPED.search(errors)) and not _ANSWERED.search(errors)

    def pythons(self, node: str) -> list[str]:
        chosen = self.hosts[node].python
        usual = super().pythons(node)
        return [chosen, *usual] if chosen else usual

    def address(self, node: str) -> str | None:
        return "127.0.0.1" if all(host.local for host in self.hosts.values()) else None

    def is_local(self, node: str) -> bool:
        return self.hosts[node].local

    def host_name(self, node: str) -> str:
        return self.hosts[node].address

    def ssh_command(self, node: str, command: Sequence[str]) -> list[str]:
        host = self.hosts[node]
        # Nobody can answer a prompt for each of a thousand hosts, and their forwarded ports would collide.
        words = ["ssh", "-T", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oRemoteCommand=none"]
        for flag, value in (("-F", self.config), ("-l", host.user), ("-p", host.port), ("-i", host.key_file)):
            if value:
                words += [flag, str(value)]
        return [*words, *host.ssh_arguments, "--", host.address, "exec " + shlex.join(command)]


def _settled(host: Host, config: Path | None) -> Host:
    """Otherwise this machine would be tested, and pass, under the name of one behind a tunnel."""
    if host.local and not host.declared_local and leads_elsewhere(host, config):
        return replace(host, local=False)
    return host


def ssh_launcher(file_or_list: str, config: Path | None = None) -> AbstractContextManager[Launcher]:
    return nullcontext(SshLauncher(find_hosts(file_or_list), config))
