"""Plug-in checks, installed as another package would install them."""

from helpers.commandline import first_on_path

_MODULE = """\
import ctypes, dataclasses, os, sys, time
from nodeproof.checks.spec import Check, Metric

@dataclasses.dataclass
class Settings:
    count: int = 1

def run(context, settings):
    {body}

fields = dict(name="site.{name}", summary="x", run=run, settings=Settings, scope="host", needs_torch=False)
fields["metrics"] = (Metric("w", "GB/s"),)
{top}
CHECK = Check(**fields)
"""
MEASURES = "context.measure('w', [settings.count], verified=True)"


def install_plugin(folder, name, *, top="", body=MEASURES):
    """The check site.NAME, whose module runs `top`. Gives the variables under which it is found."""
    (folder / f"site_{name}.py").write_text(_MODULE.format(name=name, top=top, body=body))
    metadata = folder / f"site_{name}-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: site-{name}\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[nodeproof.checks]\n{name} = site_{name}:CHECK\n")
    return first_on_path(folder)
