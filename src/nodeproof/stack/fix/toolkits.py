"""Propose another CUDA toolkit: from conda, for a rebuild, or with another base image."""

from collections.abc import Iterator

from nodeproof.catalog.cuda import Toolkit, cuda_tables, find_architecture
from nodeproof.catalog.dotted import Dotted
from nodeproof.stack.fix.pytorch import torch_choices
from nodeproof.stack.fix.steps import ChangeBaseImage, Rebuild, RunCommand, conda_install
from nodeproof.stack.machines import Card, Machine
from nodeproof.stack.model import Image, Stack
from nodeproof.stack.resolve.supplies import conda_toolkit
from nodeproof.stack.resolve.torch_build import has_ngc_torch

_DEFAULT_TOOLKIT = Dotted("13.0")  # for a binary that does not show its own


def _nearest_toolkits(current: Dotted) -> list[Toolkit]:
    def distance(toolkit: Toolkit) -> int:
        return abs((toolkit.cuda[0] - current[0]) * 10 + toolkit.cuda[1] - current[1])

    known = [toolkit for toolkit in cuda_tables().toolkits if toolkit.released and toolkit.image_branches]
    return sorted(known, key=lambda toolkit: (distance(toolkit), toolkit.cuda))


def conda_toolkit_commands(stack: Stack) -> Iterator[RunCommand]:
    present = conda_toolkit(stack)
    if present is None:
        return
    for toolkit in _nearest_toolkits(present.version):
        if present.name == "cudatoolkit" and toolkit.cuda >= (12,):  # that package ended with CUDA 11
            continue
        specs = [f"{present.name}={toolkit.cuda}"]
        if "cuda-nvcc" in stack.packages:
            specs.append(f"cuda-nvcc={toolkit.cuda}")
        yield RunCommand(conda_install(*specs))


def rebuilds(stack: Stack, gpu: Card) -> Iterator[Rebuild]:
    architecture = find_architecture(gpu.capability)
    if architecture is None:
        return
    current = stack.code[0].cuda
    for toolkit in _nearest_toolkits(current or _DEFAULT_TOOLKIT):
        cuda = toolkit.cuda
        compiles_for_gpu = architecture.first_cuda <= cuda <= (architecture.last_cuda or cuda)
        # An image's toolkit is given, but whoever rebuilds a binary can take another.
        if compiles_for_gpu and (cuda == current or stack.image is None):
            yield Rebuild(cuda, gpu)


def base_images(stack: Stack, machine: Machine) -> Iterator[ChangeBaseImage]:
    """Other images of the same kind."""
    image = stack.image
    if image is None or image.cuda is None:
        return
    if image.ngc:
        references = _ngc_images(stack, image.ngc)
    elif "pytorch" in image.name or "tensorflow" in image.name:
        references = _pytorch_images(stack, image, machine)
    else:
        references = _cuda_images(image, image.cuda)
    yield from map(ChangeBaseImage, references)


def _ngc_images(stack: Stack, current: Dotted) -> Iterator[str]:
    def months_away(release: Dotted) -> int:
        return abs((release[0] - current[0]) * 12 + release[1] - current[1])

    if has_ngc_torch(stack):
        for release in sorted((row.last for row in cuda_tables().ngc), key=months_away):
            yield f"nvcr.io/nvidia/pytorch:{release}-py3"


def _pytorch_images(stack: Stack, image: Image, machine: Machine) -> Iterator[str]:
    torch = stack.packages.get("torch")
    if torch is None or torch.version is None or "devel" not in image.name:
        return
    for release, cuda in torch_choices(torch.version, machine, conda=True):
        if release.torch >= (2, 1):
            yield f"pytorch/pytorch:{release.torch}-cuda{cuda}-cudnn{release.cudnn}-devel"


def _cuda_images(image: Image, current: Dotted) -> Iterator[str]:
    flavour = "devel" if "devel" in image.name else "runtime"
    for toolkit in _nearest_toolkits(current):
        if toolkit.image_tag:
            version, system = toolkit.image_tag.split("-")
            if not image.cudnn:
                yield f"nvidia/cuda:{version}-{flavour}-{system}"
            yield f"nvidia/cuda:{version}-{_cudnn_in_tag(toolkit.cuda)}-{flavour}-{system}"


def _cudnn_in_tag(cuda: Dotted) -> str:
    if cuda < (12, 3):
        return "cudnn8"
    return "cudnn9" if cuda == (12, 3) else "cudnn"
