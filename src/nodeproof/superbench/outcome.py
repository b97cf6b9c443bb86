"""The exit status of the commands that start work."""

from dataclasses import dataclass

from nodeproof.superbench.codes import ReturnCode
from nodeproof.support.faults_seen import FAULT_SEEN

FAULT = 1
BAD_INPUT = 2
INCOMPLETE = 3
# The benchmark ran, and went wrong. Every other code says that it could not be run, or not be read.
_FAULTS = (ReturnCode.BAD_RESULT, ReturnCode.DISTRIBUTED_SETUP, ReturnCode.EXECUTION, ReturnCode.TIMEOUT)


@dataclass
class Outcome:
    faulty: bool = False
    incomplete: bool = False

    @property
    def status(self) -> int:
        if self.faulty:
            return FAULT
        return INCOMPLETE if self.incomplete else 0

    def count(self, code: int, *, cut_short: bool = False) -> None:
        """With `cut_short`, the user or a lost connection ended the work, so a time-out is not the node's."""
        if code in _FAULTS and not (cut_short and code == ReturnCode.TIMEOUT):
            self.faulty = True
            FAULT_SEEN.set()  # a later error, such as a full disk, must not hide it
        elif code:
            self.incomplete = True
