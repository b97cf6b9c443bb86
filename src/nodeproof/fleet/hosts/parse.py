"""Host lists: names and ranges on a command line, host files, and Ansible inventories."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.ansible_ini import read_ini, without_counts
from nodeproof.fleet.hosts.ansible_yaml import AnsibleYaml, is_yaml
from nodeproof.fleet.hosts.groups import Groups, Variables
from nodeproof.fleet.hosts.patterns import Patterns
from nodeproof.fleet.hosts.strays import Strays
from nodeproof.fleet.hosts.templates import VAULT
from nodeproof.fleet.hosts.variables import (
    files_in,
    files_of_variables,
    read_file,
    split_words,
    value_of,
    variables_from,
)
from nodeproof.support.yaml_file import at

_FILE_ENDINGS = (".ini", ".txt", ".csv", ".yml", ".yaml", ".json", ".cfg", ".gz")
LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")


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
    local: bool = False  # needs no SSH, as far as the list tells
    declared_local: bool = False  # by ansible_connection, so whatever ssh would make of its address


def find_hosts(file_or_list: str) -> list[Host]:
    # Path's own tests raise on a long list.
    if os.path.isdir(file_or_list) and "/" not in file_or_list:  # noqa: PTH112
        return _folder_or_host(file_or_list)
    if os.path.exists(file_or_list) or file_or_list == "-":  # noqa: PTH110
        return load_hosts(Path(file_or_list))
    if file_or_list.lower().endswith(_FILE_ENDINGS) or re.fullmatch(r"[\w.~-]*(/[\w.-]*)+", file_or_list):
        raise InputError("is no file", file_or_list)
    return parse_hosts(file_or_list)


def _folder_or_host(name: str) -> list[Host]:
    if name in LOCAL_NAMES:
        return parse_hosts(name)
    try:
        return load_hosts(Path(name))
    except InputError as error:
        cause = f"{error.cause.rstrip('.')}. If {name} is a host and not this folder, put a comma after it"
        raise InputError(cause, error.path, error.line) from error


def parse_hosts(text: str) -> list[Host]:
    """Hosts such as `gpu[001-128],admin@login:2222`, parted by commas or white space."""
    found: dict[str, Variables] = {}
    patterns = Patterns(text, found, is_inventory=False)
    for word in without_counts(re.sub(r",\s+", ",", text).split()):
        patterns.add(word, {})
    if not found:
        raise InputError("the list of hosts is empty")
    return [_host(name, variables) for name, variables in found.items()]


def load_hosts(path: Path) -> list[Host]:
    """Every host of a host file, an inventory or a folder of inventories, once, in the order of the file."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (it never raises)
    hosts: dict[str, Variables] = {}
    groups = Groups()
    strays = Strays()
    for file in _inventories_in(path) if is_folder else [path]:
        text = read_file(file)
        if text.startswith(VAULT) or (text.startswith("#!") and os.access(file, os.X_OK)):
            raise InputError("is a script or a vault. Save its hosts with `ansible-inventory -i FILE --list`", file)
        if not is_yaml(text):
            read_ini(text, file, hosts, groups, strays)
            continue
        _read_yaml(text, file, hosts, groups, strays)
        if not hosts and not is_folder:
            raise InputError("looks like YAML or JSON, and has no name under `hosts:`", path, 1)
    groups.refuse_undefined()
    if not hosts:
        raise InputError("names no host", path)
    found = _with_inherited_variables(hosts, groups, path, folder=path if is_folder else path.parent)
    strays.check(hosts, {host.address for host in found})
    return found


def _inventories_in(folder: Path) -> list[Path]:
    files = files_in(folder)
    for file in files:
        if file.suffix == ".txt" and _names_hosts(file):
            raise InputError("may name hosts, but Ansible passes over a .txt file. Rename it, or move it out", file)
    return [file for file in files if file.suffix != ".txt"]


def _names_hosts(file: Path) -> bool:
    try:
        return bool(load_hosts(file))
    except InputError:
        return False


def _with_inherited_variables(hosts: dict[str, Variables], groups: Groups, path: Path, folder: Path) -> list[Host]:
    """Weakest first: the groups' variables, those in group_vars, the host's own, and those in host_vars."""
    group_vars = files_of_variables(folder / "group_vars")
    host_vars = files_of_variables(folder / "host_vars")

    @cache
    def inherited(member_of: tuple[str, ...]) -> Variables:
        with at(path, None):
            order = groups.precedence(member_of)
        layers = [*(groups.variables[group] for group in order), *map(group_vars, order)]
        return {name: value for layer in layers for name, value in layer.items()}

    def variables_of(name: str) -> Mapping[str, str]:
        built_in = {"inventory_hostname": name, "inventory_hostname_short": name.partition(".")[0]}
        built_in["inventory_dir"] = str(folder.absolute())
        return ChainMap(built_in, host_vars(name), hosts[name], inherited(tuple(groups.of_host[name])))

    return [_host(name, variables_of(name)) for name in hosts]


def _read_yaml(text: str, path: Path, hosts: dict[str, Variables], groups: Groups, strays: Strays) -> None:
    patterns = Patterns(text, hosts, is_inventory=True)
    for statement in AnsibleYaml(text, path, strays).statements():
        variables = variables_from(statement.settings, path)
        if statement.kind == "group":
            groups.defined.add(statement.group)
        elif statement.kind == "vars":
            groups.variables[statement.group] |= variables
        elif statement.kind == "children":
            groups.parents[statement.name].append(statement.group)
        else:
            with at(path, statement.line):
                if len(statement.name.split()) != 1:
                    raise InputError("expected one host. End each host's line with a colon, and put variables below it")
                for name in patterns.add(statement.name, variables):
                    groups.of_host[name].append(statement.group)


def _host(name: str, variables: Mapping[str, str]) -> Host:
    def setting(key: str) -> str | None:
        return value_of(f"ansible_{key}", variables) or None

    address = setting("host") or name
    port = setting("port")
    plain_localhost = address in LOCAL_NAMES and not port and not setting("user")
    connection = setting("connection") or ("local" if plain_localhost else "ssh")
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
        declared_local=setting("connection") == "local",
    )
