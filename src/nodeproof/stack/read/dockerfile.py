"""A Dockerfile, followed through its arguments and stages to the image that it builds."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from nodeproof.errors import InputError, unknown_name
from nodeproof.stack.model import Stack
from nodeproof.stack.read.image_variables import REQUIRE_CUDA, ImageVariables, apply_requirements, describe_image
from nodeproof.stack.read.images import start_from
from nodeproof.stack.read.shell import LONGEST_PATH, MAX_COMMAND, run_script
from nodeproof.stack.read.source import Line, StackInput, join_continued, strip_comment
from nodeproof.stack.read.substitution import expand

_PYTHON_HOME = re.compile(r"venv|conda|mamba|-packages|wheel|\.local|^/(usr(/local)?(/lib)?|opt|install)?/?$|/env")
_HERE_DOCUMENT = re.compile(r"<<-?\s*[\"']?([A-Za-z_]\w*)")


@dataclass
class _Stage:
    stack: Stack
    environment: ImageVariables = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    copied: list[tuple[str, str]] = field(default_factory=list)  # from the build's folder, to the image

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | {name: value for name, (value, _) in self.environment.items()}

    def copy(self) -> "_Stage":
        return _Stage(self.stack.copy(), dict(self.environment), dict(self.arguments), list(self.copied))

    def find_file(self, name: str, line: Line) -> Path | None:
        """The file beside the Dockerfile that a COPY put where a command reads it."""
        if "\0" in name:
            return None
        inside = PurePosixPath(name)
        sources = [
            source
            for source, target in self.copied
            if inside.name in (PurePosixPath(target).name, PurePosixPath(source).name)
        ]
        first_part = 1 if inside.is_absolute() else 0
        tails = ["/".join(inside.parts[start:]) for start in range(first_part, len(inside.parts))]
        folders = [line.path.parent]
        if sources:  # the parent is the build's folder only if a COPY says so
            folders.append(line.path.parent / "..")
        candidates = (folder / relative.lstrip("/") for relative in sources + tails for folder in folders)
        return next((path for path in candidates if len(str(path)) < LONGEST_PATH and path.is_file()), None)


class _DockerBuild:
    """The state of `docker build`, with a method for each instruction that matters."""

    def __init__(self, start: Stack, build_args: dict[str, str]) -> None:
        self.build_args = {name.lower(): value for name, value in build_args.items()}
        self.outside = _Stage(start, arguments={"targetarch": "amd64"})  # before the first FROM
        self.stage = self.outside
        self.stages: dict[str, _Stage] = {}  # by number, and by name
        self.stage_count = 0

    def follow(self, keyword: str, rest: str, line: Line) -> None:
        if keyword == "from":
            self._from(rest, line)
        elif keyword == "arg":
            self._arg(rest, line)
        elif keyword == "env":
            self._env(rest, line)
        elif keyword in ("copy", "add"):
            self._copy(rest, line)
        elif keyword == "run":
            self._run(rest, line)

    def _from(self, rest: str, line: Line) -> None:
        words = _without_options(_words(rest))  # IMAGE [AS NAME]
        reference = expand(words[0], self.outside.arguments, line, keep_unset=True) if words else ""
        if not reference:
            raise line.error("FROM names no image")
        parent = self.stages.get(reference.lower())
        self.stage = parent.copy() if parent else _Stage(self._base_stack(reference, line))
        self.stages[str(self.stage_count)] = self.stage
        self.stage_count += 1
        if len(words) > 2:
            self.stages[words[2].lower()] = self.stage

    def _base_stack(self, reference: str, line: Line) -> Stack:
        stack = self.outside.stack.copy()
        start_from(reference, line.origin, stack)
        if "$" in reference:
            message = f"The base image {reference} depends on an argument with no default. Give --build-arg NAME=VALUE."
            stack.doubt(message, line.origin)
        return stack

    def _arg(self, rest: str, line: Line) -> None:
        for word in _words(rest):
            spelled, has_default, default = word.partition("=")
            name = spelled.lower()
            fallback = expand(default, self.stage.variables, line) if has_default else self.outside.arguments.get(name)
            value = self.build_args.get(name, fallback)
            if value is not None:
                self.stage.arguments[name] = value

    def _env(self, rest: str, line: Line) -> None:
        assignments = _words(rest)
        if assignments and "=" not in assignments[0]:  # the older form, ENV NAME VALUE
            assignments = [f"{assignments[0]}={' '.join(assignments[1:])}"]
        before = self.stage.variables
        for assignment in assignments:
            name, _, value = assignment.partition("=")
            self.stage.environment[name.lower()] = (expand(value, before, line), line.origin)

    def _copy(self, rest: str, line: Line) -> None:
        words = _words(expand(rest, self.stage.variables, line))
        *sources, target = _without_options(words) or [""]
        from_options = [word for word in map(str.lower, words) if word.startswith("--from=")]
        if not from_options:
            self.stage.copied += [(source, target) for source in sources]
            return
        name = from_options[0].removeprefix("--from=")
        if other := self.stages.get(name):
            _copy_from_stage(other.stack, name, [source.lower() for source in sources], self.stage.stack)

    def _run(self, rest: str, line: Line) -> None:
        script = re.sub(r"^(--\S+\s+)+", "", rest)
        if script.startswith('["'):
            script = shlex.join(_words(script))
        script = expand(script, self.stage.variables, line, keep_unset=True)
        run_script(script, line, self.stage.stack, self.stage.variables, self.stage.find_file)


def _copy_from_stage(other: Stack, name: str, sources: list[str], stack: Stack) -> None:
    stack.code += [code for code in other.code if code not in stack.code]
    if any(map(_PYTHON_HOME.search, sources)) or not stack.packages:
        stack.packages.update(other.packages)
        stack.problems += [problem for problem in other.problems if problem not in stack.problems]
        stack.unread += other.unread
        if other.packages:
            stack.assumptions.append(f"The copy from stage {name} brings that stage's packages.")
    if other.image and stack.image and any("cuda" in source for source in sources):
        stack.image = replace(stack.image, cuda=stack.image.cuda or other.image.cuda, libraries=True, known=False)


def is_dockerfile(source: StackInput) -> bool:
    return source.any_line(r"from\s+(--\S+\s+)*\S+(\s+as\s+\S+)?\s*\\?$")


def read_dockerfile(source: StackInput, stack: Stack) -> None:
    build = _DockerBuild(stack.copy(), source.choices.build_args)
    for keyword, rest, line in _instructions(source.lines):
        build.follow(keyword, rest, line)
    stage = build.stage
    if (target := source.choices.stage) is not None:
        if target.lower() not in build.stages:
            raise InputError(unknown_name("stage", target, build.stages), source.path)
        stage = build.stages[target.lower()]
    stack.replace_with(stage.stack)
    image = stack.image
    if image and image.cuda is None and REQUIRE_CUDA in stage.environment:  # the recipe of a base image
        describe_image(stage.environment, image.name, image.origin, stack)
    apply_requirements(stage.environment, stack)


def _words(text: str) -> list[str]:
    """An instruction's arguments, in the JSON form or the shell's."""
    try:
        return [str(word) for word in json.loads(text)] if text.startswith('["') else shlex.split(text)
    except (ValueError, RecursionError):
        return text.split()


def _without_options(words: list[str]) -> list[str]:
    return [word for word in words if not word.startswith("--")]


def _instructions(lines: list[Line]) -> Iterator[tuple[str, str, Line]]:
    """Each keyword in lower case, with the rest of its line. Each line of a RUN's here-document is a RUN."""
    uses_backtick = any(re.fullmatch(r"#\s*escape\s*=\s*`", line.raw.strip().lower()) for line in lines[:3])
    remaining = iter(join_continued(lines, "`" if uses_backtick else "\\"))
    for line in remaining:
        spelled, rest, *_ = [*line.raw.split(maxsplit=1), "", ""]
        keyword = spelled.lower()
        if len(rest) > MAX_COMMAND:
            raise line.error(f"the instruction is longer than the limit of {MAX_COMMAND:,} characters")
        yield keyword, rest if keyword == "run" else strip_comment(rest), line
        if keyword in ("run", "copy") and (opening := _HERE_DOCUMENT.search(rest)):
            for body in remaining:
                if body.raw.strip() == opening[1]:
                    break
                if keyword == "run":
                    yield "run", body.raw, body
