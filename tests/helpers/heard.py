"""What a check that runs in this process reports."""

from dataclasses import dataclass, field

import msgspec

from nodeproof.judge.observations import finding_of


@dataclass
class Heard:
    measurements: list = field(default_factory=list)
    findings: list = field(default_factory=list)
    evidence: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    facts: dict = field(default_factory=dict)

    def __call__(self, kind, content):
        msgspec.json.encode(content)  # as on its way to the supervisor
        if kind == "fact":
            self.facts.update(content)
        elif kind == "observation":
            self.findings.append(finding_of(content))
        elif kind == "measurement":
            self.measurements.append(content)
        elif kind == "evidence":
            self.evidence.append(content)
        else:
            self.steps.append(content)

    @property
    def codes(self):
        return [finding.code for finding in self.findings]

    def value(self, metric):
        (found,) = [m.value for m in self.measurements if m.metric == metric]
        return found
