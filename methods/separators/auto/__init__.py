"""The default separator. One census over the whole recording keeps each talker in one file."""

from collections.abc import Iterator

import numpy as np

from wasn.dsp.stft import power
from wasn.methods.separators.auto.cells import cell_centres
from wasn.methods.separators.auto.coverage import BlockSeparator
from wasn.methods.separators.auto.survey import MOST_CHANNELS, Survey
from wasn.methods.separators.base import Goal, Separator, Talkers
from wasn.methods.separators.blocks import BLOCK_S, Blocks, nearest
from wasn.methods.separators.microphones import with_distinct_microphones
from wasn.methods.timeline import Timeline

LOSSY_PREFERENCE = 0.2


class Auto(Separator):
    """Counts the talkers, picks its own frame length, and filters with a full-rank spatial model."""

    name = "auto"

    def separate_timeline(self, timeline: Timeline, goal: Goal) -> Iterator[Talkers]:
        return _separate(with_distinct_microphones(timeline, strict=True), goal)


def _separate(timeline: Timeline, goal: Goal) -> Iterator[Talkers]:
    survey = Survey(timeline)
    census, known, together = survey.census(goal.talkers)
    options = survey.first_live_channels()
    targets = np.full(census.talkers, options[0])
    if goal.render_at == "nearest":
        energies = []
        for channel in options:
            spectrum = power(census.framing.spectra(survey.read(channel[None])[together]))[..., 0]
            energies.append(np.einsum("fkt,ft->k", census.posteriors, spectrum))
        # A node that was away for much of the time is a poor place to listen from, and so is a coded one.
        attendance = survey.present[:, options].mean(axis=0)
        preference = attendance**2 * np.where(np.isin(options, survey.lossy), LOSSY_PREFERENCE, 1)
        targets = options[nearest(np.array(energies), preference)[:-1]]
    others = survey.spread(np.flatnonzero(survey.present.any(axis=0)))
    channels = np.sort(list(dict.fromkeys([*targets, *known, *others, *survey.lossy]))[:MOST_CHANNELS])
    numbers = np.where(np.isin(channels, known), np.searchsorted(known, channels), -1)
    one_block = timeline.samples < 1.5 * BLOCK_S * timeline.rate
    separator = BlockSeparator(timeline.rate, census, numbers, np.searchsorted(channels, targets), all_speak=one_block)
    blocks = Blocks(timeline)
    for start, stop in blocks:
        noise = survey.coding.noise(start + cell_centres(stop - start, timeline.rate)) / survey.levels**2
        signal, used = survey.coding.read(start, stop, channels), channels
        if len(helpers := np.setdiff1d(survey.lossy[np.isfinite(noise[:, survey.lossy]).any(axis=0)], channels)):
            signal, used = np.hstack([signal, timeline.read(start, stop, helpers)]), np.r_[channels, helpers]
        usual = (survey.coding.usual / survey.levels**2)[used]
        talkers = separator(signal / survey.levels[used], noise[:, used], usual) * survey.levels[targets]
        yield blocks.faded(talkers, timeline.owners[targets].tolist())
