"""Which names leave the machine. The Hub is a mock on the loopback interface."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers.commandline import environment

LOCATE = """
import contextlib, json, sys
from nodeproof.errors import InputError
from nodeproof.train.pretrained import locate
for name in json.loads(sys.argv[1]):
    with contextlib.suppress(InputError):
        locate(name)
"""
FOLDERS = ["ckpts/secret-v2", "ckpt/secret-bert", "modle", "bert-secret", "ckpts/", "./a", "a/b/c", "google/bert_mine"]
NAMES = ["google-bert/bert-base-uncased", "bert-large-uncased", "hf://someone/model", "fetched/before"]


@pytest.mark.slow
def test_only_what_cannot_be_a_mistyped_folder_goes_to_the_hub(tmp_path):
    asked = set()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.add(self.path.partition("/resolve/")[0].lstrip("/"))
            self.send_error(404)

        def log_message(self, *_):
            pass

    for name in ("ckpts", "google", "hub/models--fetched--before/refs", "hub/models--fetched--before/snapshots/1"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "hub/models--fetched--before/refs/main").write_text("1")
    (tmp_path / "hub/models--fetched--before/snapshots/1/config.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = environment(
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_HOME=str(tmp_path),
            HF_HUB_CACHE=str(tmp_path / "hub"),
            HF_HUB_OFFLINE="0",
            HF_TOKEN="made-up",
            no_proxy="127.0.0.1",
        )
        command = [sys.executable, "-c", LOCATE, json.dumps(FOLDERS + NAMES)]
        subprocess.run(command, env=variables, cwd=tmp_path, check=True, timeout=120)
        server.shutdown()
    assert asked == {name.removeprefix("hf://") for name in NAMES}
