import shlex
import subprocess
import sys

import pytest
from helpers.commandline import ROOT, environment, nodeproof

from nodeproof.judge.node import judge
from nodeproof.records.health import Snapshot
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.results import Result
from nodeproof.records.run import Run
from nodeproof.runner.options import Options
from nodeproof.runner.plan import plan

TWO_GPUS = Inventory(gpus=[Gpu(index=index, name="H100") for index in range(2)])


def tasks_of(inventory, **options):
    return plan(Options(**options), inventory, Snapshot())


def test_standard_trains_and_loads_on_each_gpu():
    tasks = tasks_of(TWO_GPUS, level="standard", only=["model", "data"])
    planned = {(task.check.name, task.result.target) for task in tasks if task.runnable}
    assert planned >= {(name, f"gpu:{index}") for name in ("model.train", "data.pipeline") for index in range(2)}
    assert "model.onnx" not in {task.check.name for task in tasks}


def test_the_cpu_stands_in_only_by_name_and_only_where_there_is_no_gpu():
    (named,) = tasks_of(Inventory(), only=["data.pipeline"])
    (by_level,) = tasks_of(Inventory(), level="standard", only=["data"])
    (broken,) = tasks_of(Inventory(nvml_error="the driver is not loaded"), only=["data.pipeline"])
    assert named.runnable
    assert (by_level.runnable, by_level.result.status) == (False, "not-applicable")
    assert (broken.runnable, broken.result.cause) == (False, "no-usable-gpu")


@pytest.mark.parametrize(
    ("only", "strict", "verdict"),
    [("data", False, "warn"), ("data", True, "incomplete"), ("data.pipeline", False, "incomplete")],
)
def test_a_missing_library_gives_the_install_command(monkeypatch, only, strict, verdict):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    tasks = tasks_of(TWO_GPUS, level="standard", only=[only])
    results = [task.result for task in tasks]
    assert judge(Run(node="n", checks=results, inventory=TWO_GPUS)).verdict == "incomplete"  # nothing else was tested
    results.append(Result(name="site.other", target="host", status="passed", facts={"ran": True}))
    run = judge(Run(node="n", checks=results, inventory=TWO_GPUS, strict=strict))
    (finding,) = run.findings
    assert (run.verdict, finding.message) == (verdict, "data.pipeline was not run: it needs torchvision.")
    *command, pin = shlex.split(finding.action.removeprefix("Run: "))
    assert command == [sys.executable, "-m", "pip", "install", "-e", f"{ROOT}[models]"]
    assert pin.startswith("torch==")


def test_the_deadline_grows_with_the_work_unless_it_is_given():
    def deadline(**settings):
        return tasks_of(Inventory(), only=["model.train"], checks={"model.train": settings})[0].deadline

    assert deadline(precisions=["fp32", "fp16"]) == 2 * deadline()
    assert deadline(steps=2048, deadline=7) == 7


@pytest.mark.slow
def test_a_misspelt_model_is_refused_with_its_line(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("checks:\n  model.train:\n    models: [resnet5O]\n")
    done = nodeproof("check", "--config", config)
    assert done.returncode == 2
    assert "line 3" in done.stderr and "Did you mean resnet50?" in done.stderr


@pytest.mark.slow
def test_describing_the_checks_imports_no_heavy_library():
    code = "import sys; from nodeproof.suite.registry import all_checks; all_checks(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True).split()
    assert "nodeproof.suite.model.onnx" in loaded
    assert not {"torch", "PIL", "onnxruntime", "transformers"} & set(loaded)
