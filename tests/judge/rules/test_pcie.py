import pytest
from helpers import h100

from nodeproof.judge.rules.pcie import LoadedLink, judge_pcie, link_findings
from nodeproof.records.inventory import Gpu


@pytest.mark.parametrize(
    ("link", "sibling", "slot_width", "required_width", "expected"),
    [
        ((5, 16), (5, 16), None, 0, {}),
        ((4, 16), (4, 16), None, 0, {"pcie-degraded": "warn"}),
        ((3, 16), (3, 16), None, 0, {"pcie-degraded": "fail"}),
        ((4, 16), (5, 16), None, 0, {"pcie-degraded": "fail"}),
        ((4, 16), (4, 16), 16, 0, {"pcie-degraded": "fail"}),
        ((5, 8), (5, 8), None, 0, {"pcie-narrow": "info"}),
        ((5, 8), (5, 16), 8, 0, {"pcie-narrow": "info"}),
        ((5, 8), (5, 16), None, 0, {"pcie-degraded": "fail"}),
        ((5, 8), (5, 8), 8, 16, {"pcie-degraded": "fail"}),
    ],
)
def test_a_link_is_held_to_its_slot_and_its_siblings(link, sibling, slot_width, required_width, expected):
    gpu = Gpu(index=0, pcie_max_generation=5, slot_width=slot_width)
    findings = link_findings(gpu, LoadedLink(*link), [LoadedLink(*sibling)], required_width)
    assert {finding.code: finding.severity for finding in findings} == expected


def test_host_copies_are_found_under_any_name():
    run = h100.healthy()
    h100.set_telemetry(run, 0, pcie_generation=2)
    h100.scale(run, "gpu.host-copy", 0.12)
    h100.result(run, "gpu.host-copy").name = "site.copy"
    assert [(finding.code, finding.check) for finding in judge_pcie(run)] == [("pcie-degraded", "site.copy")]
