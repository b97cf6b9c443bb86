"""What a metric is: the hardware behind it, and how it is to be read."""

import re
from functools import lru_cache
from typing import Literal

Direction = Literal["higher", "lower"]

# The hardware that a figure depends on.
Area = Literal[
    "compute",  # a GPU's arithmetic, on problems that fill it
    "kernels",  # library kernels of any size
    "memory",  # a GPU's own
    "launch",
    "power",  # a check that measures it holds the GPU at full load
    "health",  # a GPU's own counters
    "host-link",
    "peer-link",
    "adapter",
    "collective",
    "small-message",
    "workload",
    "host",
    "disk",
    "network",
    "other",
]

# A speed and a latency are compared with their like. A counter counts events, a share lies between 0 and 1, and a
# reading is any other figure, such as a power or a high percentile.
Role = Literal["speed", "latency", "counter", "reading", "share"]
TIMED: tuple[Role, ...] = ("speed", "latency")

# Where an expected value comes from.
Basis = Literal[
    "typical",  # what healthy cards of the model reach
    "floor",  # the least that is acceptable
    "link",  # the rate of the link that it crossed
    "limit",  # a limit that the hardware is set to
    "siblings",  # the like parts of the node
    "peers",  # the like nodes of the fleet
    "earlier",  # an earlier run of the node
    "baseline",
    "mark",  # the user's own
]

LARGE_MESSAGE = 4 << 20  # below this, latency and not bandwidth sets the speed of a transfer
_SECOND = r"(?:[mnuµμ]?(?:s|secs?)|(?:milli|micro|nano)?seconds?|min|minutes?)"
_SPEED_UNIT = re.compile(rf".*(?:/\s*|\bper\s+){_SECOND}|[kmgtpe]?(?:flops|i?ops|bps|[fqr]ps)", re.IGNORECASE)
_TIME_UNIT = re.compile(rf"{_SECOND}(?:\s*(?:/|per\s).*)?", re.IGNORECASE)  # such as ms, or ms/step


@lru_cache(maxsize=256)
def role_of_unit(unit: str) -> Role:
    """The role of a metric that declares none."""
    if _SPEED_UNIT.fullmatch(unit.strip()):
        return "speed"
    if _TIME_UNIT.fullmatch(unit.strip()):
        return "latency"
    if unit == "count":
        return "counter"
    return "share" if unit == "share" else "reading"
