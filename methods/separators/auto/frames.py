"""The filters' STFT frames, and their bins in bands."""

from collections.abc import Iterator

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
