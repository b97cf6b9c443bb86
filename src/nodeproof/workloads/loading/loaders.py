"""ResNet's training pipeline in two loaders: decode, crop at random, resize, mirror and normalise."""

import itertools
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torch.utils.dlpack import from_dlpack

from nodeproof.device.device import Device
from nodeproof.workloads.loading.images import decode, why_corrupt

MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)
PREFETCH = 2  # batches that each of DataLoader's workers keeps ready
_AREA = (0.1, 1.0)
_ASPECT = (0.8, 1.25)
Batches = Generator[Tensor, None, None]


@dataclass
class ImageSource:
    """Files that a loader reads in order, round and round."""

    files: Sequence[str]
    batch_size: int
    side: int
    workers: int
    device: Device
    corrupt: dict[str, str] = field(default_factory=dict)  # those that the loader has met, each with the reason


class DaliError(RuntimeError):
    """DALI stops at the first file that it cannot read."""


def torch_batches(source: ImageSource) -> Batches:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*worker processes")  # more workers than CPUs is a fair thing to measure
        loader = DataLoader(
            _Images(source),
            source.batch_size,
            sampler=_endless(len(source.files)),
            num_workers=source.workers,
            prefetch_factor=PREFETCH,
            pin_memory=source.device.is_gpu,
            multiprocessing_context="fork",
        )
        batches = iter(loader)
    for images, failures in batches:
        for path in {source.files[index] for index in failures.tolist() if index >= 0} - source.corrupt.keys():
            source.corrupt[path] = why_corrupt(path) or "it could not be read at first"
        yield images


class _Images(Dataset[tuple[Tensor, int]]):
    """An image and -1, or for a corrupt file a blank image and the file's index."""

    def __init__(self, source: ImageSource) -> None:
        from torchvision import transforms

        self._files = source.files
        self._side = source.side
        crop = transforms.RandomResizedCrop(source.side, _AREA, _ASPECT)
        steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize(MEAN, DEVIATION)]
        self._transform = transforms.Compose(steps)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        try:
            image = decode(self._files[index])
        except Exception:
            return torch.zeros(3, self._side, self._side), index
        return self._transform(image), -1


def _endless(count: int) -> Iterator[int]:
    return itertools.cycle(range(count))


def dali_batches(source: ImageSource) -> Batches:
    """On a GPU, nvJPEG decodes and the batch is already on the device."""
    from nvidia.dali import fn, types

    def graph(encoded: Any, decoder: str) -> Any:
        images = fn.decoders.image_random_crop(
            encoded, device=decoder, random_area=list(_AREA), random_aspect_ratio=list(_ASPECT), num_attempts=100
        )
        images = fn.resize(images, resize_x=source.side, resize_y=source.side, interp_type=types.INTERP_TRIANGULAR)
        return fn.crop_mirror_normalize(
            images,
            dtype=types.FLOAT,
            output_layout="CHW",
            mean=[255 * mean for mean in MEAN],
            std=[255 * deviation for deviation in DEVIATION],
            mirror=fn.random.coin_flip(),
        )

    for batch in _dali_outputs(source, source.batch_size, graph):
        images = from_dlpack(batch.as_tensor())
        yield images
        source.device.mark()()  # DALI takes its buffer back once we let go of it


def dali_pixels(source: ImageSource) -> list[NDArray[np.uint8]]:
    """Every file, decoded whole."""
    from nvidia.dali import fn

    def graph(encoded: Any, decoder: str) -> Any:
        return fn.decoders.image(encoded, device=decoder, adjust_orientation=False)  # as Pillow leaves it

    batch = next(_dali_outputs(source, len(source.files), graph)).as_cpu()
    return [np.array(batch[index]) for index in range(len(source.files))]


def _dali_outputs(source: ImageSource, batch_size: int, graph: Any) -> Iterator[Any]:
    from nvidia.dali import Pipeline, fn

    on_gpu = source.device.is_gpu
    pipeline = Pipeline(batch_size, source.workers, source.device.torch.index if on_gpu else None, exec_dynamic=True)
    with pipeline:
        encoded, _ = fn.readers.file(files=list(source.files), labels=[0] * len(source.files))
        pipeline.set_outputs(graph(encoded, "mixed" if on_gpu else "cpu"))
    try:
        pipeline.build()
        while True:
            yield pipeline.run()[0]
    except (RuntimeError, ValueError) as error:
        raise DaliError(" ".join(str(error).split())[:400]) from error
