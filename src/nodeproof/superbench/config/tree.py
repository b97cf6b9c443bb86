"""A config in OmegaConf, which applies `--config-override` and resolves `${a.b}`, as it does for SuperBench.

Around it stand the two things that it lacks: a limit on what references expand to, and a way through for the shell's
own `${...}`.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import (
    GrammarParseError,
    InterpolationKeyError,
    InterpolationResolutionError,
    OmegaConfBaseException,
    UnsupportedInterpolationType,
)
from omegaconf.resolvers import oc

from nodeproof.errors import InputError
from nodeproof.superbench.config import environment
from nodeproof.superbench.config.document import ROOT
from nodeproof.support.files import MIB
from nodeproof.support.yaml_file import parse_yaml

_MAX_DEPTH = 32
_MAX_SIZE = MIB  # characters, once everything is resolved
_VALUE_SIZE = 25  # what each value adds to that, since even an empty one takes time
# OmegaConf takes a millisecond for a reference. So many may be followed, and more for each that the file holds.
_LOOK_UPS = 2000
_LOOK_UPS_FOR_EACH = 4
_TOO_LARGE = "its references form a circle, or expand beyond the limit"
_SHELL_HINT = r"For the shell's variable, write \${NAME}"
# How a reference that holds braces starts, where it is not the shell's `${A:-${B}}`: with a resolver, or with a key.
_NESTING = r"(?=\s*oc\.[\w.]+\s*:|(?:[\w-]*[.\[][\w.\[\]-]*)?\\*\$\{)"
# Any backslashes, "${", and the rest of a reference if there is one: `${{HOME}}` and a lone `${` have none.
_OPENING = re.compile(rf"(?<!\\)(\\*)\$\{{([^{{}}]*\}}|{_NESTING}{environment.BRACED}\}})?")
_SAVABLE = re.compile(f"{_OPENING.pattern}|{environment.DEFERRED.pattern}")
_COUNTED = re.compile(rf"\$\{{nodeproof\.counted:(\$\{{{environment.BRACED}\}})\}}")
# A call that may have to wait for the environment, and before it the key of which it is a part, if any.
_CALL = re.compile(r"(\$\{(?:\s*oc\.select\s*:)?[\w.\[\] -]*)?\$\{\s*oc\.(env|decode)\s*:")


class ConfigTree:
    def __init__(self, content: dict[str, Any]) -> None:
        prepared = _map_texts(content, _for_omegaconf)
        self._root: Any = OmegaConf.create(prepared)
        self.environment = environment.take_handover()  # and what has been looked up since
        self._size = 0
        self._look_ups_left = _LOOK_UPS + _LOOK_UPS_FOR_EACH * len(_COUNTED.findall(str(prepared)))

    def override(self, assignment: str) -> None:
        """Apply KEY=VALUE. No error shows the value, which may be a secret."""
        key, equals, text = assignment.partition("=")
        parts = re.sub(r"\[([^\]]*)\]", r".\1", key).split(".")
        well_formed = equals and key.count("[") == key.count("]")
        if not well_formed or key == ROOT or parts[0] not in (*self._root.keys(), "version"):
            raise InputError(f"the override {key!r} must have the form {ROOT}.dotted.key=value")
        if len(parts) > _MAX_DEPTH:
            raise InputError(f"an override is nested deeper than the limit of {_MAX_DEPTH}")
        value = _override_value(key, text)
        self._register_resolvers()
        try:
            self._copy_references_along(parts)
            OmegaConf.update(self._root, key, value, merge=True)
        except (OmegaConfBaseException, TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the override {key} cannot be applied: {_first_line(error)}") from error

    def names_in(self, *key: str) -> list[str]:
        """The keys of the section at `key`, without resolving their values."""
        with self._resolving():
            section = self._node(key)
            if not isinstance(section, DictConfig | None):
                raise InputError(f"{key[-1]} must hold lines of the form `name: value`")
            return list(map(str, section or {}))

    def resolved(self, *key: str) -> Any:
        """The plain value at `key`, with its references resolved. None if there is none."""
        return self.with_environment(self.savable(*key))

    def savable(self, *key: str) -> Any:
        """The same, but its references to the environment still wait for `with_environment`."""
        with self._resolving():
            return self._plain(self._node(key), 0)

    def with_environment(self, content: Any) -> Any:
        with self._resolving():
            return _map_texts(content, self._filled)

    def _filled(self, text: str) -> Any:
        if environment.DEFERRED.fullmatch(text):  # alone, its default may be null
            return self._variable(text)
        return environment.DEFERRED.sub(lambda found: str(self._variable(found[0])), text)

    def _variable(self, deferred: str) -> Any:
        reference = environment.restored(deferred)
        if reference not in self.environment:
            looked_up: Any = OmegaConf.to_container(OmegaConf.create([reference]), resolve=True)
            self.environment[reference] = looked_up[0]
            environment.hide_values(self.environment)
        self._add_size(self.environment[reference])
        return self.environment[reference]

    def as_written(self, *key: str) -> Any:
        """The same with the overrides, but with its references left as they are."""
        with self._resolving():
            section: Any = OmegaConf.to_container(OmegaConf.masked_copy(self._node(key[:-1]), key[-1]))
        return _map_texts(section.get(key[-1]), _as_written)

    def _node(self, key: tuple[str, ...]) -> Any:
        node = self._root
        for part in key:
            node = _child(node, part) if part in node.keys() else None  # noqa: SIM118 (`in` alone would resolve it)
        return node

    @contextmanager
    def _resolving(self) -> Iterator[None]:
        self._register_resolvers()
        try:
            yield
        except (InterpolationKeyError, UnsupportedInterpolationType) as error:
            raise InputError(f"a reference names no key ({_first_line(error)}). {_SHELL_HINT}") from error
        except OmegaConfBaseException as error:
            raise InputError(f"a reference cannot be resolved: {_first_line(error)}") from error
        except RecursionError as error:
            raise InputError(_TOO_LARGE) from error

    def _plain(self, node: Any, depth: int) -> Any:
        """OmegaConf.to_container, within the limits."""
        if depth > _MAX_DEPTH:
            raise InputError(_TOO_LARGE)
        self._add_size(node)
        if isinstance(node, DictConfig):
            return {name: self._plain(_child(node, name), depth + 1) for name in node}
        if isinstance(node, ListConfig):
            return [self._plain(_child(node, position), depth + 1) for position in range(len(node))]
        return node

    def _copy_references_along(self, parts: list[str]) -> None:
        """An override that reaches through a reference changes a copy, as SuperBench's OmegaConf.merge does."""
        for end in range(1, len(parts) + 1):
            parent = OmegaConf.select(self._root, ".".join(parts[: end - 1]))
            if not OmegaConf.is_config(parent):
                return
            child = OmegaConf.select(parent, parts[end - 1], throw_on_resolution_failure=False)
            slot = int(parts[end - 1]) if isinstance(parent, ListConfig) else parts[end - 1]
            if OmegaConf.is_config(child) and OmegaConf.is_interpolation(parent, slot):
                parent[slot] = child

    def _register_resolvers(self) -> None:
        """They are global, and the count is this config's own."""
        with warnings.catch_warnings(action="ignore"):  # 2.4 prefers a name that means something else in 2.3
            OmegaConf.register_new_resolver("nodeproof.counted", self._counted, replace=True)
            OmegaConf.register_new_resolver("nodeproof.malformed", _refuse_malformed, replace=True)
            OmegaConf.register_new_resolver("nodeproof.oc.env", _read_later, replace=True)
            OmegaConf.register_new_resolver("nodeproof.oc.decode", _decode, replace=True)

    def _counted(self, value: Any) -> Any:
        """Each reference's value passes through here."""
        self._look_ups_left -= 1
        self._add_size(value)
        return value

    def _add_size(self, value: Any) -> None:
        self._size += _VALUE_SIZE + (len(value) if isinstance(value, str) else 0)
        if self._size > _MAX_SIZE or self._look_ups_left < 0:
            raise InterpolationResolutionError(_TOO_LARGE)


