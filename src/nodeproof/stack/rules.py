"""Whether builds run on a machine: the driver is new enough, and there is a cubin or usable PTX for the GPU."""

from nodeproof.catalog.cuda import cuda_for_ptx, cuda_tables, driver_floor, find_architecture
from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.container import enter
from nodeproof.stack.machines import Card, Machine
from nodeproof.stack.model import Build, Containers, Findings, Image
from nodeproof.stack.targets import Target, spell

# A library may keep a few kernels for other GPUs, and a few extra ones do not make it support a GPU.
_MOST, _FEW = 0.9, 0.1


def judge(builds: list[Build], image: Image | None, machine: Machine, resolved: Findings) -> Findings:
    found = resolved.copy()
    inside = enter(image, machine, found) if image else machine
    for build in builds:
        _check_driver(build, inside, found)
        if machine.gpu:
            _check_code(build, machine.gpu, inside, found, jit_cache=image is None or image.jit_cache)
    if builds:
        _check_machine(machine, found)
    return found


def _check_machine(machine: Machine, found: Findings) -> None:
    if machine.gpu is None or machine.driver is None:
        options = [option for option, given in (("--driver", machine.driver), ("--gpu", machine.gpu)) if not given]
        opening = "More may be wrong" if found.problems else "Nothing else stands in the way"
        found.doubt("other", f"{opening}, but this machine has no GPU. Give {' and '.join(options)}.")
        return
    # A driver too old for the GPU is named only if the software has no objection of its own: the first driver of a
    # model is the least certain of the facts.
    objects = found.verdict == "fails"
    found.problems += [problem for problem in judge_pair(machine).problems if problem.cause == "other" or not objects]


def judge_pair(machine: Machine) -> Findings:
    """Whether the driver supports the GPU at all."""
    found = Findings()
    architecture = find_architecture(machine.gpu.capability) if machine.gpu else None
    if machine.real or machine.driver is None or architecture is None or architecture.jetson:
        return found
    if architecture.last_driver and machine.driver[0] > architecture.last_driver:
        found.fail("other", f"Drivers after R{architecture.last_driver} do not support {machine.gpu}.", family="driver")
    elif machine.driver[0] < architecture.first_driver:
        message = f"{machine.gpu} itself needs driver R{architecture.first_driver} or later."
        found.fail("driver-too-old", message, family="driver")
    return found


def _check_driver(build: Build, machine: Machine, found: Findings) -> None:
    level = machine.level
    if build.cuda is None or level is None:
        return
    floor = driver_floor(build.cuda)
    needs = (
        f"{build.label} uses CUDA {build.cuda}" if build.family != "toolkit" else build.label.replace("the", "The", 1)
    )
    if level >= build.cuda and (floor is None or machine.reported_level or machine.reaches(floor)):
        found.reasons.append(f"{needs}; the driver supports up to {level}.")
    elif floor is None:
        message = f"{needs}, which is newer than the tables of {cuda_tables().checked}."
        report = found.fail if level[0] < build.cuda[0] and machine.reported_level else found.doubt
        report("driver-too-old", message, build.origin, build.family)
    elif not machine.reaches(floor) and not (machine.reported_level and level[0] == build.cuda[0] >= 11):
        which = "needs" if build.family == "toolkit" else ", which needs"
        message = f"{needs} {which} driver {floor} or later; {machine.driver} supports CUDA {level}."
        found.fail("driver-too-old", message.replace(" ,", ","), build.origin, build.family)
    elif build.emits_ptx:
        message = f"{needs} and compiles through PTX, but driver {machine.driver} knows PTX only up to CUDA {level}."
        found.fail("ptx-too-new", f"{message} That is error 222.", build.origin, build.family)
    else:
        found.reasons.append(
            f"{needs}, ahead of the driver's {level}. Minor-version compatibility covers that from driver {floor} on, "
            "though this driver cannot compile its PTX."
        )


def _check_code(build: Build, gpu: Card, machine: Machine, found: Findings, *, jit_cache: bool) -> None:
    architecture = find_architecture(gpu.capability)
    if architecture and architecture.jetson and not build.measured:
        found.doubt("other", f"The tables describe x86-64 builds, not those for {gpu}. Give the wheel.", build.origin)
    elif build.containers:
        _check_targets(build, build.containers, gpu, machine, found, jit_cache)
    elif build.cuda:
        _check_toolkit_range(build, build.cuda, gpu, found)


def _toolkit_knows_generation(cuda: Dotted, capability: Dotted) -> bool:
    rows = [row for row in cuda_tables().architectures if row.capability[0] == capability[0]]
    return any(row.first_cuda <= cuda for row in rows)


