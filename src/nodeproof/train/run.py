"""One rank's whole run: set up, train, evaluate and save."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from nodeproof.errors import InputError
from nodeproof.train.inputs import choose_shape, open_data, prepare_files
from nodeproof.train.job import CHECKPOINT, TrainOptions, TrainResult
from nodeproof.train.log import MlperfLogWriter, notice_for, open_log
from nodeproof.train.ranks import DataParallelGroup, Interruptible
from nodeproof.workloads.bert import fitting
from nodeproof.workloads.bert.examples import Example
from nodeproof.workloads.bert.packing import Lane, Place, batches_of
from nodeproof.workloads.bert.recipe import LEARNING_RATES, Recipe
from nodeproof.workloads.bert.shape import PACK_SEQUENCES, PACK_TOKENS
from nodeproof.workloads.bert.trainer import Step, Trainer
from nodeproof.workloads.bert.weights import Weights

if TYPE_CHECKING:
    from nodeproof.train.checkpoint import RunIdentity

Say = Callable[[str], None]
_PROGRESS_SECONDS = 5


def train(
    options: TrainOptions, group: DataParallelGroup, say: Say, interruptible: Interruptible, began: float
) -> TrainResult:
    """`began` is the time of day at which the command started."""
    options = replace(options, out=group.broadcast(lambda: options.out))  # the default names a process
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be made a folder: {error.strerror}", options.out) from error
    try:
        run = _TrainingRun(options, group, say if group.rank == 0 else lambda _: None)
        log = open_log(options.out if group.rank == 0 else None)
        with interruptible() as cancel:
            return run.train(log, cancel, began)
    except torch.OutOfMemoryError as error:
        advice = "Halve --batch and double --accumulation, or choose a smaller --size"
        raise InputError(f"the GPU has too little free memory. {advice}") from error


def evaluation_interval(global_batch: int) -> int:
    """In sequences, by MLPerf's rule."""
    return int(0.05 * (230.23 * global_batch + 3e6) / 25_000) * 25_000


@dataclass
class _TimedWork:
    """Of all ranks."""

    sequences: float = 0
    tokens: float = 0
    operations: float = 0
    seconds: float = 0


