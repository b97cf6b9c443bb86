"""One rank's whole run: set up, train, evaluate and save."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from nodeproof.errors import InputError
from nodeproof.train.inputs import choose_shape, open_data, prepare_files
from nodeproof.train.job import CHECKPOINT, TrainOptions, TrainResult
from nodeproof.train.log import Log, notice_for, open_log
from nodeproof.train.ranks import Interruptible, Team
from nodeproof.workloads.bert import fitting
from nodeproof.workloads.bert.examples import Example
from nodeproof.workloads.bert.packing import Lane, Place, batches_of
from nodeproof.workloads.bert.recipe import LEARNING_RATES, Recipe
from nodeproof.workloads.bert.shape import PACK_SEQUENCES, PACK_TOKENS
from nodeproof.workloads.bert.trainer import Step, Trainer
from nodeproof.workloads.bert.weights import Weights

if TYPE_CHECKING:
    from nodeproof.train.checkpoint import Setting

Say = Callable[[str], None]
_PROGRESS_SECONDS = 5


def train(job: TrainOptions, team: Team, say: Say, interruptible: Interruptible, began: float) -> TrainResult:
    """`began` is the time of day at which the command started."""
    job = replace(job, out=team.broadcast(lambda: job.out))  # the default names a process
    try:
        job.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot be made a folder: {error.strerror}", job.out) from error
    try:
        run = _Run(job, team, say if team.rank == 0 else lambda _: None)
        log = open_log(job.out if team.rank == 0 else None)
        with interruptible() as cancel:
            return run.train(log, cancel, began)
    except torch.OutOfMemoryError as error:
        advice = "Halve --batch and double --accumulation, or choose a smaller --size"
        raise InputError(f"the GPU has too little free memory. {advice}") from error


def evaluation_interval(global_batch: int) -> int:
    """In sequences, by MLPerf's rule."""
    return int(0.05 * (230.23 * global_batch + 3e6) / 25_000) * 25_000


