"""The default separator. One census over the whole recording keeps each talker in one file."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power
from wasn.fusion_center.separators.auto.census import Census, take_census
from wasn.fusion_center.separators.auto.coverage import BlockSeparator, best_array, presence, samples_of
from wasn.fusion_center.separators.blocks import BLOCK_S, Talkers, in_blocks, nearest
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job
from wasn.protocol.separators import Separator

MOST_CHANNELS = 8
SURVEY_S = 100


class Survey:
    """The whole of a short recording, or single seconds from all over a long one."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, rate, length = timeline, timeline.rate, timeline.samples
        starts = np.linspace(0, length - rate, SURVEY_S).astype(int)
        self._spans = [(0, length)] if length <= SURVEY_S * rate else [(start, start + rate) for start in starts]
        present, levels = [], []
        for node in range(len(timeline.tracks)):
            sound = self.read(np.flatnonzero(timeline.owners == node))
            present.append(presence(sound, rate))
            levels.append(np.ascontiguousarray(sound.T).std(axis=1))
        self.present, self.levels = np.concatenate(present, axis=1), np.concatenate(levels) + 1e-12
        self.present[:, self.levels < 0.01 * np.array([level.max() for level in levels])[timeline.owners]] = False

    def read(self, channels: Array) -> Array:
        return np.concatenate([self._timeline.read(start, stop, channels) for start, stop in self._spans])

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
        return take_census(signal[together], self._timeline.rate, talkers), channels, together

    def first_live_channels(self) -> Array:
        live = np.flatnonzero(self.present.any(axis=0))
        return live[np.unique(self._timeline.owners[live], return_index=True)[1]]


def count_talkers(timeline: Timeline) -> int:
    survey = Survey(timeline)
    return survey.census(None)[0].talkers if survey.present.any() else 1


def separate(_: Separator, timeline: Timeline, job: Job) -> Talkers:
    survey = Survey(timeline)
    census, known, together = survey.census(job.talkers)
    options = survey.first_live_channels()
    targets = np.full(census.talkers, options[0])
    if job.render_at == "nearest":
        energies = []
        for channel in options:
            spectrum = power(census.framing.spectra(survey.read(channel[None])[together]))[..., 0]
            energies.append(np.einsum("fkt,ft->k", census.posteriors, spectrum))
        # A node that was away for much of the time is a poor place to listen from.
        attendance = survey.present[:, options].mean(axis=0)
        targets = options[nearest(np.array(energies), attendance**2)[:-1]]
    others = survey.spread(np.flatnonzero(survey.present.any(axis=0)))
    channels = np.sort(list(dict.fromkeys([*targets, *known, *others]))[:MOST_CHANNELS])
    numbers = np.where(np.isin(channels, known), np.searchsorted(known, channels), -1)
    one_block = timeline.samples < 1.5 * BLOCK_S * timeline.rate
    separator = BlockSeparator(timeline.rate, census, numbers, np.searchsorted(channels, targets), all_speak=one_block)

    def process(start: int, stop: int) -> Array:
        return separator(timeline.read(start, stop, channels) / survey.levels[channels]) * survey.levels[targets]

    return Talkers(timeline.owners[targets].tolist(), in_blocks(timeline, process))
