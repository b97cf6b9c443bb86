"""One rank's whole run: plan, verify, and then train and save in turn."""

import socket
import statistics
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from nodeproof.checks.context import spread_of
from nodeproof.checks.injection import FaultInjector
from nodeproof.errors import InputError
from nodeproof.support.files import GIB
from nodeproof.support.text import first_few
from nodeproof.train.llm import saved
from nodeproof.train.llm.checkpoint import ShardedCheckpoints, prepare_folder, require_same_run
from nodeproof.train.llm.job import NOTICE, LlmOptions, LlmOutcome, LlmResult, RankPlace, SlowestRank, StepTimes
from nodeproof.train.llm.text import open_data
from nodeproof.train.log import LoggedSettings, MlperfLogWriter, open_log
from nodeproof.train.loop import StepLoop
from nodeproof.train.progress import Say
from nodeproof.train.ranks import DataParallelGroup
from nodeproof.train.soundness import Soundness
from nodeproof.train.stopping import Stopping
from nodeproof.workloads.llm import verify
from nodeproof.workloads.llm.figures import Fault, Timings
from nodeproof.workloads.llm.fitting import Wishes
from nodeproof.workloads.llm.parallel import Parallel
from nodeproof.workloads.llm.plan import Plan, Request, make_plan
from nodeproof.workloads.llm.timing import gather_timings
from nodeproof.workloads.llm.trainer import DecoderStep, DecoderTrainer
from nodeproof.workloads.recipe import LEAST_WARMUP_STEPS, Hyperparameters

_REMEMBERED_STEPS = 10_000  # for the spread of their times
_MOST_WARMUP_STEPS = 2000
_TELLING_STEPS = 20
_LEARNT = 0.98  # of the first loss. Batches alone differ by less


def train(options: LlmOptions, group: DataParallelGroup, say: Say, cancel: threading.Event, began: float) -> LlmOutcome:
    """The caller holds the folder. A signal sets `cancel`. `began` is the time of day at which the command started."""
    options = replace(options, out=group.broadcast(lambda: options.out, Path))  # the default names a process
    try:
        return _LlmRun(options, group, say if group.rank == 0 else lambda _: None, cancel).carry_out(began)
    except torch.OutOfMemoryError as error:
        advice = "See that no other job uses it, or choose a smaller --batch, --recompute, or a smaller --size"
        raise InputError(f"the GPU has too little free memory. {advice}") from error


def _plan(options: LlmOptions, group: DataParallelGroup, global_batch: int | None) -> Plan:
    wishes = Wishes(
        shards=options.shards,
        tensor=options.tensor,
        batch=options.batch,
        accumulation=options.accumulation,
        recompute=options.recompute,
        global_batch=global_batch,
    )
    request = Request(size=options.size, precision=options.precision, wishes=wishes)
    return make_plan(request, group.device, group.local, shares_gpu=group.shares_gpu)


