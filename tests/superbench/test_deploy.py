"""The libraries that `sb deploy` adds. test_run.py deploys over SSH."""

import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from nodeproof.superbench.remote import provision


@pytest.mark.slow
def test_deploy_installs_beside_the_users_environment_and_only_warns_about_onnx(sb, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    with zipfile.ZipFile("sample-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sample.py", "")
        wheel.writestr("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
        wheel.writestr("sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("sample-1.0.dist-info/RECORD", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    Path("hosts").write_text(f"here ansible_connection=local ansible_python_interpreter={tmp_path}/env/bin/python")

    monkeypatch.setattr(provision, "requirements", lambda: {"models": ["sample>=2"], "onnx": []})
    ended = sb("deploy", "-f", "hosts")
    assert ended.status == 3 and "no working libraries for the models" in ended.errors and "sample>=2" in ended.errors

    monkeypatch.setattr(provision, "requirements", lambda: {"models": ["numpy", "sample"], "onnx": ["absent"]})
    ended = sb("deploy", "-f", "hosts")
    assert ended.status == 0 and "warning: here cannot run ort-inference" in ended.errors, ended.errors
    assert list(tmp_path.glob("home/.local/share/nodeproof/*/lib/*/site-packages/sample.py"))
    assert [path.name for path in packages.iterdir()] == ["dependencies.pth"]


def test_the_libraries_suit_the_nodes_torch():
    wanted = provision.requirements()["models"]
    assert {line.partition(">")[0] for line in wanted} == {"pillow", "torchvision", "transformers"}
    assert provision.pip_arguments(wanted, Version("2.11.0")) == [*wanted, "torch==2.11.0"]
    *_, pin, _, index = provision.pip_arguments(wanted, Version("2.6.0+cu118"))
    assert pin == "torch==2.6.0+cu118" and index.endswith("/cu118")
    for cuda, suited in (("12.8", ["1.22.0"]), ("13.0", ["1.32.0"])):
        allowed = SpecifierSet(provision.gpu_runtime(cuda).removeprefix("onnxruntime-gpu"))
        assert list(allowed.filter(["1.18.1", "1.22.0", "1.32.0"])) == suited
    assert provision.gpu_runtime(None) is None
