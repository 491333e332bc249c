"""Quantized coefficients to bytes and back. Each is coded by how large its neighbours in time and frequency are."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from wasn.dsp import Array
from wasn.methods import entropy

# A magnitude is a bucket, and for the wider buckets a remainder. Symbol 2b - 1 is bucket b, and 2b its negative.
WIDTH_BITS = np.arange(128) // 16
FLOORS = np.cumsum(1 << WIDTH_BITS) - (1 << WIDTH_BITS)
LARGEST = int(FLOORS[-1])
BUCKETS = np.searchsorted(FLOORS, np.arange(LARGEST + 1), "right") - 1
SYMBOL_SIZES = FLOORS[(np.arange(255) + 1) // 2].astype(np.int32)

UNIT = 64  # of an expected magnitude
EXPECTED = np.cumsum([0, *(2 ** (np.arange(50) // 4))])  # the least of each context
FLAT = len(EXPECTED)  # the context FLAT + n holds n raw bits
GROUP = 8  # the coded bins are a multiple of this
# Each pass codes the bins from `first` in steps of `step`. Its neighbours in frequency count `weight` in 16.
PASSES = ((0, 8, 0), (4, 8, 6), (2, 4, 8), (1, 2, 9))
FIRST_GUESS = 2 * UNIT


@cache
def model() -> entropy.Model:
    """Heavy tails, since the neighbours only hint at the variance. Its arithmetic rounds alike on every machine."""
    scales = 8 * (EXPECTED[:, None] + 1.0) / UNIT + np.minimum(EXPECTED[:, None] + 8.0, 40) / 16
    base = 1 / (1 + FLOORS / scales)
    for _ in range(3):
        base = base * base
    shares = base - np.pad(base[:, 1:], ((0, 0), (0, 1)))
    signed = np.c_[shares[:, 0], shares[:, 1:].repeat(2, axis=1) / 2]
    return entropy.Model(np.r_[signed, np.arange(255) < 1 << np.arange(8)[:, None]])


@cache
def _context_of() -> Array:
    return (np.searchsorted(EXPECTED, np.arange(EXPECTED[-1] + 1), "right") - 1).astype(np.uint8)


def _history(sizes: Array) -> Array:
    """From the magnitudes of (2 + hops, bins), what the two hops before each lead one to expect: (hops, bins)."""
    past = np.pad(3 * sizes[1:-1] + sizes[:-2], ((0, 0), (2, 2)), "edge")
    return 2 * (past[:, :-4] + past[:, 4:]) + 3 * (past[:, 1:-3] + past[:, 3:-1]) + 6 * past[:, 2:-2]


def _passes(sizes: Array, history: Array, *, opens: bool) -> Iterator[tuple[slice, Array]]:
    """The bins and contexts of each pass over (hops, bins). Only magnitudes of earlier passes are read.

    `opens` says that the first of these hops has none before it.
    """
    for first, step, weight in PASSES:
        bins, known = slice(first, None, step), sizes[:, ::step]
        known = np.concatenate([known[:, :1], known, known[:, -1:], known[:, -1:]], axis=1)
        beside = 22 * (known[:, 1:-2] + known[:, 2:-1]) + 10 * (known[:, :-3] + known[:, 3:])
        expected = (weight * beside + (16 - weight) * history[:, bins]) >> 4
        if opens:
            expected[0] = beside[0] if first else FIRST_GUESS
        yield bins, _context_of().take(expected, mode="clip")


def contexts(sizes: Array) -> list[tuple[slice, Array]]:
    """Of all hops at once, from their magnitudes."""
    return list(_passes(sizes, _history(np.concatenate([sizes[:1], sizes[:1], sizes])), opens=True))


def pack(values: Array) -> bytes:
    """Whole numbers (hops, bins), none beyond LARGEST."""
    sizes = np.abs(values)
    buckets = BUCKETS[sizes]
    symbols, passes = 2 * buckets - (values > 0), contexts(FLOORS[buckets])
    wide = buckets >= 16
    return entropy.encode(
        model(),
        np.r_[np.hstack([each for _, each in passes]).ravel(), FLAT + WIDTH_BITS[buckets[wide]]],
        np.r_[np.hstack([symbols[:, bins] for bins, _ in passes]).ravel(), sizes[wide] - FLOORS[buckets[wide]]],
    )


def unpack(data: bytes, hops: int, bins: int) -> Array:
    decoder, symbols = entropy.Decoder(model(), data), np.zeros((hops, bins), np.uint8)
    padded = np.zeros((2 + hops, bins), np.int32)
    for hop in range(hops):
        row = padded[2 + hop : 3 + hop]
        for part, own in _passes(row, _history(padded[hop : hop + 3]), opens=hop == 0):
            symbols[hop, part] = read = decoder.read(own[0])
            row[0, part] = SYMBOL_SIZES[read]
        if hop == 0:
            padded[1] = row
    sizes = padded[2:]
    wide = sizes >= 16
    sizes[wide] += decoder.read(FLAT + WIDTH_BITS[BUCKETS[sizes[wide]]])
    decoder.finish()
    return np.where(symbols & 1, sizes, -sizes)
