"""The image files that a loader reads: the user's own, or generated JPEGs."""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from nodeproof.errors import CannotTest
from nodeproof.support.text import printable

MAX_FILES = 200_000
_ENDINGS = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
_WIDTH, _HEIGHT = 500, 375  # ImageNet's commonest size
_GENERATED = 128


def generate(folder: Path, threads: int) -> list[str]:
    """Smooth colours under grain, which makes files of about 100 kB that cost as much to decode as photographs."""

    def write(number: int) -> str:
        random = np.random.default_rng(number)
        path = folder / f"{number}.jpg"
        colours = Image.fromarray(random.integers(32, 224, (9, 12, 3), np.uint8))
        smooth = np.asarray(colours.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))
        grain = random.integers(-24, 25, (_HEIGHT, _WIDTH, 1), np.int16)
        Image.fromarray((smooth + grain).astype(np.uint8)).save(path, quality=90)
        return str(path)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(write, range(_GENERATED)))


def find_images(folder: Path) -> list[str]:
    """At any depth, through links. Hidden files are not images, whatever their names end in."""
    if not folder.is_dir():
        raise CannotTest(f"{folder} is not a folder")
    if not (files := list(itertools.islice(_walk(folder.absolute()), MAX_FILES))):
        raise CannotTest(f"{folder} holds no readable file that ends in {', '.join(_ENDINGS)}")
    return files


def _walk(folder: Path) -> Iterator[str]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(_ENDINGS) and not name.startswith("."):
                yield f"{parent}/{name}"


def decode(path: str) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def why_corrupt(path: str) -> str | None:
    try:
        decode(path)
    except UnidentifiedImageError:
        return "it is not an image"
    except Exception as error:  # Pillow's decoders raise many kinds
        return getattr(error, "strerror", None) or str(error) or type(error).__name__
    return None


def is_colour_jpeg(path: str) -> bool:
    if why_corrupt(path):
        return False
    with Image.open(path) as image:
        return (image.format, image.mode) == ("JPEG", "RGB")


def find_corrupt(files: Sequence[str], threads: int, seconds: float) -> tuple[int, dict[str, str]]:
    """Decode files from the first on. Gives how many there was time for, and the reason for each that failed."""
    corrupt = {}

    def check(number: int) -> None:
        if reason := why_corrupt(files[number]):
            corrupt[files[number]] = reason

    return _share_out(check, len(files), threads, seconds), corrupt


def require_a_sound_one(checked: int, corrupt: dict[str, str]) -> None:
    if len(corrupt) >= checked:
        examples = (f": {path} ({why})" for path, why in corrupt.items())
        raise CannotTest(printable(f"none of the images can be decoded{next(examples, '')}"))


def storage_rate(files: Sequence[str], threads: int, seconds: float) -> float:
    """Files read in a second, undecoded. It starts from the end, which the loader has not brought into the cache."""

    def read(number: int) -> None:
        try:
            Path(files[-1 - number % len(files)]).read_bytes()
        except OSError:
            return  # the search for corrupt files names it

    start = time.perf_counter()
    return _share_out(read, 1 << 62, threads, seconds) / (time.perf_counter() - start)


def _share_out(task: Callable[[int], None], count: int, threads: int, seconds: float) -> int:
    """Do tasks 0, 1, 2... until `count` are done or the time is up. Gives how many were done."""
    numbers = itertools.count()
    end = time.monotonic() + seconds

    def work(_: int) -> int:
        done = 0
        while (number := next(numbers)) < count:
            task(number)
            done += 1
            if time.monotonic() >= end:
                break
        return done

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)))
