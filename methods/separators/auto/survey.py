"""A look at the whole recording before it is separated: which microphones have sound, and who speaks."""

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.auto.cells import best_array, cell_centres, presence, samples_of
from wasn.methods.separators.auto.census import Census, take_census
from wasn.methods.separators.auto.coded import Coding, guiding
from wasn.methods.timeline import Timeline

MOST_CHANNELS = 8
SURVEY_S = 100


class Survey:
    """The whole of a short recording, or single seconds from all over a long one."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, rate, length = timeline, timeline.rate, timeline.samples
        self.coding = Coding(timeline)
        starts = np.linspace(0, length - rate, SURVEY_S).astype(int)
        self._spans = [(0, length)] if length <= SURVEY_S * rate else [(start, start + rate) for start in starts]
        surveyed = np.concatenate([np.arange(*span) for span in self._spans])
        noise = self.coding.noise(surveyed[cell_centres(len(surveyed), rate)])
        present, levels = [], []
        for node in range(len(timeline.nodes)):
            sound = self.read(np.flatnonzero(timeline.owners == node))
            present.append(presence(sound, rate))
            levels.append(np.ascontiguousarray(sound.T).std(axis=1))
        self.present, self.levels = np.concatenate(present, axis=1) & np.isfinite(noise), np.concatenate(levels) + 1e-12
        self.present[:, self.levels < 0.01 * np.array([level.max() for level in levels])[timeline.owners]] = False
        self.lossy = np.flatnonzero(noise.any(axis=0) & self.present.any(axis=0))
        self.present = guiding(self.present, self.levels**2, noise, self.coding.usual, rate)

    def read(self, channels: Array) -> Array:
        return np.concatenate([self.coding.read(start, stop, channels) for start, stop in self._spans])

    def spread(self, channels: Array) -> Array:
        """Channels in order of use: every node's first microphone before any second one."""
        return channels[np.argsort(channels - self._timeline.firsts[self._timeline.owners[channels]], kind="stable")]

    def census(self, talkers: int | None) -> tuple[Census, Array, Array]:
        """The census, the channels that it used, and the surveyed samples that it used."""
        heard = np.any(self.present, axis=1)
        channels = best_array(self.present, heard, most=MOST_CHANNELS, time_weight=2)
        channels = np.sort(self.spread(channels)[:MOST_CHANNELS])
        signal = self.read(channels) / self.levels[channels]
        together = samples_of(np.all(self.present[:, channels], axis=1), self._timeline.rate, len(signal))
        together &= signal.any(axis=1)  # to the sample, so that nodes that add nothing change nothing
        noise = float((self.coding.usual / self.levels**2)[channels].max())
        return take_census(signal[together], self._timeline.rate, talkers, noise), channels, together

    def first_live_channels(self) -> Array:
        live = np.flatnonzero(self.present.any(axis=0))
        return live[np.unique(self._timeline.owners[live], return_index=True)[1]]


def count_talkers(timeline: Timeline) -> int:
    survey = Survey(timeline)
    return survey.census(None)[0].talkers if survey.present.any() else 1
