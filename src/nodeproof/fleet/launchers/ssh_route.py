"""Whether `localhost` means this machine, or the near end of a tunnel to another."""

from pathlib import Path
from typing import NamedTuple

from nodeproof.fleet.hosts.parse import LOCAL_NAMES, Host
from nodeproof.support.programs import run_program

_SETTINGS_SECONDS = 20.0
_ANY_HOST = Host(name="", address="0.0.0.0")  # it shows what `Host *` sets


class _Route(NamedTuple):
    host: str  # with %h for the address that ssh was given
    port: str
    proxy: str | None


def leads_elsewhere(host: Host, config: Path | None) -> bool:
    route = _route(host, config)
    is_named_local = host.name in LOCAL_NAMES
    if route is None:  # ssh is missing, or cannot read its settings
        return not is_named_local or bool(host.ssh_arguments or config)
    if route.host in ("%h", *LOCAL_NAMES) and route.port == "22" and route.proxy is None:
        return False
    # A jump host or a port that is set for every host was not meant for localhost.
    return not is_named_local or route != _route(_ANY_HOST, config)


def _route(host: Host, config: Path | None) -> _Route | None:
    """`ssh -G` applies the arguments and the user's configuration, and connects to nothing."""
    chosen_config = ["-F", str(config)] if config else []
    command = ["ssh", "-G", *chosen_config, *host.ssh_arguments, "--", host.address]
    lines = run_program(command, timeout=_SETTINGS_SECONDS).stdout.splitlines()
    settings = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    if not settings.keys() >= {"hostname", "port"}:
        return None
    proxy = settings.get("proxyjump") or settings.get("proxycommand")
    return _Route(settings["hostname"].replace(host.address, "%h"), settings["port"], proxy)
