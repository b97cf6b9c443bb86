"""Turn plain text into shards of masked sentence pairs."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nodeproof.errors import InputError
from nodeproof.support.files import GIB, MIB, looks_binary, open_text, read_lines, unwritable
from nodeproof.support.writing import create, rename_new
from nodeproof.train.folder import PARTIAL_SHARDS
from nodeproof.train.shards import write_shard
from nodeproof.train.vocabulary import FILE_NAME, learn_vocabulary, tokeniser
from nodeproof.workloads.bert.examples import Example, Integers, Vocabulary, masked_example
from nodeproof.workloads.bert.shape import MAX_LENGTH

EVAL_FOLDER = "eval"
_PASSAGE_CHARACTERS = 16_000
_SHARD_PASSAGES = 400  # which bounds memory
_LEARNING_PASSAGES = 5_000
_HELD_OUT_EVERY = 20
_MASKINGS = 10
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n\s*\n")
# A long line is cut at a space where it has one. An empty line is a piece too.
_LINE_PIECE = re.compile(rf".{{1,{_PASSAGE_CHARACTERS}}}(?:\s|$)|.{{{_PASSAGE_CHARACTERS}}}|^$")


class _Passage(NamedTuple):
    tokens: Integers
    sentence_ends: Integers


def make_shards(path: Path, out: Path, tokens: list[str] | None, learn_size: int, seed: int) -> Path:
    """A folder in `out` with shards, their vocabulary and held-out shards. It is reused while nothing changes."""
    try:
        files = _text_files(path, out)
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", error.filename or path) from error
    folder = out / f"shards-{hashlib.sha256(ascii((stamps, tokens or learn_size, seed)).encode()).hexdigest()[:8]}"
    if folder.is_dir():
        return folder
    tokens = tokens or learn_vocabulary(islice(_passages(files), _LEARNING_PASSAGES), learn_size)
    try:
        with tempfile.TemporaryDirectory(prefix=PARTIAL_SHARDS, dir=out) as scratch:
            partial = Path(scratch) / "shards"
            partial.mkdir()
            create(partial / FILE_NAME, "".join(f"{token}\n" for token in tokens).encode())
            if not _write_shards(partial, _passages(files), tokens, np.random.default_rng(seed)):
                raise InputError("holds no text to train on", path)
            rename_new(partial, folder)
    except OSError as error:
        raise unwritable(out, error) from error
    return folder


def _text_files(path: Path, out: Path) -> list[Path]:
    """Hidden and binary files in a folder are passed over, and so is our own output."""
    if not path.is_dir():
        if path.exists() and not path.is_file():
            raise InputError("must be a file or a folder, since the text is read twice", path)
        if _is_binary(path):
            raise InputError("is not plain text", path)
        return [path]
    if path.resolve() == out.resolve():
        raise InputError("--out must not be the folder of the text", path)
    files = sorted(file for file in _walk(path, skip=out.resolve()) if file.is_file() and not _is_binary(file))
    if not files:
        raise InputError("holds no text files", path)
    return files


def _walk(path: Path, skip: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(path, onerror=_raise):
        folders[:] = [name for name in folders if not name.startswith(".") and Path(folder, name).resolve() != skip]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _raise(error: OSError) -> None:
    raise error


def _is_binary(path: Path) -> bool:
    with open_text(path) as file:
        return looks_binary(file.read(4096))


def _passages(files: list[Path]) -> Iterator[str]:
    """Stretches of one file each. A sentence pair never spans two."""
    for file in files:
        lines: list[str] = []
        size = 0
        for line in read_lines(file, line_limit=64 * MIB, size_limit=1024 * GIB, strict=True):
            for piece in _LINE_PIECE.findall(line):
                lines.append(piece)
                size += len(piece) + 1
                if size >= _PASSAGE_CHARACTERS:
                    yield "\n".join(lines)
                    lines = []
                    size = 0
        yield "\n".join(lines)


def _tokenise(texts: Iterable[str], encoder: Any) -> Iterator[_Passage]:
    for text in texts:
        sentences = [encoding.ids for encoding in encoder.encode_batch_fast(_SENTENCE_END.split(text))]
        tokens = np.array([token for sentence in sentences for token in sentence], np.int32)
        if len(tokens) > 1:
            yield _Passage(tokens, np.unique(np.cumsum([len(sentence) for sentence in sentences])))


def _write_shards(folder: Path, texts: Iterable[str], tokens: list[str], random: np.random.Generator) -> int:
    start, separator, mask = map(tokens.index, ("[CLS]", "[SEP]", "[MASK]"))
    vocabulary = Vocabulary(size=len(tokens), start=start, separator=separator, mask=mask)
    passages = _tokenise(texts, tokeniser(tokens))
    written = 0
    while pool := list(islice(passages, _SHARD_PASSAGES)):
        held_out = pool[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY]
        del pool[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY]
        for place, part in ((folder, pool), (folder / EVAL_FOLDER, held_out)):
            if examples := [example for _ in range(_MASKINGS) for example in _pairs(part, vocabulary, random)]:
                place.mkdir(exist_ok=True)
                shuffled = [examples[index] for index in random.permutation(len(examples))]
                write_shard(place / f"part_{written:05}.hdf5", shuffled, len(tokens))
        written += 1
    return written


def _pairs(passages: list[_Passage], vocabulary: Vocabulary, random: np.random.Generator) -> Iterator[Example]:
    """One in ten is short. In half, the second segment comes from another passage."""
    for index, (tokens, sentence_ends) in enumerate(passages):
        start = 0
        while len(tokens) - start > 1:
            room = MAX_LENGTH - 3 if random.random() >= 0.1 else int(random.integers(2, MAX_LENGTH - 2))
            end = min(start + room, len(tokens))
            breaks = sentence_ends[(sentence_ends > start) & (sentence_ends < end)]
            split = int(breaks[random.integers(len(breaks))] if len(breaks) else random.integers(start + 1, end))
            second = tokens[split:end]
            if random_next := len(passages) > 1 and random.random() < 0.5:
                other = passages[(index + random.integers(1, len(passages))) % len(passages)]
                # It starts at a sentence and is as long as the true one, so that its form gives nothing away.
                starts = np.append(0, other.sentence_ends[other.sentence_ends <= len(other.tokens) - len(second)])
                second = other.tokens[starts[random.integers(len(starts))] :][: len(second)]
            yield masked_example(tokens[start:split], second, random_next, vocabulary, random)
            start = split if random_next else end
