"""What shell commands would install or compile. They are only read, never run."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from nodeproof.catalog.dotted import Dotted
from nodeproof.catalog.frameworks import torch_release
from nodeproof.stack.model import GpuCode, Image, Package, Stack
from nodeproof.stack.read.conda import add_spec, read_environment
from nodeproof.stack.read.pip import InstallRequest
from nodeproof.stack.read.source import Line, load_lines
from nodeproof.stack.resolve.supplies import PIP_LIBRARY, toolkits
from nodeproof.stack.resolve.torch_release import accepts
from nodeproof.stack.targets import parse_targets

MAX_COMMAND = 100_000
Finder = Callable[[str, Line], Path | None]
INSTALL_COMMAND = re.compile(
    r"[!$%]?\s*(sudo |uv |\S*python[\d.]* -m )?(pip[\d.]*|conda|mamba|micromamba) (un)?install\s"
)
_SOURCE_BUILD = re.compile(r"(\S*/)?setup\.py|--no-build-isolation|-e|\.|git\+.*")
_UPGRADES = {"-u", "--upgrade"}
_REINSTALLS = {"--force-reinstall", "--reinstall", "--ignore-installed"}


def _commands(script: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(script, posix=True, punctuation_chars="&|;()")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:  # an open quote, as in a command that was cut short
        words = script.split()
    command: list[str] = []
    for word in [*words, ";"]:
        if word.startswith("#"):
            break
        if word and word.strip("&|;()"):
            command.append(word)
        elif word and command:
            yield command
            command = []
    if command:
        yield command


def run_script(
    script: str, line: Line, stack: Stack, environment: Mapping[str, str], find: Finder = lambda name, line: None
) -> None:
    """Change `stack` as the script would. `environment` has its names in lower case."""
    if len(script) > MAX_COMMAND:
        raise line.error(f"the command is longer than the limit of {MAX_COMMAND:,} characters")
    variables = dict(environment)
    for words in _commands(script):
        lowered = [word.lower() for word in words]
        programs = [word.rsplit("/", 1)[-1] for word in lowered]
        variables |= {m[1]: m[2] for word in lowered if (m := re.fullmatch(r"([a-z_]+)=([^=].*)", word))}
        pip = next((i for i, name in enumerate(programs) if re.fullmatch(r"pip[\d.]*|\$\{?pip\w*\}?", name)), None)
        conda = next((i for i, name in enumerate(programs) if name in ("conda", "mamba", "micromamba")), None)
        if programs[0] in ("echo", "printf"):
            continue
        if programs[0] in ("bash", "sh") and len(words) == 3 and lowered[1].endswith("c"):
            run_script(words[2], line, stack, variables, find)
        elif pip is not None and {"install", "uninstall"} & set(lowered[pip:]):
            _pip(words[pip + 1 :], line, stack, variables, find)
        elif conda is not None:
            _conda(words[conda + 1 :], line, stack, find)
        elif {"apt", "apt-get", "yum", "dnf", "rm"} & set(programs[:3]):
            _system_packages(lowered, line, stack)
        _compile(lowered, programs, line, stack, variables)


def _pip(words: list[str], line: Line, stack: Stack, variables: Mapping[str, str], find: Finder) -> None:
    lowered = [word.lower() for word in words]
    if "uninstall" in lowered:
        for word in lowered:
            stack.packages.pop(canonicalize_name(word), None)
        return
    request = InstallRequest(stack, find, index=variables.get("pip_index_url", "").lower())
    request.extra_indexes += variables.get("pip_extra_index_url", "").lower().split()
    request.add_arguments(words[lowered.index("install") + 1 :], line)
    install(request.wanted(), stack, request.flags)


def install(packages: list[Package], stack: Stack, flags: set[str]) -> None:
    """pip keeps what already satisfies a request, and replaces a torch that a new package cannot use."""
    torch = stack.packages.get("torch")
    release = torch_release(torch.version.release) if torch and torch.version else None
    if release and "--no-deps" not in flags and not all(accepts(package, release) for package in packages):
        del stack.packages["torch"]
    for package in packages:
        present = stack.packages.get(package.name)
        unlimited = package.version is None and not package.allowed
        satisfied = present and (unlimited or (present.version and package.admits(present.version)))
        replaced = flags & _REINSTALLS or (flags & _UPGRADES and package.version is None)
        kept = present if satisfied and not replaced else None
        if kept and package.extras <= kept.extras:
            continue
        for name in _replaced_with(package, stack) - {other.name for other in packages}:
            stack.packages.pop(name, None)
        stack.packages[package.name] = replace(kept, extras=package.extras) if kept else package
        stack.code[:] = [code for code in stack.code if code.package != package.name]


def _replaced_with(package: Package, stack: Stack) -> set[str]:
    """The dependencies that pip brings up to date along with a package."""
    cuda = next((extra for extra in package.extras if "cuda" in extra), None)
    libraries = {name for name in stack.packages if PIP_LIBRARY.fullmatch(name)}
    replaced = libraries if package.name == "torch" or (cuda and "torch" not in stack.packages) else set()
    if package.name == "jax" and cuda:
        replaced |= {"jaxlib", f"jax-{cuda[:6]}-plugin"}
    return replaced


def _conda(words: list[str], line: Line, stack: Stack, find: Finder) -> None:
    lowered = [word.lower() for word in words]
    if {"remove", "uninstall"} & set(lowered[:1]):
        for word in lowered:
            stack.packages.pop("torch" if word == "pytorch" else word, None)
    if not {"install", "create", "update"} & set(lowered[:2]):
        return
    options = list(zip(["", *lowered], words, strict=False))
    channels = tuple(value.lower() for option, value in options if option in ("-c", "--channel"))
    wanted = Stack(form="", python=None)
    for option, value in options:
        if option in ("-f", "--file"):
            if path := find(value, line):
                read_environment(load_lines(path), wanted)
            else:
                stack.unread += ((value, line.origin),)
        elif option not in ("-c", "--channel", "-n", "--name", "-p", "--prefix"):
            add_spec(value.lower(), line.origin, channels, wanted)
    stack.packages.update(wanted.packages)
    stack.problems += wanted.problems
    stack.python = wanted.python or stack.python
    stack.code[:] = [code for code in stack.code if code.package not in wanted.packages]


def _system_packages(words: list[str], line: Line, stack: Stack) -> None:
    image = stack.image or Image(name="the image", origin=line.origin)
    text = " ".join(words)
    if {"rm", "remove", "purge"} & set(words):
        if re.search(r"cuda[^ /]*/compat|cuda-compat", text):
            stack.image = replace(image, compat="none")
        return
    if "install" not in words:
        return
    if toolkit := re.search(r"\bcuda-(?:toolkit-|libraries-|runtime-)?(\d\d?)-(\d)\b", text):
        stack.image = image = replace(image, cuda=image.cuda or Dotted(f"{toolkit[1]}.{toolkit[2]}"), libraries=True)
    elif "nvidia-cuda-toolkit" in words:  # the distribution's own, of a version that the command does not show
        stack.image = image = replace(image, known=False)
    if cudnn := re.search(r"\b(?:lib)?cudnn(\d)[\w-]*(?:=(\d+\.\d+))?", text):
        stack.image = replace(image, cudnn=Dotted(cudnn[2] or cudnn[1]))


def _compile(words: list[str], programs: list[str], line: Line, stack: Stack, variables: Mapping[str, str]) -> None:
    supplied = toolkits(stack)
    if not supplied:
        return
    cuda, text = supplied[-1].version.short, " ".join(words)
    cmake = re.search(r"cuda_architectures=([\d;a-z-]+)", text)
    if "nvcc" in programs and any(word.endswith(".cu") for word in words):
        name, spelled = "the code that nvcc compiles", _nvcc_targets(text, cuda)
    elif cmake and re.match(r"\d", cmake[1]):
        kinds = {"": "sm_{0} compute_{0}", "real": "sm_{0}", "virtual": "compute_{0}"}
        parts = re.findall(r"(\d+[af]?)(?:-(real|virtual))?", cmake[1])
        name, spelled = "the code that CMake compiles", " ".join(kinds[kind].format(number) for number, kind in parts)
    elif "torch_cuda_arch_list" in variables and _builds_from_source(words):
        name, spelled = "the extension built for TORCH_CUDA_ARCH_LIST", variables["torch_cuda_arch_list"]
    else:
        return
    if targets := parse_targets(spelled, cuda):
        stack.code[:] = [code for code in stack.code if code.name != name]
        stack.code.append(
            GpuCode(name=name, origin=line.origin, containers=Counter([targets]), cuda=cuda, measured=False)
        )


def _builds_from_source(words: list[str]) -> bool:
    installs = any(word.endswith("setup.py") or re.search(r"(^|/)pip[\d.]*$", word) for word in words)
    return installs and any(map(_SOURCE_BUILD.fullmatch, words))


def _nvcc_targets(command: str, cuda: Dotted) -> str:
    if codes := re.findall(r"code[= ](\S+)", command.replace("-gencode", "").replace("--generate-code", "")):
        return " ".join(codes)
    if arch := re.search(r"(?:-arch|--gpu-architecture)[= ](\S+)", command):
        return f"{arch[1]} {arch[1].replace('sm_', 'compute_')}"
    default = 75 if cuda >= (13,) else 52 if cuda >= (11,) else 30
    return f"sm_{default} compute_{default}"
