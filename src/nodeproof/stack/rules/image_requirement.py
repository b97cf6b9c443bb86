"""The language of NVIDIA_REQUIRE_CUDA, in which an image tells the container runtime what it needs."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from nodeproof.catalog.cuda import find_toolkit
from nodeproof.catalog.dotted import Dotted

_TERM = re.compile(r"(cuda|driver|arch|brand)(<=|>=|!=|=|<|>)(.+)")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class MalformedRequirement(Exception):
    """The container runtime would stop at this term."""


@cache
def published_requirement(cuda: Dotted) -> str:
    """NVIDIA_REQUIRE_CUDA of an nvidia/cuda image, rebuilt from the tables."""
    toolkit = find_toolkit(cuda)
    alternatives = [f"cuda>={cuda}"]
    if toolkit and toolkit.image_branches:
        brands = ["tesla"]
        if cuda >= (11, 5):
            brands += ["nvidia", "nvidiartx", "quadro", "quadrortx", "unknown"]
        if toolkit.image_admits_geforce:
            brands += ["geforce", "titan"]
        for branch in toolkit.image_branches:
            alternatives += [f"brand={brand},driver>={branch},driver<{branch + 1}" for brand in brands]
    return " ".join(alternatives)


def satisfies(requirement: str, numbers: dict[str, Dotted], brand: str) -> bool:
    """Alternatives are split by spaces, and their terms by commas. Like the runtime, this stops as early as it can."""
    alternatives = _alternatives(requirement)
    if not alternatives:
        return True
    values = {key: _padded(number) for key, number in numbers.items()} | {"brand": brand}
    return any(all(_holds(term, values) for term in terms) for terms in alternatives)


@cache
def _alternatives(requirement: str) -> list[list[str]]:
    alternatives = []
    for alternative in requirement.lower().split():
        if terms := [term for term in alternative.split(",") if term]:
            alternatives.append(terms)
    return alternatives


def _padded(number: Dotted) -> tuple[int, ...]:
    return (*number, 0, 0, 0, 0)[:5]


@cache
def _parse_term(term: str) -> tuple[str, str, object]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise MalformedRequirement(term)
    key, comparison, value = match.groups()
    if key == "brand":
        if comparison not in ("=", "!="):
            raise MalformedRequirement(term)
        return key, comparison, value
    number = Dotted.find(value)
    if number is None or str(number) != value:
        raise MalformedRequirement(term)
    return key, comparison, _padded(number)


def _holds(term: str, values: Mapping[str, object]) -> bool:
    key, comparison, value = _parse_term(term)
    return _OPERATORS[comparison](values[key], value)
