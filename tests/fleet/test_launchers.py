"""One suite for every launcher, against the real services."""

import json
import os
import signal
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from helpers.commandline import COMMAND
from helpers.fleet_lab import Lab, finish, interrupt, start_grid_engine, start_ray, start_slurm, start_sshd, wait_for

pytestmark = pytest.mark.slow

STARTERS = {"ssh": start_sshd, "slurm": start_slurm, "sge": start_grid_engine, "ray": start_ray}
AGENT, WORKER = "nodeproof.fleet.agent.server", "nodeproof.processes.fork_server"
AWKWARD = "a b;$(touch ran) `touch ran` 'c' \"d\" \\ * $HOME"
HANG = ["--only", "host.disk", "--inject", "hang", "--level", "standard", "--json"]


@pytest.fixture(scope="module", params=STARTERS)
def cluster(request):
    with Lab(0 if request.param == "ray" else 2) as lab:
        yield STARTERS[request.param](lab)


def start_hanging(cluster, out):
    running = cluster.start(*HANG, "--out", out)
    wait_for(lambda: len(list(out.glob(".arriving/*.results"))) == 2 or running.poll() is not None, "both nodes")
    assert running.poll() is None, running.communicate()
    return running


def test_every_node_and_their_link_are_checked_and_settings_stay_text(cluster, tmp_path):
    (disk := tmp_path / AWKWARD).mkdir()
    (tmp_path / "config").write_text(json.dumps({"checks": {"host.disk": {"path": str(disk), "mebibytes": 4}}}))
    # Not judged for speed: both nodes share this machine.
    ended = cluster.fleet("--only", "host.disk", "--config", tmp_path / "config", "--out", tmp_path / "out", "--json")
    nodes = json.loads(ended.stdout or "{}").get("nodes", [])
    assert [node["node"].partition("-")[0] for node in nodes] == cluster.nodes, ended.stderr
    assert all(finding["code"].startswith("slow-") for node in nodes for finding in node["findings"]), nodes
    runs = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("out/nodes/*"))]
    assert [run["inventory"]["hostname"] for run in runs] == cluster.nodes
    assert [run["checks"][0]["facts"]["path"] for run in runs] == [str(disk)] * 2
    (line,) = (tmp_path / "out/links.jsonl").read_text().splitlines()
    results = {result["metric"]["kind"]: result["status"] for result in json.loads(line)["link"]["results"]}
    assert results == {"tcp-round-trip": "measured", "tcp-bandwidth": "measured"}


def test_a_command_gets_its_arguments_and_its_input_as_they_are(cluster):
    given = dict(pairwise([*cluster.flags, True]))  # each flag, and the word after it
    script = f"""
import asyncio, json
from nodeproof.fleet.launchers.table import choose_launcher

async def echo(launcher, node):
    process = await launcher.start(node, ["sh", "-c", 'read -r line; printf "%s\\\\n" "$0|$line"', {AWKWARD!r}])
    process.write(b"input\\n")
    line = await process.read_line()
    return line.decode() or await process.close(30), await process.close(30)

async def main(launcher):
    print(json.dumps([line for line, _ in await asyncio.gather(*(echo(launcher, node) for node in launcher.nodes))]))

with choose_launcher({given!r})() as launcher:
    asyncio.run(main(launcher))
"""
    ended = cluster.lab.run(sys.executable, "-c", script, **cluster.where)
    assert json.loads(ended.stdout or "0") == [f"{AWKWARD}|input\n"] * 2, ended.stderr
    assert not list(cluster.lab.folder.rglob("ran"))


def test_ctrl_c_stops_the_remote_work_and_a_dying_agent_is_reported(cluster, tmp_path):
    lab, running = cluster.lab, start_hanging(cluster, tmp_path)
    agents = lab.processes(AGENT)
    if cluster.flags[0] == "--ray":
        variables = [
            dict(v.partition("=")[::2] for v in Path(f"/proc/{pid}/environ").read_text().split("\0")) for pid in agents
        ]
        assert all("py_modules" in each["PYTHONPATH"].split(":")[0] for each in variables)  # the copy that Ray shipped
        assert sorted(each.get("CUDA_VISIBLE_DEVICES", "") for each in variables) == ["", "0,1"]
    os.kill(agents[0], signal.SIGKILL)
    wait_for(lambda: list(tmp_path.glob("nodes/*.json")), "the dead node's part of a run")
    interrupt(running)
    ended = finish(running)
    diagnosis = json.loads(ended.stdout)
    assert (ended.returncode, diagnosis["findings"][0]["code"]) == (3, "interrupted")
    codes = [{finding["code"] for finding in node["findings"]} for node in diagnosis["nodes"]]
    assert sorted("node-lost" in each for each in codes) == [False, True]
    # Well within the hung check's own deadline, and the time for which an agent outlives its coordinator.
    wait_for(lambda: not lab.processes(AGENT) and not lab.processes(WORKER), "the nodes' processes to end", 45)
    if cluster.flags[0] == "--slurm":
        wait_for(lambda: not lab.shell("squeue --noheader"), "the allocation to end")


