"""Telling microphones from channels that only repeat others: copies, scaled copies and sums."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power, stft

# Shares of a channel's power that the channels it repeats leave unexplained.
EXACT_COPY = 10 ** (-45 / 10)
PANNED_COPY = 10 ** (-15 / 10)  # intensity stereo rounds the level of each band
CODED_COPY = 10 ** (-9 / 10)  # a codec at a low rate leaves this much, but so do microphones 2 cm apart

FRAME_S, PATCH_FRAMES, PATCH_BINS = 0.064, 8, 4
BAND_HZ = (100, 3800)
LEAST_BY_LEVEL, LEAST_BY_PHASE = 0.2, 0.025


def independent(covariance: Array) -> list[int]:
    """The channels that are no weighted sum of those before them."""
    left, kept = covariance.astype(float), []
    for channel, own in enumerate(covariance.diagonal()):
        if left[channel, channel] > EXACT_COPY * own > 0:
            kept.append(channel)
            left -= np.outer(left[channel], left[channel] / left[channel, channel])  # a step of Cholesky
    return kept


def distinct_channels(signal: Array, rate: int) -> list[int]:
    """Of one device's (samples, channels), those that are microphones of their own, even after lossy coding."""
    signal = signal - signal.mean(axis=0)
    covariance, kept = signal.T.astype(float) @ signal, list[int]()
    alike = covariance**2 > (1 - CODED_COPY) * np.outer(covariance.diagonal(), covariance.diagonal())
    for channel in independent(covariance):
        if not any(alike[own, channel] and is_copy(signal[:, own], signal[:, channel], rate) for own in kept):
            kept.append(channel)
    return kept


def unexplained(original: Array, signal: Array) -> Array:
    """What is left of a signal once the original is taken out at its best gain."""
    return signal - original * np.float32(original.astype(float) @ signal / (original.astype(float) @ original + 1e-30))


def is_copy(original: Array, signal: Array, rate: int) -> bool:
    residual = unexplained(original, signal)
    if not EXACT_COPY < (share := residual.var() / signal.var()) < CODED_COPY:
        return bool(share <= EXACT_COPY)
    by_level, by_phase = _local_differences(original, residual, rate)
    return by_phase < LEAST_BY_PHASE and (by_level < LEAST_BY_LEVEL or share < PANNED_COPY)


def _local_differences(signal: Array, residual: Array, rate: int) -> tuple[float, float]:
    """The residual's shares that a level and a phase of the signal explain, in patches of time and frequency.

    Where one talker dominates, a second microphone differs from the first by such a filter. A codec's noise does not.
    """
    size = 2 * round(FRAME_S * rate / 2)
    low, high = (round(hz * size / rate) for hz in BAND_HZ)
    spectra = stft(np.c_[signal, residual], size, size // 2)[low:high]
    bins, frames = len(spectra) // PATCH_BINS, spectra.shape[1] // PATCH_FRAMES
    patches = spectra[: bins * PATCH_BINS, : frames * PATCH_FRAMES].reshape(bins, PATCH_BINS, frames, PATCH_FRAMES, 2)
    own, left = patches[..., 0].astype(complex), patches[..., 1].astype(complex)
    # A gain fitted on the even frames is tried on the odd ones, so that chance explains next to nothing.
    even, odd = ((left * own.conj())[..., half::2].sum(axis=(1, 3)) for half in (0, 1))
    scale = 4 / (power(own).sum(axis=(1, 3)) * power(left).sum() + 1e-60)
    return float((even.real * odd.real * scale).sum()), float((even.imag * odd.imag * scale).sum())
