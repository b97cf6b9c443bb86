"""What SuperBench's return codes mean, in our words."""

from typing import Literal

Failure = Literal[
    "timed-out",
    "not-set-up",  # the benchmark could not start, which need not be the node's fault
    "failed",
]

WRONG_ANSWER = 3  # an invalid result: from `nodeproof sb`, one that failed its verification
_FAILURES: dict[float, Failure] = {
    1: "not-set-up",  # an invalid argument
    2: "not-set-up",  # an invalid type of benchmark
    10: "not-set-up",  # no supported precision
    30: "not-set-up",  # no binary was named
    31: "not-set-up",  # the binary does not exist
    34: "not-set-up",  # an unsupported architecture
    124: "timed-out",
}


def failure_of(return_code: float) -> Failure:
    return _FAILURES.get(return_code, "failed")
