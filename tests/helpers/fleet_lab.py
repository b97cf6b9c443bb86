"""Real services on test hosts that exist only in namespaces of our own.

A lab has its own network, processes, mounts and host names. It has no route out and no name server, and every
process in it ends when the lab does, or when the tests die.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from helpers.commandline import COMMAND, ROOT

PATH = "/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*programs):
    if absent := [program for program in programs if not shutil.which(program, path=PATH)]:
        unavailable(f"needs {', '.join(absent)}, which .ci/run installs")


def wait_for(condition, what, seconds=120):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(0.1)
    return value


def children(pid):
    return [int(n) for task in Path(f"/proc/{pid}/task").iterdir() for n in (task / "children").read_text().split()]


class Lab:
    """The hosts h1, h2 and so on, and a head, each with eth0 on one bridge. With no hosts there is only loopback."""

    def __init__(self, hosts):
        require("unshare", "nsenter", "ip", "tc")
        isolate = ["unshare", "--net", "--pid", "--mount-proc", "--uts", "--fork", "--kill-child"]
        if os.geteuid() or subprocess.run([*isolate, "true"], env={"PATH": PATH}, capture_output=True).returncode:
            unavailable("needs root, to make namespaces")
        self.hosts = [f"h{number}" for number in range(1, hosts + 1)]
        self.folder = Path(tempfile.mkdtemp(prefix="lab"))  # short, since sockets live in it
        self.home = self.folder / "home"
        self.home.mkdir()
        self.environment = {"PATH": PATH, "HOME": str(self.home), "PYTHONPATH": str(ROOT / "src"), "LANG": "C.UTF-8"}
        self.environment["TMPDIR"] = str(self.folder)  # a host that is killed leaves its temporary files
        self._started = []
        first = [*isolate, "bash", "-c", "echo; cat; true"]  # bash reaps the orphans
        self._holder = subprocess.Popen(first, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment)
        self._holder.stdout.readline()
        (self._init,) = children(self._holder.pid)
        self._wire()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:  # nsenter stops when its child does, and would then never reap it
            process.send_signal(signal.SIGCONT)
        self._holder.communicate()
        for process in self._started:
            process.communicate()
        shutil.rmtree(self.folder)

    def _wire(self):
        names = {f"10.77.0.{n}": host for n, host in enumerate(self.hosts, start=1)}
        names |= {"10.77.0.254" if self.hosts else "127.0.0.1": "head"}
        users = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        private = {
            "hosts": "".join(f"{address} {name}\n" for address, name in [*names.items(), ("127.0.0.1", "localhost")]),
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\nservices: files\n",
            "passwd": "\n".join([f"root:*:0:0::{self.home}:/bin/sh", *users, ""]),
        }
        script = ["mount -t tmpfs none /run", "hostname head", "ip link set lo up"]
        script += [f"mount --bind {self.write(name, text)} /etc/{name}" for name, text in private.items()]
        if self.hosts:
            script += ["ip link add eth0 type bridge", "ip addr add 10.77.0.254/24 dev eth0", "ip link set eth0 up"]
        for address, host in list(names.items())[:-1]:
            script += [
                f"ip netns add {host}",
                f"ip link add name to-{host} type veth peer name eth0 netns {host}",
                f"ip link set to-{host} master eth0 up",
                f"ip -n {host} addr add {address}/24 dev eth0",
                f"ip -n {host} link set eth0 up",
                f"ip -n {host} link set lo up",
            ]
        self.shell("\n".join(script))

    def write(self, name, text, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def start(self, *command, host=None, env=None, **options):
        enter = ["nsenter", f"--target={self._init}", "--net", "--pid", "--mount", "--uts", "env", "-C", self.folder]
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
        words = [*enter, *(["nsenter", f"--net=/run/netns/{host}", *named] if host else []), *command]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([*map(str, words)], env=self.environment | (env or {}), text=True, **pipes)

    def serve(self, *command, **options):
        """Start a daemon that lasts as long as the lab."""
        with (self.folder / "daemons.log").open("a") as log:
            self._started.append(self.start(*command, stdout=log, stderr=log, **options))

    def logs(self):
        return (self.folder / "daemons.log").read_text()[-4000:]

    def run(self, *command, **options):
        return finish(self.start(*command, **options))

    def shell(self, script, **options):
        ended = self.run("sh", "-ec", script, **options)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def processes(self, containing):
        """The lab's live processes whose command has this word, by their ids outside the lab."""
        space, found = Path(f"/proc/{self._init}/ns/pid").readlink(), []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_bytes().split(b"\0")
                if (process / "ns/pid").readlink() == space and containing.encode() in words:
                    found.append(int(process.name))
        return found

    def signal_host(self, host, name):
        self.run("sh", "-c", f"kill -{name} $(ip netns pids {host})")

    def throttle(self, host, rate):
        self.shell(f"tc -n {host} qdisc replace dev eth0 root tbf rate {rate} burst 256k latency 50ms")


def finish(process):
    output, errors = process.communicate(timeout=200)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def interrupt(process):
    """Ctrl-C for a command in a lab, which is the child of nsenter."""
    os.kill(children(process.pid)[0], signal.SIGINT)


