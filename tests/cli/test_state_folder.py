"""A machine with no home, no temporary folder or no free space still gets its verdict."""

import json
import resource

import pytest
from helpers.commandline import first_on_path, nodeproof, passing_check

pytestmark = pytest.mark.slow


def test_a_refused_command_leaves_no_folder_in_place_of_the_home(tmp_path):
    (tmp_path / "state").touch()
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    variables = {"XDG_STATE_HOME": str(tmp_path / "state"), "TMPDIR": str(scratch)}
    done = nodeproof("check", "--only", "host.kernel-log", "--inject", "no-op", env=variables)
    assert (done.returncode, list(scratch.iterdir())) == (2, [])


def test_with_every_disk_full_there_is_still_a_verdict(tmp_path):
    healthy = ("check", *passing_check(tmp_path))

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))

    done = nodeproof(*healthy, "--json", env={"PYTHONDONTWRITEBYTECODE": "1"}, preexec_fn=little_room)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "pass")
    assert "this run is not saved" in done.stderr


def test_a_fleet_s_node_with_no_temporary_folder_is_still_checked(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import tempfile; tempfile.tempdir = __file__")
    paths = first_on_path(tmp_path)
    done = nodeproof(
        "fleet", "--hosts", "localhost", *passing_check(tmp_path), "--out", tmp_path / "out", "--json", env=paths
    )
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "pass")


def test_checks_with_no_temporary_folder_go_elsewhere_or_say_so(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import tempfile; tempfile._candidate_tempdir_list = list")
    paths = first_on_path(tmp_path)
    done = nodeproof("check", "--only", "host.disk,net.collectives", "--out", tmp_path, "--json", env=paths)
    results = {result["name"]: result for result in json.loads(done.stdout)["checks"]}
    assert results["host.disk"]["status"] in ("passed", "not-applicable")
    assert "Name one in TMPDIR" in results["net.collectives"]["detail"]
