"""WordPiece vocabularies: one token a line, as in BERT's vocab.txt."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nodeproof.errors import InputError
from nodeproof.support.files import MIB, read_lines

FILE_NAME = "vocab.txt"
_NEEDED = ("[UNK]", "[CLS]", "[SEP]", "[MASK]")
_MAX_TOKENS = 1_000_000


def read_vocabulary(path: Path) -> list[str]:
    tokens = [line.strip(" \t") for line in read_lines(path, line_limit=MIB, size_limit=32 * MIB)]
    while tokens and not tokens[-1]:
        tokens.pop()
    if absent := [token for token in _NEEDED if token not in tokens]:
        raise InputError(f"is not a WordPiece vocabulary with one token a line: it lacks {', '.join(absent)}", path)
    if len(tokens) > _MAX_TOKENS:
        raise InputError(f"has more than the limit of {_MAX_TOKENS:,} tokens", path)
    return tokens


def tokeniser(tokens: list[str]) -> Any:
    """It lower-cases unless the vocabulary has capitals. "[MASK]" in a user's text stays ordinary text."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    cased = any(token.isascii() and token != token.lower() and not token.startswith("[") for token in tokens)
    made = Tokenizer(models.WordPiece({token: number for number, token in enumerate(tokens)}, unk_token="[UNK]"))
    made.normalizer = normalizers.BertNormalizer(lowercase=not cased)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return made


def learn_vocabulary(texts: Iterable[str], size: int) -> list[str]:
    """[PAD] comes first, since a shard cannot have token 0 as a label."""
    from tokenizers.trainers import WordPieceTrainer

    learner, special = tokeniser(["[UNK]"]), ["[PAD]", *_NEEDED]
    trainer = WordPieceTrainer(vocab_size=size, min_frequency=2, limit_alphabet=size // 4, show_progress=False)
    learner.train_from_iterator(texts, trainer)
    numbers = learner.get_vocab()
    return [*special, *sorted(numbers, key=numbers.get)][:size]