def escaped(content: Any) -> Any:
    """Savable content in the form that gives itself when it is read again."""

    def escape(text: str) -> str:
        return _SAVABLE.sub(rewrite, text)

    def rewrite(found: re.Match[str]) -> str:
        backslashes, rest, _ = found.groups()
        return backslashes + r"\${" + escape(rest) if rest else environment.restored(found[0])

    return _map_texts(content, escape)


def _as_written(text: str) -> str:
    return _COUNTED.sub(r"\1", text).replace("${nodeproof.oc.", "${oc.")


def _override_value(key: str, text: str) -> Any:
    try:
        value = parse_yaml(text).content
    except InputError as error:
        raise InputError(f"the value of the override {key} is not valid YAML, or is beyond the limits") from error
    if "${" not in text:  # OmegaConf's dialect has 1e3 for a number, but would refuse the shell's braces
        try:
            parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
            value = parsed["value"]
        except (OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise InputError(f"the value of the override {key} is of a type that a config cannot hold") from error
    return _map_texts(value, _for_omegaconf)


def _map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy in which each user of an anchor has values of its own. Keys and dates become texts."""
    if isinstance(value, dict):
        return {str(key): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return value if isinstance(value, bool | int | float | None) else change(str(value))


def _for_omegaconf(text: str) -> str:
    """Send each reference through the count, and escape each other `${`."""

    def rewrite(found: re.Match[str]) -> str:
        backslashes, rest = found.groups()
        if rest is None:
            return 2 * backslashes + r"\${"
        if backslashes:  # the last one is the escape, and the others are the shell's
            return 2 * backslashes[1:] + r"\${" + _for_omegaconf(rest)
        try:
            OmegaConf.create([found[0]])
        except GrammarParseError:  # it must not stop the entries that do not use it
            return "${nodeproof.malformed:}"
        if environment.is_environment_reference(found[0]) and "{" not in rest:
            return environment.deferred(found[0])
        reference = _CALL.sub(lambda call: call[0] if call[1] else f"${{nodeproof.oc.{call[2]}:", found[0])
        return f"${{nodeproof.counted:{reference}}}"

    return _OPENING.sub(rewrite, text)


def _read_later(*arguments: Any) -> str:
    return environment.deferred_call("oc.env", *arguments)


def _decode(text: Any, *, _parent_: Any, _node_: Any) -> Any:
    if environment.DEFERRED.search(str(text)):
        return environment.deferred_call("oc.decode", text)
    return oc.decode(text, _parent_, _node_)


def _refuse_malformed() -> NoReturn:
    raise InterpolationKeyError("its form is not ${dotted.key}")


def _child(parent: Any, key: Any) -> Any:
    """To OmegaConf ??? is a value that is yet to be given, and reading it is an error."""
    return "???" if OmegaConf.is_missing(parent, key) else parent[key]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
