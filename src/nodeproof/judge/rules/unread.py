"""What could not be read leaves a run incomplete, unless another source shows the same."""

from collections.abc import Iterator
from dataclasses import replace

from nodeproof.records.facts import KERNEL_LOG_UNREAD
from nodeproof.records.health import GpuHealth
from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Finding
from nodeproof.records.run import Run

# These say who else is using the GPU, and nothing of its health. MIG hides them from ordinary users.
_OF_OTHER_JOBS = ("processes", "memory in use", "utilisation")
_SRAM_ERRORS = "SRAM errors"  # some drivers show them only to root


def judge_observations(run: Run) -> Iterator[Finding]:
    """What the checks saw. How much it matters that one of them could not read something depends on the rest."""
    for result in run.checks:
        for finding in result.observed:
            if finding.code != "not-seen":
                yield finding
            elif KERNEL_LOG_UNREAD.of(result):
                yield _without_the_kernel_log(run, finding)
            else:
                yield replace(finding, untested=True) if "adapter" in result.areas else finding


def _without_the_kernel_log(run: Run, finding: Finding) -> Finding:
    gpus = [gpu.index for gpu in run.inventory.gpus if gpu.visible]
    if not gpus:  # it would have shown only the host's own machine checks
        return finding
    blind = [str(gpu) for gpu in gpus if not _driver_tells_of_faults(run, gpu)]
    if blind:
        message = f"{finding.message} Nor does the driver tell of the faults of GPU {', '.join(blind)}."
        return replace(finding, message=message, untested=True)
    message = "This user cannot read the kernel log, so the driver's own account of GPU faults was used in its place."
    return replace(finding, severity="info", message=message)


def _driver_tells_of_faults(run: Run, gpu: int) -> bool:
    """Its events show an Xid during the run. Its recovery action shows any, from before too, that still matters."""
    before = run.before.gpu(gpu)
    return run.telemetry_of(gpu).xids is not None or (before is not None and before.recovery is not None)


def unread_findings(gpu: Gpu, health: GpuHealth) -> Iterator[Finding]:
    unread = dict(health.unreadable)
    if gpu.ecc_enabled and health.ecc_uncorrected is None and not (gpu.mig or gpu.virtual):
        unread.setdefault("ECC errors", "no answer, though ECC is on")
    if not unread:
        return
    listed = "; ".join(f"{subject}: {error}" for subject, error in unread.items())
    message = f"GPU {gpu.index} would not show all of its health ({listed})."
    action = "Run `nvidia-smi -q` with more privileges."
    if all(_is_harmless(subject, health) for subject in unread):
        yield Finding("not-seen", "info", message, action)
    else:
        yield Finding.not_tested("not-seen", message, action)


def _is_harmless(subject: str, health: GpuHealth) -> bool:
    if subject == _SRAM_ERRORS:  # the lifetime count of uncorrectable errors includes them
        return health.lifetime_ecc_uncorrected == 0
    return subject in _OF_OTHER_JOBS
