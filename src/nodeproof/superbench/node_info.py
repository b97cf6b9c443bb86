"""`sb node info`: sys_info.json with SuperBench's keys. It needs no root, and what cannot be read is null."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nodeproof.probes import sysfs
from nodeproof.records.inventory import Inventory
from nodeproof.runner.survey import survey_node

_PATIENCE = 20.0
_SYS = Path("/sys")
_NVME_USAGE = re.compile(r"^/dev/(\S+) .*? ([\d.]+ +[kMGTP]?B +/ +[\d.]+ +[kMGTP]?B)", re.MULTILINE)


def system_info() -> dict[str, Any]:
    inventory = survey_node()
    return {
        "System": _system(inventory),
        "CPU": _cpu(inventory),
        "Memory": _memory(inventory),
        "Storage": _storage(),
        "Network": _network(),
        "PCIe": {"pcie_topo": _output("lspci", "-t", "-vvv"), "pcie_info": _output("lspci", "-vvv")},
        "Accelerator": _accelerator(inventory),
    }


def _output(*command: str) -> str | None:
    folders = [os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"]  # a user's PATH often lacks these
    if (program := shutil.which(command[0], path=os.pathsep.join(folders))) is None:
        return None
    try:
        ended = subprocess.run(
            [program, *command[1:]],
            env={**os.environ, "LC_ALL": "C"},  # the labels become keys
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    if ended.returncode and command[0] == "dmidecode":  # it prints its banner even without root
        return None
    return ended.stdout.decode(errors="replace").strip() or None


def _fields(text: str | None, separator: str = ":") -> dict[str, str]:
    pairs = (line.partition(separator) for line in (text or "").splitlines())
    return {name.strip(): value.strip() for name, found, value in pairs if found and value.strip()}


def _version(*command: str) -> str | None:
    found = re.search(r"\d+(\.\d+)+", _output(*command) or "")
    return found[0] if found else None


def _system(inventory: Inventory) -> dict[str, Any]:
    modules = [line.split()[0] for line in (sysfs.read(Path("/proc/modules")) or "").splitlines()]
    return {
        "system_manufacturer": sysfs.read(_SYS / "class/dmi/id/sys_vendor"),
        "system_product": sysfs.read(_SYS / "class/dmi/id/product_name"),
        "os": inventory.os,
        "uname": _output("uname", "-a"),
        "docker": {
            "docker_client_version": _version("docker", "--version"),
            "docker_daemon_version": _version("dockerd", "--version"),
        },
        "kernel_parameters": _fields(_output("sysctl", "-a"), " = "),
        "kernel_modules": {name: {"version": sysfs.read(_SYS / "module" / name / "version")} for name in modules},
        "dmidecode": _output("dmidecode"),
        **({"vmbus": vmbus} if (vmbus := _output("lsvmbus")) else {}),
    }


def _cpu(inventory: Inventory) -> dict[str, Any]:
    listed = _fields(_output("lscpu")) or {"Model name": inventory.cpu, "Architecture": inventory.machine}
    firmware = _fields(_output("dmidecode", "--type", "processor"))
    return {**listed, **{name: firmware.get(name) for name in ("Max Speed", "Current Speed")}}


def _memory(inventory: Inventory) -> dict[str, Any]:
    online, devices = _fields(_output("lsmem")), (_output("dmidecode", "--type", "17") or "").split("\n\n")
    modules = [fields for fields in map(_fields, devices) if fields.get("Size", "No")[0].isdigit()]
    first = modules[0] if modules else {}
    return {
        "block_size": online.get("Memory block size"),
        "total_capacity": online.get("Total online memory") or f"{(inventory.memory_bytes or 0) / 2**30:.1f}G",
        "channels": len(modules) or None,
        "type": first.get("Type"),
        "clock_frequency": first.get("Speed"),
        "model": first.get("Part Number"),
    }


def _storage() -> dict[str, Any]:
    rows = [line.split(None, 6) for line in (_output("df", "-lPTh") or "").splitlines()[1:]]
    try:
        disks = json.loads(_output("lsblk", "-Jde7", "-o", "NAME,SIZE,MODEL,ROTA,PHY-SEC") or "")["blockdevices"]
    except (ValueError, KeyError):
        disks = []
    usage = dict(_NVME_USAGE.findall(_output("nvme", "list") or ""))

    def about(device: str, name: str) -> int | None:
        return sysfs.read_int(_SYS / "class/block" / Path(device).name / name)

    return {
        "file_system": [
            {
                **{"Filesystem": row[0], "Type": row[1], "Size": row[2], "Avail": row[4], "Mounted": row[6]},
                "Block_size": _output("stat", "-fc", "%S", row[6]),
                "4k_alignment": None if (start := about(row[0], "start")) is None else start % 8 == 0,
            }
            for row in rows
            if len(row) == 7 and row[0].startswith("/dev/")
        ],
        "block_device": [
            {
                "NAME": d["name"],
                "SIZE": d["size"],
                "MODEL": d["model"],
                "Rotational": d["rota"],
                "Block_size": d["phy-sec"],
                "Nvme_usage": " ".join(usage[d["name"]].split()) if d["name"] in usage else None,
            }
            for d in disks
        ],
        "mapping_bwtween_filesystem_and_blockdevice": _output("mount"),  # so spelt in SuperBench
    }


def _network() -> dict[str, Any]:
    def nic(folder: Path) -> dict[str, Any]:
        driver, speed = _fields(_output("ethtool", "-i", folder.name)), sysfs.read_int(folder / "speed") or -1
        link = folder / "device" / "driver"
        return {
            "logical_name": folder.name,
            "disabled": sysfs.read(folder / "operstate") == "down",
            "model": sysfs.read(folder / "device" / "device"),
            "description": "Infiniband interface" if sysfs.read_int(folder / "type") == 32 else "Ethernet interface",
            "driver": link.resolve().name if link.exists() else None,
            "firmware": driver.get("firmware-version"),
            "speed": f"{speed} Mb/s" if speed > 0 else None,
        }

    return {
        "nic": [nic(folder) for folder in sysfs.entries(_SYS / "class/net") if (folder / "device").exists()],
        "ib": {"ib_device_status": _output("ibstat"), "ib_device_info": _output("ibv_devinfo", "-v")},
        "ofed_version": (_output("ofed_info", "-s") or "").rstrip(":") or None,
    }


def _accelerator(inventory: Inventory) -> dict[str, Any]:
    if not inventory.gpus:
        return _amd_accelerator()
    try:
        described = _as_map(ElementTree.fromstring(_output("nvidia-smi", "-q", "-x") or ""))
    except ElementTree.ParseError:
        gpus = [{"product_name": gpu.name, "uuid": gpu.uuid, "vbios_version": gpu.vbios} for gpu in inventory.gpus]
        described = {"driver_version": inventory.driver, "cuda_version": inventory.driver_cuda, "gpu": gpus}
    return {
        "gpu_count": str(len(inventory.gpus)),
        "topo": _output("nvidia-smi", "topo", "-m"),
        "nvidia_info": described,
        "nvidia-container-runtime_version": _version("nvidia-container-runtime", "--version"),
        "nvidia-fabricmanager_version": _version("nv-fabricmanager", "--version"),
        "nv_peer_mem_version": sysfs.read(_SYS / "module/nv_peer_mem/version")
        or sysfs.read(_SYS / "module/nvidia_peermem/version"),
    }


def _amd_accelerator() -> dict[str, Any]:
    try:
        described = json.loads(_output("rocm-smi", "--showallinfo", "--json") or "")
        count = sum(name.startswith("card") for name in described)
    except (ValueError, TypeError, AttributeError):
        return {}
    return {"gpu_count": str(count), "topo": _output("rocm-smi", "--showtopo"), "rocm_info": described}


def _as_map(element: ElementTree.Element) -> Any:
    """Attributes start with @, and a repeated tag becomes a list."""
    if not len(element) and not element.attrib:
        return (element.text or "").strip() or None
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag, []).append(_as_map(child))
    attributes = {f"@{name}": value for name, value in element.attrib.items()}
    return attributes | {tag: values if len(values) > 1 else values[0] for tag, values in children.items()}
