"""Nodes through a Ray cluster that is already running: one actor pinned to each, holding its GPUs."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import nodeproof
from nodeproof.errors import InputError
from nodeproof.fleet.launchers.base import MAX_LINE, Launcher, Process
from nodeproof.fleet.launchers.ray_nodes import Lifetime, nodes_by_name
from nodeproof.fleet.launchers.ray_relay import Relay
from nodeproof.support.extras import install_command

_TOKEN_HELP = (
    "Put the cluster's token in RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token. "
    "If the cluster was started without one, set RAY_AUTH_MODE=disabled"
)
_SUBMITTED_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # `ray job submit` leaves the job's settings in it


class RayLauncher(Launcher):
    fanout = 10_000  # an actor costs the coordinator no process

    def __init__(self) -> None:
        import ray

        self._nodes = nodes_by_name(ray.nodes(), _lifetimes())  # type: ignore[no-untyped-call]
        self.nodes = sorted(self._nodes)
        self._relay: Any = ray.remote(Relay)

    async def start(self, node: str, command: Sequence[str]) -> Process:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        record = self._nodes[node]
        if not record["Alive"]:
            raise OSError(f"Ray lists it as dead: {record.get('DeathReasonMessage')}")
        pinned = NodeAffinitySchedulingStrategy(record["NodeID"], soft=False)
        gpus = record["Resources"].get("GPU", 0)
        actor = self._relay.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=pinned).remote()
        return _RayProcess(actor, command)

    def pythons(self, node: str) -> list[str]:
        return [Path(sys.executable).name, "python3", "python"]  # the relay puts Ray's own first on the PATH

    def address(self, node: str) -> str | None:
        return str(self._nodes[node]["NodeManagerAddress"])


def _lifetimes() -> dict[str, Lifetime]:
    """Only Ray's dashboard, which may be off, has a public way to these. Without them no node counts as replaced."""
    import ray

    try:
        worker: Any = ray._private.worker.global_worker
        nodes = worker.gcs_client.get_all_node_info(timeout=30).values()
        return {node.node_id.hex(): Lifetime(node.start_time_ms / 1000, node.end_time_ms / 1000) for node in nodes}
    except Exception:
        return {}


class _RayProcess:
    def __init__(self, actor: Any, command: Sequence[str]) -> None:
        self._actor = actor
        self._lines = deque[bytes]()
        self._started = asyncio.ensure_future(actor.start.remote(list(command)))
        self._writing: asyncio.Future[Any] = self._started
        self._failure = ""

    async def read_line(self) -> bytes:
        from ray.exceptions import RayError

        try:
            await asyncio.shield(self._started)
            if not self._lines:
                self._lines.extend(await self._actor.read_lines.remote())
        except RayError as error:
            self._failure = " ".join(str(getattr(error, "cause", None) or error).split())[-300:]
            return b""
        return self._lines.popleft()[:MAX_LINE]

    def write(self, data: bytes) -> None:
        async def after(earlier: asyncio.Future[Any]) -> None:  # an async actor keeps no order among its calls
            with contextlib.suppress(Exception):  # the reader reports a dead actor
                await earlier
                await self._actor.write.remote(data)

        self._writing = asyncio.ensure_future(after(self._writing))

    async def close(self, timeout: float) -> str:
        import ray
        from ray.exceptions import RayError

        try:
            if not self._started.done():
                return "Ray did not start its task there. Another job may hold the node's GPUs"
            return self._failure or await asyncio.wait_for(self._actor.close.remote(timeout), timeout + 5)
        except (RayError, TimeoutError):
            return ""
        finally:
            self._started.cancel()
            ray.kill(self._actor)


@contextlib.contextmanager
def ray_launcher(address: str) -> Iterator[RayLauncher]:
    """`address` is the head's HOST:PORT, or "auto". Ray itself finds the token, and we never switch that off."""
    try:
        import ray
    except ImportError as error:
        raise InputError(f"--ray needs Ray. Run: {install_command('ray')}") from error
    if address != "auto":
        _probe(address)
    shipped = {"py_modules": [str(Path(nodeproof.__file__).parent), *_modules_of_job()], "excludes": ["__pycache__"]}
    if _SUBMITTED_JOB in os.environ:  # or Ray refuses a field that the job also sets
        os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
    try:
        with contextlib.redirect_stdout(sys.stderr):
            ray.init(address, runtime_env=shipped, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".")
        hint = f". {_TOKEN_HELP}" if "authenticat" in f"{type(error).__name__} {error}".lower() else ""
        raise InputError(f"cannot join the Ray cluster at {address}: {reason}{hint}") from error
    try:
        yield RayLauncher()
    finally:
        ray.shutdown()


def _modules_of_job() -> list[str]:
    job = json.loads(os.environ.get(_SUBMITTED_JOB) or "{}")
    return list((job.get("runtime_env") or {}).get("py_modules") or [])


def _probe(address: str) -> None:
    """Given "local" or nothing, Ray would start a cluster of its own; given a dead address, it retries for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError as error:
        raise InputError(f"{address!r} is no Ray address. Give the head's HOST:PORT, or auto") from error
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error.strerror or error}") from error