class Cluster:
    """A lab, with the flags and the surroundings in which `nodeproof fleet` finds its nodes."""

    def __init__(self, lab, flags, nodes=None, **where):
        self.lab, self.flags, self.where = lab, flags, where
        self.nodes = nodes or lab.hosts

    def start(self, *arguments):
        return self.lab.start(*COMMAND, "fleet", *self.flags, *arguments, **self.where)

    def fleet(self, *arguments):
        return finish(self.start(*arguments))


def start_sshd(lab, extra=""):
    """The user's configuration holds a key, and the hosts' keys, which are checked."""
    require("sshd", "ssh", "ssh-keygen")
    lab.shell(
        "mkdir -p /run/sshd home/.ssh; for key in host home/.ssh/id; do ssh-keygen -qt ed25519 -N '' -f $key; done"
    )
    lab.write("home/.ssh/known_hosts", f"h?,10.77.0.* {(lab.folder / 'host.pub').read_text()}")
    lab.write("home/.ssh/config", "IdentityFile ~/.ssh/id\nStrictHostKeyChecking yes\n")
    settings = f"HostKey {lab.folder}/host\nAuthorizedKeysFile .ssh/id.pub\nStrictModes no\nPidFile none\n"
    config = lab.write("sshd_config", f"{settings}SetEnv TMPDIR={lab.folder}\n{extra}\n")
    for host in lab.hosts:
        lab.serve("/usr/sbin/sshd", "-D", "-e", "-f", config, host=host)
    for host in lab.hosts:
        wait_for(lambda host=host: lab.run("ss", "-Hltn", host=host).stdout, lab.logs)
    hosts = f"h[1-{len(lab.hosts)}]"
    return Cluster(lab, ["--hosts", hosts])


def start_slurm(lab, extra="", nodes=None):
    require("munged", "slurmctld", "slurmd", "srun")
    folder, hosts = lab.folder, f"h[1-{len(lab.hosts)}]"
    nodes = nodes or f"NodeName={hosts} CPUs=1"
    settings = f"""
        ClusterName=lab
        SlurmctldHost=head
        SlurmUser=root
        AuthInfo=socket=/run/munge/socket
        StateSaveLocation={folder}/slurm
        SlurmdSpoolDir={folder}/slurm/%n
        SlurmctldPidFile={folder}/slurm/pid
        SlurmdPidFile={folder}/slurm/%n.pid
        ProctrackType=proctrack/linuxproc
        MailProg=/bin/true
        ReturnToService=2
        {nodes}
        PartitionName=all Nodes={hosts} Default=YES
        {extra}
    """
    lab.environment["SLURM_CONF"] = str(lab.write("slurm/slurm.conf", settings))
    key = lab.write("munge.key", os.urandom(32).hex(), 0o600)
    lab.shell("mkdir /run/munge " + " ".join(f"slurm/{host}" for host in lab.hosts))
    places = ["--socket=/run/munge/socket", "--pid-file=/run/munge/pid", "--seed-file=/run/munge/seed"]
    lab.serve("munged", "--foreground", "--force", f"--key-file={key}", *places)
    wait_for(lambda: not lab.run("munge", "--no-input", "--socket=/run/munge/socket").returncode, lab.logs)
    lab.serve("slurmctld", "-D")
    wait_for(lambda: ":6817" in lab.shell("ss -Hltn"), lab.logs)
    for host in lab.hosts:
        lab.serve("slurmd", "-D", host=host)
    wait_for(lambda: lab.run("sinfo", "-h", "-o", "%T %D").stdout.split() == ["idle", str(len(lab.hosts))], lab.logs)
    request = f"--nodes={len(lab.hosts)}"
    return Cluster(lab, ["--slurm", "--slurm-args", request])


def start_slurm_with_gpus(lab, select="cons_tres"):
    """h1 has four GPUs of type a, and h2 has two of type a and one of type b. Their device files are made up."""
    lab.shell("mkdir /run/dev; for name in nvidia0 nvidia1 nvidia2 nvidia3 nic0; do mknod /run/dev/$name c 1 3; done")
    lab.write(
        "slurm/gres.conf",
        "NodeName=h1 Name=gpu Type=a File=/run/dev/nvidia[0-3] Cores=0-7\n"
        "NodeName=h2 Name=gpu Type=a File=/run/dev/nvidia[0-1] Cores=0-7\n"
        "NodeName=h2 Name=gpu Type=b File=/run/dev/nvidia2 Cores=0-7\n"
        "NodeName=h[1-2] Name=nic File=/run/dev/nic0\n",
    )
    shape = "Sockets=1 CoresPerSocket=8 RealMemory=1000"
    nodes = f"NodeName=h1 {shape} Gres=gpu:a:4,nic:1\nNodeName=h2 {shape} Gres=gpu:a:2,gpu:b:1,nic:1"
    settings = f"""
        GresTypes=gpu,nic
        SelectType=select/{select}
        SelectTypeParameters=CR_Core_Memory
        DefMemPerCPU=10
        SlurmdParameters=config_overrides
        SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
    """
    return start_slurm(lab, settings, nodes)


