"""SuperBench's return codes."""

from enum import IntEnum


class ReturnCode(IntEnum):
    """Those of SuperBench's return codes that occur here."""

    SUCCESS = 0
    BAD_ARGUMENT = 1
    BAD_RESULT = 3
    EXCEPTION = 4
    NO_PRECISION = 10
    DISTRIBUTED_SETUP = 13
    MODEL = 18
    PROGRAM_MISSING = 31
    EXECUTION = 32
    PARSING = 33
    UNSUPPORTED = 34
    NO_DEVICE = 35
    MPI_START = 36
    TIMEOUT = 124


class Failure(Exception):
    def __init__(self, code: ReturnCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code
