"""What an image holds, told from its name or from its environment variables."""

import re
from dataclasses import replace

from packaging.version import Version

from nodeproof.catalog.cuda import find_ngc
from nodeproof.catalog.dotted import Dotted
from nodeproof.catalog.frameworks import families_by_package, torch_variants
from nodeproof.stack.model import Image, Incompatibility, Origin, Package, Stack
from nodeproof.stack.rules.requirement import published_requirement
from nodeproof.stack.versions import cuda_in, parse_version

REFERENCE = re.compile(r"(?:([a-z0-9][\w.:-]*(?:/[\w.-]+)*)/)?([a-z0-9][\w.-]*)(?::([\w][\w.-]*))?(@sha256:\w+)?")
_WITHOUT_CUDA = re.compile(
    r"scratch|python|ubuntu|debian|alpine|centos|fedora|rockylinux|almalinux|amazonlinux|busybox|ubi\d*(-minimal)?"
    r"|(mini|ana)conda3?|miniforge3?|mambaforge|micromamba|uv|node|golang|rust"
)
# A variable's value and where it was set, by its name in lower case.
Environment = dict[str, tuple[str, Origin]]


def is_reference(text: str) -> bool:
    match = REFERENCE.fullmatch(text) if len(text) < 400 else None
    return match is not None and bool(match[3] or match[4] or (match[1] or "").split("/")[-1] in ("nvidia", "pytorch"))


def start_from(reference: str, origin: Origin, stack: Stack) -> None:
    """Fill a stack with what the image of this name is known to hold."""
    match = REFERENCE.fullmatch(reference.lower()) if len(reference) < 400 else None
    owner, name, tag = ((match[1] or "").split("/")[-1], match[2], match[3] or "") if match else ("", "", "")
    image = Image(name=reference, origin=origin, known=False)
    number = Dotted.find(tag) if tag[:1].isdigit() else None
    cudnn = re.search(r"cudnn(\d?)", tag)
    if owner == "nvidia" and name in ("cuda", "cudagl") and number and len(number) > 1:
        image = replace(_cuda_image(image, number.short), libraries="base" not in tag)
        image = replace(image, cudnn=Dotted(cudnn[1] or "9") if cudnn else None)
    elif owner == "nvidia" and number and re.match(r"\d\d\.\d\d(\.\d+)?-(tf\d-)?\w*py", tag):
        image = _ngc_image(image, number.short, stack, torch=name == "pytorch")
    elif (owner, name) == ("tensorflow", "tensorflow"):
        image = _tensorflow_image(image, tag, stack)
    elif (cuda := cuda_in(tag)) and (torch := _torch_in(name, tag, number)):
        # Only the official runtime images are not built on nvidia/cuda.
        on_cuda = "devel" in tag or owner != "pytorch"
        image = _cuda_image(image, cuda) if on_cuda else replace(image, known=True)
        image = replace(image, cudnn=Dotted(cudnn[1]) if cudnn and cudnn[1] and on_cuda else None)
        stack.packages["torch"] = _torch_package(torch, cuda, origin)
    elif cuda := cuda_in(tag):
        image = replace(image, cuda=cuda)
        stack.assumptions.append(f"{reference} holds CUDA {cuda}, as its tag says, and sets no requirement.")
    elif _WITHOUT_CUDA.fullmatch(name):
        image = replace(image, known=True)
        if name == "python" and number and len(number) > 1:
            stack.python = stack.python or number.short
    else:
        stack.assumptions.append(
            f"{reference} holds no GPU software and sets no requirement: its contents are not known."
        )
    stack.image = image


def _torch_in(name: str, tag: str, number: Dotted | None) -> Version | None:
    named = re.search(r"torch(\d\.\d+(\.\d+)?)", tag)
    return parse_version(named[1] if named else str(number) if number and name == "pytorch" else "")


def _torch_package(version: Version, cuda: Dotted, origin: Origin) -> Package:
    """The official images took PyTorch from conda for as long as there was a conda build."""
    if cuda in torch_variants(version.release, conda=True):
        build = f"py3_cuda{cuda}"
        return Package(name="torch", origin=origin, version=version, conda=True, build=build, installed=True)
    return Package(name="torch", origin=origin, version=version, build=f"cuda{cuda}", installed=True)


def _cuda_image(image: Image, cuda: Dotted) -> Image:
    return replace(
        image,
        known=True,
        cuda=cuda,
        requirements={"NVIDIA_REQUIRE_CUDA": (published_requirement(cuda), image.origin)},
        requirement_assumed=True,
        compat="always" if cuda >= (10,) else "none",
    )