class _TrainingRun:
    def __init__(self, options: TrainOptions, group: DataParallelGroup, say: Say) -> None:
        self._options = options
        self._group = group
        self._say = say
        device = group.device
        self._checkpoint = options.out / CHECKPOINT
        if not device.is_gpu:
            say("torch sees no GPU, so this runs on the CPU.")
        size = options.size or fitting.default_size(device)
        files = group.broadcast(lambda: prepare_files(options, size, say))
        self._shape = shape = choose_shape(options, size, files)
        self._data = open_data(options, files, shape)
        precision = fitting.choose_precision(device, shape, options.precision)
        batch = options.batch or min(group.gather(fitting.default_batch(device, shape, precision)))
        self._packs = batch // PACK_SEQUENCES
        self._global_batch = batch * options.accumulation * group.size
        self._recipe = Recipe(
            learning_rate=options.learning_rate or LEARNING_RATES["large" if options.pretrained else size],
            steps=options.steps,
            warmup_steps=options.warmup_steps,
            betas=options.betas,
            weight_decay=options.weight_decay,
            dropout=options.dropout,
        )
        self._outcome = TrainResult(
            parameters=shape.parameters,
            precision=precision,
            device=device.name,
            ranks=group.size,
            batch=batch,
            data=self._data.description,
            accuracy_held_out=self._data.held_out,
            notice=notice_for(options),
            log="",
            shards=str(files.shards) if options.text else None,
        )
        self._trainer = Trainer(
            self._first_weights(files.pretrained),
            self._recipe,
            precision,
            self._packs * PACK_TOKENS,
            all_reduce_sum=group.all_reduce_sum,
        )
        self._lanes = self._own_lanes()
        self._evaluated = 0
        self._said = 0.0  # when progress was last shown
        self._timed = _TimedWork()

    def _first_weights(self, pretrained: Path | None) -> Weights:
        options = self._options
        weights = Weights(self._shape, self._group.device.torch)
        if self._group.rank == 0:
            weights.randomise(options.seed)
            if pretrained and not options.resume:
                from nodeproof.train.pretrained import load_weights

                if absent := load_weights(pretrained, weights):
                    self._say(
                        f"{options.pretrained} lacks {len(absent)} tensors of the heads, "
                        "which start from random values."
                    )
        self._group.all_reduce_sum(weights.values)  # the other ranks hold zeros
        return weights

    def _own_lanes(self) -> list[Lane]:
        lanes = self._global_batch // PACK_SEQUENCES
        places = self._restore() if self._options.resume else [Place() for _ in range(lanes)]
        own = self._packs * self._options.accumulation
        indices = range(self._group.rank * own, (self._group.rank + 1) * own)
        return [Lane(self._data.training, index, lanes, places[index]) for index in indices]

    def train(self, log: MlperfLogWriter, cancel: threading.Event, began: float) -> TrainResult:
        options = self._options
        outcome = self._outcome
        outcome.log = str(log.path)
        resumed_at = outcome.sequences
        log.start(options, self._recipe, outcome, began)
        interval = options.eval_every or evaluation_interval(self._global_batch)
        finished = False
        while not finished:
            due = (outcome.sequences // interval + 1) * interval
            is_first = outcome.first_loss is None
            # The first step loads libraries and captures a graph, so it runs alone and is not timed with the rest.
            self._stretch(outcome.steps + 1 if is_first else self._next_pause(), due, cancel)
            if is_first:
                outcome.startup_seconds = round(time.time() - began, 2)
                self._update_rates()  # they stand only if no other step follows
                self._timed = _TimedWork()
            finished = outcome.steps == options.steps or outcome.verdict != "pass"
            if outcome.verdict == "pass" and (finished or outcome.sequences >= due):
                self._evaluate(log)
                finished |= outcome.reached_target
            if self._is_save_due(finished):
                self._save()
        log.stop(outcome.sequences - resumed_at, self._evaluated, outcome.reached_target)
        self._update_rates()
        return outcome

    def _next_pause(self) -> int:
        """The next step that ends the run, or is saved."""
        options = self._options
        if not options.save_every:
            return options.steps
        return min(options.steps, (self._outcome.steps // options.save_every + 1) * options.save_every)

    def _is_save_due(self, finished: bool) -> bool:
        options = self._options
        if self._outcome.verdict == "fail":
            return False
        if options.save_every:
            return finished or self._outcome.steps % options.save_every == 0
        return finished and options.resume

    def _stretch(self, last_step: int, due: int, cancel: threading.Event) -> None:
        """Train up to a step, or until `due` sequences. Each step is queued while the one before it runs."""
        outcome = self._outcome
        start = time.perf_counter()
        pending = None
        latest = 0.0  # sequences in the last step that has ended
        for step in range(outcome.steps, last_step):
            self._seed_dropout(step)
            queued = self._trainer.step(self._micro_batches(), halt=cancel.is_set())
            if pending:
                latest = self._record(pending())
            pending = queued
            if not latest or outcome.sequences + 2 * latest >= due:  # it may be the last, so wait and see
                latest = self._record(queued())
                pending = None
            if outcome.sequences >= due or outcome.verdict != "pass":
                break
        if pending:
            self._record(pending())
        self._timed.seconds += time.perf_counter() - start

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a resumed run draws what an unbroken one would."""
        seed = int(np.random.SeedSequence([self._options.seed, step, self._group.rank]).generate_state(1)[0])
        self._group.device.seed(seed)

    def _micro_batches(self) -> list[list[Example]]:
        groups = (self._lanes[first : first + self._packs] for first in range(0, len(self._lanes), self._packs))
        return [[example for lane in group for example in lane.pack()] for group in groups]

    def _record(self, step: Step) -> float:
        outcome = self._outcome
        if outcome.verdict == "fail":
            return step.sequences
        outcome.steps += 1
        outcome.sequences += int(step.sequences)
        outcome.first_loss = step.loss if outcome.first_loss is None else outcome.first_loss
        outcome.last_loss = step.loss
        self._timed.sequences += step.sequences
        self._timed.tokens += step.tokens
        self._timed.operations += step.operations(self._shape)
        if not step.finite:
            outcome.verdict = "fail"
            outcome.message = (
                f"The loss or its gradient was not finite at step {outcome.steps}. "
                "If a lower --learning-rate does not mend that, run `nodeproof check`."
            )
        elif step.halts and outcome.steps < self._options.steps:
            outcome.verdict = "incomplete"
            outcome.message = f"Interrupted after step {outcome.steps}."
        if time.monotonic() - self._said >= _PROGRESS_SECONDS:
            self._said = time.monotonic()
            self._say(f"step {outcome.steps} of {self._options.steps}: loss {step.loss:.3f}")
        return step.sequences

    def _evaluate(self, log: MlperfLogWriter) -> None:
        group = self._group
        outcome = self._outcome
        wanted = self._options.eval_sequences or (256 if outcome.precision == "fp32" else 10_000)
        examples = self._data.evaluation_share(wanted, group.rank, group.size)
        outcome.accuracy, self._evaluated = self._trainer.accuracy(batches_of(examples, self._packs * PACK_TOKENS))
        outcome.reached_target = outcome.accuracy >= self._options.target
        log.accuracy(outcome.accuracy, outcome.sequences)
        self._say(f"step {outcome.steps}: masked-LM accuracy {outcome.accuracy:.4f}")

    def _update_rates(self) -> None:
        timed = self._timed
        if not timed.seconds:
            return
        outcome = self._outcome
        device = self._group.device
        outcome.sequences_per_second = round(timed.sequences / timed.seconds, 2)
        outcome.tokens_per_second = round(timed.tokens / timed.seconds, 1)
        outcome.tflops_per_rank = float(f"{timed.operations / timed.seconds / self._group.size / 1e12:.4g}")
        outcome.share_of_peak = fitting.share_of_peak(device, outcome.tflops_per_rank, outcome.precision)
        outcome.share_of_bf16_peak = fitting.share_of_peak(device, outcome.tflops_per_rank, "bf16")

    def _setting(self) -> "RunIdentity":
        from nodeproof.train.checkpoint import RunIdentity

        return RunIdentity(
            model=self._shape, global_batch=self._global_batch, seed=self._options.seed, data=self._data.identity
        )

    def _save(self) -> None:
        from nodeproof.train.checkpoint import SavedState, save_checkpoint

        outcome = self._outcome
        places = [place for own in self._group.gather([lane.place for lane in self._lanes]) for place in own]
        state = SavedState(setting=self._setting(), steps=outcome.steps, sequences=outcome.sequences, places=places)
        self._group.broadcast(lambda: save_checkpoint(self._checkpoint, self._trainer, state))
        outcome.checkpoint = str(self._checkpoint)

    def _restore(self) -> list[Place]:
        from nodeproof.train.checkpoint import load_checkpoint

        state = load_checkpoint(self._checkpoint, self._trainer, self._setting())
        if state.steps >= self._options.steps:
            raise InputError(f"has done {state.steps} steps already. Ask for more with --steps", self._checkpoint)
        self._outcome.steps = state.steps
        self._outcome.sequences = state.sequences
        return state.places
