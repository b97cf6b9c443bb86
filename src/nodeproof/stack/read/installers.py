"""What a command of pip, conda or the system's package manager does to a stack."""

import re
from collections.abc import Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from nodeproof.catalog.dotted import Dotted
from nodeproof.catalog.frameworks import torch_release
from nodeproof.stack.model import Image, Package, Stack
from nodeproof.stack.read.conda import add_environment
from nodeproof.stack.read.conda_specs import add_spec
from nodeproof.stack.read.pip import FileFinder, InstallRequest
from nodeproof.stack.read.source import Line, load_lines
from nodeproof.stack.resolve.supplies import PIP_LIBRARY
from nodeproof.stack.resolve.torch_release import accepts

_UPGRADES = {"-u", "--upgrade"}
_REINSTALLS = {"--force-reinstall", "--reinstall", "--ignore-installed"}
_CONDA_CHANNEL = ("-c", "--channel")
_CONDA_FILE = ("-f", "--file")
_CONDA_ENVIRONMENT = ("-n", "--name", "-p", "--prefix")


def run_pip(words: list[str], line: Line, stack: Stack, variables: Mapping[str, str], find: FileFinder) -> None:
    """`words` follow the program's name."""
    lowered = [word.lower() for word in words]
    if "uninstall" in lowered:
        for word in lowered:
            stack.packages.pop(canonicalize_name(word), None)
        return
    request = InstallRequest(stack, find, index=variables.get("pip_index_url", "").lower())
    request.extra_indexes += variables.get("pip_extra_index_url", "").lower().split()
    request.add_arguments(words[lowered.index("install") + 1 :], line)
    _install(request.wanted(), stack, request.flags)


def _install(packages: list[Package], stack: Stack, flags: set[str]) -> None:
    """pip keeps what already satisfies a request, and replaces a torch that a new package cannot use."""
    if "--no-deps" not in flags and _need_another_torch(packages, stack):
        del stack.packages["torch"]
    requested = {package.name for package in packages}
    for package in packages:
        present = stack.packages.get(package.name)
        if present and _is_kept(present, package, flags):
            if package.extras <= present.extras:
                continue
            installed = replace(present, extras=package.extras)
        else:
            installed = package
        for name in _replaced_with(package, stack) - requested:
            stack.packages.pop(name, None)
        stack.packages[package.name] = installed
        stack.code = [code for code in stack.code if code.package != package.name]


def _need_another_torch(packages: list[Package], stack: Stack) -> bool:
    torch = stack.packages.get("torch")
    release = torch_release(torch.version.release) if torch and torch.version else None
    return release is not None and not all(accepts(package, release) for package in packages)


def _is_kept(present: Package, wanted: Package, flags: set[str]) -> bool:
    if flags & _REINSTALLS or (flags & _UPGRADES and wanted.version is None):
        return False
    if wanted.version is None and not wanted.allowed:
        return True
    return present.version is not None and wanted.admits(present.version)


def _replaced_with(package: Package, stack: Stack) -> set[str]:
    """The dependencies that pip brings up to date along with a package."""
    cuda_extra = next((extra for extra in package.extras if "cuda" in extra), None)
    replaced = set()
    if package.name == "torch" or (cuda_extra and "torch" not in stack.packages):
        replaced = {name for name in stack.packages if PIP_LIBRARY.fullmatch(name)}
    if package.name == "jax" and cuda_extra:
        replaced |= {"jaxlib", f"jax-{cuda_extra[: len('cuda12')]}-plugin"}
    return replaced


def run_conda(words: list[str], line: Line, stack: Stack, find: FileFinder) -> None:
    """`words` follow the program's name."""
    lowered = [word.lower() for word in words]
    if {"remove", "uninstall"} & set(lowered[:1]):
        for word in lowered:
            stack.packages.pop("torch" if word == "pytorch" else word, None)
    if {"install", "create", "update"} & set(lowered[:2]):
        _conda_install(words, line, stack, find)


def _conda_install(words: list[str], line: Line, stack: Stack, find: FileFinder) -> None:
    with_previous = list(zip(["", *map(str.lower, words)], words, strict=False))
    channels = tuple(word.lower() for previous, word in with_previous if previous in _CONDA_CHANNEL)
    wanted = Stack()
    for previous, word in with_previous:
        if previous in _CONDA_FILE:
            if path := find(word, line):
                add_environment(load_lines(path), wanted)
            else:
                stack.unread += ((word, line.narrowed_to(previous, word).origin),)
        elif previous not in _CONDA_CHANNEL + _CONDA_ENVIRONMENT:
            add_spec(word.lower(), line.narrowed_to(word).origin, channels, wanted)
    stack.packages.update(wanted.packages)
    stack.problems += wanted.problems
    stack.python = wanted.python or stack.python
    stack.code = [code for code in stack.code if code.package not in wanted.packages]


def run_system_command(words: list[str], line: Line, stack: Stack) -> None:
    """A command of apt, yum, dnf or rm, in lower case."""
    image = stack.image or Image(name="the image", origin=line.origin)
    text = " ".join(words)
    if {"rm", "remove", "purge"} & set(words):
        if re.search(r"cuda[^ /]*/compat|cuda-compat", text):
            stack.image = replace(image, compat="none")
        return
    if "install" not in words:
        return
    if toolkit := re.search(r"\bcuda-(?:toolkit-|libraries-|runtime-)?(\d\d?)-(\d)\b", text):
        stack.image = replace(image, cuda=image.cuda or Dotted(f"{toolkit[1]}.{toolkit[2]}"), libraries=True)
    elif "nvidia-cuda-toolkit" in words:  # the distribution's own, of a version that the command does not show
        stack.image = replace(image, known=False)
    if cudnn := re.search(r"\b(?:lib)?cudnn(?P<major>\d)[\w-]*(?:=(?P<version>\d+\.\d+))?", text):
        stack.image = replace(stack.image or image, cudnn=Dotted(cudnn["version"] or cudnn["major"]))