class _LlmRun:
    def __init__(self, options: LlmOptions, group: DataParallelGroup, say: Say, cancel: threading.Event) -> None:
        self._group = group
        self._say = say
        if not (group.device.is_gpu or options.cpu):
            say("This machine has no GPU, so this runs on the CPU.")
        self._resumed = saved.latest_checkpoint(options.out) if options.resume else None
        self._state = saved.read_state(self._resumed) if self._resumed else None
        if self._state:
            options = saved.with_saved_layout(options, self._state, group.size)
        self._plan = plan = _plan(options, group, self._state.identity.global_batch if self._state else None)
        assert plan.size is not None
        self._data = open_data(options.text, options.out, plan.shape, options.seed)
        self._identity = saved.LlmIdentity(
            model=plan.shape, global_batch=plan.layout.global_batch, seed=options.seed, data=self._data.identity
        )
        self._refuse_wrong_folder(options)
        # With other data or another schedule, a sound device may learn nothing.
        is_usual = options.text is None and options.learning_rate is None and options.warmup_steps is None
        self._must_learn = is_usual and not self._resumed
        usual_warmup = min(max(options.steps // 5, LEAST_WARMUP_STEPS), _MOST_WARMUP_STEPS)
        self._recipe = Hyperparameters(
            learning_rate=options.learning_rate or plan.shape.learning_rate,
            steps=options.steps,
            warmup_steps=usual_warmup if options.warmup_steps is None else options.warmup_steps,
        )
        # With every choice made, so that a resumed run does not make it anew, and in any working folder.
        self._options = replace(
            options,
            size=plan.size,
            precision=plan.precision,
            warmup_steps=self._recipe.warmup_steps,
            text=options.text and options.text.absolute(),
        )
        self._result = LlmResult(
            size=plan.size,
            parameters=plan.shape.parameters,
            precision=plan.precision,
            device=group.device.name,
            ranks=group.size,
            shares_gpu=group.shares_gpu,
            layout=plan.layout,
            tokens_per_step=plan.layout.global_batch * plan.shape.sequence,
            data=self._data.description,
        )
        self._stopping = Stopping(group, cancel, self._result)
        self._parallel = Parallel(group.device, plan.layout)
        self._timed = deque[DecoderStep](maxlen=_REMEMBERED_STEPS)
        self._timed_steps = 0
        self._seconds = 0.0

    def _refuse_wrong_folder(self, options: LlmOptions) -> None:
        if self._resumed and self._state:
            require_same_run(self._resumed, self._state, self._identity)
            if self._state.steps >= options.steps:
                raise InputError(
                    f"has done {self._state.steps} steps already. Ask for more with --steps", self._resumed
                )
        elif options.keeps_weights and saved.checkpoints_in(options.out):
            raise InputError("holds another run's checkpoints. Add --resume, or choose another --out", options.out)
        if options.keeps_weights:
            prepare_folder(self._group, options.out, self._plan.shape.parameters)

    def carry_out(self, began: float) -> LlmOutcome:
        group = self._group
        result = self._result
        self._say(f"Training {result.size} in {result.precision} on {group.size} x {result.device}: {result.layout}")
        log = open_log(self._options.out if group.rank == 0 else None)
        result.log = str(log.path)
        faults = verify.gradient_faults(self._parallel, self._plan.precision) or self._train(log, began)
        own = RankPlace(rank=group.rank, node=socket.gethostname(), local=group.local, gpu_uuid=group.device.uuid)
        places = group.gather(own, RankPlace)
        timings = None
        if faults:
            is_proven = group.device.traits.known_arithmetic or any(fault.is_certain for fault in faults)
            result.verdict = "fail" if is_proven else "incomplete"
            result.message = f"{' '.join(map(str, faults))} Run `nodeproof check` on {_nodes_of(faults, places)}."
        elif self._timed:
            timings = gather_timings(self._plan, self._parallel, self._timed, [step.seconds for step in self._timed])
            self._set_figures(timings, places)
        own_ranks = [place for place in places if place.rank - place.local == group.rank - group.local]
        return LlmOutcome(result=result, out=self._options.out, faults=faults, timings=timings, own_ranks=own_ranks)

    def _train(self, log: MlperfLogWriter, began: float) -> list[Fault]:
        options = self._options
        result = self._result
        trainer = DecoderTrainer(self._plan.shape, self._plan.precision, self._parallel, self._recipe, options.seed)
        checkpoints = ShardedCheckpoints(group=self._group, trainer=trainer, identity=self._identity, options=options)
        if self._resumed and self._state:
            result.load = checkpoints.load(self._resumed, self._state)
            result.checkpoint = str(self._resumed)
            result.steps = self._state.steps
            result.sequences = result.steps * self._identity.global_batch
            self._say(f"Resuming {self._resumed} after step {result.steps}")
        resumed_at = result.sequences

        def queue_step(number: int) -> Callable[[], DecoderStep]:
            queued = trainer.step(trainer.batches(self._data.source, number), self._stopping.cancel.is_set())

            def logged() -> DecoderStep:
                step = queued()
                log.loss(step.loss, number + 1)
                return step

            return logged

        def trial_loss() -> float:
            return trainer.trial_loss(trainer.batches(self._data.source, result.steps - 1))

        log.start(began, self._logged_settings())
        loop = StepLoop(
            stopping=self._stopping,
            say=self._say,
            began=began,
            steps=options.steps,
            save_every=options.save_every,
            queue_step=queue_step,
            count=self._count,
        )
        soundness = Soundness(self._stopping, self._say, self._plan.shape.vocabulary, trial_loss)
        faults: list[Fault] = []
        while not (loop.has_ended or faults):
            loop.advance()
            is_due = loop.has_ended or loop.is_save_due
            if is_due and soundness.has_new_sound_weights(finished=loop.has_ended):
                faults = verify.replica_faults(trainer)
                if loop.has_ended and not faults:
                    batch = trainer.batches(self._data.source, 0)[0]
                    faults = verify.final_faults(trainer, self._plan.precision, batch, FaultInjector())
                    faults = faults or self._learning_faults()
                if options.keeps_weights and not faults:
                    path, transfer = checkpoints.save()
                    result.checkpoint = str(path)
                    result.saves.append(transfer)
        log.stop(result.sequences - resumed_at, evaluated=0, reached_target=False)
        self._seconds = loop.end_timing()
        return faults

    def _learning_faults(self) -> list[Fault]:
        first, steps = self._result.first_loss, self._result.steps
        if not self._must_learn or first is None or steps < max(self._options.steps, _TELLING_STEPS):
            return []
        if min(step.loss for step in self._timed) < _LEARNT * first:
            return []
        what = f"trained the decoder wrongly: the loss went from {first:.3f} to {self._timed[-1].loss:.3f}"
        return [Fault(f"{what} in {steps} steps", list(range(self._group.size)))]

    def _count(self, step: DecoderStep) -> None:
        self._timed.append(step)
        self._timed_steps += 1

    def _logged_settings(self) -> LoggedSettings:
        layout = self._plan.layout
        return LoggedSettings(
            benchmark=f"llm-{self._plan.size}",
            notice=NOTICE,
            device=self._result.device,
            ranks=layout.ranks,
            seed=self._options.seed,
            batch=layout.batch,
            accumulation=layout.accumulation,
            global_batch=layout.global_batch,
            optimiser="adamw",
            recipe=self._recipe,
        )

    def _set_figures(self, timings: Timings, places: list[RankPlace]) -> None:
        result = self._result
        step_seconds = self._seconds / self._timed_steps
        result.tokens_per_second = round(timings.tokens / step_seconds, 1)
        result.tflops_per_rank = float(f"{timings.tflops(step_seconds):.4g}")
        result.utilisation = round(result.tflops_per_rank / timings.peak, 4) if timings.peak else None
        result.peak_memory_gib = round(timings.peak_memory / GIB, 1) if timings.peak_memory else None
        milliseconds = [round(1000 * seconds, 2) for seconds in timings.step_seconds]
        median = round(statistics.median(milliseconds), 2)
        spread = spread_of(milliseconds, median)
        result.step_ms = StepTimes(median=median, fastest=min(milliseconds), slowest=max(milliseconds), spread=spread)
        if result.ranks > 1:
            result.waiting_share = round(timings.waiting_share, 4)
            result.slowest_rank = SlowestRank(
                **vars(places[timings.slowest_rank]), excess=round(timings.slowest_excess, 4)
            )


def _nodes_of(faults: list[Fault], places: list[RankPlace]) -> str:
    return first_few(list(dict.fromkeys(places[rank].node for fault in faults for rank in fault.suspects)))
