"""A driver's answers in a file, from which a node's GPUs can be replayed on a machine that has none."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nodeproof.records.versioned import load_versioned
from nodeproof.support.files import MIB

REPLAY_VARIABLE = "NODEPROOF_NVML_REPLAY"
RECORDING_FORMAT = 1


@dataclass(kw_only=True)
class Recording:
    """Answers by query. An answer {"error": code, "message": text} is raised, and {"hangs": true} never comes."""

    format: int = RECORDING_FORMAT
    kind: str = "nvml-recording"
    answers: dict[str, Any] = field(default_factory=dict)


def load_recording(path: Path) -> Recording:
    return load_versioned(path, Recording, kind="nvml-recording", newest=RECORDING_FORMAT, limit=16 * MIB)


def replay_path() -> Path | None:
    """The recording that stands in for the GPUs, if the environment names one."""
    name = os.environ.get(REPLAY_VARIABLE)
    return Path(name) if name else None
