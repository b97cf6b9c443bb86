"""The commands that start work: exec, run and deploy."""

from argparse import Namespace
from typing import TYPE_CHECKING

from nodeproof.superbench.log import log_to

if TYPE_CHECKING:
    from nodeproof.fleet.launchers.ssh import SshLauncher


def here(flags: Namespace) -> int:
    from nodeproof.superbench.config.load import load_config
    from nodeproof.superbench.local.executor import execute
    from nodeproof.superbench.local.preview import preview

    config = load_config(flags.config_file, flags.config_override)
    if flags.dry_run:
        print(preview(config, None, here=True))
        return 0
    with flags.cancelling() as cancel:
        return int(not execute(config, flags.output_dir, cancel, raw_writes=flags.allow_raw_writes))


def on_hosts(flags: Namespace) -> int:
    from nodeproof.superbench.config.load import load_config
    from nodeproof.superbench.local.preview import preview
    from nodeproof.superbench.remote.coordinator import run
    from nodeproof.superbench.remote.hosts import until_cancelled

    config = load_config(flags.config_file, flags.config_override)
    launcher = _launcher(flags, default="localhost" if flags.dry_run else None)
    if flags.dry_run:
        print(preview(config, launcher.nodes, here=all(map(launcher.is_local, launcher.nodes))))
        return 0
    with flags.cancelling() as cancel:
        work = run(config, launcher, flags.output_dir, info=flags.get_info, raw_writes=flags.allow_raw_writes)
        return int(not until_cancelled(work, cancel))


def deploy_to_hosts(flags: Namespace) -> int:
    from nodeproof.superbench.remote.deploy import deploy
    from nodeproof.superbench.remote.hosts import until_cancelled

    launcher = _launcher(flags, prefer_deployed=False)  # that environment is made from the other interpreters
    log_to(flags.output_dir / "sb-run.log")
    with flags.cancelling() as cancel:
        return int(not until_cancelled(deploy(launcher), cancel))


def _launcher(flags: Namespace, *, default: str | None = None, prefer_deployed: bool = True) -> "SshLauncher":
    from nodeproof.superbench.remote.hosts import launcher_for

    return launcher_for(
        flags.host_file,
        flags.host_list or default,
        flags.host_username,
        flags.host_password,
        flags.private_key,
        prefer_deployed=prefer_deployed,
    )
