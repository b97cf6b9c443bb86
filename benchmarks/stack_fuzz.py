"""Coverage-guided fuzzing of the fatbin reader. It may refuse an input, but never crash, hang or grow.

pip install atheris
python benchmarks/stack_fuzz.py -max_total_time=60 [FOLDER OF FURTHER SEEDS, SUCH AS NVCC'S OUTPUT]
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

with atheris.instrument_imports(include=["nodeproof.stack.fatbin", "nodeproof.stack.targets"]):
    from nodeproof.stack import fatbin as reader

from helpers.stacks import fatbin, library

from nodeproof.stack.model import Origin
from nodeproof.stack.read.binaries import code_of

reader._CHUNK = 128  # so that small inputs cross from one read to the next
SEEDS = [
    fatbin("sm_90a", "compute_80@8.4"),
    library(fatbin("sm_75", kernels=False), b"libcudart.so.11.0\0", fatbin("sm_100f", "sm_120")),
    library(b"-arch sm_90a Cuda compilation tools, release 13.0").replace(b"\x03\x00\x3e", b"\x03\x00\xbe"),
]


def read_one(data: bytes) -> None:
    with contextlib.suppress(reader.DamagedBinary):
        scan = reader.scan_binary(io.BytesIO(data), len(data))
        assert scan.containers.total() <= len(data) // 64
        code_of({"fuzzed": scan}, "fuzzed", Origin("fuzzed"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus, "-timeout=5", "-rss_limit_mb=500", "-max_len=8192", *sys.argv[1:]], read_one
        )
        atheris.Fuzz()
