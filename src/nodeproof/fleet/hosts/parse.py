"""Host lists: names and ranges on a command line, host files, and Ansible inventories."""

import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.ansible_ini import read_ini
from nodeproof.fleet.hosts.ansible_yaml import AnsibleYaml, is_yaml
from nodeproof.fleet.hosts.groups import Groups, Variables
from nodeproof.fleet.hosts.patterns import add_hosts
from nodeproof.fleet.hosts.variables import VAULT, files_in, files_of_variables, read_file, split_words, variables_from
from nodeproof.support.yaml_file import at

_FILE_ENDINGS = (".ini", ".txt", ".csv", ".yml", ".yaml", ".json", ".cfg", ".gz")
_LOCAL = ("localhost", "127.0.0.1", "::1")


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
    # Path's own tests raise on a long list.
    is_file = os.path.exists(file_or_list) and not os.path.isdir(file_or_list)  # noqa: PTH110, PTH112
    if is_file or file_or_list == "-":
        return load_hosts(Path(file_or_list))
    if file_or_list.lower().endswith(_FILE_ENDINGS) or re.fullmatch(r"[\w.~-]*(/[\w.-]*)+", file_or_list):
        raise InputError("is no file", file_or_list)
    return parse_hosts(file_or_list)


def parse_hosts(text: str) -> list[Host]:
    """Hosts such as `gpu[001-128],admin@login:2222`, parted by commas or white space."""
    found: dict[str, Variables] = {}
    for word in re.sub(r",\s+", ",", text).split():
        add_hosts(word, found)
    if not found:
        raise InputError("the list of hosts is empty")
    return [_host(name, variables) for name, variables in found.items()]


def load_hosts(path: Path) -> list[Host]:
    """Every host of a host file, an inventory or a folder of inventories, once, in the order of the file."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (it never raises)
    files = files_in(path) if is_folder else [path]
    hosts: dict[str, Variables] = {}
    groups = Groups()
    for file in files:
        text = read_file(file)
        if text.startswith(VAULT) or (text.startswith("#!") and os.access(file, os.X_OK)):
            raise InputError("is a script or a vault. Save its hosts with `ansible-inventory -i FILE --list`", file)
        if not is_yaml(text):
            read_ini(text, file, hosts, groups)
            continue
        _read_yaml(text, file, hosts, groups)
        if not hosts and not is_folder:
            raise InputError("looks like YAML or JSON, and has no name under `hosts:`", path, 1)
    if not hosts:
        raise InputError("names no host", path)
    return _with_inherited_variables(hosts, groups, path, folder=path if is_folder else path.parent)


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

    return [_host(name, inherited(tuple(groups.of_host[name])) | own | host_vars(name)) for name, own in hosts.items()]


def _read_yaml(text: str, path: Path, hosts: dict[str, Variables], groups: Groups) -> None:
    for statement in AnsibleYaml(text, path).statements():
        variables = variables_from(statement.settings, path)
        if statement.kind == "vars":
            groups.variables[statement.group] |= variables
        elif statement.kind == "children":
            groups.parents[statement.name].append(statement.group)
        else:
            with at(path, statement.line):
                if len(statement.name.split()) != 1:
                    raise InputError("expected one host. End each host's line with a colon, and put variables below it")
                for name in add_hosts(statement.name, hosts):
                    hosts[name] |= variables
                    groups.of_host[name].append(statement.group)


def _host(name: str, variables: Variables) -> Host:
    def setting(key: str) -> str | None:
        return variables.get(f"ansible_{key}") or None

    address = setting("host") or name
    port = setting("port")
    plain_localhost = address in _LOCAL and not port and not setting("user")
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
    )