def _check_toolkit_range(build: Build, cuda: Dotted, gpu: Card, found: Findings) -> None:
    """Without a list of targets, a build can have at most what its toolkit compiles for."""
    architecture = find_architecture(gpu.capability)
    named = f"{gpu} (sm_{gpu.capability[0]}{gpu.capability[1]})"
    if architecture and architecture.last_cuda and cuda > architecture.last_cuda:
        message = f"CUDA dropped {named} after {architecture.last_cuda}, so {build.label} has no code for it."
        found.fail("no-kernel-image", message, build.origin, build.family)
    elif build.least_capability and gpu.capability < build.least_capability:
        message = f"{build.label} needs compute capability {build.least_capability} or later, not {named}."
        found.fail("no-kernel-image", message, build.origin, build.family)
    elif _toolkit_knows_generation(cuda, gpu.capability):
        found.reasons.append(f"CUDA {cuda} compiles for the generation of {named}.")
    elif build.emits_ptx:
        found.reasons.append(f"{build.label} hands PTX to the driver, which compiles it for {named}.")
    else:
        _report_newer_generation(
            build, f"CUDA {cuda} cannot compile for {named}, so {build.label} has at best PTX.", found
        )


def _report_newer_generation(build: Build, message: str, found: Findings) -> None:
    # The libraries of CUDA 10 and earlier are known to hang or err on later generations.
    if not build.ptx_suffices or (build.cuda and build.cuda < (11,) and build.family != "toolkit"):
        found.fail("no-kernel-image", f"{message} It does not work from that.", build.origin, build.family)
    else:
        found.doubt("no-kernel-image", f"{message} Whether that works is not established.", build.origin, build.family)


def _check_targets(
    build: Build, containers: Containers, gpu: Card, machine: Machine, found: Findings, jit_cache: bool
) -> None:
    def usable(target: Target) -> bool:
        needs = cuda_for_ptx(target.isa) if target.isa else Dotted("0")
        return not target.ptx or machine.level is None or (needs is not None and machine.level >= needs)

    # Containers with only `a` and `f` targets hold kernels that a library picks for those GPUs alone.
    general = {targets: count for targets, count in containers.items() if any(not t.suffix for t in targets)}
    judged = general if sum(general.values()) > 1 else containers
    fitting = {targets: [t for t in targets if t.fits(gpu.capability, build.cuda)] for targets in judged}
    total = sum(judged.values())
    native = sum(judged[targets] for targets, fits in fitting.items() if any(not t.ptx for t in fits))
    loadable = sum(judged[targets] for targets, fits in fitting.items() if any(map(usable, fits)))
    reachable = sum(judged[targets] for targets, fits in fitting.items() if fits)
    best = max((t for fits in fitting.values() for t in fits), key=lambda t: (not t.ptx, t.number), default=None)
    named = f"{gpu} (sm_{gpu.capability[0]}{gpu.capability[1]})"
    has = f"{build.label} has {spell(max(judged, key=lambda targets: judged[targets]))}"
    share = f" in {loadable} of {total} containers" if total > 1 else ""
    if native >= _MOST * total:
        found.reasons.append(f"{build.label} has {best} code{share}, which runs on {named}.")
        for name, library in build.libraries.items():
            if not any(target.fits(gpu.capability, build.cuda) for targets in library for target in targets):
                found.reasons.append(f"Its library {name} has nothing for this GPU, so whatever calls that one fails.")
        architecture = find_architecture(gpu.capability)
        if build.family == "torch" and build.cuda and architecture and build.cuda < architecture.first_cuda:
            found.reasons.append(f"CUDA {build.cuda} predates this GPU, so kernels compiled at run time may fail.")
    elif not reachable or (reachable <= _FEW * total and 2 * max(judged.values()) > total):
        few = f" (but for {reachable} of {total} containers)" if reachable else ""
        found.fail("no-kernel-image", f"{has}: nothing for {named}{few}.", build.origin, build.family)
    elif reachable < _MOST * total:
        message = f"{build.label} has code for {named} in only {reachable} of {total} containers."
        message += " That suffices only if it picks its kernels by GPU."
        found.doubt("no-kernel-image", message, build.origin, build.family)
    elif not build.ptx_suffices:
        cache = "" if jit_cache else ", compiled anew on every start as the cache is off"
        _report_newer_generation(build, f"{has}: no cubin for {named}, only PTX{cache}.", found)
    elif loadable < _MOST * total:
        isa = max(t.isa for fits in fitting.values() for t in fits if t.isa)
        needs = cuda_for_ptx(isa)
        message = f"{has}: no cubin for {named}, and its PTX {isa} is too new for driver {machine.driver}"
        message += f" (CUDA {machine.level}; it takes {needs}). That is error 222." if needs else ". That is error 222."
        beyond_tables = needs is None and machine.level and machine.level >= cuda_tables().toolkits[-1].cuda
        (found.doubt if beyond_tables else found.fail)("ptx-too-new", message, build.origin, build.family)
    elif build.family == "code" or build.cuda is None or _toolkit_knows_generation(build.cuda, gpu.capability):
        when = "at first use" if jit_cache else "on every start, as the cache is off"
        found.reasons.append(f"{has}: the driver compiles its PTX{share} for {named} {when}.")
    else:
        _report_newer_generation(build, f"{has}: only PTX for {named}, which CUDA {build.cuda} predates.", found)
