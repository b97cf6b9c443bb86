"""What a node is made of. None always means "could not be read", never zero."""

import re
from dataclasses import dataclass, field
from typing import Literal

from nodeproof.records.host_setup import HostSetup

Vendor = Literal["nvidia", "amd", "intel", "other"]
# What an error of the driver says, where it says more than that a query failed.
DriverFault = Literal["lost", "power-cable", "interrupts", "inforom", "version-mismatch", "no-permission", "unknown"]

LANES_IN_A_COMPUTE_UNIT = 64  # of AMD's
SURVEY_INTERRUPTED = "the survey was interrupted"  # as an error of the driver or of a GPU
SURVEY_TIMED_OUT = "the driver gave no answer"  # how such an error begins
NO_AMDSMI = "amdsmi cannot be used"  # how the reason begins why an AMD GPU shows no health


@dataclass(kw_only=True, slots=True)
class DriverState:
    # Missing: not installed or not loaded, which is no fault on a machine without a GPU.
    status: Literal["ready", "missing", "broken"]
    vendor: Vendor = "nvidia"
    error: str | None = None  # in the driver's words, unless it is ready
    fault: DriverFault | None = None
    gpu_count: int = 0
    version: str | None = None
    cuda: str | None = None  # the newest CUDA that it supports


@dataclass(kw_only=True, slots=True)
class NvLinks:
    """Those of a GPU's NVLinks, or AMD's XGMI links, that were up when the run began."""

    up: int
    generation: int | None = None  # 3 on A100, 4 on H100
    gb_per_s: float | None = None  # of one link, one way
    switched: bool | None = None  # they lead to NVSwitches
    peers: dict[str, int] = field(default_factory=dict)  # otherwise: how many lead to each PCI address


@dataclass(kw_only=True, slots=True)
class HostLink:
    """The links that join a GPU to its processor in place of PCIe, as C2C does on Grace."""

    links: int
    up: int | None = None
    gb_per_s: float | None = None  # of one link, one way


@dataclass(kw_only=True, slots=True)
class Gpu:
    index: int  # as nvidia-smi numbers it, or in ROCm's order
    name: str = "unknown"
    vendor: Vendor = "nvidia"
    uuid: str | None = None
    pci: str | None = None  # dddd:bb:dd
    serial: str | None = None
    device_id: str | None = None  # on the PCI bus, such as "0x2330"
    part_number: str | None = None  # of the board
    module_id: int | None = None  # its socket on a baseboard
    minor: int | None = None  # the N of its /dev/nvidiaN, which need not be its index
    slot: str | None = None  # the firmware's name for its physical slot
    vbios: str | None = None
    inforom: str | None = None
    gsp_firmware: str | None = None
    capability: str | None = None  # such as "9.0" or "gfx942"
    cores: int | None = None  # FP32 lanes, of which an SM has 64 or 128
    memory_bytes: int | None = None
    memory_bus_bits: int | None = None
    coherent: bool = False  # the host addresses its memory, and may keep pages of its own there
    max_sm_clock_mhz: int | None = None
    max_memory_clock_mhz: int | None = None
    application_sm_clock_mhz: int | None = None
    default_application_sm_clock_mhz: int | None = None
    application_memory_clock_mhz: int | None = None
    default_application_memory_clock_mhz: int | None = None
    automatic_clocks: bool = False  # the driver tells when a clock is set, as AMD's does, and has told of none
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    ecc_enabled: bool | None = None
    pcie_max_generation: int | None = None  # the most that both the GPU and its slot offer
    pcie_max_width: int | None = None
    own_pcie_generation: int | None = None  # the most that the GPU offers, whatever its slot
    own_pcie_width: int | None = None
    slot_width: int | None = None  # the lanes of the port above the GPU, where sysfs shows that port
    pcie_root: str | None = None  # GPUs under one root port share its bandwidth
    numa: int | None = None
    nvlink: NvLinks | None = None
    c2c: HostLink | None = None
    fabric_cluster: str | None = None  # the UUID of an NVLink fabric that spans nodes
    fabric_clique: int | None = None  # its part of that fabric
    persistence: bool | None = None  # without it the driver starts the GPU anew for each first client
    mig: bool = False  # or AMD's compute partitions
    slices: list[str] = field(default_factory=list)  # that this process may use: MIG's UUIDs, or ROCm's numbers
    ordinal: int | None = None  # ROCm's number for it, which also counts integrated graphics and partitions
    virtual: bool = False  # a time-shared vGPU
    visible: bool = True  # False when it is withheld, or CUDA_VISIBLE_DEVICES leaves it out
    error: str | None = None  # why the driver could not describe it
    fault: DriverFault | None = None  # what that error says
    lost: bool = False  # the driver says that it has fallen off the bus or needs a reset
    unreadable: dict[str, str] = field(default_factory=dict)  # the error by subject, where it has a description
    faults: list[DriverFault] = field(default_factory=list)  # what those errors say

    @property
    def withheld(self) -> bool:
        """The driver counts it, and does not let this process use it."""
        return self.fault == "no-permission"

    @property
    def cuda_name(self) -> str:
        """Its entry in CUDA_VISIBLE_DEVICES, or in ROCR_VISIBLE_DEVICES. CUDA takes one MIG slice at a time."""
        number = self.index if self.ordinal is None else self.ordinal
        return self.slices[0] if self.slices else self.uuid or str(number)

    @property
    def nvlink_domain(self) -> str | None:
        """Equal for GPUs, on any nodes, that NVLink joins. None where it does not reach beyond the node."""
        return f"{self.fabric_cluster}/{self.fabric_clique}" if self.fabric_cluster else None


