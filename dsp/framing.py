"""Cutting signals into stretches, and their short-term log-energy."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from wasn.dsp import Array


def as_float(samples: Array) -> Array:
    """Float or signed integer samples, with full scale at 1."""
    return samples.astype(np.float32) * (1 if samples.dtype.kind == "f" else 2.0 ** (1 - 8 * samples.itemsize))


def excerpt(signal: Array, start: int, stop: int) -> Array:
    """`signal[start:stop]`, with zeros where that reaches outside the signal."""
    out = np.zeros((stop - start, *signal.shape[1:]), signal.dtype)
    first, last = max(start, 0), min(stop, len(signal))
    if first < last:
        out[first - start : last - start] = signal[first:last]
    return out


def spans(start: int, stop: int, size: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + size, stop)) for first in range(start, stop, size))


def reblock(blocks: Iterable[Array], size: int) -> Iterator[Array]:
    """The same stream in blocks of `size` samples; the last may be shorter."""
    held: list[Array] = []
    count = 0
    for block in blocks:
        held.append(block)
        count += len(block)
        if count >= size:
            joined, count = np.concatenate(held), count % size
            whole = len(joined) - count
            yield from np.split(joined[:whole], whole // size)
            held = [joined[whole:]]
    if count:
        yield np.concatenate(held)


def convert_rate(blocks: Iterable[Array], rate: float, new_rate: int, *, channels: int = 1) -> Iterator[Array]:
    if rate == new_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(rate, new_rate, channels)
    block = None
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block))
    if block is not None:
        yield stream.resample_chunk(block[:0], last=True)


def log_energy(signal: Array, *, window: int, hop: int) -> Array:
    """Mean power in dB of each whole window, its DC left out (thesis eq. 4.13)."""
    if len(signal) < window:
        return np.zeros(0, np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(signal, window)[::hop]
    return 10 * np.log10(frames.var(axis=1) + 1e-12)
