"""The job that gives the environment that `deploy` made the libraries that SuperBench's image would have brought."""

import fcntl
import os
import sys
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from nodeproof.catalog.frameworks import families_by_package, torch_tables
from nodeproof.fleet.agent.install import checkout_project
from nodeproof.fleet.agent.installer import PIP, confine_pip
from nodeproof.records.messages import Emit, Message, StepStarted
from nodeproof.support.programs import run_program
from nodeproof.support.secrets import hide_in_text

_EXTRAS = ("models", "onnx")
_GPU_RUNTIME = "onnxruntime-gpu"
# torchvision refuses to load beside a torch that was built for another CUDA, which pip cannot know.
_TRIAL = "import torchvision"


class LibrariesFailed(Message):
    reason: str  # it continues a sentence that begins with the node's name
    essential: bool  # to the default config


ProvisionMessage = StepStarted | LibrariesFailed


def requirements() -> dict[str, list[str]]:
    """By extra. The coordinator reads them, since the copy on a node has no metadata."""
    if project := checkout_project():
        extras = project["optional-dependencies"]
    else:
        listed = [Requirement(line) for line in metadata.requires("nodeproof") or []]
        extras = {
            extra: [f"{r.name}{r.specifier}" for r in listed if r.marker and r.marker.evaluate({"extra": extra})]
            for extra in _EXTRAS
        }
    return {extra: [line for line in extras[extra] if Requirement(line).name != "nodeproof"] for extra in _EXTRAS}


def provide(extras: dict[str, list[str]], emit: Emit[ProvisionMessage]) -> None:
    """Few configs use ONNX, and some platforms have no build of it, so that part only gives a warning."""
    with ExitStack() as stack:
        if _lacking([line for lines in extras.values() for line in lines]) and os.access(sys.prefix, os.W_OK):
            lock = stack.enter_context(Path(sys.prefix, ".nodeproof.lock").open("w"))
            fcntl.lockf(lock, fcntl.LOCK_EX)  # nodes often share a home folder
        models = _install(_lacking(extras["models"]), emit)
        onnx = _install([_runtime(line) if _is_runtime(line) else line for line in _lacking(extras["onnx"])], emit)
    if error := models or _python("-c", _TRIAL):
        emit(LibrariesFailed(f"has nodeproof, but no working libraries for the models: {error}", essential=True))
    if onnx:
        emit(LibrariesFailed(f"cannot run ort-inference or tensorrt-inference: {onnx}", essential=False))


def _is_runtime(line: str) -> bool:
    return Requirement(line).name == "onnxruntime"


def _version(name: str) -> Version | None:
    try:
        return Version(metadata.version(name))
    except metadata.PackageNotFoundError:
        return None


def _lacking(lines: list[str]) -> list[str]:
    def is_met(line: str) -> bool:
        needed = Requirement(line)
        found = (_is_runtime(line) and _version(_GPU_RUNTIME)) or _version(needed.name)
        return found is not None and needed.specifier.contains(found, prereleases=True)

    return [line for line in lines if not is_met(line)]


def _runtime(line: str) -> str:
    """The package `onnxruntime` has no CUDA provider. Its GPU twin has to suit the CUDA libraries that torch brings."""
    import torch

    return (gpu_runtime(torch.version.cuda) or line) if Path("/dev/nvidiactl").exists() else line


def gpu_runtime(cuda: str | None) -> str | None:
    builds = [
        build
        for build in families_by_package()[_GPU_RUNTIME].builds
        if build.package == _GPU_RUNTIME and build.cuda and cuda and str(build.cuda[0]) == cuda.partition(".")[0]
    ]
    return f"{_GPU_RUNTIME}>={builds[0].first},<={builds[-1].last}" if builds else None


def pip_arguments(wanted: list[str], torch: Version) -> list[str]:
    """torch stays as it is: it is the one that the node's jobs use. Its companions come from where it came."""
    tag = torch.local or ""
    arguments = [*wanted, f"torch=={torch}"]
    if tag.startswith(("cu", "cpu", "rocm")) and any("torchvision" in line for line in wanted):
        arguments += ["--extra-index-url", f"{torch_tables().index}/{tag}"]
    return arguments


def _install(wanted: list[str], emit: Emit[StepStarted]) -> str:
    if not wanted:
        return ""
    emit(StepStarted(f"is installing {' '.join(wanted)} into {sys.prefix}"))
    confine_pip(Path(sys.prefix))
    return _python(*PIP, *pip_arguments(wanted, Version(metadata.version("torch"))))


def _python(*words: str) -> str:
    """Why it failed, or nothing."""
    return hide_in_text(run_program([sys.executable, *words]).failure)
