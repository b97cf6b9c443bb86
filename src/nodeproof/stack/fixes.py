"""The smallest change that makes a stack run.

A fix is proposed as the text that the user would type. That goes back through the readers, and the result is judged
again; only a fix that then runs is offered.
"""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from packaging.version import Version

from nodeproof.catalog.cuda import cuda_tables, find_architecture
from nodeproof.catalog.dotted import Dotted
from nodeproof.catalog.frameworks import (
    Family,
    TorchRelease,
    families_by_package,
    framework_tables,
    torch_release,
    torch_tables,
    torch_variants,
)
from nodeproof.stack.builds import resolve
from nodeproof.stack.machines import Card, Machine
from nodeproof.stack.model import Build, Findings, Incompatibility, Origin, Stack
from nodeproof.stack.pytorch import COMPANIONS, accepts, fits_python, is_ngc_torch
from nodeproof.stack.read.images import start_from
from nodeproof.stack.read.shell import run_script
from nodeproof.stack.read.source import Line
from nodeproof.stack.rules import judge, judge_pair
from nodeproof.stack.supplies import PIP_LIBRARY, conda_toolkit
from nodeproof.stack.targets import parse_targets
from nodeproof.stack.versions import tag_of

_MAX_STEPS = 3
_HERE = Line(Path("the fix"), 1, "")


@dataclass(frozen=True)
class FixStep:
    text: str
    kind: Literal["command", "base image", "rebuild"] = "command"

    def apply(self, stack: Stack) -> Stack:
        changed = stack.copy()
        if self.kind == "rebuild":
            cuda, flags = Dotted.find(self.text), self.text.partition("code=")[2]
            containers = Counter([parse_targets(flags, cuda)])
            changed.code[:] = [replace(code, containers=containers, cuda=cuda) for code in stack.code]
        elif self.kind == "base image":
            base = Stack(form="")
            start_from(self.text.removeprefix("FROM "), Origin("the fix"), base)
            changed.image = base.image
            changed.packages.update(base.packages)
        else:
            run_script(self.text, _HERE, changed, {})
        return changed


def assess(stack: Stack, machine: Machine) -> tuple[list[Build], Findings]:
    builds, resolved = resolve(stack)
    return builds, judge(builds, stack.image, machine, resolved)


def _mendable(found: Findings) -> list[Incompatibility]:
    """All but the doubts that are no reason to change anything, such as a release newer than the tables."""
    return [problem for problem in found.problems if problem.certain or problem.family]


def find_fixes(stack: Stack, machine: Machine) -> list[str]:
    """A change of software if there is one, then a change of driver if there is one."""
    _, found = assess(stack, machine)
    if not _mendable(found):
        return []
    fixes = []
    # No software mends a driver that cannot drive the GPU.
    driven = not any(problem.family == "driver" for problem in judge_pair(machine).problems)
    if driven and (steps := _search(stack, machine, {problem.message for problem in found.problems}, _MAX_STEPS)):
        fixes.append("\n".join(step.text for step in sorted(steps, key=lambda step: step.kind == "command")))
    if driver := _driver_that_runs(stack, machine):
        older = machine.driver is not None and driver < machine.driver
        fixes.append(f"Install driver {driver}." if older else f"Upgrade the driver to {driver} or later.")
    return fixes


def _search(stack: Stack, machine: Machine, known: set[str], depth: int) -> list[FixStep] | None:
    builds, found = assess(stack, machine)
    problems = _mendable(found)
    families = {build.family for build in builds} - {"code", "toolkit"}
    families |= {problem.family for problem in problems if problem.cause == "cpu-only-build"}
    partial = None
    for step in _proposals(stack, builds, problems, machine):
        changed = step.apply(stack)
        after_builds, after = assess(changed, machine)
        left = _mendable(after)
        # What was on the GPU stays there, and what was wrongly on the CPU gets there or is still to be mended.
        lost = families - {build.family for build in after_builds} - {problem.family for problem in left}
        if lost or any(problem.message not in known for problem in after.problems if problem not in left):
            continue
        if not left:
            return [step]
        if partial is None and {problem.family for problem in left} < {problem.family for problem in problems}:
            partial = (step, changed)
    rest = _search(partial[1], machine, known, depth - 1) if partial and depth > 1 else None
    return [partial[0], *rest] if partial and rest else None