def start_grid_engine(lab):
    """Commands run as if from the script of a real parallel job: on its first host, in its environment."""
    require("sge_qmaster", "sge_execd", "qsub")
    root, share = lab.folder / "sge", Path("/usr/share/gridengine")
    lab.environment |= {"SGE_ROOT": str(root), "SGE_CELL": "default", "SGE_ND": "1"}
    bootstrap = (share / "default-bootstrap").read_text().replace("/var/spool/gridengine", str(root))
    lab.write("sge/default/common/bootstrap", bootstrap.replace("sgeadmin", "none"))
    lab.write("sge/default/common/act_qmaster", "head\n")
    lab.shell(f"""
        cd sge; mkdir spooldb qmaster execd; cp -a /var/lib/gridengine/bin /var/lib/gridengine/util* .
        sed 's,/var/spool/gridengine,{root},; s/^\\(min_.id *\\).*/\\10/; s/00:00:40/00:00:02/
            s,/usr/bin/mail,/bin/true,' {share}/default-configuration > global
        /usr/lib/gridengine/spoolinit berkeleydb libspoolb {root}/spooldb init
        /usr/lib/gridengine/spooldefaults configuration global
        /usr/lib/gridengine/spooldefaults complexes {share}/util/resources/centry
        /usr/lib/gridengine/spooldefaults usersets {share}/util/resources/usersets
        /usr/lib/gridengine/spooldefaults managers root
    """)
    lab.serve("sge_qmaster")
    wait_for(lambda: not lab.run("qconf", "-sh").returncode, lab.logs)
    for host in lab.hosts:
        lab.shell(f"qconf -ah {host}; qconf -as {host}")
        lab.serve("sge_execd", host=host)
    lab.write(
        "pe",
        "pe_name nodes\nslots 99\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE\nstop_proc_args NONE\n"
        "allocation_rule 1\ncontrol_slaves TRUE\njob_is_first_task TRUE\nurgency_slots min\n"
        "accounting_summary FALSE\nqsort_args NONE\n",
    )
    job = lab.write("job.sh", f"env > {lab.folder}/job.tmp; mv {lab.folder}/job.tmp {lab.folder}/job.env; sleep 3600\n")
    lab.shell(f"""
        qconf -as head; qconf -Ap pe
        qconf -ssconf | sed 's/^schedule_interval.*/schedule_interval 0:0:1/' > schedule; qconf -Msconf schedule
        qconf -sq | sed 's/^qname.*/qname lab.q/; s/^hostlist.*/hostlist {" ".join(lab.hosts)}/
            s/^pe_list.*/pe_list nodes/; s/^load_thresholds.*/load_thresholds NONE/; s,^shell .*,shell /bin/sh,' > queue
        qconf -Aq queue
        qsub -pe nodes {len(lab.hosts)} {job}
    """)
    wait_for((lab.folder / "job.env").exists, lambda: lab.logs() + lab.run("qstat", "-f", "-j", "1").stdout)
    variables = dict(line.split("=", 1) for line in (lab.folder / "job.env").read_text().splitlines())
    return Cluster(lab, ["--sge"], host=variables["HOSTNAME"], env=variables)


_RAY_CLUSTER = """
import pathlib, time
from ray.cluster_utils import Cluster
cluster = Cluster()
node = dict(node_ip_address="127.0.0.1", num_cpus=0, resources={"TPU": 0}, object_store_memory=100 << 20)
cluster.add_node(include_dashboard=False, num_gpus=0, **node)
cluster.add_node(num_gpus=2, **node)
pathlib.Path("ray.tmp").write_text(cluster.address)
pathlib.Path("ray.tmp").rename("ray.address")
time.sleep(3600)
"""
_SINK = """
from http.server import BaseHTTPRequestHandler, HTTPServer
HTTPServer(("127.0.0.1", 8099), BaseHTTPRequestHandler).serve_forever()
"""


def confine_ray(lab):
    """Each setting here switches off one of Ray's calls to the outside."""
    if lab.run(sys.executable, "-c", "import importlib.util as u; assert u.find_spec('ray')").returncode:
        unavailable("needs Ray, which scripts/test installs")
    lab.write("home/ray_bootstrap_config.yaml", "{}")  # or it asks the clouds' metadata services where it is
    lab.environment |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it learns its address from a socket towards a public server
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:8099/",  # it sends one report even so
        "TPU_VISIBLE_CHIPS": "",  # or it asks Google's metadata service about any that it sees
        "RAY_TMPDIR": str(lab.folder),
    }
    lab.serve(sys.executable, "-c", _SINK)


def start_ray(lab):
    """Two nodes on loopback, one of which claims two GPUs."""
    confine_ray(lab)
    lab.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}
    lab.serve(sys.executable, "-c", _RAY_CLUSTER, env={"PYTHONPATH": ""})
    wait_for((lab.folder / "ray.address").exists, lab.logs)
    address = (lab.folder / "ray.address").read_text()
    return Cluster(lab, ["--ray", address], nodes=["head", "head"])
