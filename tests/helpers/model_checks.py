"""Run a workload check's real body in this process, on the CPU, or through the command line."""

import json

import msgspec
import torch
import yaml

from helpers.commandline import nodeproof
from helpers.heard import Heard
from nodeproof.checks.context import Context
from nodeproof.checks.injection import injector_for
from nodeproof.suite.registry import find_check

TINY_TEXT = {"layers": 1, "hidden_size": 32, "heads": 2, "intermediate_size": 32, "sequence_length": 8}
TINY_VISION = "squeezenet1_1"


def run_check(name, *, inject=None, gpus=(), **settings):
    check, heard, threads = find_check(name), Heard(), torch.get_num_threads()
    context = Context(check=check, emit=heard, gpus=list(gpus), simulated=True, saboteur=injector_for(inject, 1))
    torch.set_num_threads(1)  # tiny models on a shared machine are many times slower with more
    try:
        check.run(context, msgspec.convert(settings, check.settings))
    finally:
        torch.set_num_threads(threads)
    return heard


def run_command(folder, checks, *flags):
    """The exit status and the JSON of `nodeproof check` on these checks."""
    config = folder / "config.yaml"
    config.write_text(yaml.safe_dump({"only": list(checks), "checks": checks}))
    done = nodeproof("check", "--config", config, "--out", folder, "--json", *flags, env={"OMP_NUM_THREADS": "1"})
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)