def _driver_that_runs(stack: Stack, machine: Machine) -> Dotted | None:
    if machine.driver is None:
        return None
    builds, resolved = resolve(stack)
    architecture = find_architecture(machine.gpu.capability) if machine.gpu else None
    last = architecture.last_driver if architecture else None
    drivers = [driver for driver in notable_drivers() if last is None or driver[0] <= last]
    runs = [not _mendable(judge(builds, stack.image, Machine(driver, machine.gpu), resolved)) for driver in drivers]
    if last and machine.driver[0] > last:
        return Dotted.of(last) if runs and runs[-1] else None
    return next((driver for i, driver in enumerate(drivers) if driver > machine.driver and all(runs[i:])), None)


def notable_drivers() -> list[Dotted]:
    """Every driver at which a verdict can change, oldest first."""
    toolkits = [toolkit for toolkit in cuda_tables().toolkits if toolkit.released]
    floors = {toolkit.floor for toolkit in toolkits if len(toolkit.floor) > 1}
    return sorted(floors | {toolkit.native for toolkit in toolkits})


def _proposals(
    stack: Stack, builds: list[Build], problems: list[Incompatibility], machine: Machine
) -> Iterator[FixStep]:
    families = list(dict.fromkeys(problem.family for problem in problems))
    torch = stack.packages.get("torch")
    if "image" in families or (torch and is_ngc_torch(torch)):
        yield from _images(stack, machine)
    for family in families:
        build = next((build for build in builds if build.family == family), None)
        yield from _library_commands(stack, build)
        if family == "torch" and not (torch and is_ngc_torch(torch)):
            yield from _torch_commands(stack, build, machine)
        elif family == "code" and machine.gpu:
            yield from _rebuilds(stack, machine.gpu.capability)
        elif family in ("numba", "toolkit"):
            yield from _toolkits(stack)
        for known in framework_tables().families:
            if known.name == family:
                yield from _package_commands(stack, known, build)
    if any(problem.cause == "package-mismatch" for problem in problems) and torch and "torch" not in families:
        yield from _torch_commands(stack, next((build for build in builds if build.family == "torch"), None), machine)
    if stack.image and "image" not in families:
        yield from _images(stack, machine)


def _pip(*words: str) -> str:
    return shlex.join(["pip", "install", *words])


def _conda_forge(*specs: str) -> str:
    return shlex.join(["conda", "install", *specs, "-c", "conda-forge"])


def _distance(release: tuple[int, ...], current: Version | None) -> tuple[int, ...]:
    """Orders releases by nearness to the current one, a newer before an older; with none, the newest comes first."""
    newest_first = tuple(-part for part in release)
    if current is None:
        return newest_first
    gap = (release[0] - current.major) * 100 + (*release, 0)[1] - current.minor
    return (release != (*current.release, 0, 0)[: len(release)], abs(gap), *newest_first)


@cache
def _has_cubin(targets: str, gpu: Card | None) -> bool:
    return gpu is None or any(not target.ptx and target.fits(gpu.capability) for target in parse_targets(targets, None))


def torch_choices(current: Version | None, machine: Machine, *, conda: bool) -> Iterator[tuple[TorchRelease, Dotted]]:
    """Each build that has code for the GPU, the smallest change first."""
    level = machine.level or Dotted("99")
    for release in sorted(torch_tables().releases, key=lambda release: _distance(release.torch, current)):
        built = torch_variants(release.torch, conda=conda)
        variants = [
            cuda for cuda in built if cuda not in torch_tables().experimental and _has_cubin(built[cuda], machine.gpu)
        ]
        # The newest that the driver supports in full, then those that lean on minor-version compatibility.
        for cuda in sorted(variants, key=lambda cuda: (cuda > level, cuda if cuda > level else (-cuda[0], -cuda[1]))):
            yield release, cuda


