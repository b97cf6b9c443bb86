"""What a check that runs in this process reports."""

from dataclasses import dataclass, field

from nodeproof.judge.observations import finding_of
from nodeproof.records.messages import CheckMessage, FactRecorded, Measured, Observed, StepStarted, decode, encode


@dataclass
class Heard:
    measurements: list = field(default_factory=list)
    findings: list = field(default_factory=list)
    evidence: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    facts: dict = field(default_factory=dict)

    def __call__(self, message):
        decode(encode(message), CheckMessage)  # as on its way to the supervisor
        match message:
            case FactRecorded(name, value):
                self.facts[name] = value
            case Observed(observation, evidence):
                self.findings.append(finding_of(observation))
                if evidence is not None:
                    self.evidence.append(evidence)
            case Measured(measurement):
                self.measurements.append(measurement)
            case StepStarted(text):
                self.steps.append(text)
            case _:
                raise AssertionError(message)

    @property
    def codes(self):
        return [finding.code for finding in self.findings]

    def value(self, metric):
        (found,) = [m.value for m in self.measurements if m.metric == metric]
        return found
