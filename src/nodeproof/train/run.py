"""One rank's whole run: set up, train, evaluate and save."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from nodeproof.errors import InputError
from nodeproof.support.writing import OwnFile
from nodeproof.train import folder
from nodeproof.train.inputs import TrainingFiles, choose_shape, open_data, prepare_files
from nodeproof.train.job import TrainOptions, TrainResult
from nodeproof.train.log import MlperfLogWriter, notice_for, open_log
from nodeproof.train.overlap import Overlap, SavedOverlap
from nodeproof.train.ranks import DataParallelGroup
from nodeproof.train.resuming import divide_batch, portable
from nodeproof.workloads.bert import fitting
from nodeproof.workloads.bert.examples import Example
from nodeproof.workloads.bert.packing import Lane, Place, batches_of
from nodeproof.workloads.bert.recipe import LEARNING_RATES, Recipe
from nodeproof.workloads.bert.shape import PACK_SEQUENCES, PACK_TOKENS, Size
from nodeproof.workloads.bert.trainer import Step, Trainer
from nodeproof.workloads.bert.weights import Weights

if TYPE_CHECKING:
    from nodeproof.train.checkpoint import RatedCheckpoint, RunIdentity, SavedState

Say = Callable[[str], None]
_PROGRESS_SECONDS = 5
_UNBROKEN_MICRO_BATCHES = 16  # on a GPU, where looking for a signal within a step means waiting for the device
_RUINOUS_RISE = 5.0  # in the loss: the right tokens have become 150 times less likely
_RATING_SEQUENCES = 256  # of the evaluation's, on which checkpoints are compared
_CHECKPOINT_BYTES = 12  # for each parameter: its value and two moments


def train(
    options: TrainOptions, group: DataParallelGroup, say: Say, cancel: threading.Event, began: float
) -> TrainResult:
    """The caller holds the folder. A signal sets `cancel`. `began` is the time of day at which the command started."""
    options = replace(options, out=group.broadcast(lambda: options.out, Path))  # the default names a process
    is_first = group.rank == 0
    try:
        run = _TrainingRun(options, group, say if is_first else lambda _: None, cancel)
        return run.train(open_log(options.out if is_first else None), began)
    except torch.OutOfMemoryError as error:
        advice = "Halve --batch and double --accumulation, or choose a smaller --size"
        raise InputError(f"the GPU has too little free memory. {advice}") from error


def evaluation_interval(global_batch: int) -> int:
    """In sequences, by MLPerf's rule."""
    return int(0.05 * (230.23 * global_batch + 3e6) / 25_000) * 25_000


class _Abandoned(Exception):
    """All ranks leave a step or an evaluation at the same point, because one was asked to stop."""


@dataclass
class _TimedWork:
    """Of all ranks."""

    sequences: float = 0
    tokens: float = 0
    operations: float = 0
    seconds: float = 0


