"""A SuperBench config, checked before anything starts."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import yaml
from msgspec import Meta

from nodeproof.errors import InputError, unknown_name
from nodeproof.superbench.config.document import mapping, names, read_document
from nodeproof.superbench.config.overrides import Interpolation, escaped, override, unshared
from nodeproof.superbench.log import log
from nodeproof.support.yaml_file import plain_message

MODES = ("local", "torch.distributed", "mpi")
PATTERNS = ("all-nodes", "pair-wise", "k-batch", "topo-aware")
_SECTIONS = ("enable", "var", "env", "monitor", "benchmarks")
_LEAST_TIMEOUT = 60

Variables = dict[str, str | bool | int | float | None]
Record = TypeVar("Record")


@dataclass(kw_only=True)
class TrafficPattern:
    type: str
    batch: Annotated[int, Meta(ge=1)] | None = None
    ibnetdiscover: str | None = None
    ibstat: str | None = None
    min_dist: int = 2
    max_dist: int = 6
    mpi_pattern: bool = False  # without effect, as in SuperBench


@dataclass(kw_only=True)
class Mode:
    name: str
    proc_num: Annotated[int, Meta(ge=1, le=1024)] | Literal["auto"] = 1
    node_num: int | str = "all"
    prefix: str = ""
    parallel: bool = True
    env: Variables = field(default_factory=dict)
    mca: Variables = field(default_factory=dict)
    pattern: TrafficPattern | None = None

    @property
    def across_nodes(self) -> bool:
        return self.name != "local" and (self.pattern is not None or str(self.node_num) != "1")


@dataclass(kw_only=True)
class Entry:
    name: str = ""
    enable: bool = False
    timeout: int | float | None = None
    modes: list[Mode] = field(default_factory=list)
    frameworks: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Monitor:
    enable: bool = False
    sample_duration: Annotated[float, Meta(gt=0)] = 1
    sample_interval: Annotated[float, Meta(gt=0)] = 10


@dataclass(kw_only=True)
class Config:
    text: str  # with overrides and references applied
    entries: list[Entry]  # `enable` says whether each runs
    env: Variables
    monitor: Monitor

    @property
    def enabled(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.enable]


def load_config(path: Path | None, overrides: list[str]) -> Config:
    document = read_document(path or Path(__file__).with_name("default.yaml"))
    content = unshared(document.content)
    in_file = list(written) if isinstance(written := content["superbench"].get("benchmarks"), dict) else []
    for assignment in overrides:
        override(content, assignment)
    interpolation, section = Interpolation(content), content["superbench"]

    def filled(*key: str) -> Any:
        value = section.get(key[0]) if len(key) == 1 else section[key[0]][key[1]]
        return interpolation.filled(value, ("superbench", *key))

    _warn_of_unknown(section, _SECTIONS, "superbench")
    with document.at("benchmarks"):
        if not (listed := mapping(section.get("benchmarks"), "benchmarks")):
            raise InputError("has no entries under `superbench: benchmarks:`")
    entries, final = [], dict[str, Any](benchmarks=dict(listed))
    with document.at("enable"):
        final["enable"] = chosen = names(filled("enable"), "enable")
        for name in (name for name in chosen if name not in listed):
            raise InputError(f"enable: {unknown_name('entry', name, listed)}")
    for name, given in listed.items():
        try:
            with document.at("benchmarks", name, subject=name):
                final["benchmarks"][name] = given = filled("benchmarks", name)
                entries.append(_entry(name, given))
        except InputError as error:
            if name in chosen if chosen else not isinstance(given, dict) or given.get("enable"):
                raise
            log.warning(f"{error} (this entry is not enabled)")  # SuperBench never looks at it
            entries.append(Entry(name=name))
    for entry in entries:
        entry.enable = entry.name in chosen if chosen else entry.enable
        if not entry.enable and entry.name not in in_file:
            log.warning(f"an override has no effect: {unknown_name('entry', entry.name, in_file)}")
    with document.at("env", subject="env"):
        final["env"] = env = _variables(mapping(filled("env"), "env"))
    with document.at("monitor", subject="monitor"):
        final["monitor"] = filled("monitor")
        monitor = _converted(mapping(final["monitor"], "monitor"), Monitor, "monitor")
    text = yaml.safe_dump({"version": content.get("version"), "superbench": escaped(final)}, sort_keys=False)
    return Config(text=text, entries=entries, env=env, monitor=monitor)


def _entry(name: str, given: object) -> Entry:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise InputError("an entry's name becomes a folder and a metric prefix, so it must be a short name without /")
    values = mapping(given, "an entry")
    for key in ("frameworks", "models"):
        values[key] = names(values.get(key), key)
    if isinstance(values.get("modes"), list):
        values["modes"] = [_mode(name, mapping(mode, "a mode")) for mode in values["modes"]]
    entry = _converted(values | {"name": name}, Entry, name)
    if isinstance(entry.timeout, int):
        entry.timeout = max(entry.timeout, _LEAST_TIMEOUT)
    elif entry.timeout is not None and not entry.timeout > 0:
        raise InputError("timeout must be a positive number of seconds")
    return entry


def _mode(entry: str, values: dict[str, Any]) -> Any:
    if values.setdefault("name", "local") not in MODES:
        raise InputError(unknown_name("mode", values["name"], MODES))
    if isinstance(pattern := values.get("pattern"), dict):
        if (kind := pattern.get("type")) not in PATTERNS:
            raise InputError(unknown_name("pattern", kind, PATTERNS))
        needed = {"k-batch": "batch", "topo-aware": "ibnetdiscover"}.get(kind, "type")
        if not pattern.get(needed):
            raise InputError(f"the pattern {kind} needs `{needed}`")
        values["pattern"] = msgspec.to_builtins(_converted(pattern, TrafficPattern, entry))
    mode = _converted({"proc_num": 8 if values["name"] == "torch.distributed" else 1} | values, Mode, entry)
    for name, value in _variables(mode.env).items():
        if mode.name == "mpi" and not isinstance(value, str | None):
            log.warning(f"{entry}: in an mpi mode {name} keeps the node's own value. To set it, put {value} in quotes")
            mode.env[name] = None
    return msgspec.to_builtins(mode)


def _variables(values: dict[str, Any]) -> Variables:
    for name, value in values.items():
        if not re.fullmatch(r"[^=\0]+", name) or isinstance(value, dict | list) or "\0" in str(value):
            raise InputError(f"{name!r} cannot be an environment variable with that value")
    return values


def _converted(values: dict[str, Any], kind: type[Record], where: str) -> Record:
    _warn_of_unknown(values, [member.name for member in fields(kind)], where)  # type: ignore[arg-type]
    try:
        return msgspec.convert({key: value for key, value in values.items() if value is not None}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(plain_message(error)) from error


def _warn_of_unknown(values: dict[str, Any], known: list[str] | tuple[str, ...], where: str) -> None:
    for key in (key for key in values if key not in known):
        log.warning(f"{where}: {unknown_name('key', key, known)} It is ignored.")
