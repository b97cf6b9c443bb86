"""The end of a run, for the terminal."""

import statistics

from nodeproof.train.llm.job import LlmResult, Transfer
from nodeproof.train.progress import table_text

_SHARED = "The ranks shared a GPU, so this tested their answers and not their speed."


def result_text(result: LlmResult) -> str:
    model = f"decoder {result.size}, {result.parameters:,} parameters, {result.precision}"
    rows = {
        "Model": f"{model}, on {result.ranks} x {result.device}",
        "Layout": f"{result.layout}; {result.tokens_per_step:,} tokens a step",
        "Data": result.data,
        **(_speed_rows(result) if result.tokens_per_second else {}),
        "Loss": result.loss_text,
        "Log": result.log,
        "Record": result.record,
        "Checkpoint": result.checkpoint,
        "Loading": _transfers([result.load]) if result.load else None,
        "Saving": _transfers(result.saves) if result.saves else None,
    }
    return table_text(rows, _SHARED if result.shares_gpu else "", result.message)


def _speed_rows(result: LlmResult) -> dict[str, str]:
    rows = {"Speed": f"{result.tokens_per_second:,.0f} tokens/s", "Compute": f"{result.tflops_per_rank:g} TFLOP/s"}
    if result.ranks > 1:
        rows["Speed"] += f"; {result.tokens_per_second / result.ranks:,.0f} for each rank"
        rows["Compute"] += " for each rank"
    if result.utilisation:
        peak = "fp32" if result.precision == "fp32" else "bf16"
        rows["Compute"] += f"; model FLOP utilisation {result.utilisation:.1%} of the {peak} peak"
    if step := result.step_ms:
        rows["Step"] = (
            f"{step.median:,.1f} ms, from {step.fastest:,.1f} to {step.slowest:,.1f}; spread {step.spread:.1%}"
        )
    if result.waiting_share is not None:
        rows["Waiting"] = f"{result.waiting_share:.1%} of a step, on communication and on slower ranks"
    if slowest := result.slowest_rank:
        place = f"rank {slowest.rank} ({slowest.node}, local rank {slowest.local})"
        rows["Slowest"] = f"{place} works {slowest.excess:.1%} longer than the median rank"
    if result.peak_memory_gib:
        rows["Memory"] = f"{result.peak_memory_gib:g} GiB at most"
    return rows


def _transfers(transfers: list[Transfer]) -> str:
    seconds = statistics.median(transfer.seconds for transfer in transfers)
    speed = statistics.median(transfer.gigabytes_per_second for transfer in transfers)
    text = f"{transfers[0].bytes / 1e9:.3g} GB in {seconds:.3g} s: {speed:.3g} GB/s"
    return text + (f", the median of {len(transfers)}" if len(transfers) > 1 else "")
