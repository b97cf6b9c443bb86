"""Test the link between two nodes."""

import ipaddress
import secrets
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Literal, TypeVar, get_args

from nodeproof.fleet.agent.protocol import Endpoint, EndpointFound, EndpointRequest
from nodeproof.fleet.agent.session import IMPORT_SECONDS, Session
from nodeproof.fleet.agent.together import run_together
from nodeproof.fleet.links import perftest, tcp
from nodeproof.fleet.links.collectives import LinkEnd, measure_all_reduce
from nodeproof.fleet.links.messages import LinkFailed, LinkMeasured, LinkMessage
from nodeproof.processes.jobs import Job
from nodeproof.records.links import TCP_BANDWIDTH, Link, LinkMetric, LinkResult, LinkStatus
from nodeproof.records.messages import Emit, JobEnded

LinkTest = Literal["tcp", "rdma", "collectives"]
LINK_TESTS: tuple[LinkTest, ...] = get_args(LinkTest)
_Ends = tuple[LinkEnd, LinkEnd]
_Test = TypeVar("_Test", tcp.TcpTest, perftest.RdmaTest)
_DEADLINE = 60.0


async def find_endpoint(session: Session, request: EndpointRequest) -> Endpoint | str:
    """What the node brings to tests of its links, or why it cannot take part."""
    answers: list[EndpointFound] = []
    done = await session.ask(request, EndpointFound, answers.append, IMPORT_SECONDS)
    return done.error or answers[0].endpoint


async def measure_link(first: LinkEnd, second: LinkEnd, tests: Collection[LinkTest] = (), seconds: float = 0.5) -> Link:
    """With no `tests` named: TCP, RDMA where both have perftest, and an all-reduce where both have GPUs."""
    ends = (first, second)
    link = Link(nodes=(first.node, second.node))
    if not _can_meet(first.endpoint, second.endpoint):
        reason = f"{first.node} or {second.node} has no address but loopback"
        link.results.append(LinkResult(LinkMetric("every-test"), "untested", reason=reason))
        return link
    tests = tests or _suitable_tests(ends)
    if "tcp" in tests:
        link.results += await _measure_tcp(ends, seconds)
        if link.with_status("failed"):  # the others meet over TCP, and would only wait
            return link
    if "rdma" in tests:
        link.results += await _measure_rdma(ends)
    if "collectives" in tests:
        link.results.append(await measure_all_reduce(ends, seconds))
    return link


def _can_meet(first: Endpoint, second: Endpoint) -> bool:
    on_loopback = any(ipaddress.ip_address(end.address).is_loopback for end in (first, second))
    return first.machine == second.machine or not on_loopback


def _suitable_tests(ends: _Ends) -> list[LinkTest]:
    tests: list[LinkTest] = ["tcp"]
    if _common_ports(ends) and all(end.endpoint.perftest for end in ends):
        tests.append("rdma")
    if all(end.endpoint.gpus or end.endpoint.skip_reason for end in ends):
        tests.append("collectives")
    return tests


def _common_ports(ends: _Ends) -> list[str]:
    first, second = ends
    return sorted(set(first.endpoint.rdma_ports) & set(second.endpoint.rdma_ports))


async def _measure_tcp(ends: _Ends, seconds: float) -> list[LinkResult]:
    server, client = (end.endpoint.address for end in ends)
    test = tcp.TcpTest(address=server, source=client, token=secrets.token_hex(16), seconds=seconds)
    return await _run_both_ends(ends, TCP_BANDWIDTH, test, tcp.serve, tcp.measure)


async def _measure_rdma(ends: _Ends) -> list[LinkResult]:
    ports = _common_ports(ends)
    if not ports:
        return [LinkResult(LinkMetric("rdma-write"), "untested", reason="the nodes have no active port in common")]
    if not all(end.endpoint.perftest for end in ends):
        return [LinkResult(LinkMetric("rdma-write"), "untested", reason="perftest is not installed")]
    results = []
    for port in ports:
        test = perftest.RdmaTest(address=ends[0].endpoint.address, adapter_port=port, token=secrets.token_hex(16))
        results += await _run_both_ends(ends, test.metric, test, perftest.serve, perftest.measure)
    return results


async def _run_both_ends(
    ends: _Ends,
    metric: LinkMetric,
    test: _Test,
    server: Callable[[_Test, Emit[LinkMessage]], None],
    client: Callable[[_Test, Emit[LinkMessage]], None],
) -> list[LinkResult]:
    """Any trouble is put down to `metric`, which then has no figure."""
    figures: dict[LinkMetric, float] = {}
    troubles: dict[LinkStatus, str] = {}  # the first reason of each kind

    def job_for(position: int, port: int) -> Job[_Test, LinkMessage]:
        return Job(function=client if position else server, argument=replace(test, port=port), deadline=_DEADLINE)

    def receive(position: int, message: LinkMessage | JobEnded) -> None:
        match message:
            case LinkMeasured(measured, value):  # of two directions, the slower counts
                figures[measured] = min(value, figures.get(measured, value))
            case LinkFailed(status, reason):
                troubles.setdefault(status, reason)
            case JobEnded(ending="timed-out"):
                troubles.setdefault("failed", f"it did not finish within {_DEADLINE:g} s")
            case JobEnded(ending="crashed"):
                troubles.setdefault("untested", message.explanation)

    await run_together([end.session for end in ends], job_for, receive)
    if troubles:
        figures.pop(metric, None)
    results = [LinkResult(measured, "measured", float(f"{value:.4g}")) for measured, value in figures.items()]
    return results + [LinkResult(metric, status, reason=reason) for status, reason in troubles.items()]
