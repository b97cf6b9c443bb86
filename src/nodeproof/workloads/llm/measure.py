"""One rank of model.llm: verify that the ranks train correctly, and time their steps."""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor

from nodeproof.checks.context import Context
from nodeproof.checks.process_group import ProcessGroup, join
from nodeproof.checks.ranks import Rank, gpus_of_ranks
from nodeproof.checks.timer import AfterSamples, Timing, sample
from nodeproof.errors import CannotTest, InputError
from nodeproof.workloads.llm import verify
from nodeproof.workloads.llm.data import synthetic
from nodeproof.workloads.llm.figures import SUMMARY, Fault, TrainingSummary, report_faults, report_timings
from nodeproof.workloads.llm.parallel import Parallel
from nodeproof.workloads.llm.plan import Plan, Request, make_plan
from nodeproof.workloads.llm.settings import MOST_STEPS, LlmSettings
from nodeproof.workloads.llm.timing import gather_timings
from nodeproof.workloads.llm.trainer import DecoderStep, DecoderTrainer
from nodeproof.workloads.recipe import LEAST_WARMUP_STEPS, Hyperparameters

_STEPS_IN_A_SAMPLE = 4
_LEAST_SAMPLES = 3
_TELLING_STEPS = 5  # after so many, the loss must have fallen


def measure_training(context: Context, rank: Rank, settings: LlmSettings) -> None:
    """Each node's first rank reports for that node."""
    group = join(context, rank)
    context = context if rank.local == 0 else group.context
    count = rank.total // rank.rendezvous.nodes
    gpus: list[int | None] = [*gpus_of_ranks(context, count)] or [None] * count
    own = dict(enumerate(gpus, start=rank.number - rank.local))
    request = Request(size=settings.size, shape=settings.shape, precision=settings.precision, wishes=settings.wishes)
    try:
        plan = make_plan(request, group.device, rank.local, shares_gpu=count > len(context.gpus))
    except InputError as error:
        raise CannotTest(str(error), "does-not-fit") from error
    context.fact("work", plan.work)
    try:
        report_faults(context, _train(context, group, plan, settings, own), own)
    except torch.OutOfMemoryError as error:
        raise CannotTest(
            "the decoder does not fit in the GPU's free memory; choose a smaller batch", "does-not-fit"
        ) from error


def _train(
    context: Context, group: ProcessGroup, plan: Plan, settings: LlmSettings, own: dict[int, int | None]
) -> list[Fault]:
    context.step("comparing gradients with the CPU's")
    parallel = Parallel(group.device, plan.layout)
    if faults := verify.gradient_faults(parallel, plan.precision):
        return faults

    context.step(f"training {plan.work}")
    recipe = Hyperparameters(
        learning_rate=plan.shape.learning_rate, steps=10 * MOST_STEPS, warmup_steps=LEAST_WARMUP_STEPS
    )
    # The same weights and batch in every run, since the values decide the power, and a fleet compares the speed.
    trainer = DecoderTrainer(plan.shape, plan.precision, parallel, recipe, seed=0)
    batches = trainer.batches(synthetic(plan.shape, seed=0), step=0)
    timing, steps = _time_steps(group, trainer, batches, settings)
    if what := _fault_in(steps):
        if steps and (plan.precision == "fp16" or plan.size is None):
            raise CannotTest(f"{what}, which sound hardware can do in fp16 or with a model of your own")
        return [Fault(f"trained the decoder wrongly: {what}", list(range(group.size)))]
    timings = gather_timings(plan, parallel, steps[settings.warmup_steps :], timing.seconds)

    context.step("comparing the ranks' weights")
    faults = verify.replica_faults(trainer) or verify.final_faults(
        trainer, plan.precision, batches[0], context.saboteur
    )
    if faults:
        return faults
    report_timings(context, timings, own, start=timing.start - context.origin, end=timing.end - context.origin)
    mean_seconds = statistics.fmean(timing.seconds)
    summary = TrainingSummary(
        layout=str(plan.layout),
        slowest_rank=timings.slowest_rank,
        mean_step_ms=1000 * mean_seconds,
        tflops=timings.tflops(mean_seconds),
        memory=timings.memory,
        peak_memory=timings.peak_memory,
    )
    context.fact(SUMMARY, summary)
    context.fact("loss", [round(steps[0].loss, 3), round(steps[-1].loss, 3)])
    return []


def _time_steps(
    group: ProcessGroup, trainer: DecoderTrainer, batches: Tensor, settings: LlmSettings
) -> tuple[Timing, list[DecoderStep]]:
    """Every step takes the same batch, so that the loss of healthy ranks falls however few steps there is time for."""
    steps: list[DecoderStep] = []
    pending: list[Callable[[], DecoderStep]] = []
    operation = group.context.saboteur.wrap(lambda: pending.append(trainer.step(batches)))

    def all_finite() -> bool:
        done = [result() for result in pending]
        pending.clear()
        steps.extend(done)
        return bool(done) and all(step.finite for step in done)

    def take(samples: int, calls: int) -> Timing:
        # A count, never a time: ranks that stopped at different moments would wait for each other for ever.
        stop = AfterSamples(samples)
        return sample(operation, all_finite, stop=stop, clock=group.device.clock, calls=calls, warm_up=0)

    warmed = take(settings.warmup_steps, calls=1)
    if not warmed.verified:
        return warmed, steps
    if settings.steps:
        return take(settings.steps, calls=1), steps
    possible = int(settings.seconds / group.all_reduce_max(warmed.seconds[-1]))
    calls = _STEPS_IN_A_SAMPLE if possible >= _LEAST_SAMPLES * _STEPS_IN_A_SAMPLE else 1
    return take(max(_LEAST_SAMPLES, possible // calls), calls), steps


def _fault_in(steps: list[DecoderStep]) -> str | None:
    if not steps:
        return "no step gave a result"
    if broken := [number for number, step in enumerate(steps, start=1) if not step.finite]:
        return f"the loss or its gradient was not finite at step {broken[0]}"
    first = steps[0].loss
    lowest = min(step.loss for step in steps)
    if len(steps) >= _TELLING_STEPS and lowest >= 0.9999 * first:
        return f"the loss went from {first:.3f} to {steps[-1].loss:.3f} in {len(steps)} steps"
    return None
