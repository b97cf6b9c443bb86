"""Runs on a node that has no nodeproof, with the standard library alone: put the copy that was sent into a new venv.

The venv also sees the packages of the Python that runs this, so that we test the torch which the node's jobs use.
"""

import base64
import contextlib
import fcntl
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

PIP = ("-m", "pip", "install", "--disable-pip-version-check", "--no-input", "--quiet", "--target=")
STAMP = "made-by-nodeproof"  # empty until the installation is whole


def install(folder: Path, archive: bytes, requirements: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stamp = folder / STAMP
    digest = hashlib.sha256(archive + sys.executable.encode()).hexdigest()
    with folder.with_name(f"{folder.name}.lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # nodes often share a home folder
        if not stamp.exists() and any(folder.iterdir()):
            sys.exit(f"{folder} holds files that nodeproof did not put there. Move it away")
        if stamp.exists() and stamp.read_text() == digest:
            return
        stamp.write_text("")
        confine_pip(folder)
        python = folder / "bin" / "python"
        for link in python.parent.glob("python*"):  # they may lead to another interpreter
            link.unlink()
        venv.create(folder, symlinks=True)
        packages = Path(run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
        if not packages.resolve().is_relative_to(folder.resolve()):
            sys.exit(f"{python} keeps its packages in {packages}, which nodeproof did not make")
        inherited = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
        (packages / "inherited.pth").write_text("".join(f"{path}\n" for path in inherited))
        if subprocess.run([python, "-c", "import pip"], capture_output=True).returncode:
            run(python, "-m", "ensurepip")
        install_suitable_torch(python, archive)
        run(python, *PIP, *requirements)
        shutil.rmtree(packages / "nodeproof", ignore_errors=True)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(packages)
        stamp.write_text(digest)


def confine_pip(folder: Path) -> None:
    """The user's settings may name an index, but not another place to install into. Variables outrank pip.conf."""
    os.environ.update(PIP_PREFIX=str(folder), PIP_ROOT="/", PIP_USER="0", PIP_PYTHON=str(folder / "bin" / "python"))


def install_suitable_torch(python: Path, archive: bytes) -> None:
    """pip's own choice needs a recent driver and GPU. If any step here fails, pip chooses as usual."""
    finding = "import importlib.util; print(bool(importlib.util.find_spec('torch')))"
    if not shutil.which("nvidia-smi") or run(python, "-c", finding).strip() == "True":
        return
    with contextlib.suppress(SystemExit), tempfile.TemporaryDirectory(prefix="nodeproof-") as source:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(source)
        run(python, *PIP, "msgspec", "packaging")
        if arguments := run(python, "-m", "nodeproof.stack.local", folder=source).split():
            run(python, *PIP, "--retries", "1", "--timeout", "15", *arguments)


def run(*command: Path | str, folder: str | None = None) -> str:
    ended = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
    )
    if ended.returncode:
        sys.exit(ended.stderr or ended.stdout)
    return ended.stdout


if __name__ == "__main__":
    print('\n{"type": "InstallStarted"}', flush=True)  # the messages of protocol.py
    install(Path.home() / sys.argv[1], base64.b64decode(sys.stdin.readline()), sys.argv[2:])
    print('{"type": "InstallFinished"}', flush=True)
