"""A SuperBench config, checked before anything starts."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec
import yaml
from msgspec import Meta

from nodeproof.errors import InputError, unknown_name
from nodeproof.superbench.config.document import ROOT, as_names, read_document
from nodeproof.superbench.config.environment import EnvironmentValues
from nodeproof.superbench.config.plain_secrets import without_plain_secrets
from nodeproof.superbench.log import log
from nodeproof.support.yaml_file import YamlDocument, as_mapping

if TYPE_CHECKING:
    from nodeproof.superbench.config.tree import ConfigTree

MODES = ("local", "torch.distributed", "mpi")
PATTERNS = ("all-nodes", "pair-wise", "k-batch", "topo-aware")
_SECTIONS = ("enable", "var", "env", "monitor", "benchmarks")
_NEEDED_BY_PATTERN = {"k-batch": "batch", "topo-aware": "ibnetdiscover"}
_LEAST_TIMEOUT = 60
_MISSPELT = 0.9  # a likeness that no two of the benchmarks' names have

Variables = dict[str, str | bool | int | float | None]
Section = TypeVar("Section")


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
    text: str  # with overrides and references applied, except those to the environment
    environment: EnvironmentValues = field(repr=False)  # what those stand for
    absent: list[str]  # names in `enable` that have no entry
    entries: list[Entry]  # `enable` says whether each runs
    env: Variables
    monitor: Monitor

    @property
    def enabled(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.enable]


def load_config(path: Path | None, overrides: list[str]) -> Config:
    from nodeproof.superbench.config.tree import ConfigTree, escaped  # OmegaConf is slow to import

    document = read_document(path or Path(__file__).with_name("default.yaml"))
    tree = ConfigTree(document.content)
    for assignment in overrides:
        tree.override(assignment)
    _warn_of_unknown(tree.names_in(ROOT), _SECTIONS, ROOT)
    with document.at(ROOT, "benchmarks"):
        listed = tree.names_in(ROOT, "benchmarks")
        if not listed:
            raise InputError("has no entries under `superbench: benchmarks:`")
    with document.at(ROOT, "enable"):
        chosen = as_names(tree.resolved(ROOT, "enable"), "enable")
        absent = _absent(chosen, listed)
    entries = []
    benchmarks = {}
    for name in listed:
        entry, benchmarks[name] = _read_entry(document, tree, name, chosen)
        entries.append(entry)
    _warn_of_idle_overrides(document, entries)
    with document.at(ROOT, "env", subject="env"):
        saved_env = tree.savable(ROOT, "env")
        env = _variables(as_mapping(tree.with_environment(saved_env), "env"))
    with document.at(ROOT, "monitor", subject="monitor"):
        saved_monitor = tree.savable(ROOT, "monitor")
        monitor = _converted(as_mapping(tree.with_environment(saved_monitor), "monitor"), Monitor, "monitor")
    saved = {
        "benchmarks": benchmarks,
        "enable": tree.savable(ROOT, "enable"),
        "env": saved_env,
        "monitor": saved_monitor,
    }
    saved = without_plain_secrets(saved, tree.environment)
    text = yaml.safe_dump(escaped({"version": tree.as_written("version"), ROOT: saved}), sort_keys=False)
    return Config(text=text, environment=tree.environment, absent=absent, entries=entries, env=env, monitor=monitor)


def _absent(chosen: list[str], listed: list[str]) -> list[str]:
    """SuperBench runs the rest, and real configs rely on that. A slip of the pen is better found at once."""
    absent = [name for name in chosen if name not in listed]
    for name in absent:
        if absent == chosen or difflib.get_close_matches(name, listed, cutoff=_MISSPELT):
            raise InputError(f"enable: {unknown_name('entry', name, listed)}")
        log.warning(f"enable names {name}, which has no entry under `benchmarks`, so a run is incomplete")
    return absent


def _read_entry(document: YamlDocument, tree: "ConfigTree", name: str, chosen: list[str]) -> tuple[Entry, Any]:
    """An entry, and its values for the saved config. `chosen` is what `superbench.enable` names."""
    values = tree.as_written(ROOT, "benchmarks", name)
    try:
        with document.at(ROOT, "benchmarks", name, subject=name):
            values = tree.savable(ROOT, "benchmarks", name)
            entry = _entry(name, tree.with_environment(values))
    except InputError as error:
        enabled_by_itself = not isinstance(values, dict) or values.get("enable")
        if name in chosen or (enabled_by_itself and not chosen):
            raise
        log.warning(f"{error} (this entry is not enabled)")  # SuperBench never looks at it
        entry = Entry(name=name)
    if chosen:
        entry.enable = name in chosen
    if isinstance(entry.timeout, int) and entry.timeout < _LEAST_TIMEOUT:
        if entry.enable:
            cure = "For a shorter one, write a decimal point"
            log.warning(f"{name}: as in SuperBench, timeout {entry.timeout} means {_LEAST_TIMEOUT} s. {cure}")
        entry.timeout = _LEAST_TIMEOUT
    return entry, values


def _warn_of_idle_overrides(document: YamlDocument, entries: list[Entry]) -> None:
    """An override that misspells an entry's name makes a new entry, which nothing enables."""
    written = document.content[ROOT].get("benchmarks")
    in_file = list(map(str, written)) if isinstance(written, dict) else []
    for entry in entries:
        if not entry.enable and entry.name not in in_file:
            log.warning(f"an override has no effect: {unknown_name('entry', entry.name, in_file)}")


