"""Quantized coefficients to bytes and back. Each is coded by how large its neighbours in time and frequency are."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from wasn.dsp import Array
from wasn.methods import entropy

# A magnitude is a bucket, and for the wider buckets a remainder. Symbol 2b - 1 is bucket b, and 2b its negative.
WIDTH_BITS = np.arange(128) // 16
FLOORS = (np.cumsum(1 << WIDTH_BITS) - (1 << WIDTH_BITS)).astype(np.int32)
LARGEST = int(FLOORS[-1])
BUCKETS = np.searchsorted(FLOORS, np.arange(LARGEST + 1), "right") - 1
SYMBOL_SIZES = FLOORS[(np.arange(255) + 1) // 2]

UNIT = 256  # of an expected magnitude
EXPECTED = np.cumsum([0, *(2 ** (np.arange(68) // 4))])  # the least of each context
FLAT = len(EXPECTED)  # the context FLAT + n holds n raw bits
GROUP = 8  # the coded bins are a multiple of this
# Each pass codes the bins from `first` in steps of `step`. Then come the weights, in 1/UNIT, of each of the two nearest
# bins that are known, each of the 12 nearest, and each of the 3 and the 17 nearest in the hop before.
PASSES = ((0, 8, 0, 0, 26, 10), (4, 8, 26, 8, 24, 0), (2, 4, 43, 6, 22, 0), (1, 2, 60, 6, 10, 0))
FIRST_GUESS = UNIT


@cache
def model() -> entropy.Model:
    """Heavy tails, since the neighbours only hint at the variance. Its arithmetic rounds alike on every machine."""
    expected = EXPECTED[:, None] + 1.0
    scaled = FLOORS / (7.4 * expected / UNIT + 2.5 * expected / (expected + 1.5))
    root = 1 / (1 + scaled + 3.75 * scaled * scaled)
    beyond = (root * root) * (root * root)
    shares = beyond - np.pad(beyond[:, 1:], ((0, 0), (0, 1)))
    signed = np.c_[shares[:, 0], shares[:, 1:].repeat(2, axis=1) / 2]
    return entropy.Model(np.r_[signed, np.arange(255) < 1 << np.arange(8)[:, None]])


@cache
def _context_of() -> Array:
    return (np.searchsorted(EXPECTED, np.arange(EXPECTED[-1] + 1), "right") - 1).astype(np.uint8)


def _sums(rows: Array, *counts: int) -> list[Array]:
    """Over so many values around each, with one more above than below if even. The outermost values repeat."""
    reach, length = max(counts) // 2 + 1, rows.shape[1]
    total = np.cumsum(rows.take(np.arange(-reach, length + reach), axis=1, mode="clip"), axis=1, dtype=np.int32)
    ends = [reach + count // 2 for count in counts]
    return [
        total[:, end : end + length] - total[:, end - count : end - count + length]
        for end, count in zip(ends, counts, strict=True)
    ]


def _passes(sizes: Array, before: Array, *, opens: bool) -> Iterator[tuple[slice, Array]]:
    """The bins and contexts of each pass over (hops, bins). Only magnitudes of earlier passes are read.

    `before` holds the hop before each, but none comes before the first if that `opens` the frame.
    """
    close, broad = _sums(before, 3, 17)
    for first, step, *weights in PASSES:
        bins = slice(first, None, step)
        expected = weights[2] * close[:, bins] + weights[3] * broad[:, bins]
        if first:
            near, far = _sums(sizes[:, ::step], 2, 12)
            expected += weights[0] * near + weights[1] * far
        if opens:
            expected[0] = 68 * near[0] + 10 * far[0] if first else FIRST_GUESS
        yield bins, _context_of().take(expected, mode="clip")


def contexts(sizes: Array) -> list[tuple[slice, Array]]:
    """Of all hops at once, from their magnitudes."""
    return list(_passes(sizes, np.roll(sizes, 1, axis=0), opens=True))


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
    sizes = np.zeros((hops, bins), np.int32)
    for hop in range(hops):
        for part, own in _passes(sizes[hop, None], sizes[hop - 1, None], opens=hop == 0):
            symbols[hop, part] = read = decoder.read(own[0])
            sizes[hop, part] = SYMBOL_SIZES[read]
    wide = sizes >= 16
    sizes[wide] += decoder.read(FLAT + WIDTH_BITS[BUCKETS[sizes[wide]]])
    decoder.finish()
    return np.where(symbols & 1, sizes, -sizes)
