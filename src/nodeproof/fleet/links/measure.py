"""Test the link between two nodes."""

import ipaddress
import secrets
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Literal, get_args

import msgspec

from nodeproof.fleet.agent.protocol import Endpoint, EndpointRequest, JobRequest
from nodeproof.fleet.agent.session import IMPORT_SECONDS, Session, run_together
from nodeproof.fleet.links import perftest, tcp
from nodeproof.fleet.links.collectives import run_collectives
from nodeproof.records.links import Link
from nodeproof.support.files import MIB
from nodeproof.workloads.collectives.settings import CollectiveSettings

LinkTest = Literal["tcp", "rdma", "collectives"]
LINK_TESTS: tuple[LinkTest, ...] = get_args(LinkTest)
Member = tuple[Session, Endpoint]
_DEADLINE = 60.0
_ALL_REDUCE = CollectiveSettings(min_bytes=256 * MIB, max_bytes=256 * MIB)


async def find_endpoint(session: Session, request: EndpointRequest) -> Endpoint | str:
    """What the node brings to tests of its links, or why it cannot take part."""
    answers: list[bytes] = []
    done = await session.ask("endpoint", request, lambda _, content: answers.append(content), IMPORT_SECONDS)
    return done.error or msgspec.json.decode(answers[0], type=Endpoint)


async def measure_link(first: Member, second: Member, tests: Collection[LinkTest] = (), seconds: float = 0.5) -> Link:
    """With no `tests` named: TCP, RDMA where both have perftest, and an all-reduce where both have GPUs."""
    ends = (first[1], second[1])
    link = Link(nodes=(first[0].node, second[0].node))
    if ends[0].machine != ends[1].machine and any(ipaddress.ip_address(end.address).is_loopback for end in ends):
        link.untested["Every test"] = f"{' or '.join(link.nodes)} has no address but loopback"
        return link
    if not tests or "tcp" in tests:
        await _tcp(link, first, second, seconds)
        if link.failed:  # the others meet over TCP, and would only wait
            return link
    ports = sorted(set(ends[0].rdma_ports) & set(ends[1].rdma_ports))
    if ports and all(end.perftest for end in ends):
        for port in ports if not tests or "rdma" in tests else ():
            await _rdma(link, first, second, port)
    elif "rdma" in tests:
        link.untested["RDMA"] = "perftest is not installed" if ports else "the nodes have no active port in common"
    if "collectives" in tests or (not tests and all(end.gpus or end.obstacle for end in ends)):
        await _all_reduce(link, first, second, seconds)
    return link


async def _tcp(link: Link, first: Member, second: Member, seconds: float) -> None:
    test = tcp.TcpTest(address=first[1].address, source=second[1].address, token=secrets.token_hex(16), seconds=seconds)
    await _both_ends(link, tcp.BANDWIDTH, first, second, tcp.__name__, lambda port: replace(test, port=port))


async def _rdma(link: Link, first: Member, second: Member, adapter_port: str) -> None:
    test, part = (
        perftest.RdmaTest(address=first[1].address, adapter_port=adapter_port),
        perftest.figure_name(adapter_port),
    )
    await _both_ends(link, part, first, second, perftest.__name__, lambda port: replace(test, port=port))


async def _both_ends(
    link: Link, part: str, first: Member, second: Member, module: str, argument: Callable[[int], object]
) -> None:
    def request(position: int, port: int) -> JobRequest:
        function = f"{module}:{'measure' if position else 'serve'}"
        return JobRequest(function=function, argument=argument(port), deadline=_DEADLINE)

    def receive(node: str, kind: str, content: bytes) -> None:
        if kind == "figure":  # of two directions, the slower counts
            name, value, unit = msgspec.json.decode(content, type=tuple[str, float, str])
            link.figures[name] = min((float(f"{value:.4g}"), unit), link.figures.get(name, (float("inf"), unit)))
        elif kind in (troubles := {"failed": link.failed, "corrupted": link.corrupted, "unable": link.untested}):
            troubles[kind].setdefault(part, msgspec.json.decode(content))

    await run_together([first[0], second[0]], request, receive)
    if part in link.failed or part in link.corrupted or part in link.untested:
        link.figures.pop(part, None)


async def _all_reduce(link: Link, first: Member, second: Member, seconds: float) -> None:
    fewest = min(len(end.gpus) for _, end in (first, second))
    members = [(session, replace(end, gpus=end.gpus[:fewest])) for session, end in (first, second)]
    gpus = 0 if first[1].simulated else fewest
    part = f"NCCL all-reduce on {2 * gpus} GPUs" if gpus else "Gloo all-reduce"
    settings = (
        replace(_ALL_REDUCE, seconds=seconds)
        if gpus
        else CollectiveSettings(seconds=seconds, min_bytes=MIB, max_bytes=MIB, ranks=1)
    )
    result = await run_collectives(members, settings, seed=secrets.randbits(32))
    if result.corrupted:
        link.corrupted[part] = result.corrupted
    elif result.unable:
        link.untested[part] = result.unable
    elif result.failed:
        link.failed[part] = result.failed
    else:
        link.figures[part] = next((m.value, m.unit) for m in result.measurements if m.metric == "all_reduce_busbw")
