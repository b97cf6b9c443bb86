"""SuperBench's host flags, on the fleet's SSH launcher."""

import asyncio
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError
from nodeproof.fleet.agent.install import ENVIRONMENT
from nodeproof.fleet.hosts.parse import Host, load_hosts, parse_hosts
from nodeproof.fleet.launchers.base import LocalProcess, Process
from nodeproof.fleet.launchers.ssh import SshLauncher
from nodeproof.superbench.log import log
from nodeproof.superbench.outcome import Outcome
from nodeproof.support.programs import run_program

# It answers ssh's prompts from its environment, so a password is in no file and on no command line. ssh itself writes
# the start of each prompt, so a server cannot forge it. A jump host may share the target's name, but its ssh has -W.
_ASKPASS = """#!/bin/sh
case $1 in
"Enter passphrase for key "*) printf '%s\\n' "$NODEPROOF_SB_PASSPHRASE"; exit;;
"$NODEPROOF_SB_TARGET's password:"*|"($NODEPROOF_SB_TARGET) "*)
    grep -qsz -e ^-W "/proc/$PPID/cmdline" || { printf '%s\\n' "$NODEPROOF_SB_PASSWORD"; exit; };;
*yes/no*|*"'yes'"*) echo no; exit;;
esac
echo "error: the password is only for $NODEPROOF_SB_TARGET, and was not given to the prompt $1" >&2
exit 1
"""
_SETTINGS_SECONDS = 20.0


class SbSshLauncher(SshLauncher):
    """It also logs in with a password, and knows the environment that `deploy` made."""

    def __init__(self, hosts: Sequence[Host], passphrase: str | None, *, prefer_deployed: bool) -> None:
        super().__init__(hosts)
        self._passphrase = passphrase
        self._prefer_deployed = prefer_deployed

    def pythons(self, node: str) -> list[str]:
        """What `deploy` made has the models' libraries, which another nodeproof on the node may lack."""
        usual = super().pythons(node)
        if self._prefer_deployed:
            return [f"{ENVIRONMENT}/bin/python", *usual]
        return usual

    async def start(self, node: str, command: Sequence[str]) -> Process:
        host = self.hosts[node]
        if host.local or not host.password:
            return await super().start(node, command)
        program, *words = self.ssh_command(node, command)
        asking = {
            "SSH_ASKPASS": str(self._askpass),
            "SSH_ASKPASS_REQUIRE": "force",
            "NODEPROOF_SB_TARGET": await asyncio.to_thread(_prompted_name, [program, "-G", *words]),
            "NODEPROOF_SB_PASSWORD": host.password,
            "NODEPROOF_SB_PASSPHRASE": self._passphrase or host.password,
        }
        return await LocalProcess.start(  # of two values for an option, ssh takes the first
            [program, "-oBatchMode=no", "-oNumberOfPasswordPrompts=1", *words],
            {"DISPLAY": ":none", **os.environ, **asking},
        )

    @cached_property
    def _askpass(self) -> Path:
        folder = tempfile.mkdtemp(prefix="nodeproof-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        (helper := Path(folder, "askpass")).write_text(_ASKPASS)
        helper.chmod(0o700)
        return helper


def _prompted_name(ask_settings: list[str]) -> str:
    """USER@HOST as ssh's prompts spell it, once the user's own configuration has been applied."""
    lines = run_program(ask_settings, timeout=_SETTINGS_SECONDS).stdout.splitlines()
    settings = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    return f"{settings.get('user')}@{settings.get('hostkeyalias') or settings.get('hostname')}"


def launcher_for(
    file: Path | None,
    listed: str | None,
    user: str | None,
    password: str | None,
    key: Path | None,
    *,
    prefer_deployed: bool,
) -> SshLauncher:
    """As in Ansible, a host's own variables outrank the flags."""
    if file is None and not listed:
        raise InputError("name the hosts with --host-file or --host-list")
    if key is not None and not os.path.isfile(key.expanduser()):  # noqa: PTH113 (it never raises)
        raise InputError("is no file", key)
    key_file = str(key.expanduser()) if key else None
    listed_hosts = load_hosts(file.expanduser()) if file else parse_hosts(listed or "")
    hosts = [
        replace(host, user=host.user or user, key_file=host.key_file or key_file, password=host.password or password)
        for host in listed_hosts
    ]
    return SbSshLauncher(hosts, password, prefer_deployed=prefer_deployed)


def until_cancelled(work: Coroutine[Any, Any, None], cancel: threading.Event, outcome: Outcome) -> None:
    async def watched() -> None:
        task = asyncio.create_task(work)
        while not task.done() and not cancel.is_set():
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            log.error("interrupted")
            outcome.incomplete = True
        else:
            task.result()

    asyncio.run(watched())
