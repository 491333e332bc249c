"""Short-time Fourier transform with a Hann window.

Every FFT here names a `norm`, because NumPy otherwise computes float32 input in double precision.
"""

from functools import cache

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import excerpt

HANN_POWER = 3 / 8  # of white noise of unit power, in each bin


@cache
def hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def phasor(angle: Array) -> Array:
    """exp(j·angle) in single precision, several times faster than `np.exp`."""
    angle = angle.astype(np.float32, copy=False)
    out = np.empty(angle.shape, np.complex64)
    np.cos(angle, out=out.real)
    np.sin(angle, out=out.imag)
    return out


def power(values: Array) -> Array:
    return values.real**2 + values.imag**2


def unit(values: Array) -> Array:
    """The phase transform: magnitude 1, or 0 where the value is 0."""
    return values * (1 / (np.abs(values) + 1e-20))


def spectra_at(signal: Array, starts: Array | slice, size: int) -> Array:
    """One spectrum for each frame start of a mono signal: (starts, bins)."""
    frames = np.lib.stride_tricks.sliding_window_view(signal, size)[starts]
    return np.fft.rfft(frames * hann(size), norm="ortho")


def frame_starts(samples: int, size: int, hop: int) -> Array:
    """The first sample of each frame of `stft`."""
    return np.arange(hop - size, samples, hop)


def stft(signal: Array, size: int, hop: int) -> Array:
    """(samples, channels) to (bins, frames, channels). `hop` divides `size`."""
    starts = frame_starts(len(signal), size, hop)
    padded = excerpt(signal.astype(np.float32, copy=False), starts[0], starts[-1] + size)
    out = np.empty((size // 2 + 1, len(starts), signal.shape[1]), np.complex64)
    for index, channel in enumerate(np.ascontiguousarray(padded.T)):
        out[:, :, index] = spectra_at(channel, slice(None, None, hop), size).T
    return out


def overlap_add(frames: Array, hop: int) -> Array:
    """(..., frames, size) to (..., samples)."""
    *leading, count, size = frames.shape
    overlap = size // hop
    out = np.zeros((*leading, count + overlap - 1, hop), frames.dtype)
    for part in range(overlap):
        out[..., part : part + count, :] += frames[..., part * hop : (part + 1) * hop]
    return out.reshape(*leading, -1)


def istft(spectra: Array, hop: int, samples: int) -> Array:
    """The inverse of `stft`."""
    size = 2 * (len(spectra) - 1)
    window = hann(size)
    dual = window / np.tile((window**2).reshape(-1, hop).sum(axis=0), size // hop)
    frames = np.fft.irfft(np.ascontiguousarray(spectra.T), norm="ortho") * dual
    return overlap_add(frames, hop)[:, size - hop : size - hop + samples].T


def smoothed(values: Array, width: int, axis: int = 0) -> Array:
    """A moving mean over 2·width bins."""
    values = values.swapaxes(0, axis)
    total = np.cumsum(np.concatenate([values[width:0:-1], values, values[: -width - 1 : -1]]), axis=0, dtype=float)
    mean = np.maximum(total[2 * width :] - total[: -2 * width], 0).astype(np.float32) / (2 * width)
    return np.ascontiguousarray(mean.swapaxes(0, axis))
