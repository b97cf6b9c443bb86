"""The optional libraries: which are missing, and the command that installs them."""

import json
import shlex
import sys
from collections.abc import Mapping
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import nodeproof


def missing(libraries: Mapping[str, str]) -> dict[str, str]:
    """Of modules and the extras that bring them, those that are not installed. None of them is imported."""
    return {module: extra for module, extra in libraries.items() if not _is_installed(module)}


def install_command(*extras: str) -> str:
    """nodeproof is not on PyPI, so pip needs the project's path."""
    wanted = f"[{','.join(dict.fromkeys(extras))}]"
    checkout = Path(nodeproof.__file__).parents[2]
    in_checkout = (checkout / "pyproject.toml").is_file() and (checkout / "src" / "nodeproof").is_dir()
    project = ["-e", f"{checkout}{wanted}"] if in_checkout else [_origin(wanted)]
    return shlex.join([sys.executable, "-m", "pip", "install", *project, *_torch_pin()])


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:  # not even its parent package is there
        return False


def _origin(wanted: str) -> str:
    """Where pip got the installed copy."""
    try:
        record = json.loads(metadata.distribution("nodeproof").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return f"/path/to/nodeproof{wanted}"
    url = str(record["url"])
    if "vcs_info" in record:
        url = f"git+{url}"
    if url.startswith("file://"):
        return unquote(url.removeprefix("file://")) + wanted
    return f"nodeproof{wanted} @ {url}"


def _torch_pin() -> list[str]:
    """Without it, the newest torchvision would replace the torch that suits this node's driver."""
    try:
        return [f"torch=={metadata.version('torch')}"]
    except metadata.PackageNotFoundError:
        return []
