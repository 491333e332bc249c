"""Which channels have sound when, in cells of a few milliseconds."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import excerpt

CELL_S = 0.016
COMMON_PATTERNS = 64


def cell_size(rate: int) -> int:
    return round(CELL_S * rate)


def cell_centres(samples: int, rate: int) -> Array:
    size = cell_size(rate)
    return np.minimum(np.arange(0, samples, size) + size // 2, samples - 1)


def _cells(signal: Array, rate: int) -> Array:
    size = cell_size(rate)
    return np.ascontiguousarray(excerpt(signal, 0, -(-len(signal) // size) * size).T).reshape(signal.shape[1], -1, size)


def presence(signal: Array, rate: int) -> Array:
    """(cells, channels): false where a node was away or a microphone was dead."""
    cells = _cells(signal, rate)
    return (cells != cells[..., :1]).any(axis=-1).T


def cell_powers(signal: Array, rate: int) -> Array:
    """(cells, channels), without any constant offset."""
    return _cells(signal, rate).var(axis=-1).T


def samples_of(cells: Array, rate: int, length: int) -> Array:
    return np.repeat(cells, cell_size(rate), axis=0)[:length]


def best_array(present: Array, wanted: Array, *, most: int, time_weight: float) -> Array:
    """The channels that are present together, weighing their number against the wanted cells they cover."""
    patterns, counts = np.unique(present[wanted], axis=0, return_counts=True)
    common = patterns[np.argsort(-counts)[:COMMON_PATTERNS]]
    covered = (common[:, None] <= patterns).all(axis=-1) @ counts
    return np.flatnonzero(common[(covered**time_weight * np.minimum(common.sum(axis=1), most)).argmax()])
