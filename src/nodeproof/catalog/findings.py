"""What each finding code means."""

from importlib.resources import files

import msgspec


def findings_by_topic() -> dict[str, dict[str, str]]:
    """Under each topic, the meaning of each code."""
    document = files("nodeproof.catalog").joinpath("findings.toml").read_bytes()
    return msgspec.toml.decode(document, type=dict[str, dict[str, str]])
