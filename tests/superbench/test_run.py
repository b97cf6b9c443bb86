"""`sb run` and `deploy`: modes, ranks and summaries, on this machine and over a real sshd."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from helpers.commandline import COMMAND, environment, nodeproof
from helpers.fleet_lab import Lab, start_sshd, wait_for
from helpers.h100 import recording

from nodeproof.records.evidence import load_evidence
from nodeproof.superbench.local.results import BenchmarkRecord, encode_records, summarise_node

LSTM = {"hidden_size": 16, "num_layers": 1, "input_size": 4, "seq_len": 4, "num_steps": 3, "num_warmup": 1}


def summary(folder):
    rows = map(json.loads, (Path(folder) / "results-summary.jsonl").read_text().splitlines())
    return {row.pop("node"): row for row in rows}


def sleeper(folder):
    """A cpu-hpl that says its process id, and hangs."""
    (folder / "bin").mkdir()
    (folder / "bin/template_hpl.dat").touch()
    (folder / "bin/hpl_run.sh").write_text(f"#!/bin/sh\necho $$ > {folder}/pid; exec sleep 600\n")
    (folder / "bin/hpl_run.sh").chmod(0o755)
    return {"bin_dir": str(folder / "bin")}


def is_gone(folder):
    state = Path("/proc", (folder / "pid").read_text().strip(), "stat")
    return not state.exists() or ") Z " in state.read_text()


@pytest.mark.slow
def test_a_failed_rank_keeps_its_number(sb, config, tmp_path):
    prefix = 'echo "$A $B $((PROC_RANK*2))/{proc_num} $NNODES" >> seen; test {proc_rank} != 1 &&'
    mode = {"name": "local", "proc_num": 3, "prefix": prefix, "parallel": False, "env": {"B": "b{proc_rank}; $A"}}
    with socket.create_server(("127.0.0.1", 0)) as server:
        entry = {"modes": [mode], "parameters": {"port": server.getsockname()[1], "count": 1}}
        path = config({"tcp-connectivity:x": entry, "fambench": {"modes": [{"name": "local"}]}}, env={"A": 1})
        Path("hosts.ini").write_text("[all]\n127.0.0.1 ansible_connection=local\n")
        ended = sb("run", "-f", "hosts.ini", "-c", path, "--output-dir", "o", "--get-info")
    ((node, row),) = summary("o").items()
    assert ended.status == 1 and node == socket.gethostname().partition(".")[0]
    assert Path("seen").read_text().splitlines() == [f"1 b{rank}; 1 {2 * rank}/3 1" for rank in range(3)]
    assert {key.partition("/")[2]: value for key, value in row.items() if "code" in key or "rate" in key} == {
        **{"return_code:0": 0, "return_code:1": 32, "return_code:2": 0, "return_code": 34},
        **{f"{node}_success_rate:0": 100, f"{node}_success_rate:2": 100},
    }
    assert "rank 1: tcp-connectivity:x: return code 32: its command ended with status 1" in ended.errors
    assert {path.name for path in Path("o").iterdir()} == {
        "sb-run.log",
        "sb.config.yaml",
        "hostfile",
        "results-summary.jsonl",
        "nodes",
    }
    assert {path.name for path in Path("o/nodes", node).iterdir()} == {
        "sb-exec.log",
        "sb-bench.log",
        "results-summary.json",
        "sys_info.json",
        "benchmarks",
    }
    assert json.loads(nodeproof("diagnose", "o/results-summary.jsonl", "--json").stdout)["verdict"] in (
        "fail",
        "incomplete",
    )

    sb("run", "-l", "localhost", "-c", path, "--output-dir", "o", "-C", "superbench.enable=fambench")
    assert summary("o") == {node: {"fambench/return_code": 34}}
    assert Path("o/nodes", node, "benchmarks/fambench/rank0.bak1").is_dir()
    assert json.loads(Path("o/results-summary.jsonl.bak1").read_text()) == row | {"node": node}


@pytest.mark.slow
def test_a_prefix_may_renumber_its_rank_and_use_programs_of_the_micro_path(sb, config, tmp_path):
    (tmp_path / "micro/bin").mkdir(parents=True)
    (tmp_path / "micro/bin/note").write_text('#!/bin/sh\necho "$PADDED $JSON" > seen; exec "$@"\n')
    (tmp_path / "micro/bin/note").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as server:
        entry = {
            "modes": [{"prefix": "PROC_RANK=$(({proc_rank}+4)) PADDED={proc_num:02d} note"}],
            "parameters": {"port": server.getsockname()[1], "count": 1},
        }
        path = config({"tcp-connectivity": entry}, env={"SB_MICRO_PATH": str(tmp_path / "micro"), "JSON": "{{}}"})
        ended = sb("run", "-l", "localhost", "-c", path, "--output-dir", "o")
    assert ended.status == 0 and Path("seen").read_text() == "01 {{}}\n", ended.errors
    ((node, row),) = summary("o").items()
    assert repr(row[f"tcp-connectivity/{node}_successed_count"]) == "1"
    assert '"return_code": [0]' in Path("o/nodes", node, "benchmarks/tcp-connectivity/rank0/results.json").read_text()


# In the fork server: every check gets a flipped bit, for which `sb` has no flag.
FLIP_BITS = """
import sys
if "nodeproof.processes.fork_server" in sys.orig_argv:
    from nodeproof.checks import injection

    injection.FaultInjector.wrap = lambda self, *arguments: injection.BitFlip().wrap(*arguments)