def torch_pins(release: TorchRelease, cuda: Dotted, companions: list[str]) -> list[str]:
    """pip's arguments for one build. The local version makes pip replace another build of the same release."""
    tag = tag_of(cuda)
    pins = [f"torch=={release.torch}+{tag}"]
    for name in companions:
        versions = release.vision if name == "torchvision" else release.audio
        # torchaudio 2.11.0 serves later releases of torch too, but was not built for their newest toolkits.
        later_toolkit = name == "torchaudio" and release.torch >= (2, 12) and cuda > (13, 0)
        for version in versions[:1] if later_toolkit else versions[-1:]:
            pins.append(f"{name}=={version}" + ("" if name == "torchaudio" and version < (0, 10) else f"+{tag}"))
    if release.torch < (1, 8):  # these are on a page of links only, and the default build has no tag there
        pins = [pin.replace("==", "===").split("+")[0] for pin in pins] if cuda == release.pypi else pins
        return [*pins, "-f", f"{torch_tables().index}/torch_stable.html"]
    return [*pins, "--index-url" if release.torch >= (2,) else "--extra-index-url", f"{torch_tables().index}/{tag}"]


def _torch_commands(stack: Stack, build: Build | None, machine: Machine) -> Iterator[FixStep]:
    torch = stack.packages.get("torch")
    current = (build.version if build else None) or (torch.version if torch else None)
    companions = [name for name in COMPANIONS if name in stack.packages]
    bound = [p for name, p in stack.packages.items() if name in ("xformers", "vllm") and p.version]
    for conda in (True, False) if torch and torch.conda else (False,):
        choices = list(torch_choices(current, machine, conda=conda))
        # Keep the CUDA version if only the companions are wrong, and the Python version if at all possible.
        kept = (torch_release(current.release) if current else None, build.cuda if build else None)
        choices.sort(key=lambda c: (not fits_python(c[0], stack.python), c != kept))
        for release, cuda in choices:
            python = "" if fits_python(release, stack.python) else str(release.python[1])
            if conda:
                yield FixStep(_conda_torch(stack, release, cuda, companions, python))
                continue
            # What pinned the old torch has to move with it.
            moved = [package.name for package in bound if not accepts(package, release)]
            command = _pip(*torch_pins(release, cuda, companions))
            if torch and torch.conda:
                command = f"conda remove -y pytorch && {command}"
            if moved:
                command += " && " + _pip("--upgrade", *moved, f"torch=={release.torch}")
            yield FixStep(f"{command}  # needs Python {release.python[0]} to {python}" if python else command)


def _conda_torch(stack: Stack, release: TorchRelease, cuda: Dotted, companions: list[str], python: str) -> str:
    specs = [f"python={python}"] if python else []
    specs += [f"pytorch={release.torch}=*cuda{cuda}*"]
    for name in companions:
        specs += [f"{name}={version}" for version in (release.vision if name == "torchvision" else release.audio)[-1:]]
    specs += [f"{'pytorch-cuda' if release.torch >= (1, 13) else 'cudatoolkit'}={cuda}"]
    command = shlex.join(["conda", "install", *specs, "-c", "pytorch", "-c", "nvidia"])
    return f"conda remove -y cpuonly && {command}" if "cpuonly" in stack.packages else command


def _library_commands(stack: Stack, build: Build | None) -> Iterator[FixStep]:
    """Supplying the library that a build misses is the smallest change, unless torch has pinned that library."""
    if build is None or build.cuda is None or ("torch" in stack.packages and build.family != "torch"):
        return
    if build.cudnn:
        limit = f">={build.cudnn},<{build.cudnn[0] + 1}"
        if "cudnn" in stack.packages:
            yield FixStep(_conda_forge(f"cudnn{limit}"))
        elif build.cuda >= (11,) and any(PIP_LIBRARY.fullmatch(name) for name in stack.packages):
            yield FixStep(_pip(f"nvidia-cudnn-cu{build.cuda[0]}{limit}"))
    if build.needs_cuda and build.cuda < (12,) and conda_toolkit(stack)[0]:
        yield FixStep(_conda_forge(f"cudatoolkit={build.cuda}", *([f"cudnn={build.cudnn}"] if build.cudnn else [])))


