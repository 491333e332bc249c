"""The default separator: it finds who speaks when, and lets that guide the filters of each block."""

from collections.abc import Iterator

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.auto.coverage import BlockSeparator
from wasn.methods.separators.auto.diarization import Diarization
from wasn.methods.separators.auto.places import Place
from wasn.methods.separators.auto.survey import Survey
from wasn.methods.separators.base import Goal, Separator, Talkers
from wasn.methods.separators.blocks import Blocks, nearest
from wasn.methods.separators.microphones import with_distinct_microphones
from wasn.methods.timeline import Timeline

LOSSY_PREFERENCE = 0.2


class Auto(Separator):
    """Counts the talkers, picks its own frame length, and filters with a full-rank spatial model."""

    name = "auto"

    def separate_timeline(self, timeline: Timeline, goal: Goal) -> Iterator[Talkers]:
        return _separate(with_distinct_microphones(timeline, strict=True), goal)


def _separate(timeline: Timeline, goal: Goal) -> Iterator[Talkers]:
    survey, blocks = Survey(timeline), Blocks(timeline)
    diarization = Diarization(timeline, survey, goal.talkers)
    of_talker = np.eye(diarization.count, dtype=np.float32)[diarization.talkers]  # (places, talkers)
    targets = np.zeros(diarization.count, int)
    if goal.render_at == "nearest" and diarization.places:
        targets = _nearest(survey, diarization.places, of_talker)
    for start, stop in blocks:
        activity, takes_turns = diarization.activity(start, block := survey.block(start, stop))
        separator = BlockSeparator(
            survey, targets[diarization.talkers], all_speak=len(blocks) == 1, takes_turns=takes_turns
        )
        places = separator(block, activity)
        yield blocks.faded(places @ of_talker * survey.levels[targets], survey.owners[targets].tolist())


def _nearest(survey: Survey, places: list[Place], of_talker: Array) -> Array:
    """The first channel of the node to hear each talker at."""
    options = np.unique(survey.owners, return_index=True)[1]
    energies, speech_s = np.array([place.energies[options] for place in places]), [place.speech_s for place in places]
    # A node that was away for much of the time is a poor place to listen from, and so is a coded one,
    preference = survey.attendance[options] ** 2 * np.where(survey.is_lossy[options], LOSSY_PREFERENCE, 1)
    # and one at which the talker's level changes with a move.
    powers = (energies.T / (np.array(speech_s) + 1e-9) + 1e-20)[..., None]
    steadiness = np.where(of_talker, powers, np.inf).min(axis=1) / np.where(of_talker, powers, 1e-20).max(axis=1)
    return options[nearest(energies.T @ of_talker, preference * np.sqrt(steadiness.T.clip(max=1)))]