"""


@pytest.mark.slow
def test_the_evidence_of_a_wrong_answer_comes_back_from_the_node(config, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FLIP_BITS)
    paths = os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])
    path = config({"gpu-burn": {"modes": [{"name": "local"}], "parameters": {"time": 1}}})
    flags = ["-l", "localhost", "-c", path, "--output-dir", tmp_path / "o"]
    ended = nodeproof("sb", "run", *flags, env={**recording(tmp_path), "PYTHONPATH": paths})
    (figures,) = summary(tmp_path / "o").values()
    assert figures["gpu-burn/return_code"] == 3, ended.stderr
    (evidence,) = tmp_path.glob("o/nodes/*/benchmarks/gpu-burn/rank0/evidence-1.json")
    assert load_evidence(evidence).check == "gpu.burn"


@pytest.mark.slow
def test_a_time_out_gives_124_and_ends_the_program(sb, config, tmp_path):
    path = config({"cpu-hpl": {"timeout": 3.0, "modes": [{"name": "local"}], "parameters": sleeper(tmp_path)}})
    assert sb("run", "-l", "localhost", "-c", path, "--output-dir", "o").status == 1
    assert list(summary("o").values()) == [{"cpu-hpl/return_code": 124}]
    assert not (tmp_path / "pid").exists() or is_gone(tmp_path)  # a busy machine may not have got so far


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_work_and_still_writes_the_summary(config, tmp_path, number):
    path = config({"cpu-hpl": {"modes": [{"name": "local"}], "parameters": sleeper(tmp_path)}})
    command = [*COMMAND, "sb", "run", "-l", "localhost", "-c", path, "--output-dir", tmp_path / "o"]
    with subprocess.Popen(command, env=environment()) as process:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text(), "the program")
        process.send_signal(number)
    assert process.returncode == 3 and list(summary(tmp_path / "o").values()) == [{"cpu-hpl/return_code": 124}]
    wait_for(lambda: is_gone(tmp_path), "the program to end", 20)


@pytest.mark.slow
def test_an_interrupt_keeps_the_models_that_have_finished(config, tmp_path):
    """A group takes any name, so a quick benchmark and one that hangs stand for two models."""
    entry = {"modes": [{"name": "local"}], "models": ["disk-benchmark", "cpu-hpl"], "parameters": sleeper(tmp_path)}
    command = [
        *COMMAND,
        "sb",
        "run",
        "-l",
        "localhost",
        "-c",
        config({"x_models": entry}),
        "--output-dir",
        tmp_path / "o",
    ]
    with subprocess.Popen(command, env=environment()) as process:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text(), "the program")
        wait_for(lambda: "disk-benchmark: ended" in (tmp_path / "o/sb-run.log").read_text(), "the first result")
        process.send_signal(signal.SIGINT)
    (figures,) = summary(tmp_path / "o").values()
    assert figures["x_models/cpu-hpl/return_code"] == 124 and figures["x_models/disk-benchmark/return_code"] != 124


@pytest.mark.slow
def test_an_interrupt_keeps_a_fault_that_another_rank_has_found(config, tmp_path):
    parameters = sleeper(tmp_path)
    script = f'[ "$PROC_RANK" = 0 ] && exit 1; echo $$ > {tmp_path}/pid; exec sleep 600'
    (tmp_path / "bin/hpl_run.sh").write_text(f"#!/bin/sh\n{script}\n")
    entry = {"modes": [{"proc_num": 2}], "models": ["cpu-hpl"], "parameters": parameters}
    command = [*COMMAND, "sb", "run", "-l", "localhost", "-c", config({"x_models": entry}), "--output-dir", tmp_path]
    with subprocess.Popen(command, env=environment()) as process:
        wait_for(lambda: (tmp_path / "pid").exists(), "the program")
        wait_for(lambda: "cpu-hpl: ended" in (tmp_path / "sb-run.log").read_text(), "the fault")
        process.send_signal(signal.SIGTERM)
    (figures,) = summary(tmp_path).values()
    assert (process.returncode, list(figures.values())) == (1, [32, 124])


@pytest.mark.slow
def test_an_interrupt_keeps_the_runs_that_have_finished(config, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        parameters = {"port": server.getsockname()[1], "count": 1, "run_count": 10**9}
        entry = {"modes": [{"name": "local"}], "parameters": parameters}
        command = [*COMMAND, "sb", "run", "-l", "localhost", "-c", config({"tcp-connectivity": entry}), "--debug"]
        with subprocess.Popen([*command, "--output-dir", tmp_path], env=environment()) as process:
            log = tmp_path / "sb-run.log"
            wait_for(lambda: log.exists() and "first figures" in log.read_text(), "the first run")
            process.send_signal(signal.SIGINT)
    ((node, figures),) = summary(tmp_path).items()
    assert process.returncode == 3 and figures[f"tcp-connectivity/0/{node}_success_rate"] == 100


@pytest.mark.slow
def test_an_interrupt_of_exec_is_incomplete(config, tmp_path):
    path = config({"cpu-hpl": {"parameters": sleeper(tmp_path)}})
    with subprocess.Popen([*COMMAND, "sb", "exec", "-c", path, "--output-dir", tmp_path], env=environment()) as process:
        wait_for(lambda: (tmp_path / "pid").exists(), "the program")
        process.send_signal(signal.SIGTERM)
    (record,) = json.loads((tmp_path / "benchmarks/cpu-hpl/rank0/results.json").read_text())
    assert (process.returncode, record["return_code"]) == (3, 124)


@pytest.mark.slow
def test_what_never_ran_is_incomplete_and_has_a_return_code(sb, config):
    entries = {"cpu-hpl": {"modes": [{"prefix": "no-such-program"}]}, "kernel-launch": {"mode": [{"name": "local"}]}}
    assert sb("run", "-l", "localhost", "-c", config(entries), "--output-dir", "o").status == 3
    assert list(summary("o").values()) == [{"cpu-hpl/return_code": 31, "kernel-launch/return_code": 1}]


@pytest.mark.slow
def test_inputs_in_the_output_folder_stay_and_other_files_stop_the_run(sb, config):
    Path("hostfile").write_text("localhost ansible_connection=local\n")
    config({"fambench": {"modes": [{"name": "local"}]}}).rename("sb.config.yaml")
    before = {path: path.read_text() for path in Path().iterdir()}
    refused = sb("run", "-l", "localhost", "-c", "sb.config.yaml", "--output-dir", ".")
    assert refused.status == 2 and "hostfile" in refused.errors and set(Path().iterdir()) == set(before)
    assert sb("run", "-f", "hostfile", "-c", "sb.config.yaml", "--output-dir", ".").status == 3
    assert summary(".") and {path: path.read_text() for path in before} == before


@pytest.mark.slow
def test_a_secret_reaches_the_benchmark_and_no_file_message_or_command_line(sb, config, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE", "dummy123")
    token = "${oc.env:SOURCE}"
    parameters = sleeper(tmp_path)
    # The rank's config and command lines are only there while it runs.
    search = 'grep dummy123 "$(dirname "$NODEPROOF_SB_GROUP")"/*.*'
    script = f'(echo "$A $B $C"; {search}) | tee {tmp_path}/seen; exit 1'
    (tmp_path / "bin/hpl_run.sh").write_text(f"#!/bin/sh\n{script}\n")
    prefix = f"cat /proc/$$/cmdline > cmdline; C={token}"
    entries = {
        "cpu-hpl": {"modes": [{"prefix": prefix, "env": {"B": f"b-{token}"}}], "parameters": parameters},
        "cpu-stream": {"modes": [{"name": "local"}], "parameters": {"run_count": token}},
        "cpu-hpl:lost": {"modes": [{"prefix": token}]},
    }
    flags = ["run", "-l", "localhost", "-c", config(entries, env={"A": token}), "--output-dir", "o", "--debug"]
    outcomes = [
        sb(*flags),
        sb(*flags, "--dry-run"),
        sb(*flags, "-C", f"superbench.benchmarks.cpu-hpl.modes.0.name={token}"),
    ]
    assert [ended.status for ended in outcomes] == [1, 0, 2]
    assert Path("seen").read_text() == "dummy123 b-dummy123 dummy123\n"
    kept = [file.read_text() for file in [*Path("o").rglob("*"), Path("cmdline")] if file.is_file()]
    assert "dummy123" not in "".join([*kept, *(ended.output + ended.errors for ended in outcomes)])
    assert f"A: {token}" in Path("o/sb.config.yaml").read_text()


def test_runs_reductions_and_the_monitor_in_a_summary(tmp_path):
    def save(folder, record, *samples):
        (place := tmp_path / "benchmarks" / record.name / folder).mkdir(parents=True)
        (place / "results.json").write_bytes(encode_records([record]))
        (place / "monitor.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples) + '{"ti')

    hot = {"time": "1", "gpu_power:0": 700, "gpu_power_limit:0": 700, "gpu_remap_pending:0": 0, "gpu_usage:0": 9}
    cool = {"time": "2", "gpu_power:0": 100, "gpu_power_limit:0": 450, "gpu_remap_pending:0": 1}
    save(
        "rank0",
        BenchmarkRecord(name="z", return_code=0, run_count=2, result={"t": [1, 4]}, reduce_op={"t": "max"}),
        hot,
    )
    save("rank1", BenchmarkRecord(name="z", return_code=0, run_count=2, result={"t": [2, 3]}, reduce_op={"t": "max"}))
    save("rank0", BenchmarkRecord(name="a", return_code=32), cool)
    save("rank1", BenchmarkRecord(name="a", return_code=0, result={"bw": [5], "ib:3": [6]}))
    save("rank1.bak1", BenchmarkRecord(name="a", return_code=0, result={"bw": [99]}))
    assert summarise_node(tmp_path, ["z", "a"]) == {
        **{"a/bw:1": 5, "a/ib:3": 6, "a/return_code:0": 32, "a/return_code:1": 0},
        **{"z/0/t": 2, "z/1/t": 4, "z/return_code:0": 0, "z/return_code:1": 0},
        **{"monitor/gpu_power:0": 700, "monitor/gpu_power_limit:0": 450, "monitor/gpu_remap_pending:0": 1},
    }


@pytest.fixture(scope="module")
def lab():
    with Lab(2) as lab:
        start_sshd(lab)
        yield lab


@pytest.mark.slow
def test_two_hosts_over_ssh_train_together_and_an_unreachable_one_is_recorded(lab, config):
    table = "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n8388608 5000 200.0 192.0 0.003"
    lab.write("bin/ib_write_bw", f'#!/bin/sh\ncase "$*" in *--ib-dev=mlx5_1*10.77.0.1) echo "{table}";; esac\n', 0o755)
    lab.write(
        "bin/mpirun",
        '#!/bin/sh\ncase "$*" in *10.77.0.1:2,h2:2*) echo "|Name|Avg|\n|RR Get Lat (8 B)|2.5|";; esac\n',
        0o755,
    )
    lab.write("bin/network_test", "", 0o755)
    tools = {"bin_dir": str(lab.folder / "bin")}
    pairs = {"name": "mpi", "proc_num": 1, "pattern": {"type": "pair-wise"}}
    models = {"frameworks": ["pytorch"], "models": ["lstm"], "parameters": {**LSTM, "precision": "float32"}}
    entries = {
        "lstm_models": {**models, "modes": [pairs]},
        "ib-traffic": {"modes": [pairs], "parameters": {**tools, "ib_dev": "mlx5_$((LOCAL_RANK+1))"}},
        "gpcnet-network-test": {"modes": [pairs | {"proc_num": 2}], "parameters": tools},
    }
    ended = lab.run(*COMMAND, "sb", "run", "-l", "h2,10.77.0.1,zz", "-c", config(entries), "--output-dir", "o")
    rows = summary(lab.folder / "o")
    assert ended.returncode == 3 and list(rows) == ["h1", "h2", "zz"] and "zz could not be reached" in ended.stderr
    assert "h2,zz\nh1,h2\nh1,zz\n" in (lab.folder / "o/mpi_pattern.txt").read_text()
    assert set(rows["zz"].values()) == {13}
    assert rows["h1"]["lstm_models/pytorch-lstm/fp32_train_throughput:0"] > 0, ended.stderr
    assert [rows["h2"][f"lstm_models/pytorch-lstm/return_code:{rank}"] for rank in range(2)] == [13, 0]
    assert rows["h2"]["ib-traffic/ib_write_bw_8388608_gpu-to-gpu_0_0:h1_h2"] == 24
    assert rows["h1"]["gpcnet-network-test/rr_get_lat_avg:0"] == 2.5


@pytest.mark.slow
def test_deploy_with_a_passphrase_that_is_never_shown(lab, config):
    lab.shell("cp home/.ssh/id locked; ssh-keygen -qp -N 'open $esame' -f locked")
    lab.write("hosts.ini", "[all]\nh1 ansible_ssh_common_args='-F /dev/null'\n")
    deploy = [
        *COMMAND,
        "sb",
        "deploy",
        "-f",
        "hosts.ini",
        "--private-key",
        "locked",
        "--output-dir",
        "d",
        "-i",
        "image",
    ]
    refused = lab.run(*deploy, "--host-password", "wr0ng")
    assert refused.returncode == 3 and "Permission denied" in refused.stderr and "wr0ng" not in refused.stderr
    ended = lab.run(*deploy, "--host-password", "open $esame")
    assert ended.returncode == 0 and "h1 is ready" in ended.stderr, ended.stderr
    assert "esame" not in ended.stdout + ended.stderr + (lab.folder / "d/sb-run.log").read_text()
    assert list(lab.home.glob(".local/share/nodeproof/*/lib/*/site-packages/nodeproof/superbench/config/default.yaml"))
    path = config({"tcp-connectivity": {"modes": [{"name": "local", "prefix": "echo > seen"}]}})
    lab.run(*COMMAND, "sb", "run", "-l", "h1", "-c", path, "--output-dir", "d", env={"SB_ENABLE_NSYS": "1"})
    assert re.match(rf"nsys profile .* {lab.home}/.local/share/nodeproof/", (lab.home / "seen").read_text())


@pytest.mark.slow
def test_an_inventorys_password_opens_the_host_and_is_kept_nowhere(lab, config):
    shadow = lab.write("shadow", "root:$1$lab$cZ4QPvW1LpeRfxL97ZEVQ/:20000::::::\n", 0o600)
    settings = f"HostKey {lab.folder}/host\nPort 2222\nPermitRootLogin yes\nPubkeyAuthentication no\nPidFile none\n"
    lab.shell(f"mount --bind {shadow} /etc/shadow")
    lab.serve("/usr/sbin/sshd", "-D", "-e", "-f", lab.write("sshd_passwords", settings), host="h2")
    wait_for(lambda: ":2222" in lab.shell("ss -Hltn", host="h2"), lab.logs)
    host = {"ansible_port": 2222, "ansible_ssh_pass": "s3c#ret'", "ansible_ssh_args": "-o HostKeyAlias=h2"}
    lab.write("hosts.json", json.dumps({"all": {"hosts": {"h2": host}}}))
    path = config({"tcp-connectivity": {"modes": [{"name": "local"}], "parameters": {"count": 1}}})
    flags = ["-f", "hosts.json", "-c", path, "--output-dir", "p", "--host-password", "other", "--debug"]
    ended = lab.run(*COMMAND, "sb", "run", *flags)
    assert ended.returncode == 0, ended.stderr + lab.logs()
    kept = [file.read_text() for file in (lab.folder / "p").rglob("*") if file.is_file()]
    assert "s3c" not in "".join([ended.stdout, ended.stderr, *kept])

    # The same server as a jump host: its prompt has the target's own name, and the right password would open it.
    jump = "-o 'ProxyCommand=ssh -p 2222 -o HostKeyAlias=h2 -o NumberOfPasswordPrompts=1 -W %h:%p h2'"
    host["ansible_ssh_args"] += f" {jump}"
    lab.write("hosts.json", json.dumps({"all": {"hosts": {"h2": host}}}))
    ended = lab.run(*COMMAND, "sb", "run", *flags)
    assert ended.returncode == 3 and "the password is only for root@h2" in ended.stderr, ended.stderr
