import json

import pytest
from helpers.commandline import FIXTURES, nodeproof

pytestmark = pytest.mark.slow

CASES = sorted((FIXTURES / "node" / "kernel-log").iterdir())  # their verdicts are model-labelled
XID = "NVRM: Xid (PCI:0000:3b:00): "


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_sample_log_gets_its_verdict(case):
    expected = json.loads((case / "case.json").read_text())
    done = nodeproof("triage", case / "kernel.log", "--json")
    answer = json.loads(done.stdout)
    assert answer["verdict"] in expected["verdicts"]
    assert {finding["check"] for finding in answer["findings"]} <= {"host.kernel-log"}
    assert done.returncode == bool(expected["faults"])
    assert [{"pci": f["pci"], "xid": f["xid"]} for f in answer["findings"] if f["severity"] == "fail"] == expected[
        "faults"
    ]


def test_standard_input_and_a_log_s_text_stays_text():
    done = nodeproof("triage", "-", input=f"{XID}79, [red]\x1b[2Jx\n")
    assert done.returncode == 1
    assert r"[red]\x1b[2Jx" in done.stdout
