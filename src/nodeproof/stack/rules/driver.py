"""Whether the driver supports the GPU, and is new enough for a build."""

from nodeproof.catalog.cuda import MINOR_COMPATIBILITY_SINCE, cuda_tables, driver_floor
from nodeproof.stack.machines import Machine
from nodeproof.stack.model import Build, Incompatibility, Reasoning


def driver_problem(machine: Machine) -> Incompatibility | None:
    """Why the driver cannot drive the GPU at all."""
    architecture = machine.architecture
    if machine.real or machine.driver is None or architecture is None or architecture.jetson:
        return None
    branch = machine.driver[0]
    if architecture.last_driver and branch > architecture.last_driver:
        message = f"Drivers after R{architecture.last_driver} do not support {machine.gpu}."
        return Incompatibility("other", message, family="driver")
    if branch < architecture.first_driver:
        message = f"{machine.gpu} itself needs driver R{architecture.first_driver} or later."
        return Incompatibility("driver-too-old", message, family="driver")
    return None


def check_driver(build: Build, machine: Machine, reasoning: Reasoning) -> None:
    level = machine.level
    if build.cuda is None or level is None:
        return
    floor = driver_floor(build.cuda)
    # What a real driver says of itself outranks the tables.
    reported = machine.reported_level is not None
    same_major = level[0] == build.cuda[0] and level[0] >= MINOR_COMPATIBILITY_SINCE
    uses = _uses(build)
    if level >= build.cuda and (floor is None or reported or machine.reaches(floor)):
        reasoning.reasons.append(f"{uses}; the driver supports up to {level}.")
    elif floor is None:
        message = f"{uses}, which is newer than the tables of {cuda_tables().checked}."
        reasoning.blame(build, "driver-too-old", message, certain=reported and level[0] < build.cuda[0])
    elif not machine.reaches(floor) and not (reported and same_major):
        needs = f"{uses} needs" if build.family == "toolkit" else f"{uses}, which needs"
        message = f"{needs} driver {floor} or later; {machine.driver} supports CUDA {level}."
        reasoning.blame(build, "driver-too-old", message)
    elif build.emits_ptx:
        message = f"{uses} and compiles through PTX, but driver {machine.driver} knows PTX only up to CUDA {level}."
        reasoning.blame(build, "ptx-too-new", f"{message} That is error 222.")
    else:
        reasoning.reasons.append(
            f"{uses}, ahead of the driver's {level}. Minor-version compatibility covers that from driver {floor} on, "
            "though this driver cannot compile its PTX."
        )


def _uses(build: Build) -> str:
    """The start of a sentence about the build's CUDA. A toolkit's label already names it."""
    if build.family != "toolkit":
        return f"{build.label} uses CUDA {build.cuda}"
    return build.label.replace("the image", "The image")