def test_a_launcher_that_is_refused_says_why(cluster):
    flags, changes, status, cause = {
        "--hosts": (["--hosts", "nobody@h1"], {}, 3, "Permission denied"),
        "--slurm": (["--slurm-args", "--partition=absent"], {}, 2, "invalid partition"),
        "--sge": (["--sge", "--only", "host.kernel-log"], {"JOB_ID": "999"}, 3, "could not be reached"),
        "--ray": (cluster.flags, {"RAY_AUTH_TOKEN": "0" * 64}, 2, "Put the cluster's token in"),
    }[cluster.flags[0]]
    where = cluster.where | {"env": cluster.where.get("env", {}) | changes}
    ended = cluster.lab.run(*COMMAND, "fleet", *flags, **where)
    assert (ended.returncode, cause in ended.stderr) == (status, True), ended.stderr


@pytest.mark.parametrize("cluster", ["sge"], indirect=True)
def test_grid_engine_passes_on_our_variables_but_not_our_gpus_and_spools_none(cluster):
    script = """
import asyncio
from nodeproof.fleet.launchers.gridengine import GridEngineLauncher

async def main(launcher):
    show = 'echo "$SITE_TOKEN|$CUDA_VISIBLE_DEVICES|$(grep -rlF -- "$SITE_TOKEN" "$SGE_ROOT")"'
    process = await launcher.start(launcher.nodes[1], ["sh", "-c", show])
    print((await process.read_line()).decode(), await process.close(30), sep="", end="")

asyncio.run(main(GridEngineLauncher()))
"""
    variables = cluster.where["env"] | {"SITE_TOKEN": f"s3cret {AWKWARD[:12]}", "CUDA_VISIBLE_DEVICES": "3"}
    ended = cluster.lab.run(sys.executable, "-c", script, **cluster.where | {"env": variables})
    assert ended.stdout == f"{variables['SITE_TOKEN']}||\n", ended.stderr


@pytest.mark.parametrize("cluster", ["ray"], indirect=True)
def test_a_submitted_ray_job_may_ship_modules_of_its_own(cluster, tmp_path):
    (module := tmp_path / "site_checks").mkdir()
    (module / "__init__.py").touch()
    job = {"runtime_env": {"py_modules": [str(module)], "excludes": ["data"]}, "metadata": {}}
    script = f"""
import asyncio
from nodeproof.fleet.launchers.ray_cluster import _lifetimes, ray_launcher

async def main(launcher):
    process = await launcher.start(launcher.nodes[0], ["python", "-c", "import nodeproof, site_checks; print('both')"])
    print((await process.read_line()).decode().strip() or await process.close(30))

with ray_launcher({cluster.flags[1]!r}) as launcher:
    asyncio.run(main(launcher))
    print(sum(lifetime.joined > 0 for lifetime in _lifetimes().values()))
"""
    ended = cluster.lab.run(sys.executable, "-c", script, env={"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job)})
    assert ended.stdout.split() == ["both", "2"], ended.stderr


def test_no_host_is_lost_behind_a_busy_jump_host():
    script = """
import asyncio
from nodeproof.fleet.agent.connections import Connections
from nodeproof.fleet.launchers.ssh import ssh_launcher

async def reach(connections, node):
    async with connections.use(node):
        print(node)

async def main(launcher):
    async with Connections(launcher) as connections:
        await asyncio.gather(*(reach(connections, node) for node in launcher.nodes))

with ssh_launcher("inventory") as launcher:
    asyncio.run(main(launcher))
"""
    with Lab(1) as lab:
        start_sshd(lab, "MaxStartups 10:100:10")  # the default, without its chance
        lab.write("inventory", "n[1:16] ansible_host=h1 ansible_port=2200 ansible_ssh_common_args='-J h1'")
        lab.serve(
            "/usr/sbin/sshd", "-De", "-f", lab.folder / "sshd_config", "-p", "2200", "-oMaxStartups=100", host="h1"
        )
        lab.write("home/.ssh/known_hosts", f"* {(lab.folder / 'host.pub').read_text()}")
        wait_for(lambda: ":2200" in lab.shell("ss -Hltn", host="h1"), lab.logs)
        ended = lab.run(sys.executable, "-c", script)
        assert len(set(ended.stdout.split())) == 16, ended.stderr
        assert "MaxStartups" in (lab.folder / "daemons.log").read_text()
