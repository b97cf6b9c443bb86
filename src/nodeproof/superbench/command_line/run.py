"""The commands that start work: exec, run and deploy."""

from argparse import Namespace
from typing import TYPE_CHECKING

from nodeproof.superbench.command_line.paths import input_files, output_folder
from nodeproof.superbench.log import log_to
from nodeproof.superbench.outcome import Outcome

if TYPE_CHECKING:
    from nodeproof.fleet.launchers.base import Launcher


def here(flags: Namespace) -> int:
    from nodeproof.superbench.config.load import load_config
    from nodeproof.superbench.local.executor import execute
    from nodeproof.superbench.local.preview import preview

    config = load_config(flags.config_file, flags.config_override)
    if flags.dry_run:
        print(preview(config, None, here=True))
        return 0
    outcome = Outcome()
    with flags.cancelling() as cancel:
        execute(config, output_folder(flags), cancel, outcome, raw_writes=flags.allow_raw_writes)
    return outcome.status


def on_hosts(flags: Namespace) -> int:
    from nodeproof.superbench.config.load import load_config
    from nodeproof.superbench.local.preview import announce_obstacles, preview
    from nodeproof.superbench.remote.coordinator import run
    from nodeproof.superbench.remote.folder import RunFolder
    from nodeproof.superbench.remote.hosts import until_cancelled

    config = load_config(flags.config_file, flags.config_override)
    launcher = _launcher(flags, default="localhost" if flags.dry_run else None)
    if flags.dry_run:
        print(preview(config, launcher.nodes, here=all(map(launcher.is_local, launcher.nodes))))
        return 0
    announce_obstacles(config, with_modes=True)
    outcome = Outcome()
    folder = RunFolder(output_folder(flags), input_files(flags))
    with flags.cancelling() as cancel, folder.claimed():
        work = run(config, launcher, folder, outcome, info=flags.get_info, raw_writes=flags.allow_raw_writes)
        until_cancelled(work, cancel, outcome)
    return outcome.status


def deploy_to_hosts(flags: Namespace) -> int:
    from nodeproof.superbench.remote.deploy import deploy
    from nodeproof.superbench.remote.hosts import until_cancelled

    launcher = _launcher(flags, prefer_deployed=False)  # that environment is made from the other interpreters
    log_to(output_folder(flags) / "sb-run.log")
    outcome = Outcome()
    with flags.cancelling() as cancel:
        until_cancelled(deploy(launcher, outcome), cancel, outcome)
    return outcome.status


def _launcher(flags: Namespace, *, default: str | None = None, prefer_deployed: bool = True) -> "Launcher":
    from nodeproof.superbench.remote.hosts import launcher_for

    return launcher_for(
        flags.host_file,
        flags.host_list or default,
        flags.host_username,
        flags.host_password,
        flags.private_key,
        prefer_deployed=prefer_deployed,
    )
