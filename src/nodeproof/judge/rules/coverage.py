"""No evidence is not health: findings for whatever should have been tested and was not."""

from collections import defaultdict
from collections.abc import Iterator

from nodeproof.records.inventory import SURVEY_INTERRUPTED
from nodeproof.records.results import COMPLETED, UNFINISHED, Finding, Result
from nodeproof.records.run import Run

_ACTIONS = {
    "torch-unusable": "Run `nodeproof check --only host.stack` for a torch build that suits this driver and GPU.",
    "gpu-busy": "Check again when the GPU is free.",
    "mig-without-slices": "Have an administrator create a MIG slice, or switch MIG off.",
    "interrupted": "Run the check again.",
}
_ENDINGS = {
    "timed-out": ("check-timed-out", "Look for an Xid in the kernel log. If it hangs again, reboot the node."),
    "crashed": ("check-crashed", "Read the check's `log` in the saved run, and look for an Xid in the kernel log."),
    "error": ("check-error", "Read the check's `log` in the saved run, mend the cause, and check again."),
}
_TOLD_BY_THE_INVENTORY = ("no-usable-gpu", "gpu-unreadable", "missing-library")
_RATES = ("TFLOP/s", "TOP/s", "GFLOP/s", "GB/s")


def _gap(code: str, message: str, action: str, gpu: int | None = None, check: str | None = None) -> Finding:
    return Finding(code=code, severity="warn", untested=True, gpu=gpu, message=message, action=action, check=check)


def judge_presence(run: Run) -> Iterator[Finding]:
    """Are the GPUs that the machine has all there, and usable?"""
    inventory = run.inventory
    if SURVEY_INTERRUPTED in (inventory.nvml_error, *(gpu.error for gpu in inventory.gpus)):
        yield _gap("interrupted", "The run ended before the GPUs had been surveyed.", _ACTIONS["interrupted"])
        return
    if len(inventory.gpus) < run.limits.gpus:
        message = f"The node shows {len(inventory.gpus)} GPUs, where {run.limits.gpus} are required."
        yield Finding(
            code="gpu-missing",
            severity="fail",
            message=message,
            action="Look for Xid 79 in the kernel log, and reboot.",
        )
    if not any(result.gpu is not None or result.cause == "no-usable-gpu" for result in run.checks):
        return  # no check of a GPU was asked for
    on_bus = f"The PCI bus shows {len(inventory.pci_gpus)} NVIDIA GPUs"
    if not inventory.gpus:
        sign = on_bus if inventory.pci_gpus else "An NVIDIA driver is installed"
        message = f"{sign}, but no GPU can be used: {inventory.nvml_error or 'the driver lists none'}."
        yield _gap(
            "driver-unusable",
            message,
            "Make `nvidia-smi` work: install or reload the driver, or give the container its GPUs.",
        )
    elif len(inventory.pci_gpus) > len(inventory.gpus):
        unbound = [card.pci for card in inventory.pci_gpus if card.driver is None]
        if unbound:
            yield _gap(
                "gpu-without-driver",
                f"No driver has taken the GPU at {', '.join(unbound)}.",
                "Read the kernel log, and reboot.",
            )
        else:  # as in every container that was given some of its host's GPUs
            message = f"{on_bus}, and this process has been given {len(inventory.gpus)}."
            yield Finding(
                code="gpus-hidden",
                severity="info",
                message=message,
                action="If it should have more, set `limits: gpus`.",
            )
    if hidden := [str(gpu.index) for gpu in inventory.gpus if not gpu.visible]:
        message = f"CUDA_VISIBLE_DEVICES hides GPU {', '.join(hidden)} from torch, so it was not tested there."
        finding = _gap("gpus-hidden", message, "Unset the variable to test every GPU.")
        if len(hidden) < len(inventory.gpus):  # choosing some GPUs is how a scheduler hands them out
            finding.severity, finding.untested = "info", False
        yield finding
    for gpu in (gpu for gpu in inventory.gpus if gpu.visible):
        if gpu.lost:
            message = f"GPU {gpu.index} has fallen off the bus or needs a reset: {gpu.error}."
            yield Finding(
                code="gpu-lost",
                severity="fail",
                gpu=gpu.index,
                message=message,
                action="Reboot the host, and contact the vendor if it recurs.",
            )
        elif gpu.error:
            yield _gap(
                "gpu-unreadable", f"GPU {gpu.index} was not tested: {gpu.error}.", _ENDINGS["timed-out"][1], gpu.index
            )
        elif len(gpu.slices) > 1:
            message = f"GPU {gpu.index} has {len(gpu.slices)} MIG slices, of which only the first was tested."
            yield _gap("slices-untested", message, "Name one slice at a time in CUDA_VISIBLE_DEVICES.", gpu.index)


