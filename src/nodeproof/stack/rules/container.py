"""Whether the container runtime starts an image, and which driver the code inside then meets."""

from dataclasses import replace

from nodeproof.catalog.cuda import Segment, find_toolkit
from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.machines import Machine
from nodeproof.stack.model import Image, Reasoning
from nodeproof.stack.rules.image_requirement import MalformedRequirement, satisfies

# What the driver may report as the brand. It varies with the driver's age.
_BRANDS: dict[Segment | None, tuple[str, ...]] = {
    "data-centre": ("tesla", "nvidia"),
    "server-rtx": ("nvidiartx", "quadrortx"),
    "workstation": ("nvidiartx", "quadrortx", "quadro"),
    "geforce": ("geforce", "geforcertx"),
    "titan": ("titan", "titanrtx"),
    "jetson": ("unknown",),
    None: ("tesla", "nvidia"),
}


def start_container(image: Image, machine: Machine, reasoning: Reasoning) -> Machine:
    """The machine as the code in the container sees it."""
    level = machine.level
    if machine.driver is None or level is None:
        return machine
    if not image.requirements_off and not _meets_requirements(image, machine, reasoning):
        return machine
    if image.cuda is None or image.compat == "none" or level >= image.cuda:
        return machine
    if not _uses_forward_compatibility(image, machine, reasoning):
        return machine
    toolkit = find_toolkit(image.cuda)
    return replace(machine, driver=toolkit.native if toolkit else machine.driver, reported_level=image.cuda)


def _meets_requirements(image: Image, machine: Machine, reasoning: Reasoning) -> bool:
    """False only if the container certainly does not start."""
    assert machine.driver is not None and machine.level is not None
    numbers = _numbers_of(machine)
    for name, (requirement, origin) in image.requirements.items():
        try:
            if any(satisfies(requirement, numbers, brand) for brand in _BRANDS[machine.segment]):
                continue
        except MalformedRequirement as term:
            message = f"{name} has a term that the container runtime cannot read: {term}."
            reasoning.fail("container-requirement", message, origin, "image")
            return False
        first, *others = requirement.split()
        message = f"{name} asks for {first}, and driver {machine.driver} gives CUDA {machine.level}"
        if image.requirement_assumed and not _branches_are_known(image) and machine.segment not in ("geforce", "titan"):
            message += ". The tables lack this image's other alternatives: give its `docker inspect`."
            reasoning.doubt("container-requirement", message, origin, "image")
            return True
        if others:
            message += f"; none of its alternatives admits {machine}"
        reasoning.fail("container-requirement", f"{message}. The container would not start.", origin, "image")
        return False
    if image.requirement_assumed and image.cuda and machine.level < image.cuda:
        reasoning.assumptions.append("NVIDIA_REQUIRE_CUDA is the one last published for this CUDA version.")
    return True


def _numbers_of(machine: Machine) -> dict[str, Dotted]:
    """What the container runtime compares a requirement with."""
    assert machine.driver is not None and machine.level is not None
    bare_branch = len(machine.driver) == 1  # which stands for its last release
    return {
        "cuda": machine.level,
        "driver": Dotted.of(machine.driver[0], 999) if bare_branch else machine.driver,
        "arch": machine.gpu.capability if machine.gpu else Dotted("99"),
    }


def _branches_are_known(image: Image) -> bool:
    """Whether the tables say which older driver branches NVIDIA's images of this CUDA admit."""
    toolkit = find_toolkit(image.cuda) if image.cuda else None
    return toolkit is not None and toolkit.image_branches is not None


def _uses_forward_compatibility(image: Image, machine: Machine, reasoning: Reasoning) -> bool:
    """For an image that is ahead of the driver: whether its code is judged against the image's own driver."""
    assert image.cuda is not None and machine.driver is not None and machine.level is not None
    branch = machine.driver[0]
    ahead = f"The image's CUDA {image.cuda} is ahead of driver {machine.driver} (CUDA {machine.level})"
    runs_over_branch = _compat_runs_over(branch, image)

    def doubt(message: str) -> None:
        reasoning.doubt("forward-compatibility", message, image.origin, "image")

    if runs_over_branch and machine.segment == "data-centre":
        reasoning.reasons.append(f"{ahead}, and its compatibility driver runs over R{branch} on data-centre GPUs.")
        return True
    if runs_over_branch and machine.segment in ("server-rtx", None):
        if image.compat == "tested" and machine.level[0] == image.cuda[0]:
            return False  # at worst it falls back on minor-version compatibility
        only = "data-centre GPUs and some RTX cards in NGC-ready servers"
        doubt(f"{ahead}, so it needs forward compatibility, which only {only} have.")
        return True
    if image.compat == "always" and machine.segment not in ("data-centre", None):
        message = f"{ahead}, so it loads its own compatibility driver, which fails on {machine.gpu} with error 804."
        reasoning.fail("forward-compatibility", message, image.origin, "image")
    elif _branches_are_known(image):
        if image.compat == "always":
            doubt(f"{ahead}, and its compatibility driver is not known to run over R{branch} (error 803).")
    elif machine.level[0] < image.cuda[0] and machine.segment == "data-centre":
        doubt(f"{ahead}. The tables do not say over which branches its compatibility driver runs.")
        return True
    return False


def _compat_runs_over(branch: int, image: Image) -> bool:
    if image.compat == "always" and not image.requirements_off:
        return True  # its own requirement admitted this branch
    toolkit = find_toolkit(image.cuda) if image.cuda else None
    return toolkit is not None and branch in toolkit.forward_branches