def _package_commands(stack: Stack, family: Family, build: Build | None) -> Iterator[FixStep]:
    rows = [row for row in family.builds if row.cuda]
    present = [package for name, package in stack.packages.items() if families_by_package().get(name) is family]
    named = [stack.packages.get("jax"), stack.packages.get("jaxlib")] if family.name == "jax" else present
    current = next(
        (package.version for package in named if package and package.version), build.version if build else None
    )
    options = [(row, row.last) for row in rows]
    if current and len(current.release) >= 3:
        options += [(row, Dotted.of(*current.release)) for row in rows if row.holds(current.release)]
    options.sort(key=lambda option: (*_distance(option[1], current), tuple(-part for part in option[0].cuda or ())))
    for row, version in options:
        if family.name == "jax":
            old = version < (0, 4, 30)
            words = [f"jax[{row.package.split('-')[1]}{'_pip' * old}]=={version}"]
            words += ["-f", framework_tables().jax_links] if old else []
        else:
            words = [f"{row.package}{f'[{row.extra}]' if row.extra else ''}=={version}"]
            words += ["--extra-index-url", family.index] if family.index else []
        # Removing one of two twins takes files of the other with it.
        gone = [package.name for package in present if len(present) > 1 or package.name != row.package]
        yield FixStep((f"pip uninstall -y {' '.join(gone)} && " if gone else "") + _pip(*words))


def _toolkits(stack: Stack) -> Iterator[FixStep]:
    current, package = conda_toolkit(stack)
    if current and package:
        for toolkit in _nearest_toolkits(current):
            if package.name != "cudatoolkit" or toolkit < (12,):
                nvcc = [f"cuda-nvcc={toolkit}"] if "cuda-nvcc" in stack.packages else []
                yield FixStep(_conda_forge(f"{package.name}={toolkit}", *nvcc))


def _nearest_toolkits(current: Dotted) -> list[Dotted]:
    known = [toolkit.cuda for toolkit in cuda_tables().toolkits if toolkit.released and toolkit.image_branches]
    return sorted(known, key=lambda cuda: (abs((cuda[0] - current[0]) * 10 + cuda[1] - current[1]), cuda))


def _rebuilds(stack: Stack, capability: Dotted) -> Iterator[FixStep]:
    architecture, current = find_architecture(capability), stack.code[0].cuda
    number = f"{capability[0]}{capability[1]}"
    for cuda in _nearest_toolkits(current or Dotted("13.0")) if architecture else ():
        can_target = architecture and architecture.first_cuda <= cuda <= (architecture.last_cuda or cuda)
        # An image's toolkit is given, but whoever rebuilds a binary can take another.
        if can_target and (cuda == current or stack.image is None):
            flags = f"-gencode arch=compute_{number},code=sm_{number}"
            yield FixStep(f"Rebuild with CUDA {cuda} and {flags} (TORCH_CUDA_ARCH_LIST={capability}).", "rebuild")


def _images(stack: Stack, machine: Machine) -> Iterator[FixStep]:
    image = stack.image
    if image is None or image.cuda is None:
        return
    if image.ngc:
        if (torch := stack.packages.get("torch")) and is_ngc_torch(torch):
            here = image.ngc
            for row in sorted(
                cuda_tables().ngc, key=lambda row: abs((row.last[0] - here[0]) * 12 + row.last[1] - here[1])
            ):
                yield FixStep(f"FROM nvcr.io/nvidia/pytorch:{row.last}-py3", "base image")
        return
    if "pytorch" in image.name or "tensorflow" in image.name:
        current = stack.packages["torch"].version if "torch" in stack.packages else None
        for release, cuda in torch_choices(current, machine, conda=True) if current else ():
            if release.torch >= (2, 1) and "devel" in image.name:
                yield FixStep(
                    f"FROM pytorch/pytorch:{release.torch}-cuda{cuda}-cudnn{release.cudnn}-devel", "base image"
                )
        return
    flavour = "devel" if "devel" in image.name else "runtime"
    for cuda in _nearest_toolkits(image.cuda):
        if tag := next((toolkit.image_tag for toolkit in cuda_tables().toolkits if toolkit.cuda == cuda), None):
            for cudnn in (True,) if image.cudnn else (False, True):
                patch, system = tag.split("-")
                middle = ("cudnn8-" if cuda < (12, 3) else "cudnn9-" if cuda == (12, 3) else "cudnn-") if cudnn else ""
                yield FixStep(f"FROM nvidia/cuda:{patch}-{middle}{flavour}-{system}", "base image")
