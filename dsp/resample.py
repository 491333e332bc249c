"""Reading a signal between its samples: a windowed sinc in Farrow form."""

from functools import cache

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.framing import spans
from wasn.dsp.time_map import TimeMap

TAPS = 48
REACH = TAPS // 2
DEGREE = 6
KAISER_BETA = 8.6
CACHE_FRIENDLY_SAMPLES = 4096
ON_SAMPLE = 1e-4  # a position this near a sample is off it only by rounding


@cache
def _branches() -> Array:
    """Each tap as a polynomial in the fractional position, highest power first: (powers, taps)."""
    fraction = 0.5 * np.cos(np.linspace(0, np.pi, 64))
    distance = np.arange(1 - REACH, REACH + 1) - (fraction[:, None] + 0.5)
    window = np.i0(KAISER_BETA * np.sqrt(np.maximum(1 - (distance / REACH) ** 2, 0))) / np.i0(KAISER_BETA)
    return np.polyfit(fraction, np.sinc(distance) * window, DEGREE).astype(np.float32)


def interpolate(read: Reader, positions: Array) -> Array:
    """The signal at ascending fractional sample positions: (positions, channels)."""
    nearest = np.rint(positions).astype(np.int64)
    if np.abs(positions - nearest).max() < ON_SAMPLE:  # whole samples are copied exactly
        return read(nearest[0], nearest[-1] + 1)[nearest - nearest[0]]
    whole = np.floor(positions).astype(np.int64)
    fraction = (positions - whole - 0.5).astype(np.float32)
    signal = np.ascontiguousarray(read(whole[0] + 1 - REACH, whole[-1] + REACH + 1).T)
    windows = np.lib.stride_tricks.sliding_window_view(signal, TAPS, axis=1)
    out = np.empty((len(positions), len(signal)), np.float32)
    for first, last in spans(0, len(positions), CACHE_FRIENDLY_SAMPLES):
        rows = whole[first:last] - whole[0]
        for channel, channel_windows in enumerate(windows):
            value, *terms = _branches() @ channel_windows[rows].T
            for term in terms:
                value *= fraction[first:last]
                value += term
            out[first:last, channel] = value
    return out


def warp(read: Reader, time_map: TimeMap, start: int, stop: int, *, rate: int, channels: int) -> Array:
    """A node's signal at reference samples `start` to `stop`, silent where the node has none."""
    out = np.zeros((stop - start, channels), np.float32)
    for piece in time_map.pieces():
        first = max(start, int(np.ceil(piece.start_s * rate - ON_SAMPLE)))
        last = min(stop, int(np.ceil(piece.end_s * rate - ON_SAMPLE)))
        if first < last:
            positions = np.interp(np.arange(first, last), piece.reference_s * rate, piece.node_s * rate)
            out[first - start : last - start] = interpolate(read, positions)
    return out