def _entry(name: str, given: object) -> Entry:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise InputError("an entry's name becomes a folder and a metric prefix, so it must be a short name without /")
    values = as_mapping(given, "an entry")
    for key in ("frameworks", "models"):
        values[key] = as_names(values.get(key), key)
    if isinstance(values.get("modes"), list):
        values["modes"] = [_mode(name, as_mapping(mode, "a mode")) for mode in values["modes"]]
    entry = _converted(values | {"name": name}, Entry, name)
    if isinstance(entry.timeout, float) and not entry.timeout > 0:
        raise InputError("timeout must be a positive number of seconds")
    return entry


def _mode(entry: str, values: dict[str, Any]) -> Any:
    if values.setdefault("name", "local") not in MODES:
        raise InputError(unknown_name("mode", values["name"], MODES))
    if isinstance(values.get("pattern"), dict):
        values["pattern"] = msgspec.to_builtins(_pattern(entry, values["pattern"]))
    values.setdefault("proc_num", 8 if values["name"] == "torch.distributed" else 1)
    mode = _converted(values, Mode, entry)
    for name, value in _variables(mode.env).items():
        if mode.name == "mpi" and not isinstance(value, str | None):
            log.warning(f"{entry}: in an mpi mode {name} keeps the node's own value. To set it, put it in quotes")
            mode.env[name] = None
    return msgspec.to_builtins(mode)


def _pattern(entry: str, values: dict[str, Any]) -> TrafficPattern:
    kind = values.get("type")
    if kind not in PATTERNS:
        raise InputError(unknown_name("pattern", kind, PATTERNS))
    needed = _NEEDED_BY_PATTERN.get(kind)
    if needed and not values.get(needed):
        raise InputError(f"the pattern {kind} needs `{needed}`")
    return _converted(values, TrafficPattern, entry)


def _variables(values: dict[str, Any]) -> Variables:
    for name, value in values.items():
        if not re.fullmatch(r"[^=\0]+", name) or isinstance(value, dict | list) or "\0" in str(value):
            raise InputError(f"{name!r} cannot be an environment variable with that value")
    return values


def _converted(values: dict[str, Any], kind: type[Section], where: str) -> Section:
    _warn_of_unknown(values, [member.name for member in fields(kind)], where)  # type: ignore[arg-type]
    given = {key: value for key, value in values.items() if value is not None}
    return msgspec.convert(given, kind, strict=False)


def _warn_of_unknown(keys: Iterable[str], known: Collection[str], where: str) -> None:
    for key in keys:
        if key not in known:
            log.warning(f"{where}: {unknown_name('key', key, known)} It is ignored.")
