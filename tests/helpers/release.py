"""What release 0.1.0 documented and stored, and the ways to run it."""

import os

from helpers.commandline import FIXTURES, environment

RELEASE = FIXTURES / "release-0.1.0"


def install_check(folder, source):
    """Install a module's CHECK as another package would. Returns the environment in which it is found."""
    (folder / "site_fill.py").write_text(source)
    metadata = folder / "site_fill-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: site-fill\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[nodeproof.checks]\nfill = site_fill:CHECK\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), environment()["PYTHONPATH"]])}