@dataclass(kw_only=True, slots=True)
class PciGpu:
    """A GPU or another accelerator as the PCI bus shows it, with or without a working driver."""

    pci: str
    device_id: str
    driver: str | None = None
    # Runs that lack these listed only NVIDIA's cards.
    vendor: Vendor = "nvidia"
    vendor_id: str = "0x10de"
    name: str = "NVIDIA GPU"

    @property
    def is_for_a_guest(self) -> bool:
        """It is passed through to a virtual machine."""
        return self.driver == "vfio-pci"

    @property
    def model(self) -> str:
        """Its name, and its IDs as `lspci -nn` prints them."""
        return f"{self.name} [{self.vendor_id.removeprefix('0x')}:{self.device_id.removeprefix('0x')}]"


@dataclass(kw_only=True, slots=True)
class NumaNode:
    index: int
    cpus: list[int]  # only those that this process may use
    memory_bytes: int | None = None


@dataclass(kw_only=True, slots=True)
class Inventory:
    hostname: str = ""
    machine_id: str | None = None  # a digest of the installation's id, which clones of one image may share
    boot_id: str | None = None  # a digest that is new with each boot, and the same in all of a host's containers
    booted: float | None = None  # seconds since 1970
    os: str = ""
    kernel: str = ""
    machine: str = ""
    cpu: str = ""
    cpus: int = 0  # that this process may use
    memory_bytes: int | None = None
    numa: list[NumaNode] = field(default_factory=list)
    python: str = ""
    torch: str | None = None
    nccl: str | None = None  # that came with torch as a package
    gpu_vendor: Vendor = "nvidia"  # whose driver was asked
    driver: str | None = None
    driver_cuda: str | None = None  # the newest CUDA that the driver supports
    nvml_error: str | None = None  # why the driver cannot be used
    driver_fault: DriverFault | None = None  # what that error says
    gpu_devices: int | None = None  # how many GPUs' device files this process may open
    gpus: list[Gpu] = field(default_factory=list)
    pci_gpus: list[PciGpu] = field(default_factory=list)
    infiniband: list[str] = field(default_factory=list)  # adapters
    environment: dict[str, str] = field(default_factory=dict)  # variables that change what CUDA does
    setup: HostSetup | None = None

    def gpu(self, index: int | None) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.index == index), None)


_PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.[0-7])?", re.IGNORECASE)


def pci_address(address: str) -> str | None:
    """dddd:bb:dd, from NVML's form with its long domain, the kernel's with a function, or an Xid's."""
    match = _PCI_ADDRESS.fullmatch(address.strip())
    if match is None:
        return None
    domain, bus, device = match.groups(default="0")
    return f"{int(domain, 16):04x}:{bus}:{device}".lower()
