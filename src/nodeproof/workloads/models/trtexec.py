"""Find TensorRT's trtexec, and read what it prints and exports."""

import json
import os
import re
import shutil
from pathlib import Path

from nodeproof.errors import CannotTest, InputError
from nodeproof.support.files import GIB, read_text

REPORTED_TIMES = ("gpu_time", "gpu_time_p99", "host_time", "host_time_p99")
_FOLDERS = ("/usr/src/tensorrt/bin", "/opt/tensorrt/bin")  # where NVIDIA's packages and images put it
_STAMP = re.compile(r"^(\[[^\]]*\] *)+")
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# TensorRT 7 prints a heading and then a figure on each line. Later versions print a heading and its figures on one.
_HEADINGS = {
    "host latency": "host",
    "latency": "host",
    "end-to-end host latency": "end_to_end",
    "gpu compute": "gpu",
    "gpu compute time": "gpu",
}
_FIGURE = re.compile(
    rf"(?P<name>mean|median|percentile)(?:\((?P<rank>{_NUMBER})%\))?(?::| =) (?P<value>{_NUMBER}) ms"
    rf"(?: at (?P<at>{_NUMBER})%)?(?: \(end to end (?P<whole>{_NUMBER}) ms)?"
)


def find_trtexec(given: str) -> str:
    folders = os.pathsep.join([os.environ.get("PATH", os.defpath), *_FOLDERS])
    if found := shutil.which(str(Path(given).expanduser()) if given else "trtexec", path=folders):
        return found
    raise CannotTest(f"{given or 'trtexec'} was not found. Install TensorRT, or give its path as the setting `trtexec`")


def read_times(log: str) -> dict[str, float]:
    """Milliseconds by names such as gpu_time, gpu_time_mean and host_time_p99. The bare name is the median."""
    times: dict[str, float] = {}
    errors = []
    failed = False
    clock = None  # of the heading that the figures stand under
    for line in log.splitlines():
        text = _STAMP.sub("", line.strip())
        failed |= text.startswith("&&&& FAILED")
        if "[E]" in line or text.startswith("&&&& FAILED"):
            errors.append(text)
        if not _FIGURE.match(text) and not text.startswith(("min: ", "max: ")):
            clock = _HEADINGS.get(text.partition(":")[0].lower())
        if clock:
            times |= _figures_in(text, clock)
    if failed or not (times.get("gpu_time") and times.get("host_time")):
        raise CannotTest(f"trtexec failed: {errors[0]}" if errors else "trtexec printed no times")
    return times


def _figures_in(text: str, clock: str) -> dict[str, float]:
    times = {}
    for figure in _FIGURE.finditer(text):
        rank = figure["rank"] or figure["at"]
        if figure["name"] == "percentile" and not rank:  # the line was cut short
            continue
        ending = {"median": "", "mean": "_mean"}.get(figure["name"], f"_p{rank}")
        times[f"{clock}_time{ending}"] = float(figure["value"])
        if figure["whole"]:
            times[f"end_to_end_time{ending}"] = float(figure["whole"])
    return times


def read_output(path: Path) -> list[float]:
    """The values of the only output in a file from --exportOutput."""
    try:
        # trtexec writes these as C++ does, which is not JSON.
        text = re.sub(r"-?\b(nan|inf)\b", "NaN", read_text(path, GIB))
        (output,) = json.loads(text)
        return [float(value) for value in output["values"]]
    except (InputError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise CannotTest(f"the output that trtexec exported cannot be read: {error}") from error