def _ngc_image(image: Image, release: Dotted, stack: Stack, *, torch: bool, version: Version | None = None) -> Image:
    release = Dotted(f"{release[0]}.{release[1]:02}")
    row = find_ngc(release)
    if torch:
        # Its own version is not tabled. This one satisfies a later `pip install torch`, and no exact pin.
        version = version or Version("99.dev0")
        stack.packages["torch"] = Package(
            name="torch", origin=image.origin, version=version, build="ngc", installed=True
        )
    elif row is None and image.cuda is None:
        stack.problems.append(
            Incompatibility("other", f"NGC {release} is not in the tables.", image.origin, certain=False)
        )
    if row:
        image = replace(image, cuda=image.cuda or row.cuda, cudnn=image.cudnn or row.cudnn)
    return replace(image, known=True, ngc=release, compat="tested")


def _tensorflow_image(image: Image, tag: str, stack: Stack) -> Image:
    version = parse_version(tag.split("-")[0])
    name = (
        "tensorflow-cpu"
        if "gpu" not in tag
        else "tensorflow-gpu"
        if version and version.release < (2, 1)
        else "tensorflow"
    )
    stack.packages[name] = Package(name=name, origin=image.origin, version=version, installed=version is not None)
    rows = [row for row in families_by_package()[name].builds if row.package == name and row.cuda]
    row = next((row for row in reversed(rows) if version is None or row.holds(version.release)), None)
    if row is None or row.cuda is None:
        return image
    stack.assumptions.append(f"{image.name} is built on nvidia/cuda {row.cuda}, the toolkit of that TensorFlow.")
    return replace(_cuda_image(image, row.cuda), cudnn=row.cudnn)


def apply_requirements(environment: Environment, stack: Stack) -> None:
    """The variables that change what the container runtime and the driver do."""
    if (image := stack.image) is None:
        return
    stated = {name.upper(): value for name, value in environment.items() if name.startswith("nvidia_require_")}
    # These two carry lists of mounts, not conditions.
    stated = {name: value for name, value in stated.items() if not name.startswith("NVIDIA_REQUIRE_JETPACK")}
    values = {name: value.lower() for name, (value, _) in environment.items()}
    stack.image = replace(
        image,
        requirements=image.requirements | stated,
        requirement_assumed=image.requirement_assumed and "NVIDIA_REQUIRE_CUDA" not in stated,
        requirements_off=values.get("nvidia_disable_require", "") in ("1", "t", "true"),
        jit_cache=values.get("cuda_cache_disable") != "1",
    )


def describe(environment: Environment, name: str, origin: Origin, stack: Stack, *, cut: bool = False) -> None:
    """Fill a stack from the variables of a built image. With `cut`, its requirement may have lost its end."""
    values = {variable: value.lower() for variable, (value, _) in environment.items()}

    def number(*variables: str) -> Dotted | None:
        return next((found for variable in variables if (found := Dotted.find(values.get(variable, "")))), None)

    requirement = values.get("nvidia_require_cuda", "")
    cuda = number("cuda_version", "nvidia_require_cuda")
    place = environment.get("cuda_version") or environment.get("nvidia_require_cuda")
    image = Image(name=name, origin=place[1] if place else origin, known=False, cuda=cuda and cuda.short)
    image = replace(image, cudnn=number("cudnn_version", "nv_cudnn_version"))
    torch = parse_version(values.get("pytorch_version", "").lstrip("v"))
    ngc = next((v for v in values if re.fullmatch(r"nvidia_(pytorch|tensorflow|mxnet|triton_server)_version", v)), "")
    if (release := number(ngc)) and len(release) > 1:
        image = replace(image, origin=environment[ngc][1])
        image = _ngc_image(image, release, stack, torch="pytorch" in ngc, version=torch)
    else:
        if "_cuda_compat_path" in values:
            image = replace(image, compat="tested")
        elif cut and image.cuda and requirement:
            image = _cuda_image(image, image.cuda)
            environment = {name: value for name, value in environment.items() if name != "nvidia_require_cuda"}
        elif "driver" in requirement or "nv_cuda_compat_package" in values:
            image = replace(image, compat="always")
        if torch and "torch" not in stack.packages:
            where = environment["pytorch_version"][1]
            plain = Package(name="torch", origin=where, version=torch, installed=True)
            stack.packages["torch"] = _torch_package(torch, image.cuda, where) if image.cuda else plain
    stack.image = replace(image, known=False)  # variables do not show what later layers installed
    apply_requirements(environment, stack)
