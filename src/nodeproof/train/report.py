"""The end of a training run, for the terminal."""

from nodeproof.support.text import printable
from nodeproof.train.job import TrainResult


def outcome_text(outcome: TrainResult) -> str:
    speed = f"{outcome.sequences_per_second:,.1f} sequences/s, {outcome.tokens_per_second:,.0f} tokens/s"
    if outcome.ranks > 1:
        speed += f"; {outcome.sequences_per_second / outcome.ranks:,.1f} sequences/s for each rank"
    compute = f"{outcome.tflops_per_rank:g} TFLOP/s" + " for each rank" * (outcome.ranks > 1)
    shares = {outcome.precision: outcome.share_of_peak, "bf16": outcome.share_of_bf16_peak}
    compute += "".join(f", {share:.1%} of the {name} peak" for name, share in shares.items() if share)
    accuracy = None
    if outcome.accuracy is not None:
        accuracy = f"{outcome.accuracy:.4f} on {'held-out' if outcome.accuracy_held_out else 'training'} sequences"
        accuracy += ", which reaches the target" * outcome.reached_target
    rows = {
        "Model": f"BERT, {outcome.parameters:,} parameters, {outcome.precision}, on {outcome.ranks} x {outcome.device}",
        "Data": f"{outcome.data}; batch {outcome.batch}",
        "Speed": speed,
        "Compute": compute,
        "Loss": f"{outcome.first_loss:.3f} to {outcome.last_loss:.3f} at step {outcome.steps:,}",
        "Accuracy": accuracy,
        "Log": outcome.log,
        "Shards": outcome.shards,
        "Checkpoint": outcome.checkpoint,
    }
    lines = [f"{name:<11} {value}" for name, value in rows.items() if value]
    return "\n".join(map(printable, filter(None, [*lines, outcome.notice, outcome.message])))
