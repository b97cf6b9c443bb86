import json
import logging
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

from nodeproof.errors import InputError
from nodeproof.superbench import hiding
from nodeproof.superbench.command_line import main
from nodeproof.superbench.log import bench_log, log


@pytest.fixture
def sb(tmp_path, capsys, monkeypatch):
    """Run `nodeproof sb` in this process, in an empty folder. Bad input gives status 2, as on the command line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hiding, "_stand_ins", {})

    def run(*words):
        try:
            status, message = main([*map(str, words)], lambda: nullcontext(threading.Event())), ""
        except InputError as error:
            status, message = 2, str(error)
        finally:
            for logger in (log, bench_log):
                for handler in logger.handlers:
                    handler.close()
                logger.handlers = [logging.NullHandler()]
        output, errors = capsys.readouterr()
        return SimpleNamespace(status=status, output=output, errors=errors + message)

    return run


@pytest.fixture
def config(tmp_path):
    """Write a config in which every entry is enabled."""

    def write(benchmarks, **sections):
        entries = {name: {"enable": True, **entry} for name, entry in benchmarks.items()}
        text = yaml.safe_dump({"superbench": {**sections, "benchmarks": entries}}, sort_keys=False)
        (path := tmp_path / "config.yaml").write_text(text)
        return path

    return write


@pytest.fixture
def execute(sb, config, tmp_path):
    """`sb exec` on some entries. Gives the outcome, with each record of rank 0 by name."""

    def run(benchmarks, *flags, **sections):
        ended = sb("exec", "-c", config(benchmarks, **sections), "--output-dir", "out", *flags)
        files = (tmp_path / "out").glob("benchmarks/*/rank0/results.json")
        ended.records = {record["name"]: record for path in files for record in json.loads(path.read_text())}
        ended.figures = {
            name: {metric: values[0] for metric, values in record["result"].items()}
            for name, record in ended.records.items()
        }
        return ended

    return run
