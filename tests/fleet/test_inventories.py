"""Ansible's inventories beyond one INI file."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nodeproof.errors import InputError
from nodeproof.fleet.hosts.parse import Host, find_hosts, load_hosts

INVENTORY = """\
# The fleet
all:
  hosts:
    login: {ansible_host: 10.0.0.9, ansible_port: 2222}
  vars:
    ansible_user: everyone
    ansible_managed: "{{ not_ours }}"
  children:
    zone:
      hosts:
        gpu01:
      vars: &zone {ansible_user: zone, ansible_ssh_private_key_file: /keys/my key}
      children:
        rack:
          hosts:
            gpu[01:02]:
            10.0.0.[100:101]:
              ansible_ssh_user: ops
          vars:
            <<: *zone
            ansible_user: trainer
            ansible_ssh_common_args: -o ConnectTimeout=5
spare:
  hosts: here
  vars: {ansible_connection: local, ansible_python_interpreter: "{{ ansible_playbook_python }}"}
"""
USERS = {
    "login": "everyone",
    "gpu01": "trainer",
    "gpu02": "trainer",
    "10.0.0.100": "ops",
    "10.0.0.101": "ops",
    "here": "everyone",
}


@pytest.fixture
def load(tmp_path):
    def run(text, others=None, encoding="utf-8"):
        for name, content in {"hosts": text, **(others or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content, encoding, newline="\r\n")
        return {host.name: host for host in load_hosts(tmp_path / "hosts")}

    return run


def users(hosts):
    return {name: host.user for name, host in hosts.items()}


@pytest.mark.parametrize("text", [INVENTORY, json.dumps(yaml.safe_load(INVENTORY), indent="\t")], ids=["yaml", "json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_nested_groups_ranges_and_merges(load, text, encoding):
    hosts = load(text, encoding=encoding)
    assert list(users(hosts).items()) == list(USERS.items())
    assert hosts["login"] == Host(name="login", address="10.0.0.9", port=2222, user="everyone")
    assert (hosts["gpu02"].key_file, hosts["gpu02"].ssh_arguments) == ("/keys/my key", ("-o", "ConnectTimeout=5"))
    assert (hosts["here"].local, hosts["here"].python) == (True, None)


def test_json_pasted_from_a_ticket(load):
    host = {"note": "\N{ROCKET} \\ud83d", "ansible_user": " ops ", "ansible_password": " \N{ROCKET}"}
    (found,) = load(f"```json\n// exported\n{json.dumps({'all': {'hosts': {'a': host}}})}\n```").values()
    assert (found.name, found.user, found.password) == ("a", "ops", " \N{ROCKET}")


def test_the_listing_that_stands_in_for_a_dynamic_inventory(load):
    listing = {
        "_meta": {"hostvars": {"b": {"ansible_user": "own", "tags": {"role": "gpu"}}}, "profile": "inventory_legacy"},
        "all": {"children": ["ungrouped", "gpus"]},
        "gpus": {"hosts": ["a", "b"], "vars": {"ansible_user": "shared"}},
        "short": ["c"],
    }
    assert users(load(json.dumps(listing))) == {"a": "shared", "b": "own", "c": None}


def test_a_child_outranks_its_parent_and_a_priority_outranks_the_name(load):
    text = "[z]\na\n[y]\na\n[z:children]\ny\n[p]\nb\n[q]\nb\n" + "".join(
        f"[{g}:vars]\nansible_user={g}\n" for g in "zyqp"
    )
    assert users(load(text)) == {"a": "y", "b": "q"}
    assert users(load(text + "ansible_group_priority=2\n")) == {"a": "y", "b": "p"}


def test_files_of_variables_and_a_folder_of_inventories(load, tmp_path):
    others = {
        "group_vars/all.yml": "ansible_user: file\npackages: [a, b]\n",
        "group_vars/gpus/main.yaml": "---\nansible_port: 2200\n",
        "group_vars/gpus/vault.yml": "$ANSIBLE_VAULT;1.1;AES256\n6162\n",
        "host_vars/c.example": "ansible_user: last\n",
        "more.yml": "gpus:\n  hosts:\n    d:\n",
        "hosts.bak": "old\n",
    }
    hosts = load("[gpus]\na\nb ansible_user=own\nc.example ansible_user=own\n[gpus:vars]\nansible_user=group", others)
    assert users(hosts) == {"a": "file", "b": "own", "c.example": "last"}
    assert {host.name: host.port for host in load_hosts(tmp_path)} == dict.fromkeys([*hosts, "d"], 2200)


@pytest.mark.parametrize("suffix", ["", "/"])
def test_a_folder_is_an_inventory_however_it_is_named(load, tmp_path, monkeypatch, suffix):
    load("a", {"groups": "[trainers:children]\nrack\n", "racks/one.yml": "rack:\n  hosts:\n    b:\n"})
    monkeypatch.chdir(tmp_path.parent)
    assert [host.name for host in find_hosts(tmp_path.name + suffix)] == ["a", "b"]
    (tmp_path / "notes.txt").write_text("Ask the night shift first.")
    assert len(find_hosts(tmp_path.name + suffix)) == 2
    (tmp_path / "spares.txt").write_text("c")
    with pytest.raises(InputError, match=r"spares\.txt: may name hosts"):
        find_hosts(tmp_path.name + suffix)


def test_templates_of_plain_names_are_filled_in_for_each_host(load):
    variables = """
        jump_login: ops
        jump: "{{ jump_login }}@192.0.2.1"
        ansible_host: "{{inventory_hostname}}.lab"
        ansible_ssh_common_args: "-J {{ jump }}"
    """
    hosts = load("[trainers]\na\nb jump_login=own", {"group_vars/all.yml": variables})
    assert [(host.address, *host.ssh_arguments) for host in hosts.values()] == [
        ("a.lab", "-J", "ops@192.0.2.1"),
        ("b.lab", "-J", "own@192.0.2.1"),
    ]


@pytest.mark.parametrize("value", ["{{ lookup('pipe', 'id') }}", "{{ ansible_user }}", "{% if a %}b{% endif %}"])
def test_any_other_template_is_refused_at_its_line(load, value):
    with pytest.raises(InputError) as raised:
        load("a", {"group_vars/all.yml": f'---\nansible_user: "{value}"'})
    assert (raised.value.path.name, raised.value.line) == ("all.yml", 2)


@pytest.mark.parametrize(
    ("text", "password"),
    [
        ("a ansible_password='s3c ret'", "s3c ret"),
        ("a\n[all:vars]\nansible_ssh_pass=s3c#r'e\\t", "s3c#r'e\\t"),
        ('a\n[all:vars]\nansible_ssh_password = "s3c ret" # since May', "s3c ret"),
        ("all: {hosts: {a: {ansible_password: 0123}}}", "0123"),
        ("all: {hosts: {a: {ansible_password: '{{ vault_password }}'}}}", None),
        ("all:\n  hosts: a\n  vars:\n    ansible_password: !vault |\n      $ANSIBLE_VAULT;1.1;AES256\n      61", None),
    ],
)
def test_a_password_is_read_as_typed_and_never_shown(load, text, password):
    host = load(text)["a"]
    assert host.password == password and "password" not in repr(host)


def test_values_and_names_that_a_listing_wraps(load):
    def listing(**variables):
        return json.dumps({"_meta": {"hostvars": {"a": variables}}, "gpus": {"hosts": [{"__ansible_unsafe": "a"}]}})

    vault = {"__ansible_vault": "$ANSIBLE_VAULT;1.1;AES256\n61"}
    unsafe = listing(ansible_host={"__ansible_unsafe": "10.0.0.5"}, ansible_password={"__ansible_unsafe": "p{{w"})
    assert load(unsafe) == {"a": Host(name="a", address="10.0.0.5", password="p{{w")}
    assert load(listing(ansible_password=vault, token=vault)) == {"a": Host(name="a", address="a")}
    with pytest.raises(InputError, match="ansible_host holds a vault"):
        load(listing(ansible_host=vault))


@pytest.mark.parametrize("value", ["{{ address }}", "[10.0.0.5]", "{v4: 10.0.0.5}"])
def test_an_address_that_is_not_one_value_is_not_dropped(load, value):
    with pytest.raises(InputError, match="line 4: ansible_host must be one value"):
        load(f"all:\n  hosts:\n    a:\n      ansible_host: {value}")


@pytest.mark.parametrize(
    "ending",
    [
        "      beta:\n        ansible_user: x",
        "      gpu2:\n        rack: 3",
        "      gpu[2:4]: {rack: 3}",
        "      beta.lab: {rack: 3}",
        "  vars: {gpu2: }",
        "  vars: {children: {rack: {hosts: {gpu2: }}}}",
        "  children: {gpu2: }",
        "  children: {10.0.0.2: }",
        "gpu2:",
    ],
)
def test_a_host_in_the_wrong_place_is_refused(load, ending):
    with pytest.raises(InputError, match=r"line 5: \S+ looks like a host"):
        load(f"all:\n  hosts:\n    alpha.lab:\n    gpu1:\n{ending}")


@pytest.mark.parametrize("ending", ["      beta:", "  vars: {beta: }", "  children: {beta: }"])
def test_a_blank_name_that_may_be_a_host_is_pointed_out(load, capsys, ending):
    assert list(load(f"all:\n  hosts:\n    alpha:\n{ending}")) == ["alpha"]
    assert "line 4: beta is read as" in capsys.readouterr().err


ORDINARY = """\
all:
  hosts:
    gpu1: {http_proxy: , rack: , labels: {zone: a}, gpu00: {mtu: 4092}, notes: null}
    gpu2: {rack: 3, ansible_facts: {ansible_os_family: Debian}}
  vars:
    bastion: {ansible_host: 192.0.2.1}
  children:
    cluster: {children: {workers: , calico_rr: , ungrouped: }}
    workers: {hosts: {gpu1: }}
    gpu8: {hosts: }
