"""Copies between GPUs: which link, or which GPU's links, are slow."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from nodeproof.judge.expectations import Figure
from nodeproof.records.metrics import Basis
from nodeproof.records.results import Finding
from nodeproof.records.run import Run

_ONE_WAY_SHARE = 0.5
_OF_A_MESH: tuple[Basis, ...] = ("siblings", "floor")


def judge_peer_copies(run: Run, figures: list[Figure]) -> Iterator[Finding]:
    if run.simulated:
        return
    alike: dict[tuple[object, ...], list[Figure]] = defaultdict(list)
    for figure in figures:
        copy = figure.measurement
        if copy.peer is not None and copy.role == "speed" and copy.verified:
            alike[figure.result.name, copy.metric, copy.size, copy.part].append(figure)
    for copies in alike.values():
        on_a_mesh = any(expectation.basis in _OF_A_MESH for expectation in copies[0].expectations)
        yield from _blame_links(copies) if on_a_mesh else _compare_directions(copies)


def _compare_directions(copies: list[Figure]) -> Iterator[Finding]:
    """Over PCIe and bridges, pairs differ by design, but a pair's two directions do not."""
    rates = {(copy.gpu, copy.measurement.peer): copy.measurement.value for copy in copies}
    for copy in copies:
        back = rates.get((copy.measurement.peer, copy.gpu), 0)
        if copy.measurement.value < _ONE_WAY_SHARE * back:
            message = f"{_route(copy)}, but the other way at {back:.3g}."
            action = "Look at both GPUs' PCIe links, and at ACS on the switches between them."
            yield Finding(
                "slow-peer-copy", "warn", message, action, gpu=copy.gpu, check=copy.result.name, basis="siblings"
            )


def _blame_links(copies: list[Figure]) -> Iterator[Finding]:
    """Name the GPU that the slow copies have in common, not its innocent partners."""
    slow = [copy for copy in copies if copy.worst_miss(*_OF_A_MESH)]
    if len(slow) == len(copies):
        yield _slow_links(None, "Every pair of GPUs is too slow for NVLink", slow)
        return
    while slow:
        gpu, _ = Counter(end for copy in slow for end in _ends(copy)).most_common(1)[0]
        own = [copy for copy in slow if gpu in _ends(copy)]
        partners = {end for copy in own for end in _ends(copy)} - {gpu}
        if len(partners) == 1:
            yield _slow_links(gpu, f"The link between GPUs {gpu} and {partners.pop()} is slow", own)
        else:
            yield _slow_links(gpu, f"GPU {gpu} has slow links to {len(partners)} GPUs", own)
        slow = [copy for copy in slow if gpu not in _ends(copy)]


def _slow_links(gpu: int | None, what: str, copies: list[Figure]) -> Finding:
    worst = min(copies, key=lambda copy: copy.measurement.value)
    wanted = next(expectation for expectation in worst.expectations if expectation.basis in _OF_A_MESH)
    message = f"{what}: {_route(worst)}, against {wanted.value:.3g} for {wanted.name}."
    action = "Check the NVLinks (nvidia-smi nvlink -s) and the fabric manager, then reset the GPUs."
    return Finding("slow-peer-copy", "fail", message, action, gpu=gpu, check=worst.result.name, basis=wanted.basis)


def _ends(copy: Figure) -> tuple[int | None, int | None]:
    return copy.gpu, copy.measurement.peer


def _route(copy: Figure) -> str:
    measured = copy.measurement
    return f"GPU {copy.gpu} copies to GPU {measured.peer} at {measured.value:.3g} {measured.unit}"
