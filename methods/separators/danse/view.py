"""The channels that one place has of a block of sound. Any of them may have gaps."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.dsp.stft import frame_starts, hann, istft, stft

OVERLAP = 4
STEPS = 4 * OVERLAP  # of a frame, in which gaps are found
WHOLE = 0.995  # of a window's energy
FRAMES_PER_CHANNEL = 3  # side by side, that a covariance needs to be good; half as many will do


def frame_size(frame_ms: float, rate: int, samples: int, channels: int) -> int:
    """As asked, unless the block is too short to learn that many channels from such frames."""
    return STEPS * max(4, int(min(frame_ms * rate / 1000, samples / (FRAMES_PER_CHANNEL * channels)) / STEPS))


class View:
    def __init__(self, signal: Array, size: int, rate: int) -> None:
        """`signal` is (samples, channels), and exactly zero in its gaps."""
        self.size, self.rate, self._samples = size, rate, len(signal)
        self.spectra = stft(signal, size, size // OVERLAP)
        self.present = _presence(signal, size)  # (frames, channels)

    def learnable(self, channels: Array, share: float = 0.0) -> tuple[Array, Array]:
        """Of these channels, those that have enough frames in common, and at least this share; and those frames."""
        present = self.present[self.present[:, channels].any(axis=1)]
        while len(channels) > 1:
            if present[:, channels].all(axis=1).sum() >= max(
                share * len(present), FRAMES_PER_CHANNEL * OVERLAP * len(channels) / 2
            ):
                break
            channels = np.delete(channels, -1 - present[:, channels[::-1]].sum(axis=0).argmin())
        return channels, np.flatnonzero(self.present[:, channels].all(axis=1))

    def part(self, channels: Array, frames: Array, bins: slice = slice(None)) -> Array:
        return self.spectra[bins].take(frames, axis=1).take(channels, axis=2)

    def signal(self, spectrum: Array) -> Array:
        """From (bins, frames) to (samples, 1)."""
        return istft(spectrum[..., None], self.size // OVERLAP, self._samples)


def _presence(signal: Array, size: int) -> Array:
    """A channel is in a frame if it misses next to nothing of what any has, or else if no other has more."""
    starts, step = frame_starts(len(signal), size, size // OVERLAP), size // STEPS
    steps = excerpt(signal != 0, starts[0], starts[-1] + size).reshape(-1, step, signal.shape[1]).any(axis=1)
    windows = np.lib.stride_tricks.sliding_window_view(steps, STEPS, axis=0)[:: STEPS // OVERLAP]
    energy = windows @ (hann(size) ** 2).reshape(STEPS, step).sum(axis=1)
    return energy > WHOLE * energy.max(axis=1, keepdims=True)
