"""`sb deploy`: nodeproof on each host, and then the libraries of the benchmarks."""

import asyncio

from nodeproof.fleet.agent.connections import ConnectionOptions, Connections
from nodeproof.fleet.agent.session import NodeLost
from nodeproof.fleet.launchers.base import Launcher
from nodeproof.processes.jobs import Job
from nodeproof.records.messages import StepStarted
from nodeproof.superbench.log import log
from nodeproof.superbench.outcome import Outcome
from nodeproof.superbench.remote import provision

_INSTALL_SECONDS = 3600.0


async def deploy(launcher: Launcher, outcome: Outcome) -> None:
    """Incomplete unless every host can run the default config. This machine too gets an environment of its own."""
    job = Job(function=provision.provide, argument=provision.requirements(), deadline=_INSTALL_SECONDS)

    async def prepare(connections: Connections, node: str) -> bool:
        ready = True

        def receive(message: provision.ProvisionMessage) -> None:
            nonlocal ready
            if isinstance(message, StepStarted):
                log.info(f"{node} {message.text}")
            elif message.essential:
                log.error(f"{node} {message.reason}")
                ready = False
            else:
                log.warning(f"{node} {message.reason}")

        try:
            async with connections.use(node) as (session,):
                ended = await session.run(job, receive)
                if ended.ending != "finished":
                    raise NodeLost(node, "node-error", f"could not install the models' libraries: {ended.explanation}")
        except NodeLost as loss:
            log.error(f"{node} {loss}")
            return False
        if ready:
            log.info(f"{node} is ready.")
        return ready

    log.info(f"Deploying to {len(launcher.nodes):,} host(s). One that lacks PyTorch fetches several GB.")
    async with Connections(launcher, ConnectionOptions(install=True)) as connections:
        ready = await asyncio.gather(*(prepare(connections, node) for node in launcher.nodes))
    outcome.incomplete = not all(ready)
