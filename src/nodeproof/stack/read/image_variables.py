"""What an image holds and requires, told from its environment variables."""

import re
from dataclasses import replace

from packaging.version import Version

from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.model import Image, Origin, Stack
from nodeproof.stack.read.images import image_torch, ngc_image, on_nvidia_cuda
from nodeproof.stack.versions import parse_version

# A variable's value and where it was set, by its name in lower case.
ImageVariables = dict[str, tuple[str, Origin]]
REQUIRE_CUDA = "nvidia_require_cuda"
_NGC_RELEASE = re.compile(r"nvidia_(pytorch|tensorflow|mxnet|triton_server)_version")


def _value(variables: ImageVariables, name: str) -> str:
    return variables[name][0].lower() if name in variables else ""


def _number(variables: ImageVariables, *names: str) -> Dotted | None:
    """The version in the first of these variables that has one."""
    for name in names:
        if number := Dotted.find(_value(variables, name)):
            return number
    return None


def describe_image(
    variables: ImageVariables, name: str, origin: Origin, stack: Stack, *, requirement_cut: bool = False
) -> None:
    """Fill a stack from the variables of a built image. Where a listing cut its requirement, the tables supply it."""
    image = _bare_image(variables, name, origin)
    torch = parse_version(_value(variables, "pytorch_version").lstrip("v"))
    ngc_variable = next(filter(_NGC_RELEASE.fullmatch, variables), "")
    ngc = _number(variables, ngc_variable)
    if ngc and len(ngc) > 1:
        image = replace(image, origin=variables[ngc_variable][1])
        image = ngc_image(image, ngc, stack, has_torch="pytorch" in ngc_variable, torch_version=torch)
    else:
        requirement = _value(variables, REQUIRE_CUDA)
        if "_cuda_compat_path" in variables:
            image = replace(image, compat="tested")
        elif requirement_cut and image.cuda and requirement:
            image = on_nvidia_cuda(image, image.cuda)
            variables = dict(variables)
            del variables[REQUIRE_CUDA]
        elif "driver" in requirement or "nv_cuda_compat_package" in variables:
            image = replace(image, compat="always")
        _add_torch(torch, image, variables, stack)
    stack.image = replace(image, known=False)  # variables do not show what later layers installed
    apply_requirements(variables, stack)


def _bare_image(variables: ImageVariables, name: str, origin: Origin) -> Image:
    cuda = _number(variables, "cuda_version", REQUIRE_CUDA)
    if variable := variables.get("cuda_version") or variables.get(REQUIRE_CUDA):
        _, origin = variable
    cudnn = _number(variables, "cudnn_version", "nv_cudnn_version")
    return Image(name=name, origin=origin, known=False, cuda=cuda and cuda.short, cudnn=cudnn)


def _add_torch(version: Version | None, image: Image, variables: ImageVariables, stack: Stack) -> None:
    if version and "torch" not in stack.packages:
        _, origin = variables["pytorch_version"]
        stack.packages["torch"] = image_torch(version, image.cuda, origin)


def apply_requirements(variables: ImageVariables, stack: Stack) -> None:
    """The variables that change what the container runtime and the driver do."""
    image = stack.image
    if image is None:
        return
    stated = {name.upper(): value for name, value in variables.items() if _is_requirement(name)}
    stack.image = replace(
        image,
        requirements=image.requirements | stated,
        requirement_assumed=image.requirement_assumed and REQUIRE_CUDA not in variables,
        requirements_off=_value(variables, "nvidia_disable_require") in ("1", "t", "true"),
        jit_cache=_value(variables, "cuda_cache_disable") != "1",
    )


def _is_requirement(name: str) -> bool:
    """JetPack's variables carry lists of mounts, not conditions."""
    return name.startswith("nvidia_require_") and not name.startswith("nvidia_require_jetpack")
