"""Channels from a lossy codec.

`noise` is the power that it has added, (cells, channels), and is infinite where it sent nothing.
"""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.dsp.levels import weighted_median
from wasn.methods.separators.auto.cells import cell_centres, cell_size
from wasn.methods.timeline import Timeline

FILL = 0.1  # of the coding noise
FINEST = 0.25  # of the usual noise; a frame that claims less is mostly silence
MUTED, LEVEL_CELLS = 0.01, 4  # of the expected power, as a mean over so many cells on either side
STARVED = 10  # times the usual noise, in a frame that had too few bits to guide
GUIDE_SNR = 3.5  # a coded channel's power over that of its noise below 8 kHz
GUIDE_PRESENCE = 0.8  # of the time


class Coding:
    """How far each channel of a timeline can be trusted at each moment."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._cell = timeline, cell_size(timeline.rate)
        self.lossy = np.flatnonzero([timeline.nodes[node].is_lossy for node in timeline.owners])
        self.usual, self._noise = np.zeros(len(timeline.owners)), dict[int, Array]()  # where each has sound
        centres = cell_centres(timeline.samples, timeline.rate)
        witness = self._powers(0) if len(self.lossy) else np.zeros(0)
        for channel in self.lossy.tolist():
            noise, powers = timeline.nodes[timeline.owners[channel]].noise(centres), self._powers(channel)
            if (heard := np.isfinite(noise) & (powers > 0)).any():
                self.usual[channel] = usual = weighted_median(noise[heard], powers[heard])
                noise = np.maximum(noise, FINEST * usual)
                noise[_muted(powers, witness, usual * 16000 / timeline.rate)] = np.inf
            self._noise[channel] = noise.astype(np.float32)

    def _powers(self, channel: int) -> Array:
        parts = []
        for start, stop in spans(0, self._timeline.samples, 1000 * self._cell):
            sound = self._timeline.read(start, stop, np.array([channel]))[:, 0]
            parts.append(np.add.reduceat(sound**2, np.arange(0, len(sound), self._cell)) / self._cell)
        return _around(np.concatenate(parts), LEVEL_CELLS)

    def noise(self, samples: Array) -> Array:
        """At these samples, for every channel."""
        noise = np.zeros((len(samples), len(self.usual)), np.float32)
        for channel, own in self._noise.items():
            noise[:, channel] = own[samples // self._cell]
        return noise

    def read(self, start: int, stop: int, channels: Array) -> Array:
        """With a little hiss where they were coded, since exact zeros would look like a talker."""
        signal = self._timeline.read(start, stop, channels)
        for column in np.flatnonzero(np.isin(channels, self.lossy)).tolist():
            hiss = np.random.default_rng([start, column]).standard_normal(stop - start, np.float32)
            signal[:, column] += np.sqrt(FILL * self.usual[channels[column]]) * hiss
            signal[:, column] *= np.isfinite(self._noise[channels[column]])[np.arange(start, stop) // self._cell]
        return signal


def _around(values: Array, cells: int) -> Array:
    """The mean over so many cells on either side."""
    return np.convolve(values, np.full(2 * cells + 1, 1 / (2 * cells + 1)))[cells:][: len(values)]


def _muted(powers: Array, witness: Array, noise: float) -> Array:
    """The quiet runs of cells in which the first channel shows that this one should have had sound.

    A codec passes such silence on with great precision, and the filters would believe it.
    """
    if not (both := (powers > 0) & (witness > 0)).any():
        return np.zeros(len(powers), bool)
    expected = witness * weighted_median(powers[both] / witness[both], powers[both])
    quiet = powers < MUTED * np.maximum(expected, noise)
    runs = np.cumsum(~quiet)
    return _around(quiet & np.isin(runs, runs[quiet & (expected > noise)]), 2 * LEVEL_CELLS) > 0


def guiding(present: Array, powers: Array, noise: Array, usual: Array, rate: int) -> Array:
    """`present`, less the coarse or seldom sent channels wherever two better ones are there."""
    shares = (steady := present & (noise <= STARVED * usual)).mean(axis=0) / max(present.any(axis=1).mean(), 1e-9)
    is_fine = (powers >= GUIDE_SNR * usual * shares * 16000 / rate) & (shares >= GUIDE_PRESENCE)
    good = steady & (is_fine | (usual == 0))
    return np.where(good.sum(axis=1, keepdims=True) < 2, present, good)