"""


@pytest.mark.parametrize("text", [ORDINARY, "[10.0.0.2]\ngpu1 ansible_host=10.0.0.2\n[10.0.1.0]\ngpu2\n[gpu3]"])
def test_empty_variables_and_groups_are_ordinary(load, capsys, text):
    assert (list(load(text)), capsys.readouterr().err) == (["gpu1", "gpu2"], "")


BOMB = "g0: &g0 {hosts: a}\n" + "".join(f"g{n + 1}: &g{n + 1} {{<<: [*g{n}, *g{n}, *g{n}]}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("all:\n  host:\n    a:", "line 2: the group all has an unknown key 'host'. Did you mean hosts"),
        ("all:\n  hosts:\n    a\n    b", "line 3: expected one host"),
        ("all:\n  hosts: a\n  hosts: b", "line 3: hosts is already set on line 2"),
        ("all:\n  hosts: a\n  vars:\n    ansible_port: ssh", "line 4: 'ssh' is no port"),
        ("all:\n  hosts: a\n  vars:\n    ansible_password: *s3cret", "line 4: is not valid YAML"),
        ("all:\n  hosts: a\n  vars:\n    ansible_password: !s3cret", "line 4: .* needs quotes"),
        ("all:\n  hosts:\n    a ansible_password=s3cret:", "line 3: expected one host"),
        ("a ansible_password=my s3cret", "line 1: has a word after the host"),
        ("- a\n- b", "line 1: expected lines of the form"),
        ("plugin: azure.azcollection.azure_rm", "ansible-inventory -i FILE --list"),
        ("$ANSIBLE_VAULT;1.1;AES256\n6162", "ansible-inventory -i FILE --list"),
        ("[a]\nx\n[a:children]\nb\n[b:children]\na", "among its own children"),
        ("all: &loop {children: {more: *loop}}", "limit"),
        ("all: " + "[" * 500 + "]" * 500, "limit"),
        (BOMB, "limit"),
    ],
    ids=range(15),
)
def test_bad_inventories_name_the_cause_and_no_password(load, text, cause):
    with pytest.raises(InputError, match=cause) as raised:
        load(text)
    assert "s3cret" not in str(raised.value)


KEYS = st.sampled_from(["all", "hosts", "vars", "children", "_meta", "hostvars", "a", "ansible_port", "<<"])


@pytest.mark.slow
@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.dictionaries(
        KEYS, st.recursive(KEYS | st.none(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=6)
    )
)
def test_any_shape_gives_hosts_or_a_clear_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "any-inventory").write_text(json.dumps(content).replace('"<<"', "<<"))
    try:
        assert all(host.name and host.address for host in load_hosts(path))
    except InputError as error:
        assert error.cause
