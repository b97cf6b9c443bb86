"""A short run of BERT pre-training: whole steps with dropout and LAMB, on packed synthetic sequences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from nodeproof.checks.context import Context
from nodeproof.checks.spec import Check, Metric
from nodeproof.checks.timer import Timing, sample
from nodeproof.errors import CannotTest, InputError
from nodeproof.records.facts import FINGERPRINTS
from nodeproof.workloads.bert.recipe import LEARNING_RATES, Recipe
from nodeproof.workloads.bert.shape import PACK_SEQUENCES, PACK_TOKENS, SIZES, Precision, Size

if TYPE_CHECKING:
    from nodeproof.workloads.bert.examples import Example
    from nodeproof.workloads.bert.trainer import Step, Trainer

_STEPS_IN_A_SAMPLE = 4
_MEAN_LENGTH = 254.4  # MLPerf's. One batch's own count of sequences strays from it by a tenth.


@dataclass(frozen=True)
class Settings:
    seconds: Annotated[float, Meta(gt=0, le=600, description="Time for the timed steps")] = 8
    size: Annotated[Size | None, Meta(description="By default large, or base on a small or old GPU")] = None
    precision: Annotated[Precision | None, Meta(description="By default the fastest that the GPU has")] = None


def run(context: Context, settings: Settings) -> None:
    import torch

    torch.set_num_threads(1)  # every GPU's process computes a small reference on the CPU at the same moment
    try:
        _run(context, settings)
    except InputError as error:
        raise CannotTest(str(error)) from error
    except torch.OutOfMemoryError as error:
        raise CannotTest("BERT does not fit in the GPU's free memory; choose a smaller size") from error


def _run(context: Context, settings: Settings) -> None:
    from nodeproof.workloads.bert import fitting
    from nodeproof.workloads.bert import verify as proofs
    from nodeproof.workloads.bert.trainer import Trainer
    from nodeproof.workloads.bert.weights import Weights

    device = context.device
    size = settings.size or fitting.default_size(device)
    shape = SIZES[size]
    precision = fitting.choose_precision(device, shape, settings.precision)
    batch = fitting.default_batch(device, shape, precision)
    work = f"bert-{size} {precision} batch {batch}"
    context.fact("work", work)

    context.step("comparing gradients with the CPU's")
    error, name = proofs.gradient_error(device, precision)
    context.fact("gradient_error", round(min(error, 1e9), 4))
    if error > proofs.TOLERANCES[precision]:
        context.wrong_answer(f"computed a gradient of BERT in {precision} that is {error:.0%} off the CPU's ({name})")
        return

    context.step("repeating a forward pass")
    weights, packs = Weights(shape, device.torch), batch // PACK_SEQUENCES
    weights.randomise(context.seed)
    # The same batch in every run, since its lengths decide the speed, and a fleet compares that.
    examples, tokens = proofs.synthetic_batch(shape.vocabulary, packs), packs * PACK_TOKENS
    digests = proofs.forward_digests(weights, examples, tokens, precision != "fp32", context.saboteur)
    if len(digests) > 1:
        context.wrong_answer("gave different bits in two forward passes of BERT", code="not-repeatable")
        return

    context.step(f"training {work}")
    trainer = Trainer(weights, Recipe(learning_rate=LEARNING_RATES[size]), precision, tokens)
    timing, steps = _time_steps(context, trainer, examples, settings.seconds)
    if fault := _fault_in(steps):
        context.wrong_answer(f"trained BERT wrongly: {fault}")
        return
    first = steps[0]
    context.fact(FINGERPRINTS, {work: digests.pop()})
    context.fact("loss", [round(first.loss, 3), round(steps[-1].loss, 3)])
    context.measure_rate("throughput", first.tokens / _MEAN_LENGTH, timing)
    context.measure_rate("compute", first.operations(shape) / 1e12, timing)


def _time_steps(
    context: Context, trainer: "Trainer", examples: list["Example"], seconds: float
) -> tuple[Timing, list["Step"]]:
    """Every step takes the same batch, so that a healthy GPU's loss falls however few steps there is time for."""
    steps, pending = list["Step"](), list[Callable[[], "Step"]]()

    def verify() -> bool:
        done = [result() for result in pending]
        pending.clear()
        steps.extend(done)
        return len(done) >= _STEPS_IN_A_SAMPLE and all(step.finite for step in done)

    operation = context.saboteur.wrap(lambda: pending.append(trainer.step([examples])))
    return sample(operation, verify, seconds=seconds, clock=context.device.clock, calls=_STEPS_IN_A_SAMPLE), steps


def _fault_in(steps: list["Step"]) -> str | None:
    if not steps:
        return "no step gave a result"
    if broken := [number for number, step in enumerate(steps, start=1) if not step.finite]:
        return f"the loss or its gradient was not finite at step {broken[0]}"
    first, last = steps[0].loss, min(step.loss for step in steps[-_STEPS_IN_A_SAMPLE:])
    return None if last < 0.99 * first else f"the loss went from {first:.3f} to {last:.3f} in {len(steps)} steps"


CHECK = Check(
    name="model.bert",
    summary="BERT pre-training steps, with gradients compared with the CPU's and a loss that must fall",
    run=run,
    settings=Settings,
    metrics=(
        Metric("throughput", "sequences/s", area="workload", role="speed"),
        Metric("compute", "TFLOP/s", area="workload", role="speed"),
    ),
    scope="gpu",
    cpu_fallback=True,
    order=75,
    level="standard",
    uses_host=True,
)
