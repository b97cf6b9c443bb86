"""GPUs of one model, with the same libraries, round the same work in exactly the same way."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from nodeproof.records.facts import FINGERPRINTS
from nodeproof.records.results import Finding
from nodeproof.records.run import Run


def judge_fingerprints(run: Run) -> Iterator[Finding]:
    # By check, work and kind of GPU: each GPU's digest.
    digests: dict[tuple[str, str, str, int | None], dict[int, str]] = defaultdict(dict)
    for result in run.checks:
        gpu = run.inventory.gpu(result.gpu)
        if gpu is None or gpu.mig or gpu.virtual:
            continue
        for work, digest in (FINGERPRINTS.of(result) or {}).items():
            digests[result.name, work, gpu.name, gpu.memory_bytes][gpu.index] = digest

    disputed: dict[tuple[str, tuple[int, ...]], list[str]] = defaultdict(list)
    for (check, work, *_), by_gpu in digests.items():
        for suspects in _suspects(by_gpu):
            disputed[check, suspects].append(work.partition(" ")[0])
    for (check, suspects), works in disputed.items():
        yield _disagreement(check, suspects, works)


def _suspects(digests: dict[int, str]) -> list[tuple[int, ...]]:
    """Each GPU that the majority outvotes, or all of them together where there is no majority."""
    usual, votes = Counter(digests.values()).most_common(1)[0]
    if 2 * votes <= len(digests):
        return [tuple(digests)]
    return [(gpu,) for gpu, digest in digests.items() if digest != usual]


def _disagreement(check: str, suspects: tuple[int, ...], works: list[str]) -> Finding:
    what = f"on the bits of the same {', '.join(works)} work in {check}."
    if len(suspects) == 1:
        message = f"GPU {suspects[0]} disagrees with its siblings {what}"
        return Finding("gpus-disagree", "fail", message, "Take the GPU out of service.", gpu=suspects[0], check=check)
    message = f"GPUs {', '.join(map(str, suspects))} disagree, with no majority, {what}"
    action = "Compare them with a third GPU of that model: check another node, then run `nodeproof diagnose`."
    return Finding("gpus-disagree", "fail", message, action, check=check)
