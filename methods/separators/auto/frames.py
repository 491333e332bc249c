"""The filters' STFT frames, their bins in bands, and their channels in few dimensions."""

from collections.abc import Iterator

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import fft_size
from wasn.dsp.framing import spans

BAND_HZ = 1000  # bins are processed in bands this wide, which bounds the memory


def frame(seconds: float, rate: int) -> tuple[int, int]:
    """The size and the hop."""
    size = fft_size(max(32, round(0.9 * seconds * rate)))
    return size, size // 4


def bands(size: int, rate: int) -> Iterator[slice]:
    bins = size // 2 + 1
    return (slice(*span) for span in spans(0, bins, -(-bins // max(1, rate // 2 // BAND_HZ))))


def middle_hz(band: slice, size: int, rate: int) -> float:
    return (band.start + band.stop) / 2 * rate / size


def principal_axes(spectra: Array, most: int, count: int) -> Array:
    """The `count` mixes that hold the most sound in each bin, (bins, channels, count). Up to `most` channels stay."""
    bins, _, channels = spectra.shape
    if channels <= most:
        return np.broadcast_to(np.eye(channels, dtype=np.complex64), (bins, channels, channels))
    return np.linalg.eigh(spectra.conj().mT @ spectra)[1][..., -count:]
