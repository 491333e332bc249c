"""The channels that one place has of a block of sound. Any of them may have gaps."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.dsp.stft import frame_starts, hann, istft, stft

OVERLAP = 4
STEPS = 4 * OVERLAP  # of a frame, in which gaps are found
MARGIN = 2  # steps beside a channel's gap, into which a filter's response reaches
WHOLE = 0.995  # of a window's energy
FRAMES_PER_CHANNEL = 3  # side by side, that a covariance needs to be good; half as many will do


def frame_size(frame_ms: float, rate: int, samples: int, channels: int) -> int:
    """As asked, unless the block is too short to learn that many channels from such frames."""
    return STEPS * max(4, int(min(frame_ms * rate / 1000, samples / (FRAMES_PER_CHANNEL * channels)) / STEPS))


class View:
    def __init__(self, signal: Array, size: int, rate: int) -> None:
        """`signal` is (samples, channels), and exactly zero in its gaps."""
        self.size, self.rate, self.samples = size, rate, len(signal)
        self.spectra = stft(signal, size, size // OVERLAP)
        self._starts, self._step = frame_starts(len(signal), size, size // OVERLAP), size // STEPS
        sound = excerpt(signal != 0, self._starts[0], self._starts[-1] + size)
        self._steps = np.asarray(sound.reshape(-1, self._step, signal.shape[1]).any(axis=1))
        self.present = _presence(self._steps, size)  # (frames, channels)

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

    def stretches(self) -> Iterator[tuple[Array, Array, Array]]:
        """Each set of channels that have sound together, with a mask of its samples and the frames that touch them.

        A channel serves until close to its gap. Whole frames would leave it out for most of a frame more.
        """
        agrees = np.pad(self._steps | ~self._steps.any(axis=1, keepdims=True), [(MARGIN, MARGIN), (0, 0)], "edge")
        inner = self._steps & sliding_window_view(agrees, 2 * MARGIN + 1, axis=0).all(axis=-1)
        usable = np.where(inner.any(axis=1, keepdims=True), inner, self._steps)
        for channels in np.unique(usable[usable.any(axis=1)], axis=0):
            steps = (usable == channels).all(axis=1)
            samples = steps.repeat(self._step)[-self._starts[0] :][: self.samples]
            yield np.flatnonzero(channels), samples, np.flatnonzero(_by_frame(steps).any(axis=-1))

    def part(self, channels: Array, frames: Array, bins: slice = slice(None)) -> Array:
        return self.spectra[bins].take(frames, axis=1).take(channels, axis=2)

    def signal(self, spectrum: Array) -> Array:
        """From (bins, frames) to (samples, 1)."""
        return istft(spectrum[..., None], self.size // OVERLAP, self.samples)


def _by_frame(steps: Array) -> Array:
    return sliding_window_view(steps, STEPS, axis=0)[:: STEPS // OVERLAP]


def _presence(steps: Array, size: int) -> Array:
    """A channel is in a frame if it misses next to nothing of what any has, or else if no other has more."""
    energy = _by_frame(steps) @ (hann(size) ** 2).reshape(STEPS, -1).sum(axis=1)
    return energy > WHOLE * energy.max(axis=1, keepdims=True)
