"""`sb deploy`: nodeproof on each host, and then the libraries of the benchmarks."""

import asyncio
import logging

import msgspec

from nodeproof.fleet.agent.connections import Connections, Reach
from nodeproof.fleet.agent.protocol import JobRequest
from nodeproof.fleet.agent.session import NodeLost
from nodeproof.fleet.launchers.base import Launcher
from nodeproof.superbench.log import log
from nodeproof.superbench.remote import provision

_INSTALL_SECONDS = 3600.0
_LEVELS = {"failed": logging.ERROR, "warning": logging.WARNING}


async def deploy(launcher: Launcher) -> bool:
    """Whether every host can run the default config. This machine has nodeproof, and only gets the libraries."""
    request = JobRequest(
        function=f"{provision.__name__}:provide", argument=provision.requirements(), deadline=_INSTALL_SECONDS
    )

    async def prepare(connections: Connections, node: str) -> bool:
        heard = set[str]()

        def receive(kind: str, content: bytes) -> None:
            heard.add(kind)
            log.log(_LEVELS.get(kind, logging.INFO), f"{node} {msgspec.json.decode(content)}")

        try:
            async with connections.use(node) as (session,):
                if error := (await session.job(request, receive)).error:
                    raise NodeLost(node, "node-error", f"could not install the models' libraries: {error}")
        except NodeLost as loss:
            log.error(f"{node} {loss}")
            return False
        if "failed" not in heard:
            log.info(f"{node} is ready.")
        return "failed" not in heard

    log.info(f"Deploying to {len(launcher.nodes):,} host(s). One that lacks PyTorch fetches several GB.")
    async with Connections(launcher) as here, Connections(launcher, Reach(install=True)) as away:
        work = (prepare(here if launcher.is_local(node) else away, node) for node in launcher.nodes)
        return all(await asyncio.gather(*work))
