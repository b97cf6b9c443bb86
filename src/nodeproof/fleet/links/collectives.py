"""net.collectives across nodes: the job on each node, and the call that starts it on all of them."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import msgspec

from nodeproof.checks.context import Context, Emit
from nodeproof.checks.ranks import RANK_FAILED, Rendezvous
from nodeproof.errors import CannotTest
from nodeproof.fleet.agent.protocol import Endpoint, JobRequest
from nodeproof.fleet.agent.session import Session, run_together
from nodeproof.fleet.links.tcp import listen_on
from nodeproof.records.results import Measurement, Observation
from nodeproof.suite.net.collectives import CHECK, run
from nodeproof.workloads.collectives.settings import CollectiveSettings

_START_SECONDS = 90.0


@dataclass(kw_only=True)
class _Share:
    settings: CollectiveSettings
    rendezvous: Rendezvous
    endpoint: Endpoint
    seed: int


@dataclass(kw_only=True)
class GroupResult:
    measurements: list[Measurement] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)  # the backend, and the number of ranks
    corrupted: str = ""  # the first wrong result
    failed: str = ""  # why the group did not finish
    unable: str = ""  # why a node could not take part, through no fault of the network


def take_part(argument: bytes, emit: Emit) -> None:
    share = msgspec.json.decode(argument, type=_Share)
    rendezvous, endpoint = share.rendezvous, share.endpoint
    context = Context(check=CHECK, emit=emit, gpus=endpoint.gpus, seed=share.seed, simulated=endpoint.simulated)
    with ExitStack() as stack:
        if rendezvous.node == 0 and rendezvous.nodes > 1:
            listener = stack.enter_context(listen_on(rendezvous.address))
            rendezvous = replace(rendezvous, port=listener.getsockname()[1], listener=listener.fileno())
        emit("listening", rendezvous.port)
        try:
            run(context, share.settings, rendezvous)
        except CannotTest as error:
            emit("failed" if error.cause == RANK_FAILED else "unable", str(error))


async def run_collectives(
    members: Sequence[tuple[Session, Endpoint]],
    settings: CollectiveSettings,
    *,
    seed: int = 0,
    deadline: float | None = None,
) -> GroupResult:
    """One group of all the members' GPUs, or of their CPUs if they have none. Each needs as many as the others."""
    result, (_, first) = GroupResult(), members[0]
    for session, endpoint in members:
        if endpoint.obstacle or len(endpoint.gpus) != len(first.gpus):
            reason = endpoint.obstacle or f"it has {len(endpoint.gpus)} usable GPUs, and its peer {len(first.gpus)}"
            return GroupResult(unable=f"{session.node}: {reason}")
    rendezvous = Rendezvous(nodes=len(members), address=first.address, token=secrets.token_hex(16))
    deadline = deadline or _START_SECONDS + 1.1 * settings.seconds

    def request(position: int, port: int) -> JobRequest:
        endpoint = members[position][1]
        place = replace(rendezvous, node=position, port=port, interface=endpoint.interface if members[1:] else "lo")
        return JobRequest(
            function=f"{__name__}:take_part",
            argument=_Share(settings=settings, rendezvous=place, endpoint=endpoint, seed=seed),
            deadline=deadline,
            needs_torch=True,
            environment={"CUDA_VISIBLE_DEVICES": ",".join(gpu.cuda_name for gpu in endpoint.gpus)},
        )

    def receive(node: str, kind: str, content: bytes) -> None:
        if kind == "measurement":
            result.measurements.append(msgspec.json.decode(content, type=Measurement))
        elif kind == "fact":
            result.facts |= msgspec.json.decode(content)
        elif kind == "observation":
            result.corrupted = result.corrupted or f"{node}: {msgspec.json.decode(content, type=Observation).message}"
        elif kind in ("failed", "unable") and not getattr(result, kind):
            setattr(result, kind, f"{node}: {msgspec.json.decode(content)}")

    await run_together([session for session, _ in members], request, receive)
    return result
