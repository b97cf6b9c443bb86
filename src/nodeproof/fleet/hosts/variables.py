"""The variables of an inventory that say how to reach a host, and the files that hold them."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.ansible_yaml import AnsibleYaml, Setting
from nodeproof.fleet.hosts.groups import Variables
from nodeproof.fleet.hosts.templates import VAULT, Template, filled_in, is_template
from nodeproof.support.files import MIB, read_text
from nodeproof.support.text import clean_pasted
from nodeproof.support.yaml_file import at

_FILE_LIMIT = 8 * MIB
_DATA_ENDINGS = ("", ".yml", ".yaml", ".json")
_IGNORED_ENDINGS = ("~", ".bak", ".orig", ".swp", ".retry", ".cfg", ".md", ".rst", ".pyc")  # in a folder
_IGNORED_FOLDERS = ("group_vars", "host_vars", "vars_plugins")
# The variables that are read, and Ansible's other names for them.
_READ = {
    "ansible_host": ["ansible_ssh_host"],
    "ansible_port": ["ansible_ssh_port"],
    "ansible_user": ["ansible_ssh_user"],
    "ansible_password": ["ansible_ssh_pass", "ansible_ssh_password"],
    "ansible_private_key_file": ["ansible_ssh_private_key_file"],
    **{f"ansible_{name}": [] for name in ("connection", "python_interpreter", "group_priority")},
    **{f"ansible_ssh_{name}": [] for name in ("args", "common_args", "extra_args")},
}
_CONNECTIONS = ("", "local", "ssh", "smart", "paramiko", "paramiko_ssh")
_DISCOVERED_PYTHON = re.compile(r"auto\w*|\{\{ *ansible_playbook_python *\}\}")
_USUAL_NAMES = {name: usual for usual, others in _READ.items() for name in (usual, *others)}


def variables_from(settings: list[Setting], path: Path) -> Variables:
    found = Variables()
    for name, value, line, is_literal in settings:
        with at(path, line):
            if value is not None:
                found |= variable(name, value, path, line, is_literal=is_literal)
            elif name.lower() in _USUAL_NAMES:
                raise InputError(f"{name} must be one value. Put one that starts with {{ or [ in quotes")
    return found


def variable(
    given: str, value: str, path: Path | None = None, line: int | None = None, *, is_literal: bool = False
) -> Variables:
    """Under its usual name. One that we do not read is kept as it is, since a template may name it."""
    name = _USUAL_NAMES.get(given.lower())
    if name is None:
        return {given: value}
    if name != "ansible_password":
        value = value.strip()
    if name == "ansible_python_interpreter" and _DISCOVERED_PYTHON.fullmatch(value):
        value = ""
    if name == "ansible_connection":
        value = value.removeprefix("ansible.builtin.")
    if is_template(value) and not is_literal and name != "ansible_group_priority":
        return {name: Template(value, path, line)}
    _validate(name, given, value)
    return {name: value}


def value_of(name: str, variables: Mapping[str, str]) -> str:
    """Of one host's variables, with its template filled in. Empty if it is not set."""
    value = variables.get(name, "")
    if not isinstance(value, Template):
        return value
    try:
        with at(value.path, value.line):
            return variable(name, filled_in(name, variables))[name]
    except InputError:
        if name == "ansible_password":  # a key, or a password from the command line, may still open the host
            return ""
        raise


def _validate(name: str, given: str, value: str) -> None:
    if "\0" in value:
        raise InputError(f"{given} holds a null character")
    if name == "ansible_port" and value and not (re.fullmatch(r"[0-9]{1,5}", value) and 0 < int(value) < 65536):
        raise InputError(f"{value[:80]!r} is no port")
    if name == "ansible_group_priority" and not re.fullmatch(r"(-?[0-9]{1,9})?", value):
        raise InputError(f"{given} must be a whole number")
    if name == "ansible_connection" and value not in _CONNECTIONS:
        raise InputError(f"the connection {value!r} is neither ssh nor local")
    if name.endswith("_args"):
        split_words(value)


def unquoted(name: str, value: str) -> str:
    """A value under [GROUP:vars]. A password without quotes around it may hold any character."""
    if quoted := re.fullmatch(r"""('([^']*)'|"([^"\\]*)")\s*(#.*)?""", value):
        return quoted[2] or quoted[3] or ""
    usual = _USUAL_NAMES.get(name.lower())
    if usual is None or (usual == "ansible_password" and not re.fullmatch(r'".*"', value)):
        return value
    return value if usual.endswith("_args") and value.startswith("-") else " ".join(split_words(value))


def split_words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise InputError(f"cannot be split into words: {str(error).lower()}") from error


def files_in(folder: Path) -> list[Path]:
    """Those of a folder and its subfolders that Ansible reads, and those that end in .txt, which it does not."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", folder) from error
    files = []
    for entry in entries:
        if entry.name[0] == "." or entry.name.endswith(_IGNORED_ENDINGS) or entry.name in _IGNORED_FOLDERS:
            continue
        if not entry.is_dir():
            files.append(entry)
        elif not folder.resolve().is_relative_to(entry.resolve()):  # a link may lead back up
            files += files_in(entry)
    return files


def files_of_variables(folder: Path) -> Callable[[str], Variables]:
    """What group_vars or host_vars sets for a name. A vault cannot be opened here, and is passed over."""
    present = {entry.name: entry for entry in folder.glob("*")} if os.path.isdir(folder) else {}  # noqa: PTH112

    @cache
    def variables_of(name: str) -> Variables:
        entry = next((present[name + ending] for ending in _DATA_ENDINGS if name + ending in present), None)
        return {} if entry is None else _read_variables(entry)

    return variables_of


def _read_variables(entry: Path) -> Variables:
    """Of a file, or of a folder of files."""
    files = [entry]
    if entry.is_dir():
        files = [file for file in files_in(entry) if file.suffix in _DATA_ENDINGS]
    found = Variables()
    for file in files:
        text = read_file(file)
        if not text.startswith(VAULT):
            found |= variables_from(AnsibleYaml(text, file).settings(), file)
    return found


def read_file(path: Path) -> str:
    """Without what a paste from a ticket or a wiki brings along."""
    text = clean_pasted(read_text(path, _FILE_LIMIT))
    return re.sub(r"^//.*", "", text, flags=re.MULTILINE)  # a comment above exported JSON