class _TrainingRun:
    def __init__(self, options: TrainOptions, group: DataParallelGroup, say: Say, cancel: threading.Event) -> None:
        self._options = options
        self._group = group
        self._say = say
        self._cancel = cancel
        device = group.device
        path = group.broadcast(self._checkpoint_path, Path)
        self._checkpoint = OwnFile.resumed(path) if options.resume else OwnFile(path)
        if not (device.is_gpu or options.cpu):
            say("This machine has no GPU, so this runs on the CPU.")
        size = options.size or fitting.default_size(device)
        files = self._prepare_files(size)
        self._shape = shape = choose_shape(options, size, files)
        self._data = open_data(options, files, shape)
        if options.keeps_weights and group.rank == 0:
            folder.require_room(options.out, _CHECKPOINT_BYTES * shape.parameters)
        # The first release saved no precision, and its default was the benchmark's.
        is_benchmark = options.resume or not (options.has_real_data or options.pretrained)
        precision = fitting.choose_precision(device, shape, options.precision, benchmark=is_benchmark)
        fits = min(group.gather(fitting.default_batch(device, shape, precision), int))
        batch, self._accumulation = self._divide_batch(fits)
        self._packs = batch // PACK_SEQUENCES
        self._global_batch = batch * self._accumulation * group.size
        self._recipe = Recipe(
            learning_rate=options.learning_rate or LEARNING_RATES["large" if options.pretrained else size],
            steps=options.steps,
            warmup_steps=options.warmup_steps,
            betas=options.betas,
            weight_decay=options.weight_decay,
            dropout=options.dropout,
        )
        # With every choice made, so that a resumed run does not make it anew.
        self._options = replace(
            options,
            size=options.size if options.pretrained else size,
            precision=precision,
            batch=batch,
            accumulation=self._accumulation,
            learning_rate=self._recipe.learning_rate,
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
            before_micro_batch=self._heed_signal_within_step,
        )
        self._eval_sequences = options.eval_sequences or (256 if precision == "fp32" else 10_000)
        self._overlap = self._watch_overlap()
        self._rated: RatedCheckpoint | None = None  # the checkpoint that the next save replaces
        self._kept: RatedCheckpoint | None = None
        self._lanes = self._own_lanes()
        self._sound_steps = self._outcome.steps  # after which the weights were last found sound
        self._sound_loss = math.inf  # the lowest that sound weights have had
        self._latest: list[list[Example]] = []  # the micro-batches of the latest step
        self._may_abandon = False
        self._bad_data: InputError | None = None
        self._evaluated = 0
        self._said = 0.0  # when progress was last shown
        self._timed = _TimedWork()

    def _checkpoint_path(self) -> Path:
        options = self._options
        if options.resume:
            return folder.latest_checkpoint(options.out)
        return folder.new_checkpoint(options.out, must_be_first=bool(options.save_every))

    def _prepare_files(self, size: Size) -> TrainingFiles:
        options = self._options
        if not (options.text or options.pretrained):
            return TrainingFiles(None, options.shards)
        return self._group.wait_for_first(lambda: prepare_files(options, size, self._say), TrainingFiles, self._cancel)

    def _divide_batch(self, fits: int) -> tuple[int, int]:
        options = self._options
        if not options.resume:
            return options.batch or fits, options.accumulation or 1
        from nodeproof.train.checkpoint import read_state

        state = read_state(self._checkpoint.path)
        earlier = state.options.batch if state.options else None
        return divide_batch(options, state.setting.global_batch // self._group.size, earlier or fits)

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

    def _watch_overlap(self) -> Overlap:
        data = self._data
        may_overlap = data.training_blocks and data.held_out
        examples = data.evaluation_share(self._eval_sequences if may_overlap else 0, rank=0, ranks=1)
        return Overlap(data.training, takewhile(lambda _: not self._cancel.is_set(), examples))

    def _restore_overlap(self, state: "SavedState") -> None:
        if state.overlap and state.overlap.evaluation == self._overlap.evaluation:
            self._overlap.repeated.update(state.overlap.repeated)
        elif self._data.held_out:  # another evaluation, so what was trained on is read again
            read = len(state.places) * max(place.blocks for place in state.places)
            numbers = range(self._group.rank, min(read, self._data.training_blocks), self._group.size)
            for number in takewhile(lambda _: not self._cancel.is_set(), numbers):
                with suppress(InputError):  # a bad block was never trained on
                    self._overlap(number)

    def _share_overlap(self) -> None:
        if self._data.training_blocks:
            self._overlap.repeated.update(*self._group.gather(list(self._overlap.repeated), list[int]))

    def _own_lanes(self) -> list[Lane]:
        lanes = self._global_batch // PACK_SEQUENCES
        places = self._restore().places if self._options.resume else [Place() for _ in range(lanes)]
        own = self._packs * self._accumulation
        indices = range(self._group.rank * own, (self._group.rank + 1) * own)
        return [Lane(self._overlap, index, lanes, places[index]) for index in indices]

    def train(self, log: MlperfLogWriter, began: float) -> TrainResult:
        options = self._options
        outcome = self._outcome
        outcome.log = str(log.path)
        resumed_at = outcome.sequences
        if options.resume and outcome.steps < options.steps:
            self._rate_checkpoint()
        log.start(options, self._recipe, outcome, began)
        interval = options.eval_every or evaluation_interval(self._global_batch)
        finished = False
        while not finished:
            due = (outcome.sequences // interval + 1) * interval
            self._advance(due, began)
            if outcome.verdict == "pass" and (outcome.steps == options.steps or outcome.sequences >= due):
                self._evaluate(log)
            finished = outcome.steps == options.steps or outcome.verdict != "pass" or outcome.reached_target
            if finished or (options.save_every and outcome.steps % options.save_every == 0):
                self._keep_if_sound(finished)
        self._heed_signal()  # one that came while it saved
        log.stop(outcome.sequences - resumed_at, self._evaluated, outcome.reached_target)
        if self._bad_data and outcome.verdict != "fail":
            raise self._bad_data
        self._update_rates()
        return outcome

    def _advance(self, due: int, began: float) -> None:
        """Train until it is time to evaluate, to save or to stop."""
        outcome = self._outcome
        self._heed_signal()
        if outcome.verdict != "pass" or outcome.steps == self._options.steps:
            return
        if outcome.first_loss is not None:
            self._stretch(self._next_pause(), due)
            return
        # The first step loads libraries and captures a graph, so it runs alone and is not timed with the rest.
        self._stretch(outcome.steps + 1, due)
        outcome.startup_seconds = round(time.time() - began, 2)
        self._update_rates()  # they stand only if no other step follows
        self._timed = _TimedWork()

    def _next_pause(self) -> int:
        """The next step that ends the run, or is saved."""
        options = self._options
        if not options.save_every:
            return options.steps
        return min(options.steps, (self._outcome.steps // options.save_every + 1) * options.save_every)

    def _stretch(self, last_step: int, due: int) -> None:
        """Train up to a step, or until `due` sequences. Each step is queued while the one before it runs."""
        outcome = self._outcome
        start = time.perf_counter()
        pending = None
        latest = 0.0  # sequences in the last step that has ended
        abandoned = False
        for step in range(outcome.steps, last_step):
            if (queued := self._queue_step(step)) is None:
                abandoned = True
                break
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
        if abandoned:
            self._interrupt()

    def _queue_step(self, step: int) -> Callable[[], Step] | None:
        """None if a signal cut it short. The weights and the place in the data are then as before."""
        self._may_abandon = not self._group.device.is_gpu or self._accumulation > _UNBROKEN_MICRO_BATCHES
        places = [lane.place.copy() for lane in self._lanes] if self._may_abandon else []
        self._seed_dropout(step)
        micro_batches = self._micro_batches()
        try:
            queued = self._trainer.step(micro_batches, halt=self._cancel.is_set())
        except _Abandoned:
            for lane, place in zip(self._lanes, places, strict=True):
                lane.place = place  # only to be saved: the run ends here
            return None
        finally:
            self._may_abandon = False
        self._latest = micro_batches
        return queued

    def _heed_signal_within_step(self, micro_batch: int) -> None:
        """Only in a step that takes long. A short one carries the signal among its totals, at no cost."""
        if not self._may_abandon:
            return
        is_due = not self._group.device.is_gpu or (micro_batch + 1) % _UNBROKEN_MICRO_BATCHES == 0
        if is_due and self._is_asked_to_stop():
            raise _Abandoned

    def _is_asked_to_stop(self) -> bool:
        """Every rank must ask at the same point, and gets the same answer."""
        return any(self._group.count(self._cancel.is_set()))

    def _heed_signal(self) -> None:
        if self._is_asked_to_stop():
            self._interrupt()

    def _interrupt(self) -> None:
        outcome = self._outcome
        if outcome.verdict != "fail":
            outcome.verdict = "incomplete"
            outcome.message = f"Interrupted after step {outcome.steps}."

    def _stop_for(self, bad_data: InputError) -> None:
        """End all ranks as a signal would, so that what was trained is saved before the error is raised."""
        self._bad_data = self._bad_data or bad_data
        self._cancel.set()

    def _fail(self, what: str) -> None:
        outcome = self._outcome
        outcome.verdict = "fail"
        outcome.reached_target = False
        outcome.message = f"{what}. If a lower --learning-rate does not mend that, run `nodeproof check`."

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a resumed run draws what an unbroken one would."""
        seed = int(np.random.SeedSequence([self._options.seed, step, self._group.rank]).generate_state(1)[0])
        self._group.device.seed(seed)

    def _micro_batches(self) -> list[list[Example]]:
        groups = (self._lanes[first : first + self._packs] for first in range(0, len(self._lanes), self._packs))
        try:
            return [[example for lane in group for example in lane.pack()] for group in groups]
        except InputError as error:
            if not self._latest:
                raise
            self._stop_for(error)
            return self._latest  # the other ranks are waiting in this step

    def _record(self, step: Step) -> float:
        outcome = self._outcome
        if outcome.verdict == "fail":
            return step.sequences
        outcome.steps += 1
        outcome.sequences += int(step.sequences)
        if outcome.first_loss is None:
            outcome.first_loss = self._sound_loss = step.loss
        outcome.last_loss = step.loss
        self._timed.sequences += step.sequences
        self._timed.tokens += step.tokens
        self._timed.operations += step.operations(self._shape)
        if not step.finite:
            self._fail(f"The loss or its gradient was not finite at step {outcome.steps}")
        elif step.halts:
            self._interrupt()
        if time.monotonic() - self._said >= _PROGRESS_SECONDS:
            self._said = time.monotonic()
            self._say(f"step {outcome.steps} of {self._options.steps}: loss {step.loss:.3f}")
        return step.sequences

    def _evaluate(self, log: MlperfLogWriter) -> None:
        outcome = self._outcome
        try:
            outcome.accuracy, self._evaluated = self._trainer.accuracy(self._evaluation_batches(self._eval_sequences))
        except _Abandoned:
            self._interrupt()
            return
        self._share_overlap()
        outcome.accuracy_held_out = self._data.held_out and not self._overlap.is_beyond_chance
        outcome.reached_target = outcome.accuracy_held_out and outcome.accuracy >= self._options.target
        log.accuracy(outcome.accuracy, outcome.sequences)
        self._say(f"step {outcome.steps}: masked-LM accuracy {outcome.accuracy:.4f}")

    def _evaluation_batches(self, wanted: int) -> Iterator[list[Example]]:
        """The ranks go in step, so that all leave at once. Some may have a batch more than others."""
        group = self._group
        examples = self._data.evaluation_share(wanted, group.rank, group.size)
        batches = batches_of(examples, self._packs * PACK_TOKENS)
        while True:
            batch = None
            try:
                batch = next(batches, None)
            except InputError as error:
                self._stop_for(error)
            busy, halts = group.count(batch is not None, self._cancel.is_set())
            if halts:
                raise _Abandoned
            if not busy:
                return
            if batch is not None:
                yield batch

    def _update_rates(self) -> None:
        timed = self._timed
        if not timed.sequences:
            return
        outcome = self._outcome
        device = self._group.device
        outcome.sequences_per_second = round(timed.sequences / timed.seconds, 2)
        outcome.tokens_per_second = round(timed.tokens / timed.seconds, 1)
        outcome.tflops_per_rank = float(f"{timed.operations / timed.seconds / self._group.size / 1e12:.4g}")
        outcome.share_of_peak = fitting.share_of_peak(device, outcome.tflops_per_rank, outcome.precision)
        outcome.share_of_bf16_peak = fitting.share_of_peak(device, outcome.tflops_per_rank, "bf16")

    def _keep_if_sound(self, finished: bool) -> None:
        """A step's loss speaks of the weights before its update, so those after it are tried once more."""
        outcome = self._outcome
        if outcome.verdict == "fail" or outcome.steps == self._sound_steps:
            return
        loss = self._trainer.trial_loss(self._latest[0])
        guessing = math.log(2 * self._shape.vocabulary)
        if any(self._group.count(not math.isfinite(loss))):
            self._fail(f"The loss or its gradient was not finite after step {outcome.steps}")
        elif loss <= max(guessing, self._sound_loss + _RUINOUS_RISE):
            self._sound_steps = outcome.steps
            self._sound_loss = min(self._sound_loss, loss)
            if self._options.keeps_weights:
                self._save()
                if not finished:
                    self._rate_checkpoint()
        elif finished:
            self._fail(f"The loss had risen from {self._sound_loss:.3f} to {loss:.3f} after step {outcome.steps}")
        else:  # a spike may pass
            self._say(f"step {outcome.steps}: not saved, since the loss has risen to {loss:.3f}")

    def _rate_checkpoint(self) -> None:
        """While the weights are still those in the file."""
        from nodeproof.train.checkpoint import RatedCheckpoint

        wanted = min(self._eval_sequences, _RATING_SEQUENCES)
        with suppress(_Abandoned):  # then no step follows, and so no save
            accuracy, sequences = self._trainer.accuracy(self._evaluation_batches(wanted))
            self._rated = RatedCheckpoint(
                name=self._checkpoint.path.name,
                steps=self._outcome.steps,
                accuracy=accuracy,
                measured_on=f"{sequences} of {self._data.evaluation_identity} {self._overlap.evaluation}",
            )

    def _setting(self) -> "RunIdentity":
        from nodeproof.train.checkpoint import RunIdentity

        return RunIdentity(
            model=self._shape, global_batch=self._global_batch, seed=self._options.seed, data=self._data.identity
        )

    def _save(self) -> None:
        from nodeproof.train.checkpoint import SavedState, save_checkpoint
        from nodeproof.train.earlier import keep_better

        outcome = self._outcome
        self._share_overlap()
        if self._rated and self._group.rank == 0:
            self._kept = keep_better(self._checkpoint.path, self._rated, self._kept)
            outcome.earlier_checkpoint = str(self._checkpoint.path.with_name(self._kept.name))
        places = self._group.gather([lane.place for lane in self._lanes], list[Place])
        state = SavedState(
            setting=self._setting(),
            steps=outcome.steps,
            sequences=outcome.sequences,
            places=[place for own in places for place in own],
            options=portable(self._options),
            interrupted=outcome.verdict == "incomplete",
            kept=self._kept,
            overlap=SavedOverlap(evaluation=self._overlap.evaluation, repeated=sorted(self._overlap.repeated)),
        )
        if self._group.rank == 0:
            save_checkpoint(self._checkpoint, self._trainer, state)
        outcome.checkpoint = str(self._checkpoint.path)

    def _restore(self) -> "SavedState":
        from nodeproof.train.checkpoint import load_checkpoint

        path = self._checkpoint.path
        state = load_checkpoint(path, self._trainer, self._setting())
        lacks_evaluation = state.interrupted and state.steps == self._options.steps
        if state.steps >= self._options.steps and not lacks_evaluation:
            raise InputError(f"has done {state.steps} steps already. Ask for more with --steps", path)
        self._say(f"Resuming {path} after step {state.steps}")
        self._outcome.steps = state.steps
        self._outcome.sequences = state.sequences
        self._outcome.checkpoint = str(path)
        self._kept = state.kept
        self._restore_overlap(state)
        return state
