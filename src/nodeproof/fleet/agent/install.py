"""Put this very nodeproof on a node, in an environment that belongs to the user."""

import asyncio
import base64
import io
import shlex
import tomllib
import zipfile
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import nodeproof
from nodeproof.fleet.agent.protocol import InstallFinished, InstallStarted, SearchFailed, decode_among_noise
from nodeproof.fleet.agent.session import NodeLost
from nodeproof.fleet.launchers.base import Launcher, Process
from nodeproof.records.messages import encode
from nodeproof.support.programs import error_tail

ENVIRONMENT = f".local/share/nodeproof/{nodeproof.__version__}"  # under the user's home
_PACKAGE = Path(nodeproof.__file__).parent
_INSTALL_SECONDS = 3600.0  # torch is several GB
SAY_SEARCH_FAILED = f"echo; echo {shlex.quote(encode(SearchFailed()).decode().strip())}"
# Arguments: the interpreters to try, "--", and what to give the first that is new enough.
_FIND_PYTHON = (
    'found=; until [ "$1" = -- ]; do p=$1; shift; case $p in /*) ;; */*) p=$HOME/${p#"~/"};; esac; '
    '[ -z "$found" ] && "$p" -c "import tomllib" 2>/dev/null && found=$p; done; shift; '
    f'[ -n "$found" ] && exec "$found" "$@"; {SAY_SEARCH_FAILED}'
)
_Report = SearchFailed | InstallStarted | InstallFinished
_NEWER = [f"python3.{minor}" for minor in range(14, 10, -1)]


async def install(launcher: Launcher, node: str, pythons: Sequence[str], timeout: float) -> None:
    """Does nothing if this copy is there already. pip on the node fetches whichever dependencies it lacks."""
    run_installer = ["-P", "-c", "import sys, base64; exec(base64.b64decode(sys.stdin.readline()))"]
    command = ["sh", "-c", _FIND_PYTHON, "sh", *pythons, *_NEWER, "--", *run_installer, ENVIRONMENT, *_requirements()]
    process = await launcher.start(node, command)
    reports: list[_Report] = []
    silence = "no reason given"
    try:
        process.write(_payload())
        await _follow(process, reports, timeout)
    except TimeoutError:
        silence = "it timed out"
    finally:
        errors = await process.close(2)
    reason = error_tail(errors) or silence
    if SearchFailed() in reports:
        raise NodeLost(node, "node-not-installed", "has no Python 3.11 or later to install nodeproof with")
    if InstallStarted() not in reports:
        raise NodeLost(node, "node-unreachable", f"could not be reached: {reason}", errors)
    if InstallFinished() not in reports:
        raise NodeLost(node, "node-not-installed", f"could not install nodeproof: {reason}")


async def _follow(process: Process, reports: list[_Report], timeout: float) -> None:
    """`timeout` holds until the installer has started."""
    async with asyncio.timeout(timeout) as limit:
        while InstallFinished() not in reports and (line := await process.read_line()):
            report = decode_among_noise(line, _Report)
            if report is not None:
                reports.append(report)
            if isinstance(report, InstallStarted):
                limit.reschedule(asyncio.get_running_loop().time() + _INSTALL_SECONDS)


@cache
def _payload() -> bytes:
    """Two lines: the installer, and the package. The same files always give the same bytes."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(_PACKAGE.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                entry = zipfile.ZipInfo(str(path.relative_to(_PACKAGE.parent)))
                packed.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    parts = (Path(__file__).with_name("installer.py").read_bytes(), archive.getvalue())
    return b"".join(base64.b64encode(part) + b"\n" for part in parts)


def checkout_project() -> dict[str, Any] | None:
    """The `project` table of pyproject.toml, where this runs from a checkout. An installed copy has its metadata."""
    file = _PACKAGE.parents[1] / "pyproject.toml"
    return tomllib.loads(file.read_text())["project"] if _PACKAGE.parent.name == "src" and file.is_file() else None


@cache
def _requirements() -> list[str]:
    if project := checkout_project():
        return list(project["dependencies"])
    return [line for line in metadata.requires("nodeproof") or [] if "extra ==" not in line]
