"""A Dockerfile, followed through its arguments and stages to the image that it builds."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from nodeproof.errors import InputError, unknown_name
from nodeproof.stack.model import Incompatibility, Stack
from nodeproof.stack.read.images import Environment, apply_requirements, describe, start_from
from nodeproof.stack.read.shell import MAX_COMMAND, run_script
from nodeproof.stack.read.source import Choices, Line, join_continued, strip_comment

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+]|//?|%%?|##?)([^{}]*))?\})")
_PYTHON_HOME = re.compile(r"venv|conda|mamba|-packages|wheel|\.local|^/(usr(/local)?(/lib)?|opt|install)?/?$|/env")


@dataclass
class _Stage:
    stack: Stack
    environment: Environment = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    copied: list[tuple[str, str]] = field(default_factory=list)  # from the build's folder, to the image

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | {name: value for name, (value, _) in self.environment.items()}

    def find(self, name: str, line: Line) -> Path | None:
        """The file beside the Dockerfile that a COPY put where a command reads it."""
        inside = PurePosixPath(name)
        sources = [
            source
            for source, target in self.copied
            if inside.name in (PurePosixPath(target).name, PurePosixPath(source).name)
        ]
        tails = ["/".join(inside.parts[start:]) for start in range(inside.is_absolute(), len(inside.parts))]
        folder = line.path.parent
        candidates = [
            base / relative.lstrip("/") for relative in [*sources, *tails] for base in (folder, folder / "..")
        ]
        usable = candidates if sources else candidates[::2]  # the parent is the build's folder only if a COPY says so
        return next((path for path in usable if len(str(path)) < 250 and "\0" not in name and path.is_file()), None)


def expand(text: str, variables: dict[str, str], line: Line, *, keep_unset: bool = False) -> str:
    size = 0

    def substitute(match: re.Match[str]) -> str:
        nonlocal size
        value, how, operand = variables.get((match[1] or match[2]).lower()), match[3] or "", match[4] or ""
        if how.endswith("-"):
            value = value or operand
        elif value is None:
            return match.group() if keep_unset else ""
        elif how.endswith("+"):
            value = operand if value else ""
        elif how.startswith("/"):
            old, _, new = operand.partition("/")
            value = value.replace(old.replace("\\", ""), new, -1 if how == "//" else 1)
        elif how and len(value) < 200:
            cuts = [(value[:i], value[i:]) if how[0] == "#" else (value[i:], value[:i]) for i in range(len(value) + 1)]
            rests = sorted((rest for cut, rest in cuts if fnmatch(cut, operand[:50])), key=len) or [value]
            value = rests[0 if len(how) == 2 else -1]
        size += len(value)
        if size > MAX_COMMAND:
            raise line.error(f"the variables expand to more than the limit of {MAX_COMMAND:,} characters")
        return value

    return _VARIABLE.sub(substitute, text)


def _words(text: str) -> list[str]:
    try:
        return [str(word) for word in json.loads(text)] if text.startswith('["') else shlex.split(text)
    except (ValueError, RecursionError):
        return text.split()


def _instructions(lines: list[Line]) -> Iterator[tuple[str, str, Line]]:
    backtick = any(re.fullmatch(r"#\s*escape\s*=\s*`", line.raw.strip().lower()) for line in lines[:3])
    remaining = iter(join_continued(lines, "`" if backtick else "\\"))
    for line in remaining:
        keyword, rest = [*line.raw.split(None, 1), "", ""][:2]
        keyword = keyword.lower()
        if len(rest) > MAX_COMMAND:
            raise line.error(f"the instruction is longer than the limit of {MAX_COMMAND:,} characters")
        yield keyword, rest if keyword == "run" else strip_comment(rest), line
        if keyword in ("run", "copy") and (heredoc := re.search(r"<<-?\s*[\"']?([A-Za-z_]\w*)", rest)):
            for body in remaining:
                if body.raw.strip() == heredoc[1]:
                    break
                if keyword == "run":
                    yield "run", body.raw, body


def read_dockerfile(lines: list[Line], choices: Choices) -> Stack:
    given = {name.lower(): value for name, value in choices.build_args.items()}
    outside = stage = _Stage(Stack(form="Dockerfile", python=choices.python), arguments={"targetarch": "amd64"})
    stages: dict[str, _Stage] = {}
    count = 0
    for keyword, rest, line in _instructions(lines):
        if keyword == "from":
            words = [word for word in _words(rest) if not word.startswith("--")]
            stage = _begin(words[0] if words else "", line, outside, stages)
            stages[str(count)], count = stage, count + 1
            stages.update({words[2].lower(): stage} if len(words) > 2 else {})
        elif keyword == "arg":
            for name, has_default, default in (word.partition("=") for word in _words(rest)):
                value = expand(default, stage.variables, line) if has_default else outside.arguments.get(name.lower())
                if (value := given.get(name.lower(), value)) is not None:
                    stage.arguments[name.lower()] = value
        elif keyword == "env":
            words = _words(rest)
            pairs = words if not words or "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
            variables = stage.variables
            for name, _, value in (pair.partition("=") for pair in pairs):
                stage.environment[name.lower()] = (expand(value, variables, line), line.origin)
        elif keyword in ("copy", "add"):
            _copy(_words(expand(rest, stage.variables, line)), stage, stages)
        elif keyword == "run":
            script = re.sub(r"^(--\S+\s+)+", "", rest)
            script = shlex.join(_words(script)) if script.startswith('["') else script
            script = expand(script, stage.variables, line, keep_unset=True)
            run_script(script, line, stage.stack, stage.variables, stage.find)
    if choices.stage is not None:
        if choices.stage.lower() not in stages:
            raise InputError(unknown_name("stage", choices.stage, stages), lines[0].path)
        stage = stages[choices.stage.lower()]
    image = stage.stack.image
    if image and image.cuda is None and "nvidia_require_cuda" in stage.environment:  # the recipe of a base image
        describe(stage.environment, image.name, image.origin, stage.stack)
    apply_requirements(stage.environment, stage.stack)
    return stage.stack


def _begin(spelled: str, line: Line, outside: _Stage, stages: dict[str, _Stage]) -> _Stage:
    reference = expand(spelled, outside.arguments, line, keep_unset=True)
    if not reference:
        raise line.error("FROM names no image")
    if parent := stages.get(reference.lower()):
        return _Stage(parent.stack.copy(), dict(parent.environment), dict(parent.arguments), list(parent.copied))
    stack = outside.stack.copy()
    start_from(reference, line.origin, stack)
    if "$" in reference:
        message = f"The base image {reference} depends on an argument with no default. Give --build-arg NAME=VALUE."
        stack.problems.append(Incompatibility("other", message, line.origin, certain=False))
    return _Stage(stack)


def _copy(words: list[str], stage: _Stage, stages: dict[str, _Stage]) -> None:
    *sources, target = [word for word in words if not word.startswith("--")] or [""]
    origin = next((word[len("--from=") :].lower() for word in words if word.lower().startswith("--from=")), None)
    if origin is None:
        stage.copied += [(source, target) for source in sources]
    elif other := stages.get(origin):
        stack, image = stage.stack, other.stack.image
        stack.code += [code for code in other.stack.code if code not in stack.code]
        if any(_PYTHON_HOME.search(source.lower()) for source in sources) or not stack.packages:
            stack.packages.update(other.stack.packages)
            stack.problems += [problem for problem in other.stack.problems if problem not in stack.problems]
            stack.unread += other.stack.unread
            if other.stack.packages:
                stack.assumptions.append(f"The copy from stage {origin} brings that stage's packages.")
        if image and stack.image and any("cuda" in source.lower() for source in sources):
            stack.image = replace(stack.image, cuda=stack.image.cuda or image.cuda, libraries=True, known=False)