def judge_completion(run: Run) -> Iterator[Finding]:
    """One finding for each cause, which lists the checks that it stopped."""
    stopped = defaultdict[tuple[int | None, str, str | None, str], list[str]](list)
    for result in run.checks:
        if result.status in UNFINISHED and result.cause not in _TOLD_BY_THE_INVENTORY:
            gpu = None if result.cause == "interrupted" else result.gpu
            stopped[gpu, result.status, result.cause, result.detail].append(result.name)
        elif result.status in COMPLETED:
            yield from _judge_work(run, result)
    for (gpu, status, cause, detail), every in stopped.items():
        names = list(dict.fromkeys(every))
        where = "" if gpu is None else f" on GPU {gpu}"
        ended = {"timed-out": "timed out", "crashed": "crashed"}.get(status, "did not complete")
        message, check = (
            f"{', '.join(names)} {ended}{where}: {detail.rstrip('.')}.",
            names[0] if len(names) == 1 else None,
        )
        code, action = _ENDINGS[status]
        if cause == "cuda-hardware-error":
            yield Finding(
                code=cause,
                severity="fail",
                gpu=gpu,
                check=check,
                message=message,
                action="Drain the node and reset the GPU.",
            )
        else:
            yield _gap(cause or code, message, _ACTIONS.get(cause or "", action), gpu, check)


def _judge_work(run: Run, result: Result) -> Iterator[Finding]:
    """A check that ran to its end may still have proved nothing."""
    name = result.name + ("" if result.gpu is None else f" on GPU {result.gpu}")
    again = "Run the check again."
    if not result.measurements and not result.observed and not result.facts.keys() - {"injected"}:
        yield _gap("no-work", f"{name} ended without a result.", again, result.gpu, result.name)
    if idle := [m.metric for m in result.measurements if m.unit in _RATES and m.value <= 0]:
        message = f"{name} made no progress: {', '.join(idle)} is zero."
        yield Finding(
            code="no-progress",
            severity="fail",
            gpu=result.gpu,
            check=result.name,
            message=message,
            action="Reboot the host.",
        )
    if any(finding.severity == "fail" for finding in result.observed):
        return
    if unproved := [m.metric for m in result.measurements if not m.verified]:
        yield _gap("unverified", f"{name} could not verify {', '.join(unproved)}.", again, result.gpu, result.name)
    for measurement in result.measurements:
        wanted = {"covered": run.limits.memory_covered * result.settings.get("share", 1), "sms_covered": 1.0}.get(
            measurement.metric
        )
        if wanted is not None and result.gpu is not None:
            measurement.expected, measurement.basis = wanted, "the floor for a complete test"
            if measurement.value < wanted:
                what = "memory" if measurement.metric == "covered" else "SMs"
                message = f"{name} reached only {measurement.value:.0%} of the GPU's {what}."
                yield _gap(
                    "partly-covered",
                    message,
                    "Check again when no other process is using the GPU.",
                    result.gpu,
                    result.name,
                )
