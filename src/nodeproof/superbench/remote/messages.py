"""What `sb run` and its jobs on the nodes say to each other."""

from dataclasses import dataclass, field

from nodeproof.records.messages import Listening, Message
from nodeproof.superbench.benchmarks.context import HostGroup
from nodeproof.superbench.config.environment import EnvironmentValues
from nodeproof.superbench.config.load import Entry, Mode, Variables
from nodeproof.superbench.local.results import BenchmarkRecord


@dataclass(frozen=True, kw_only=True)
class DescribeRequest:
    outward: bool  # other nodes will need its address
    with_info: bool


@dataclass(kw_only=True)
class Identity:
    hostname: str
    address: str = "127.0.0.1"
    interface: str = "lo"
    adapters: list[str] = field(default_factory=list)  # GUIDs


@dataclass(kw_only=True)
class LaunchRequest:
    config: str
    environment: EnvironmentValues = field(repr=False)  # what its references to the environment stand for
    entry: Entry
    mode: Mode
    group: HostGroup
    env: Variables
    raw_writes: bool


class HostDescribed(Message):
    identity: Identity
    system_info: bytes | None  # the content of sys_info.json


class RankRecords(Message):
    """All that a rank has recorded so far."""

    rank: int
    records: list[BenchmarkRecord]
    final: bool


class RankFile(Message):
    """One that belongs beside a rank's results.json."""

    rank: int
    name: str
    content: bytes


class LogWritten(Message):
    name: str
    content: bytes


class RanksFailed(Message):
    @property
    def ends_group(self) -> bool:
        return True


LaunchMessage = Listening | RankRecords | RankFile | LogWritten | RanksFailed
