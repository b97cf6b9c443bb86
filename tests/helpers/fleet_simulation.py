"""Nodes and networks that exist only as made-up records, and say so."""

import asyncio
import random
from collections import Counter
from dataclasses import replace

import msgspec

from nodeproof.fleet.agent import protocol
from nodeproof.fleet.launchers.base import Launcher
from nodeproof.judge.links import judge_links
from nodeproof.records.links import TCP_BANDWIDTH, Link, LinkResult
from nodeproof.records.messages import decode, encode


def scan(planner, count, speed, seed=0):
    """Run a planner against `speed(a, b)`: a share of the healthy bandwidth, or 0 for no connection. Noise is 3%."""
    nodes, links, rounds, noise = [f"n{number:04d}" for number in range(count)], [], [], random.Random(seed)
    for pairs in planner(nodes, links):
        rounds.append(pairs)
        assert max(Counter(node for pair in pairs for node in pair).values()) == 1
        for pair in pairs:
            link = Link(nodes=pair, round=len(rounds), simulated=True)
            if share := speed(*(int(node[1:]) for node in pair)):
                link.results.append(LinkResult(TCP_BANDWIDTH, "measured", 12 * share * noise.gauss(1, 0.03)))
            else:
                link.results.append(LinkResult(TCP_BANDWIDTH, "failed", reason="timed out"))
            links.append(link)
    by_node, fleet = judge_links(nodes, links)
    return {int(node[1:]): found[0].code for node, found in by_node.items()}, fleet, rounds


class SimulatedLauncher(Launcher):
    """Agents within this process. `make_run(node, options)` gives a node's run, or None if it is to hang."""

    fanout = 10_000

    def __init__(self, nodes, make_run):
        self.nodes, self.make_run = nodes, make_run

    async def start(self, node, command):
        return _SimulatedAgent(self.make_run)


class _SimulatedAgent:
    def __init__(self, make_run):
        self._make_run, self._requests = make_run, asyncio.Queue()
        self._lines = iter([encode(protocol.Hello())])

    async def read_line(self):
        await asyncio.sleep(0)  # every node's lines interleave, which is the worst case for memory
        while (line := next(self._lines, None)) is None:
            self._lines = self._answer(await self._requests.get())
        return line

    def write(self, data):
        self._requests.put_nowait(decode(data, protocol.CheckRequest))

    async def close(self, patience):
        return ""

    def _answer(self, request):
        # One run may stand for many nodes, so that the memory measured is the coordinator's, not the simulation's.
        if (run := self._make_run(request.node, request.options)) is None:
            return
        encoded = run if isinstance(run, bytes) else msgspec.json.encode(replace(run, simulated=True))
        for start in range(0, len(encoded), protocol.RUN_PIECE):
            yield encode(protocol.RunPiece(encoded[start : start + protocol.RUN_PIECE]))
        yield encode(protocol.Done())
