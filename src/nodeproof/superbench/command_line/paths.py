"""The files and the folder that a command's flags name."""

from argparse import Namespace
from datetime import datetime
from pathlib import Path

from nodeproof.support import writing


def output_folder(flags: Namespace) -> Path:
    """The default one is made here, so that two commands in one second do not share it."""
    if flags.output_dir:
        return Path(flags.output_dir).expanduser()
    return writing.new_folder(Path(f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}"))


def input_files(flags: Namespace) -> list[Path]:
    return [value.expanduser() for value in vars(flags).values() if isinstance(value, Path)]
