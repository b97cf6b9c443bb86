"""`sb node info`: sys_info.json with SuperBench's keys. It needs no root, and what cannot be read is null."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import xmltodict

from nodeproof.probes import sysfs
from nodeproof.records.inventory import Inventory
from nodeproof.runner.survey import survey_node
from nodeproof.support.programs import run_program

_TIMEOUT = 20.0
_INFINIBAND = 32  # an interface's type in sysfs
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
    # In English, since the labels become keys.
    ended = run_program([program, *command[1:]], timeout=_TIMEOUT, variables={"LC_ALL": "C"})
    if ended.failure and command[0] == "dmidecode":  # it prints its banner even without root
        return None
    return ended.stdout.strip() or None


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
    online = _fields(_output("lsmem"))
    devices = (_output("dmidecode", "--type", "17") or "").split("\n\n")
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
    return {
        "file_system": _file_systems(),
        "block_device": _block_devices(),
        "mapping_bwtween_filesystem_and_blockdevice": _output("mount"),  # so spelt in SuperBench
    }


def _file_systems() -> list[dict[str, Any]]:
    found = []
    for line in (_output("df", "-lPTh") or "").splitlines()[1:]:
        columns = line.split(None, 6)
        if len(columns) != 7 or not columns[0].startswith("/dev/"):
            continue
        device, kind, size, _, available, _, mount_point = columns
        first_sector = sysfs.read_int(_SYS / "class/block" / Path(device).name / "start")
        found.append(
            {
                "Filesystem": device,
                "Type": kind,
                "Size": size,
                "Avail": available,
                "Mounted": mount_point,
                "Block_size": _output("stat", "-fc", "%S", mount_point),
                "4k_alignment": None if first_sector is None else first_sector % 8 == 0,
            }
        )
    return found


def _block_devices() -> list[dict[str, Any]]:
    try:
        disks = json.loads(_output("lsblk", "-Jde7", "-o", "NAME,SIZE,MODEL,ROTA,PHY-SEC") or "")["blockdevices"]
    except (ValueError, KeyError):
        return []
    usage = {name: " ".join(text.split()) for name, text in _NVME_USAGE.findall(_output("nvme", "list") or "")}
    return [
        {
            "NAME": disk["name"],
            "SIZE": disk["size"],
            "MODEL": disk["model"],
            "Rotational": disk["rota"],
            "Block_size": disk["phy-sec"],
            "Nvme_usage": usage.get(disk["name"]),
        }
        for disk in disks
    ]


def _network() -> dict[str, Any]:
    return {
        "nic": [_interface(folder) for folder in sysfs.entries(_SYS / "class/net") if (folder / "device").exists()],
        "ib": {"ib_device_status": _output("ibstat"), "ib_device_info": _output("ibv_devinfo", "-v")},
        "ofed_version": (_output("ofed_info", "-s") or "").rstrip(":") or None,
    }


def _interface(folder: Path) -> dict[str, Any]:
    speed = sysfs.read_int(folder / "speed") or -1
    driver = folder / "device" / "driver"
    is_infiniband = sysfs.read_int(folder / "type") == _INFINIBAND
    return {
        "logical_name": folder.name,
        "disabled": sysfs.read(folder / "operstate") == "down",
        "model": sysfs.read(folder / "device" / "device"),
        "description": "Infiniband interface" if is_infiniband else "Ethernet interface",
        "driver": driver.resolve().name if driver.exists() else None,
        "firmware": _fields(_output("ethtool", "-i", folder.name)).get("firmware-version"),
        "speed": f"{speed} Mb/s" if speed > 0 else None,
    }


def _accelerator(inventory: Inventory) -> dict[str, Any]:
    if not inventory.gpus:
        return _amd_accelerator()
    try:
        described = xmltodict.parse(_output("nvidia-smi", "-q", "-x") or "")["nvidia_smi_log"]
    except (ExpatError, ValueError, KeyError):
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
