"""What only shows when GPUs, their links or their SMs are set side by side."""

import statistics
from collections import Counter, defaultdict

from nodeproof.judge.expectations import mesh_bandwidth
from nodeproof.judge.rules.speed import was_shared
from nodeproof.records.results import Finding, Measurement, Result
from nodeproof.records.run import Run

# A board without switches divides a GPU's links among three peers, and a copy reaches about 80% of what is left.
_LEAST_NVLINK_SHARE = 0.18
_ONE_WAY_SHARE = 0.5


def judge_peer_copies(run: Run) -> list[Finding]:
    findings = []
    for result in [] if run.simulated else run.results("gpu.peer-copy"):
        copies = [copy for copy in result.measurements if copy.verified]
        senders = {copy.gpu for copy in copies}
        if (mesh := mesh_bandwidth([gpu for gpu in run.inventory.gpus if gpu.index in senders])) is not None:
            least = mesh * _LEAST_NVLINK_SHARE
            usual = statistics.median_high(copy.value for copy in copies)
            floor = max(
                usual * (1 - run.limits.sibling_fail), least if result.settings.get("mebibytes", 64) >= 32 else 0
            )
            for copy in copies:
                copy.expected, copy.basis = (
                    max(usual, least),
                    "the other pairs" if usual >= least else "the least that NVLink gives",
                )
            findings += _blame_links(result, copies, [copy for copy in copies if copy.value < floor])
        else:  # over PCIe and bridges, pairs differ by design, but a pair's two directions do not
            rates = {(copy.gpu, copy.peer): copy.value for copy in copies}
            for copy in copies:
                if copy.value < _ONE_WAY_SHARE * (back := rates.get((copy.peer, copy.gpu), 0)):
                    message = f"{_route(copy)}, but the other way at {back:.3g}."
                    findings.append(
                        Finding(
                            code="slow-peer-copy",
                            severity="warn",
                            gpu=copy.gpu,
                            check=result.name,
                            message=message,
                            action="Look at both GPUs' PCIe links, and at ACS on the switches between them.",
                        )
                    )
    return findings


def _route(copy: Measurement) -> str:
    return f"GPU {copy.gpu} copies to GPU {copy.peer} at {copy.value:.3g} GB/s"


def _blame_links(result: Result, copies: list[Measurement], slow: list[Measurement]) -> list[Finding]:
    """Name the GPU that the slow copies have in common, not its innocent partners."""

    def finding(gpu: int | None, what: str, shown: list[Measurement]) -> Finding:
        worst = min(shown, key=lambda copy: copy.value)
        message = f"{what}: {_route(worst)}, against {worst.expected:.3g} for {worst.basis}."
        action = "Check the NVLinks (nvidia-smi nvlink -s) and the fabric manager, then reset the GPUs."
        return Finding(
            code="slow-peer-copy", severity="fail", gpu=gpu, check=result.name, message=message, action=action
        )

    if slow and len(slow) == len(copies):
        return [finding(None, "Every pair of GPUs is too slow for NVLink", slow)]
    findings = []
    while slow:
        gpu, _ = Counter(end for copy in slow for end in (copy.gpu, copy.peer)).most_common(1)[0]
        own = [copy for copy in slow if gpu in (copy.gpu, copy.peer)]
        partners = sorted({end or 0 for copy in own for end in (copy.gpu, copy.peer) if end != gpu})
        what = (
            f"GPU {gpu} has slow links to {len(partners)} GPUs"
            if len(partners) > 1
            else f"The link between GPUs {gpu} and {partners[0]} is slow"
        )
        findings.append(finding(gpu, what, own))
        slow = [copy for copy in slow if copy not in own]
    return findings


def judge_fingerprints(run: Run) -> list[Finding]:
    """GPUs of one model, with the same libraries, round the same work in exactly the same way."""
    checks = dict.fromkeys(result.name for result in run.checks if result.facts.get("fingerprints"))
    return [finding for check in checks for finding in _compare_fingerprints(run, check)]


def _compare_fingerprints(run: Run, check: str) -> list[Finding]:
    """The key of a fingerprint names the work, and its first word is the one to show."""
    work = "product" if check == "gpu.burn" else "steps"
    groups = defaultdict[tuple[str, int | None, str], dict[int, str]](dict)
    for result in run.results(check):
        if (gpu := run.inventory.gpu(result.gpu)) and not gpu.mig and not gpu.virtual:
            for product, fingerprint in result.facts.get("fingerprints", {}).items():
                groups[gpu.name, gpu.memory_bytes, product][gpu.index] = fingerprint
    odd = defaultdict[tuple[int, ...], list[str]](list)
    for (_, _, product), fingerprints in groups.items():
        usual, votes = Counter(fingerprints.values()).most_common(1)[0]
        if 2 * votes <= len(fingerprints):
            odd[tuple(fingerprints)].append(product)
        for index, fingerprint in fingerprints.items() if 2 * votes > len(fingerprints) else ():
            if fingerprint != usual:
                odd[index,].append(product)
    findings = []
    for indices, products in odd.items():
        formats, alone = ", ".join(product.split()[0] for product in products), len(indices) == 1
        who = (
            f"GPU {indices[0]} disagrees with its siblings"
            if alone
            else f"GPUs {', '.join(map(str, indices))} disagree, with no majority,"
        )
        action = (
            "Take the GPU out of service."
            if alone
            else "Compare them with a third GPU of that model: check another node, then run `nodeproof diagnose`."
        )
        findings.append(
            Finding(
                code="gpus-disagree",
                severity="fail",
                gpu=indices[0] if alone else None,
                check=check,
                message=f"{who} on the bits of the same {formats} {work}.",
                action=action,
            )
        )
    return findings


def judge_sms(run: Run) -> list[Finding]:
    findings = []
    for result in run.results("gpu.units"):
        slow = [
            m for m in result.measurements if m.metric == "slowest_sm" and m.verified and m.value >= run.limits.slow_sm
        ]
        if slow and not was_shared(run, result):
            worst = max(slow, key=lambda measurement: measurement.value)
            sm, unit = result.facts.get("slowest_sms", {}).get(worst.part), (worst.part or "").replace("_", " ")
            took = f"took {worst.value:.2f} times as long as the rest in every round of the {unit} test"
            message = f"GPU {result.gpu} has a slow SM: number {sm} {took}."
            findings.append(
                Finding(
                    code="slow-sm",
                    severity="fail",
                    gpu=result.gpu,
                    check=result.name,
                    message=message,
                    action="Reset the GPU and check again. If it is still slow, replace it.",
                )
            )
    return findings
