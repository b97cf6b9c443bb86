"""Which release of PyTorch a resolver would take, and which packages go with a release."""

from collections.abc import Callable

from packaging.version import Version

from nodeproof.catalog.dotted import Dotted
from nodeproof.catalog.frameworks import TorchRelease, torch_tables, torch_variants
from nodeproof.stack.model import Package, Reasoning, Stack
from nodeproof.stack.resolve.supplies import conda_toolkit
from nodeproof.stack.resolve.torch_variant import is_official_conda
from nodeproof.stack.versions import as_version, cuda_in

COMPANIONS = ("torchvision", "torchaudio")


def accepts(package: Package, release: TorchRelease) -> bool:
    """Whether a package that pins torch can be installed beside this release. True if the tables do not say."""
    if package.name in COMPANIONS:
        paired = release.versions_of(package.name)
        if package.version:
            return (*package.version.release, 0, 0)[:3] in paired
        return not package.allowed or any(package.admits(as_version(version)) for version in paired)
    if package.version is None:
        return True
    number = (*package.version.release, package.version.post or 0)
    for pin in torch_tables().pins:
        if pin.package == package.name and pin.holds(number):
            return release.torch[: len(pin.torch)] == pin.torch
    return True


def fits_python(release: TorchRelease, python: Dotted | None) -> bool:
    oldest, newest = release.python
    return python is None or oldest <= python.short <= newest


def choose_version(torch: Package, stack: Stack, reasoning: Reasoning) -> Version | None:
    """The newest release that a resolver could take."""
    releases = [release for release in torch_tables().releases if torch.admits(as_version(release.torch))]
    if not releases:
        message = f"No release in the tables of {torch_tables().checked} satisfies torch{torch.allowed}."
        reasoning.doubt("other", message, torch.origin)
        return None
    official_conda = is_official_conda(torch)
    cuda = _wanted_cuda(torch, stack)
    preferences: list[Callable[[TorchRelease], bool]] = [
        lambda release: not official_conda or bool(torch_variants(release.torch, conda=True)),
        lambda release: all(accepts(other, release) for other in stack.packages.values()),
        lambda release: fits_python(release, stack.python),
        lambda release: cuda is None or cuda.short in torch_variants(release.torch, conda=official_conda),
    ]
    for preference in preferences:  # each narrows the choice, unless nothing would be left
        releases = list(filter(preference, releases)) or releases
    version = as_version(releases[-1].torch)
    reasoning.assumptions.append(f"torch is not pinned: taken as {version}, the newest in the tables that fits.")
    return version


def _wanted_cuda(torch: Package, stack: Stack) -> Dotted | None:
    if not torch.conda:
        return cuda_in(torch.index)
    if cuda := cuda_in(torch.build):
        return cuda
    toolkit = conda_toolkit(stack)
    return toolkit.version if toolkit else None