class _Run:
    def __init__(self, job: TrainOptions, team: Team, say: Say) -> None:
        self._job, self._team, self._say, device = job, team, say, team.device
        self._checkpoint = job.out / CHECKPOINT
        if not device.is_gpu:
            say("torch sees no GPU, so this runs on the CPU.")
        size = job.size or fitting.default_size(device)
        files = team.broadcast(lambda: prepare_files(job, size, say))
        self._shape = shape = choose_shape(job, size, files)
        self._data = open_data(job, files, shape)
        precision = fitting.choose_precision(device, shape, job.precision)
        batch = job.batch or min(team.gather(fitting.default_batch(device, shape, precision)))
        self._packs = batch // PACK_SEQUENCES
        self._global_batch = batch * job.accumulation * team.size
        self._recipe = Recipe(
            learning_rate=job.learning_rate or LEARNING_RATES["large" if job.pretrained else size],
            steps=job.steps,
            warmup_steps=job.warmup_steps,
            betas=job.betas,
            weight_decay=job.weight_decay,
            dropout=job.dropout,
        )
        self._outcome = TrainResult(
            parameters=shape.parameters,
            precision=precision,
            device=device.name,
            ranks=team.size,
            batch=batch,
            data=self._data.description,
            accuracy_held_out=self._data.held_out,
            notice=notice_for(job),
            log="",
            shards=str(files.shards) if job.text else None,
        )
        weights = Weights(shape, device.torch)
        if team.rank == 0:
            weights.randomise(job.seed)
            if files.pretrained and not job.resume:
                from nodeproof.train.pretrained import load_weights

                if absent := load_weights(files.pretrained, weights):
                    say(f"{job.pretrained} lacks {len(absent)} tensors of the heads, which start from random values.")
        team.all_reduce_sum(weights.values)  # the other ranks hold zeros
        self._trainer = Trainer(
            weights, self._recipe, precision, self._packs * PACK_TOKENS, all_reduce_sum=team.all_reduce_sum
        )
        lanes, own = self._global_batch // PACK_SEQUENCES, self._packs * job.accumulation
        places = self._restore() if job.resume else [Place() for _ in range(lanes)]
        indices = range(team.rank * own, (team.rank + 1) * own)
        self._lanes = [Lane(self._data.training, index, lanes, places[index]) for index in indices]
        self._evaluated, self._said = 0, 0.0
        self._timed, self._timed_seconds = np.zeros(3), 0.0  # sequences, tokens and operations

    def train(self, log: Log, cancel: threading.Event, began: float) -> TrainResult:
        job, outcome = self._job, self._outcome
        outcome.log, resumed_at = str(log.path), outcome.sequences
        log.start(job, self._recipe, outcome, began)
        interval = job.eval_every or evaluation_interval(self._global_batch)
        finished = False
        while not finished:
            due = (outcome.sequences // interval + 1) * interval
            warm = outcome.first_loss is not None
            last_step = job.steps if warm else outcome.steps + 1
            if job.save_every:
                last_step = min(last_step, (outcome.steps // job.save_every + 1) * job.save_every)
            self._stretch(last_step, due, cancel)
            if not warm:
                outcome.startup_seconds = round(time.time() - began, 2)
                self._rate()  # stands only if no other step follows
                self._timed, self._timed_seconds = np.zeros(3), 0.0
            finished = outcome.steps == job.steps or outcome.verdict != "pass"
            if outcome.verdict == "pass" and (finished or outcome.sequences >= due):
                self._evaluate(log)
                finished |= outcome.reached_target
            on_schedule = job.save_every and outcome.steps % job.save_every == 0
            if outcome.verdict != "fail" and (on_schedule or (finished and (job.save_every or job.resume))):
                self._save()
        log.stop(outcome.sequences - resumed_at, self._evaluated, outcome.reached_target)
        self._rate()
        return outcome

    def _stretch(self, last_step: int, due: int, cancel: threading.Event) -> None:
        """Train up to a step, or until `due` sequences. Each step is queued while the one before it runs."""
        outcome, start = self._outcome, time.perf_counter()
        pending, latest = None, 0.0
        for step in range(outcome.steps, last_step):
            self._seed_dropout(step)
            queued = self._trainer.step(self._micro_batches(), halt=cancel.is_set())
            if pending:
                latest = self._record(pending())
            pending = queued
            if not latest or outcome.sequences + 2 * latest >= due:  # it may be the last, so wait and see
                latest, pending = self._record(queued()), None
            if outcome.sequences >= due or outcome.verdict != "pass":
                break
        if pending:
            self._record(pending())
        self._timed_seconds += time.perf_counter() - start

    def _seed_dropout(self, step: int) -> None:
        """From the step, so that a resumed run draws what an unbroken one would."""
        seed = int(np.random.SeedSequence([self._job.seed, step, self._team.rank]).generate_state(1)[0])
        self._team.device.seed(seed)

    def _micro_batches(self) -> list[list[Example]]:
        groups = (self._lanes[first : first + self._packs] for first in range(0, len(self._lanes), self._packs))
        return [[example for lane in group for example in lane.pack()] for group in groups]

    def _record(self, step: Step) -> float:
        outcome = self._outcome
        if outcome.verdict == "fail":
            return step.sequences
        outcome.steps, outcome.sequences = outcome.steps + 1, outcome.sequences + int(step.sequences)
        outcome.first_loss = step.loss if outcome.first_loss is None else outcome.first_loss
        outcome.last_loss = step.loss
        self._timed += (step.sequences, step.tokens, step.operations(self._shape))
        if not step.finite:
            outcome.verdict = "fail"
            outcome.message = (
                f"The loss or its gradient was not finite at step {outcome.steps}. "
                "If a lower --learning-rate does not mend that, run `nodeproof check`."
            )
        elif step.halts and outcome.steps < self._job.steps:
            outcome.verdict, outcome.message = "incomplete", f"Interrupted after step {outcome.steps}."
        if time.monotonic() - self._said >= _PROGRESS_SECONDS:
            self._said = time.monotonic()
            self._say(f"step {outcome.steps} of {self._job.steps}: loss {step.loss:.3f}")
        return step.sequences

    def _evaluate(self, log: Log) -> None:
        team, outcome = self._team, self._outcome
        wanted = self._job.eval_sequences or (256 if outcome.precision == "fp32" else 10_000)
        examples = self._data.evaluation_share(wanted, team.rank, team.size)
        outcome.accuracy, self._evaluated = self._trainer.accuracy(batches_of(examples, self._packs * PACK_TOKENS))
        outcome.reached_target = outcome.accuracy >= self._job.target
        log.accuracy(outcome.accuracy, outcome.sequences)
        self._say(f"step {outcome.steps}: masked-LM accuracy {outcome.accuracy:.4f}")

    def _rate(self) -> None:
        if not self._timed_seconds:
            return
        outcome, device = self._outcome, self._team.device
        sequences, tokens, operations = (self._timed / self._timed_seconds).tolist()
        outcome.sequences_per_second, outcome.tokens_per_second = round(sequences, 2), round(tokens, 1)
        outcome.tflops_per_rank = float(f"{operations / self._team.size / 1e12:.4g}")
        outcome.share_of_peak = fitting.share_of_peak(device, outcome.tflops_per_rank, outcome.precision)
        outcome.share_of_bf16_peak = fitting.share_of_peak(device, outcome.tflops_per_rank, "bf16")

    def _setting(self) -> "Setting":
        from nodeproof.train.checkpoint import Setting

        return Setting(
            model=self._shape, global_batch=self._global_batch, seed=self._job.seed, data=self._data.identity
        )

    def _save(self) -> None:
        from nodeproof.train.checkpoint import State, save_checkpoint

        outcome = self._outcome
        places = [place for own in self._team.gather([lane.place for lane in self._lanes]) for place in own]
        state = State(setting=self._setting(), steps=outcome.steps, sequences=outcome.sequences, places=places)
        self._team.broadcast(lambda: save_checkpoint(self._checkpoint, self._trainer, state))
        outcome.checkpoint = str(self._checkpoint)

    def _restore(self) -> list[Place]:
        from nodeproof.train.checkpoint import load_checkpoint

        state = load_checkpoint(self._checkpoint, self._trainer, self._setting())
        if state.steps >= self._job.steps:
            raise InputError(f"has done {state.steps} steps already. Ask for more with --steps", self._checkpoint)
        self._outcome.steps, self._outcome.sequences = state.steps, state.sequences
        return state.places
