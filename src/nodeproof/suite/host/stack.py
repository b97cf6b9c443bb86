"""Whether the installed torch can use this node's GPUs, decided from its files before it is imported."""

import shlex
import sys
from dataclasses import dataclass

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Stage
from nodeproof.errors import NotApplicable


@dataclass(frozen=True)
class Settings:
    pass


def run(context: Context, settings: Settings) -> None:
    # Every listing of the checks imports this module, and should not pay for the tables.
    from nodeproof.stack.answer import answer
    from nodeproof.stack.local import local_torch
    from nodeproof.stack.machines import machines_of

    inventory = context.inventory
    machines = machines_of(inventory)
    if not machines:
        raise NotApplicable("there is no GPU" if not inventory.gpus else "no GPU is both visible and described")
    if inventory.torch is None:
        raise NotApplicable("torch is not installed")
    context.fact("torch", inventory.torch)
    for machine in machines:
        found = answer(local_torch(inventory.torch, scan=False), machine)
        if found.cause == "no-kernel-image":  # a build from source can have other targets than the tables say
            found = answer(local_torch(inventory.torch, scan=True), machine)
        context.fact(str(machine), found.verdict)
        if found.verdict == "fails":
            # Bare `pip` may belong to another Python than the one that runs the checks.
            fix = found.fix.replace("pip ", f"{shlex.quote(sys.executable)} -m pip ")
            action = fix or "Build torch from source for this GPU, or use a newer GPU."
            context.observe("not-run", found.cause, found.message, action)
        elif found.verdict == "unknown":
            context.observe("note", "stack-unknown", found.message)


CHECK = Check(
    name="host.stack",
    summary="The installed torch suits this node's driver and GPUs",
    run=run,
    settings=Settings,
    scope="host",
    stage=Stage.EARLY,
    needs_torch=False,
    passive=True,
)
