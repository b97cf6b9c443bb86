"""Host lists: names and ranges on a command line, host files, and Ansible inventories."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.ansible_yaml import YamlFile, is_yaml
from nodeproof.fleet.hosts.groups import Groups, Variables
from nodeproof.fleet.hosts.variables import (
    VAULT,
    at_line,
    files_in,
    files_of_variables,
    read_file,
    split_words,
    unquoted,
    variable,
    variables_from,
)

MAX_HOSTS = 100_000
_MAX_NAME = 255
_MAX_LINE = 64 * 1024
_FILE_ENDINGS = (".ini", ".txt", ".csv", ".yml", ".yaml", ".json", ".cfg", ".gz")
_LOCAL = ("localhost", "127.0.0.1", "::1")
_SECTION = re.compile(r"\[([^\]:\s]+)(?::(\w+))?\]\s*(?:[#;].*)?")
_IPV6 = re.compile(r"\[((?:[0-9a-fA-F]*:){2,}[0-9a-fA-F.]*)\](?::(\d{1,5}))?")
_RANGE = re.compile(r"([0-9]{1,12}|[a-zA-Z])(?:[-:]([0-9]{1,12}|[a-zA-Z])(?::([0-9]{1,6}))?)?")
_COMMA_OUTSIDE_BRACKETS = re.compile(r"(?:\[[^\]]*\]|[^,])+")


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str  # as the user wrote it, and as reports show it
    address: str  # what ssh is given
    user: str | None = None
    port: int | None = None
    key_file: str | None = None
    password: str | None = field(default=None, repr=False)
    python: str | None = None
    ssh_arguments: tuple[str, ...] = ()
    local: bool = False  # needs no SSH


def find_hosts(file_or_list: str) -> list[Host]:
    if file_or_list == "-" or (os.path.exists(file_or_list) and not os.path.isdir(file_or_list)):  # noqa: PTH110, PTH112 (Path raises on a long list)
        return load_hosts(Path(file_or_list))
    if file_or_list.lower().endswith(_FILE_ENDINGS) or re.fullmatch(r"[\w.~-]*(/[\w.-]*)+", file_or_list):
        raise InputError("is no file", file_or_list)
    return parse_hosts(file_or_list)


def parse_hosts(text: str) -> list[Host]:
    """Hosts such as `gpu[001-128],admin@login:2222`, parted by commas or white space."""
    found: dict[str, Variables] = {}
    for word in re.sub(r",\s+", ",", text).split():
        _add_hosts(word, found)
    if not found:
        raise InputError("the list of hosts is empty")
    return [_host(name, variables) for name, variables in found.items()]


def load_hosts(path: Path) -> list[Host]:
    """Every host of a host file, an inventory or a folder of inventories, once, in the order of the file."""
    own: dict[str, Variables] = {}
    groups, folder = Groups(), path if os.path.isdir(path) else path.parent  # noqa: PTH112
    for file in files_in(path) if folder == path else [path]:
        text = read_file(file)
        if text.startswith(VAULT) or (text.startswith("#!") and os.access(file, os.X_OK)):
            raise InputError("is a script or a vault. Save its hosts with `ansible-inventory -i FILE --list`", file)
        (_read_yaml if is_yaml(text) else _read_ini)(text, file, own, groups)
        if not own and file == path and is_yaml(text):
            raise InputError("looks like YAML or JSON, and has no name under `hosts:`", path, 1)
    if not own:
        raise InputError("names no host", path)
    of_group, of_host = files_of_variables(folder / "group_vars"), files_of_variables(folder / "host_vars")

    @cache
    def inherited(member_of: tuple[str, ...]) -> Variables:
        with at_line(path, None):
            order = groups.precedence(member_of)
        layers = [*(groups.variables[group] for group in order), *map(of_group, order)]
        return {name: value for layer in layers for name, value in layer.items()}

    return [_host(name, inherited(tuple(groups.of_host[name])) | own[name] | of_host(name)) for name in own]


def _read_ini(text: str, path: Path, own: dict[str, Variables], groups: Groups) -> None:
    group, kind = "ungrouped", "hosts"
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if not line or line[0] in "#;":
            continue
        with at_line(path, number):
            if len(line) > _MAX_LINE:
                raise InputError(f"the line is longer than the limit of {_MAX_LINE:,} characters")
            if section := _SECTION.fullmatch(line):
                group, kind = section[1], section[2] or "hosts"
                if kind not in ("hosts", "vars", "children"):
                    raise InputError(f"a section ends in :vars or :children, not :{kind}")
            elif kind == "vars":
                name, equals, value = map(str.strip, line.partition("="))
                if not equals:
                    raise InputError(f"expected NAME=VALUE under [{group}:vars]")
                groups.variables[group] |= variable(name, unquoted(name, value))
            elif kind == "children":
                groups.parents[line.split()[0]].append(group)
            else:
                for name in _add_line(line, own):
                    groups.of_host[name].append(group)


def _read_yaml(text: str, path: Path, own: dict[str, Variables], groups: Groups) -> None:
    for said in YamlFile(text, path).statements():
        variables = variables_from(said.settings, path)
        if said.kind == "vars":
            groups.variables[said.group] |= variables
        elif said.kind == "children":
            groups.parents[said.name].append(said.group)
        else:
            with at_line(path, said.line):
                if len(said.name.split()) != 1:
                    raise InputError("expected one host. End each host's line with a colon, and put variables below it")
                for name in _add_hosts(said.name, own):
                    own[name] |= variables
                    groups.of_host[name].append(said.group)


def expand(pattern: str) -> list[str]:
    """Ranges as Slurm and pdsh write them, `gpu[001-128,130]`, or as Ansible does, `10.0.0.[100:103]`."""
    pieces = re.split(r"\[([^\[\]]*)\]", pattern)
    if any("[" in piece or "]" in piece for piece in pieces[::2]):
        raise InputError(f"the brackets in {pattern[:80]!r} do not match")
    choices: list[list[str]] = []
    for index, piece in enumerate(pieces):
        choices.append(list(itertools.islice(_range(piece), MAX_HOSTS + 1)) if index % 2 else [piece])
        if math.prod(map(len, choices)) > MAX_HOSTS or index > _MAX_NAME:
            raise InputError(f"{pattern[:80]} stands for more than the limit of {MAX_HOSTS:,} hosts")
    if sum(len(choice[-1]) for choice in choices) > _MAX_NAME:
        raise InputError(f"{pattern[:40]}... is longer than the limit of {_MAX_NAME} characters")
    return ["".join(parts) for parts in itertools.product(*choices)]


def _range(text: str) -> Iterator[str]:
    for item in text.split(","):
        match = _RANGE.fullmatch(item.strip())
        first, last, step = (match[1], match[2] or match[1], int(match[3] or 1)) if match else ("", "", 0)
        if not step or first.isdigit() != last.isdigit() or first.islower() != last.islower():
            raise InputError(f"[{text[:80]}] is no range. Write it as [001-128] or [1,3,5-8]")
        low, high = (int(first), int(last)) if first.isdigit() else (ord(first), ord(last))
        if low > high:
            raise InputError(f"the range [{item}] runs backwards")
        yield from (str(n).zfill(len(first)) if first.isdigit() else chr(n) for n in range(low, high + 1, step))


def _add_line(line: str, found: dict[str, Variables]) -> list[str]:
    words = split_words(line)
    settings = (variable(*word.split("=", 1)) for word in words if "=" in word)
    variables = {name: value for setting in settings for name, value in setting.items()}
    patterns = [word for word in words if "=" not in word]
    if not patterns:
        raise InputError("sets a variable outside a section such as [all:vars]")
    if len(patterns) > 1 and not all(word.endswith(",") for word in patterns[:-1]):
        if not patterns[1].isdigit():  # a count of slots, as schedulers write it
            stray = "a word" if "pass" in line.lower() else repr(patterns[1][:80])  # it may be half of a password
            raise InputError(f"has {stray} after the host. Put one host on each line, or use commas")
        del patterns[1:]
    names = [name for word in patterns for name in _add_hosts(word, found)]
    for name in names:
        found[name] |= variables
    return names


def _add_hosts(word: str, found: dict[str, Variables]) -> list[str]:
    names = []
    for entry in _COMMA_OUTSIDE_BRACKETS.findall(word):
        user, _, pattern = entry.rpartition("@")
        if not entry.isprintable() or "\ufffd" in entry:
            raise InputError(f"{entry[:80]!r} holds a character that no host name has")
        if (bracketed := _IPV6.fullmatch(pattern)) and not _RANGE.fullmatch(bracketed[1]):
            expanded, port = [bracketed[1]], bracketed[2]
        else:
            split = re.fullmatch(r"((?:[^:\[]|\[[^\]]*\])+):(\d+)", pattern)
            expanded, port = (expand(split[1]), split[2]) if split else (expand(pattern), None)
        if not pattern:
            raise InputError(f"{entry!r} names no host")
        variables = {"ansible_user": user} if user else {}
        for address in expanded:
            # Two ports of one address are two hosts, as behind a cloud's port forwarding.
            name = f"{address}:{port}" if port else address
            place = {"ansible_host": address, **variable("ansible_port", port)} if port else {}
            found.setdefault(name, {}).update(variables | place)
            names.append(name)
        if max(len(found), len(names)) > MAX_HOSTS:
            raise InputError(f"there are more than the limit of {MAX_HOSTS:,} hosts")
    return names


def _host(name: str, variables: Variables) -> Host:
    def setting(key: str) -> str | None:
        return variables.get(f"ansible_{key}") or None

    address, port = setting("host") or name, setting("port")
    connection = setting("connection") or ("local" if address in _LOCAL and not (port or setting("user")) else "ssh")
    arguments = (setting(key) or "" for key in ("ssh_args", "ssh_common_args", "ssh_extra_args"))
    return Host(
        name=name,
        address=address,
        user=setting("user"),
        port=int(port) if port else None,
        key_file=setting("private_key_file"),
        password=setting("password"),
        python=setting("python_interpreter"),
        ssh_arguments=tuple(word for text in arguments for word in split_words(text)),
        local=connection == "local",
    )
