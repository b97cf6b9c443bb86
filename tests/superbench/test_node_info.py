"""`sb node info`."""

import json
import os
from pathlib import Path

import pytest
from helpers.h100 import recording

pytestmark = pytest.mark.slow


def test_node_info_reads_the_firmware_and_the_drives(sb, tmp_path, monkeypatch):
    disk = {"name": "nvme0n1", "size": "3.5T", "model": "M", "rota": False, "phy-sec": 512}
    programs = {
        "dmidecode": r"[ $2 = processor ] && printf '\tMax Speed: 3800 MHz\n' && exit; echo '# dmidecode 3.4'; exit 1",
        "lsblk": f"echo '{json.dumps({'blockdevices': [disk]})}'",
        "nvme": "echo '/dev/nvme0n1  /dev/ng0n1  S6  Drive 3.84TB  1    26.39  GB /   3.84  TB    512   B +  0 B  G5'",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    printed = sb("node", "info", "--output-dir", "o", "--query", "Storage.block_device[0].Nvme_usage").output
    saved = json.loads(Path("o/sys_info.json").read_text())
    assert printed == '"26.39 GB / 3.84 TB"\n'
    assert (saved["CPU"]["Max Speed"], saved["System"]["dmidecode"]) == ("3800 MHz", None)


def test_node_info_needs_no_root_and_names_the_gpus(sb, tmp_path, monkeypatch):
    monkeypatch.setenv(*recording(tmp_path, gpus=2).popitem())
    info = json.loads(sb("node", "info", "--output-dir", "o").output)
    assert info == json.loads(Path("o/sys_info.json").read_text())
    assert list(info) == ["System", "CPU", "Memory", "Storage", "Network", "PCIe", "Accelerator"]
    assert info["Accelerator"]["gpu_count"] == "2" and info["CPU"]["Architecture"] == os.uname().machine


def test_nvidia_smis_xml_keeps_its_attributes_and_repeated_tags(sb, tmp_path, monkeypatch):
    monkeypatch.setenv(*recording(tmp_path, gpus=2).popitem())
    gpus = '<gpu id="a"><serial>1</serial><processes> </processes></gpu><gpu id="b"/>'
    xml = f'<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd"><nvidia_smi_log>{gpus}</nvidia_smi_log>'
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{xml}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    described = json.loads(sb("node", "info", "--query", "Accelerator.nvidia_info").output)
    assert described == {"gpu": [{"@id": "a", "serial": "1", "processes": None}, {"@id": "b"}]}
