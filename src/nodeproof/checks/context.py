"""What a running check knows about its target, and how it reports."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, overload

from nodeproof.checks.injection import FaultInjector
from nodeproof.checks.spec import Check
from nodeproof.checks.timer import Timing
from nodeproof.errors import CannotTest, unknown_name
from nodeproof.records.evidence import Evidence
from nodeproof.records.facts import Fact, Value
from nodeproof.records.health import Snapshot
from nodeproof.records.inventory import Gpu, Inventory
from nodeproof.records.messages import CheckMessage, FactRecorded, Measured, Observed, StepStarted
from nodeproof.records.results import Measurement, Observation

if TYPE_CHECKING:
    from nodeproof.device.device import Device


@dataclass(kw_only=True)
class Context:
    check: Check[Any]
    emit: Callable[[CheckMessage], None]  # the supervisor keeps whatever arrives before a hang or a crash
    gpus: list[Gpu] = field(default_factory=list)  # that this process can use, in the order of their ordinals
    inventory: Inventory = field(default_factory=Inventory)
    before: Snapshot = field(default_factory=Snapshot)
    seed: int = 0  # the same for every GPU of a run
    origin: float = field(default_factory=time.monotonic)  # when the run began
    simulated: bool = False  # the CPU stands in for the GPUs
    saboteur: FaultInjector = field(default_factory=FaultInjector)  # where --inject takes hold
    observations: list[Observation] = field(default_factory=list)  # reported so far

    @property
    def gpu(self) -> Gpu:
        """The target of a check whose scope is one GPU."""
        return self.gpus[0]

    @property
    def gpu_index(self) -> int | None:
        return self.gpu.index if self.check.scope == "gpu" and self.gpus else None

    @cached_property
    def devices(self) -> list["Device"]:
        """One device for each GPU, or the CPU for a check without any."""
        from nodeproof.device.device import Device, open_gpu

        if not self.gpus:
            return [Device.cpu()]
        self.step("opening the GPU")
        return [Device.cpu() if self.simulated else open_gpu(ordinal) for ordinal in range(len(self.gpus))]

    @property
    def device(self) -> "Device":
        return self.devices[0]

    def now(self) -> float:
        return time.monotonic() - self.origin

    def step(self, text: str) -> None:
        """Name what happens next. It shows as progress, and in the finding if the check hangs there."""
        self.emit(StepStarted(text))

    @overload
    def fact(self, name: str, value: object) -> None: ...
    @overload
    def fact(self, name: Fact[Value], value: Value) -> None: ...
    def fact(self, name: str | Fact[Any], value: object) -> None:
        """Save something that is no measurement."""
        self.emit(FactRecorded(name.name if isinstance(name, Fact) else name, value))

    def measure(self, metric: str, values: Sequence[float], *, verified: bool, **labels: Any) -> None:
        """Report the median and spread of samples. `labels` are further fields of the Measurement."""
        if not values or not all(math.isfinite(value) for value in values):
            raise CannotTest(f"{metric} gave no usable sample")
        metrics = {declared.name: declared for declared in self.check.metrics}
        if metric not in metrics:
            raise CannotTest(f"it reported an {unknown_name('metric', metric, metrics)}")
        declared = metrics[metric]
        median = statistics.median(values)
        measurement = Measurement(
            metric=metric,
            value=float(f"{median:.6g}"),
            unit=declared.unit,
            better=declared.better,
            verified=verified,
            area=declared.area,
            role=declared.role,
            reference=declared.reference,
            spread=_spread(values, median),
            samples=len(values),
            **labels,
        )
        self.emit(Measured(measurement))

    def measure_rate(self, metric: str, work: float, timing: Timing, **labels: Any) -> None:
        """Report `work` for each second of a call: with TFLOP in a call, that is TFLOP/s."""
        self.measure_timed(metric, [work / seconds for seconds in timing.seconds], timing, **labels)

    def measure_timed(self, metric: str, values: Sequence[float], timing: Timing, **labels: Any) -> None:
        span = {"start": round(timing.start - self.origin, 3), "end": round(timing.end - self.origin, 3)}
        self.measure(metric, values, verified=timing.verified, **span, **labels)

    def observe(
        self, kind: Literal["fault", "not-run", "note"], code: str, message: str, action: str = "", **more: Any
    ) -> None:
        """Report what the check saw. `more` are further fields of the Observation."""
        fields: dict[str, Any] = {"gpu": self.gpu_index, "check": self.check.name, **more}
        self._report(Observation(kind, code, message, action, **fields))

    def wrong_answer(
        self, what: str, evidence: Evidence | None = None, *, code: str = "wrong-answer", **more: Any
    ) -> None:
        """Fail the target. `what` continues a sentence that begins with its name."""
        index = more.setdefault("gpu", self.gpu_index)
        more.setdefault("check", self.check.name)
        part = "The host" if index is None else f"GPU {index}"
        unit = "node" if index is None else "GPU"
        then = "run `nodeproof replay` on the evidence file" if evidence else "run the check again to confirm"
        observation = Observation(
            "fault", code, f"{part} {what}.", f"Take the {unit} out of service and {then}.", **more
        )
        self._report(observation, self._stamped(evidence, index) if evidence else None)

    def _report(self, observation: Observation, evidence: Evidence | None = None) -> None:
        self.observations.append(observation)
        self.emit(Observed(observation, evidence))

    def _stamped(self, evidence: Evidence, index: int | None) -> Evidence:
        """With where it was seen."""
        gpu = self.inventory.gpu(index)
        software = {"torch": self.inventory.torch, "driver": self.inventory.driver}
        return replace(
            evidence,
            check=self.check.name,
            node=self.inventory.hostname,
            device=gpu.name if gpu else self.inventory.cpu,
            device_uuid=gpu.uuid if gpu else None,
            gpu=index,
            injected=self.saboteur.armed,
            software={name: version for name, version in software.items() if version},
        )


def _spread(values: Sequence[float], median: float) -> float:
    """The interquartile range over the median."""
    if len(values) < 2 or not median:
        return 0.0
    low, _, high = statistics.quantiles(values, method="inclusive")
    return round(abs((high - low) / median), 5)
