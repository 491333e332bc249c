"""Sets of time as lists of (start, stop), in order and apart."""

import math
from collections.abc import Iterable

import numpy as np

from wasn.dsp import Array

Span = tuple[float, float]
ALWAYS: Span = (-math.inf, math.inf)


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        elif start < stop:
            merged.append((start, stop))
    return merged


def complement(spans: Iterable[Span]) -> list[Span]:
    edges = [-math.inf, *(edge for span in union(spans) for edge in span), math.inf]
    return union(zip(edges[::2], edges[1::2], strict=True))


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    return complement([*complement(spans), *holes])


def common(first: Iterable[Span], second: Iterable[Span]) -> list[Span]:
    return without(first, complement(second))


def total(spans: Iterable[Span]) -> float:
    return sum(stop - start for start, stop in spans)


def at_least(length: float, spans: Iterable[Span]) -> list[Span]:
    return [(start, stop) for start, stop in spans if stop - start >= length]


def runs(times: Array, longest_gap: float, fewest: int) -> list[Span]:
    """From the first to the last of each run of at least `fewest` ascending times."""
    parts = np.split(times, np.flatnonzero(np.diff(times) > longest_gap) + 1)
    return [(part[0].item(), part[-1].item()) for part in parts if len(part) >= fewest]
