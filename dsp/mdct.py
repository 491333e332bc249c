"""The modified discrete cosine transform (Princen and Bradley 1986) of one stretch that stands alone.

Sine windows overlap by half inside the stretch, and not at its two ends. So it is orthogonal, and needs no neighbour.
"""

from functools import cache

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import phasor


def mdct(signal: Array, hop: int) -> Array:
    """(hops * hop,) to (hops, hop), for an even hop."""
    return _dct_iv(_folded(signal.astype(np.float32).reshape(-1, hop), 1))


def imdct(coefficients: Array) -> Array:
    return _folded(_dct_iv(coefficients), -1).ravel()


def _folded(rows: Array, way: int) -> Array:
    """Rotates each pair of samples that mirror each other about the edge between two rows, in place."""
    half = rows.shape[1] // 2
    rising, falling = _window(half)
    after, before = rows[1:, :half], rows[:-1, : half - 1 : -1]
    after[:], before[:] = rising * after + way * falling * before, rising * before - way * falling * after
    return rows


@cache
def _window(half: int) -> tuple[Array, Array]:
    turn = phasor(np.pi / 4 * (1 + (np.arange(half) + 0.5) / half))
    return turn.imag.copy(), turn.real.copy()


def _dct_iv(rows: Array) -> Array:
    """Orthonormal, and so its own inverse, by a complex FFT of half the length."""
    size = rows.shape[1]
    turn = phasor(-np.pi * (np.arange(size // 2) + 0.125) / size)
    spectrum = turn * np.fft.fft(turn * (rows[:, ::2] + 1j * rows[:, ::-2]), norm="ortho")
    out = np.empty(rows.shape, np.float32)
    out[:, ::2], out[:, ::-2] = spectrum.real, -spectrum.imag
    return out
