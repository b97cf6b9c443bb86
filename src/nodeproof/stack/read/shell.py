"""What shell commands would install or compile. They are only read, never run."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from nodeproof.stack.model import Stack
from nodeproof.stack.read.compilers import note_compiled_code
from nodeproof.stack.read.installers import run_conda, run_pip, run_system_command
from nodeproof.stack.read.pip import FileFinder
from nodeproof.stack.read.source import Line, StackInput, join_continued

MAX_COMMAND = 100_000
LONGEST_PATH = 250  # asking the system about a longer name is an error
_SEPARATORS = "&|;()"
_INSTALL_COMMAND = r"[!$%]?\s*(sudo |uv |\S*python[\d.]* -m )?(pip[\d.]*|conda|mamba|micromamba) (un)?install\s"
_ASSIGNMENT = re.compile(r"([a-z_]+)=([^=].*)")
_PIP = re.compile(r"pip[\d.]*|\$\{?pip\w*\}?")
_CONDA = re.compile(r"conda|mamba|micromamba")
_SYSTEM_PROGRAMS = {"apt", "apt-get", "yum", "dnf", "rm"}


def is_script(source: StackInput) -> bool:
    return source.any_line(_INSTALL_COMMAND)


def read_script(source: StackInput, stack: Stack) -> None:
    for line in join_continued(source.lines):
        without_prompt = line.raw.lstrip("!$% ")
        run_script(without_prompt, line, stack, {}, _file_beside)


def _file_beside(name: str, line: Line) -> Path | None:
    path = line.path.parent / name
    return path if len(name) < LONGEST_PATH and path.is_file() else None


def run_script(
    script: str, line: Line, stack: Stack, environment: Mapping[str, str], find: FileFinder = lambda name, line: None
) -> None:
    """Change `stack` as the script would. `environment` has its names in lower case."""
    if len(script) > MAX_COMMAND:
        raise line.error(f"the command is longer than the limit of {MAX_COMMAND:,} characters")
    variables = dict(environment)
    for words in _commands(script):
        for word in words:
            if assignment := _ASSIGNMENT.fullmatch(word.lower()):
                variables[assignment[1]] = assignment[2]
        _run_command(words, line.narrowed_to(*words), stack, variables, find)


def _run_command(words: list[str], line: Line, stack: Stack, variables: Mapping[str, str], find: FileFinder) -> None:
    lowered = [word.lower() for word in words]
    # The program need not come first, as in `sudo -H /opt/bin/pip`.
    programs = [word.rsplit("/", 1)[-1] for word in lowered]
    pip_at = _position(_PIP, programs)
    conda_at = _position(_CONDA, programs)
    if programs[0] in ("echo", "printf"):
        return
    if programs[0] in ("bash", "sh") and len(words) == 3 and lowered[1].endswith("c"):
        run_script(words[2], line, stack, variables, find)
    elif pip_at is not None and {"install", "uninstall"} & set(lowered[pip_at:]):
        run_pip(words[pip_at + 1 :], line, stack, variables, find)
    elif conda_at is not None:
        run_conda(words[conda_at + 1 :], line, stack, find)
    elif _SYSTEM_PROGRAMS & set(programs[:3]):
        run_system_command(lowered, line, stack)
    note_compiled_code(lowered, line, stack, variables)


def _position(program: re.Pattern[str], programs: list[str]) -> int | None:
    return next((position for position, name in enumerate(programs) if program.fullmatch(name)), None)


def _commands(script: str) -> Iterator[list[str]]:
    """The words of each simple command."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace_split = True
    lexer.commenters = ""  # it would take the # of a URL for a comment
    try:
        words = list(lexer)
    except ValueError:  # an open quote, as in a command that was cut short
        words = script.split()
    command: list[str] = []
    for word in filter(None, words):
        if word.startswith("#"):
            break
        if word.strip(_SEPARATORS):
            command.append(word)
        elif command:
            yield command
            command = []
    if command:
        yield command
