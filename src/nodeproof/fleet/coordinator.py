"""Check every node, run the suspects again, scan the links, and diagnose the fleet."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from nodeproof.fleet.agent.connections import Connections, Reach
from nodeproof.fleet.agent.protocol import CheckRequest, Endpoint, EndpointRequest
from nodeproof.fleet.agent.session import IMPORT_SECONDS, NodeLost
from nodeproof.fleet.launchers.base import Launcher
from nodeproof.fleet.links.measure import find_endpoint, measure_link
from nodeproof.fleet.links.schedule import full_scan, quick_scan
from nodeproof.fleet.store import FleetPlan, Store
from nodeproof.fleet.verdict import FleetResult, conclude, slow_checks, with_repeat
from nodeproof.records.baseline import Baseline
from nodeproof.records.diagnosis import Assessment
from nodeproof.records.links import Pair
from nodeproof.runner.options import Options, deadline_of, selected_checks


@dataclass
class FleetObserver:
    """Hears of a fleet's run as it goes. A stage has one task for each node, or for each pair."""

    stage: Callable[[str, int], None] = lambda title, tasks: None
    working: Callable[[str, str], None] = lambda task, step: None
    finished: Callable[[str, str, bool], None] = lambda task, outcome, troubled: None


def run_fleet(
    launcher: Launcher,
    plan: FleetPlan,
    store: Store,
    *,
    reach: Reach | None = None,
    baseline: Baseline | None = None,
    observer: FleetObserver | None = None,
    cancel: threading.Event | None = None,
) -> Assessment:
    """Whatever `store` already holds of this plan is not done again. Setting `cancel` stops the work on the nodes."""
    store.save_plan(plan)
    outcome = FleetResult()

    async def work() -> None:
        async with Connections(launcher, reach) as connections:
            outcome.lost = connections.lost
            coordinator = _Coordinator(connections, plan, store, baseline, observer or FleetObserver(), outcome)
            task = asyncio.create_task(coordinator.carry_out())
            while not task.done() and not (cancel and cancel.is_set()):
                await asyncio.wait([task], timeout=0.1)
            outcome.interrupted = task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    store.salvage(plan.nodes)  # what a coordinator that was killed left behind
    asyncio.run(work())
    store.salvage(plan.nodes)
    return conclude(plan, store, outcome, baseline)


@dataclass
class _Coordinator:
    connections: Connections
    plan: FleetPlan
    store: Store
    baseline: Baseline | None
    observer: FleetObserver
    outcome: FleetResult

    async def carry_out(self) -> None:
        waiting = await asyncio.to_thread(lambda: [n for n in self.plan.nodes if not self.store.is_finished(n)])
        for node in set(self.plan.nodes) - set(self.connections.launcher.nodes):
            self.outcome.lost[node] = NodeLost(node, "node-unreachable", "is no longer among the fleet's nodes")
        await self._stage("checking nodes", {node: partial(self._check, node) for node in waiting})
        suspects = await asyncio.to_thread(slow_checks, self.store, self.baseline)
        repeats = {node: partial(self._repeat, node, suspects[node]) for node in self._alive(suspects)}
        await self._stage("running slow nodes again", repeats)
        if self.plan.scan != "none" and len(self._alive(self.plan.nodes)) > 1:
            await self._scan()

    def _alive(self, nodes: Iterable[str]) -> list[str]:
        return [node for node in nodes if node not in self.outcome.lost]

    async def _stage(self, title: str, tasks: Mapping[str, Callable[[], Awaitable[tuple[str, bool]]]]) -> None:
        async def carry_out(name: str) -> None:
            try:
                self.observer.finished(name, *await tasks[name]())
            except NodeLost as loss:
                self.observer.finished(name, str(loss) if loss.node == name else f"{loss.node} {loss}", True)

        if tasks:
            self.observer.stage(title, len(tasks))
            running = [asyncio.create_task(carry_out(name)) for name in tasks]
            try:
                await asyncio.gather(*running)
            finally:
                for task in running:
                    task.cancel()
                await asyncio.wait(running)

    async def _check(self, node: str) -> tuple[str, bool]:
        def keep() -> str | None:
            run = self.store.collect(node)
            return self.store.keep(run).verdict if run else None

        try:
            await self._run_checks(node, self.plan.options)
        except NodeLost:
            keep()
            raise
        if (verdict := await asyncio.to_thread(keep)) is None:
            raise self.outcome.lost.setdefault(node, NodeLost(node, "node-error", "sent a damaged record"))
        return verdict, verdict in ("fail", "incomplete")

    async def _repeat(self, node: str, checks: Collection[str]) -> tuple[str, bool]:
        await self._run_checks(node, replace(self.plan.options, only=sorted(checks), skip=[], inject=None))
        if (second := self.store.collect(node)) and (first := self.store.load(node)):
            self.store.save(with_repeat(first, second))
        return "done", False

    async def _run_checks(self, node: str, options: Options) -> None:
        def receive(kind: str, content: bytes) -> None:
            if kind == "step":
                self.observer.working(node, content.decode(errors="replace").strip('"'))
            else:
                self.store.receive(node, kind, content)

        patience = IMPORT_SECONDS + 2 * max(deadline_of(check, options) for check in selected_checks(options))
        async with self.connections.use(node) as (session,):
            self.observer.working(node, "surveying")
            done = await session.ask("check", CheckRequest(node=node, options=options), receive, patience)
            if done.error:
                raise NodeLost(node, "node-error", f"could not run the checks: {done.error}")

    async def _scan(self) -> None:
        endpoints: dict[str, Endpoint] = {}
        outcome = self.outcome
        saved = {(link.round, link.nodes): link for link in self.store.links() if not link.untested}

        async def locate(node: str) -> tuple[str, bool]:
            request = EndpointRequest(interface=self.plan.interface, hint=self.connections.launcher.address(node))
            async with self.connections.use(node) as (session,):
                found = await find_endpoint(session, request)
            if isinstance(found, str):
                outcome.unscanned[node] = found
                return found, True
            endpoints[node] = found
            return found.address, False

        async def test(number: int, pair: Pair) -> tuple[str, bool]:
            if (link := saved.get((number, pair))) is None:
                async with self.connections.use(*pair) as sessions:
                    self.observer.working(" and ".join(pair), "testing")
                    first, second = ((session, endpoints[session.node]) for session in sessions)
                    seconds = 0.5 if self.plan.options.level == "quick" else 3.0
                    link = replace(await measure_link(first, second, self.plan.link_tests, seconds), round=number)
                self.store.add_link(link)
            outcome.links.append(link)
            troubles = [f"{part}: {why}" for part, why in (link.failed | link.corrupted | link.untested).items()]
            figures = [f"{part} {value:.3g} {unit}" for part, (value, unit) in link.figures.items()]
            return ", ".join(troubles or figures), bool(troubles)

        await self._stage("finding addresses", {node: partial(locate, node) for node in self._alive(self.plan.nodes)})
        nodes = [node for node in self.plan.nodes if node in endpoints]
        scan = quick_scan if self.plan.scan == "quick" else full_scan
        for number, pairs in enumerate(scan(nodes, outcome.links, outcome.lost), start=1):
            tasks = {" and ".join(pair): partial(test, number, pair) for pair in pairs if len(self._alive(pair)) == 2}
            await self._stage(f"scanning links, round {number}", tasks)
        outcome.scanned = self._alive(nodes) if len(nodes) > 1 else []
