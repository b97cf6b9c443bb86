"""What a GPU is, from NVML."""

from functools import partial

from nodeproof.probes import pci
from nodeproof.probes.nvidia.nvml import MEMORY_CLOCK, SM_CLOCK, Nvml, NvmlError, flag, member, watts
from nodeproof.records.inventory import Gpu, pci_address

# Modes of virtualisation.
_PASSTHROUGH = 1
_VGPU = 2


def describe_gpu(nvml: Nvml, index: int) -> Gpu:
    try:
        name = nvml.ask("GetName", index)
        uuid = nvml.ask("GetUUID", index)
    except NvmlError as error:
        return Gpu(index=index, error=str(error), lost=error.lost)
    ask = partial(nvml.of_gpu, index)
    address = pci_address(member(ask("GetPciInfo"), "busId") or "")
    place = pci.place_of(address) if address else pci.PciLocation()
    capability = ask("GetCudaComputeCapability")
    mig = member(ask("GetMigMode"), 0) == 1
    mode = ask("GetVirtualizationMode")
    return Gpu(
        index=index,
        name=name,
        vendor="nvidia",
        uuid=uuid,
        pci=address,
        serial=ask("GetSerial"),
        vbios=ask("GetVbiosVersion"),
        capability="{}.{}".format(*capability) if capability else None,
        memory_bytes=member(ask("GetMemoryInfo"), "total"),
        max_sm_clock_mhz=ask("GetMaxClockInfo", SM_CLOCK),
        max_memory_clock_mhz=ask("GetMaxClockInfo", MEMORY_CLOCK),
        power_limit_w=watts(ask("GetEnforcedPowerLimit")),
        default_power_limit_w=watts(ask("GetPowerManagementDefaultLimit")),
        ecc_enabled=flag(member(ask("GetEccMode"), 0)),
        pcie_max_generation=ask("GetMaxPcieLinkGeneration"),
        pcie_max_width=ask("GetMaxPcieLinkWidth"),
        slot_width=None if mode in (_PASSTHROUGH, _VGPU) else place.slot_width,  # a guest sees no real slot
        pcie_root=place.root_port,
        numa=place.numa,
        mig=mig,
        slices=_slices(nvml, index) if mig else [],
        virtual=mode == _VGPU,
    )


def _slices(nvml: Nvml, index: int) -> list[str]:
    places = nvml.of_gpu(index, "GetMaxMigDeviceCount") or 0
    uuids = [nvml.optional("GetUUID", (index, place)) for place in range(places)]
    return [uuid for uuid in uuids if uuid]
