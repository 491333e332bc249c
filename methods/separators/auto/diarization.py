"""Who speaks when: each block is clustered into places, which are matched across blocks and linked into people."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power, smoothed
from wasn.methods.separators.auto.activity import Activity
from wasn.methods.separators.auto.cells import CELL_S, best_array, cell_powers, cell_size, samples_of
from wasn.methods.separators.auto.clustering import Clusters, Framing, cluster, continued, recognized
from wasn.methods.separators.auto.people import blended_at, people
from wasn.methods.separators.auto.places import Place, merged
from wasn.methods.separators.auto.survey import Block, Survey
from wasn.methods.separators.auto.voices import Voice, ripple
from wasn.methods.separators.blocks import Blocks
from wasn.methods.timeline import Timeline

MOST_CLUSTERED = 8  # channels
LEAST_FRAMES = 8
LEAST_TO_CLUSTER_S = 8  # of sound in one piece, where a better array has taught what the talkers are like
LEAST_EXAMPLE_S = 2
UNHEARD, LEAST_UNHEARD_S = 30, 0.5  # a channel that has so many times the power of the clustered ones hears more
FAINT = 0.05  # of the usual onsets of a frame
LEADS, ALONE = 0.5, 0.75  # of a frame's onsets
LEAST_SPEECH_S, LEAST_SHARE, MOST_SHARE = 0.9, 0.002, 0.05  # to be a place; and its bounds, of the duration
RIPPLE_S, KNOWN_RIPPLE = 0.5, 0.15


@dataclass(frozen=True)
class _Heard:
    """What a block's frames hold."""

    first_class: int
    shares: Array  # (classes, frames)
    lone: Array  # (frames,): the channel, in frames that only one channel can label; else -1
    arrays: list[tuple[Array, Array]]  # the channels that were clustered, and in which frames


class Diarization:
    """`places` holds each talker's places, and `talkers` the talker of each."""

    def __init__(self, timeline: Timeline, survey: Survey, count: int | None) -> None:
        self._survey, self._framing = survey, Framing.choose(timeline.rate, timeline.samples)
        self._blocks: dict[int, _Heard] = {}
        self._classes = 0
        places: list[Place] = []
        for start, stop in Blocks(timeline):
            places = merged(places + self._listen(start, survey.block(start, stop), count), count or 1)
        duration_s = timeline.samples / timeline.rate
        least_s = np.clip(LEAST_SPEECH_S, LEAST_SHARE * duration_s, MOST_SHARE * duration_s)
        places.sort(key=lambda place: -place.speech_s)
        self.places = [each for rank, each in enumerate(places) if each.speech_s >= least_s or rank < (count or 1)]
        for place in list(self.places):
            others = [each for each in self.places if each is not place]
            if len(others) >= (count or 2) and (channel := blended_at(place, others)) is not None:
                self.places = others
                self._leave_to_ripple(place, channel)
        groups = people(self.places, count, self._framing.step_s)
        groups.sort(key=lambda group: min(self.places[each].leading_s.min(initial=np.inf) for each in group))
        self.count = count or max(len(groups), 1)
        self.talkers = np.zeros(len(self.places), int)
        for talker, group in enumerate(groups):
            self.talkers[group] = talker

    def activity(self, start: int, block: Block) -> tuple[Activity, bool]:
        """Of each place, in the block that begins at this sample; and whether they take turns there."""
        heard = self._blocks[start]
        classes = heard.first_class + np.arange(len(heard.shares))
        members = np.array([np.isin(classes, place.classes) for place in self.places], np.float32)
        shares = members.reshape(len(self.places), len(classes)) @ heard.shares
        activity = Activity(self._framing.centres(len(block.signal)), shares)
        takes_turns = activity.takes_turns(self._survey.rate)
        for channels, frames in heard.arrays if takes_turns and len(self._blocks) > 1 and self.places else []:
            spectra = self._framing.spectra(block.signal[:, channels])[:, frames]
            absent = np.zeros((len(spectra), len(channels), len(channels)), np.complex64)
            signatures = (place.signature(tuple(channels.tolist())) for place in self.places)
            scatters = np.stack([each.scatter if each else absent for each in signatures], axis=1)
            shares[:, frames] = recognized(spectra, shares[:, frames], scatters)
        for channel in np.unique(heard.lone[heard.lone >= 0]).tolist():
            frames = heard.lone == channel
            if takes_turns and any(place.voice.ripple_frames[channel] for place in self.places):
                shares[:, frames] = self._by_ripple(block.signal[:, channel, None], channel)[:, frames]
            else:
                shares[:, frames] = 1 / (len(shares) + 1)
        return Activity(activity.centres, shares), takes_turns

    def _leave_to_ripple(self, place: Place, channel: int) -> None:
        for start, heard in self._blocks.items():
            first, hop = self._framing.centres(1)[0], self._framing.hop
            times_s = (start + first + hop * np.arange(len(heard.lone))) / self._survey.rate
            for start_s, stop_s in place.turns:
                heard.lone[(times_s > start_s - RIPPLE_S) & (times_s < stop_s + RIPPLE_S)] = channel

    def _by_ripple(self, sound: Array, channel: int) -> Array:
        """One microphone tells no directions, but talkers who take turns by how each one's place sounds at it."""
        powers = power(self._framing.spectra(sound))[..., 0]
        known = np.array([place.voice.mean_ripple(channel) for place in self.places])
        loud = (energy := powers.sum(axis=0)) / (energy + FAINT * energy.mean() + 1e-20)
        taper = np.hanning(2 * round(RIPPLE_S / self._framing.step_s) + 3)
        *matches, weight = (
            np.convolve(row * loud, taper)[len(taper) // 2 :][: len(loud)] for row in [*known @ ripple(powers), 1]
        )
        matches = np.array(matches) / (weight + 1e-9) / ((known**2).sum(axis=1, keepdims=True) + 1e-9)
        return (matches == matches.max(axis=0)) & (matches > KNOWN_RIPPLE)

    def _listen(self, start: int, block: Block, count: int | None) -> list[Place]:
        """The block's classes, from one array after another."""
        framing, survey, rate = self._framing, self._survey, self._survey.rate
        centres = framing.centres(len(block.signal))
        cells = np.clip(centres // cell_size(rate), 0, len(block.present) - 1)
        shares, lone = np.zeros((0, len(centres)), np.float32), np.full(len(centres), -1)
        places, arrays, is_known = list[Place](), list[tuple[Array, Array]](), np.zeros(len(centres), bool)
        for channels, region, new, is_long in _arrays(block, survey):
            frames, fresh = np.flatnonzero(region[cells]), new[cells]
            is_taught = (is_known & ~fresh)[frames].sum() * framing.step_s >= LEAST_EXAMPLE_S
            if len(channels) < 2 or len(frames) < LEAST_FRAMES or not fresh.any():
                lone[fresh] = channels[0]
                continue
            sound = block.signal * samples_of(region, rate, len(block.signal))[:, None]
            if is_taught and not is_long:
                spectra = framing.spectra(sound[:, channels])[:, frames]
                shares[:, fresh] = continued(spectra, shares[:, frames], is_known[frames])[:, fresh[frames]]
            else:
                spectra = framing.spectra(sound)[:, frames]
                clusters = cluster(spectra[..., channels], channels, framing, count, block.usual_noise[channels].max())
                own = np.zeros((len(clusters.signatures), len(centres)), np.float32)
                own[:, fresh] = clusters.posteriors[:, :-1].mean(axis=0)[:, fresh[frames]]
                first = self._classes + len(shares)
                places += _places(clusters, spectra, (start + centres[frames]) / rate, framing.step_s, first)
                shares = np.r_[shares * ~fresh, own]
                arrays.append((channels, fresh))
            is_known |= fresh
        self._blocks[start] = _Heard(self._classes, shares, lone, arrays)
        self._classes += len(shares)
        return places


def _arrays(block: Block, survey: Survey) -> Iterator[tuple[Array, Array, Array, bool]]:
    """Sets of channels, the cells that have each, the cells that it is to cover, and whether those are long."""
    present, done = block.present, np.zeros(len(block.present), bool)
    several = present.sum(axis=1) > 1
    powers = smoothed(cell_powers(block.signal, survey.rate), min(4, len(present) - 1)) * present
    used = np.zeros(len(present))
    while (wanted := present.any(axis=1) & ~done).any():
        first = wanted & several if (wanted & several).any() else wanted
        channels = best_array(present, first, most=MOST_CLUSTERED, time_weight=2)
        channels = survey.best(channels, MOST_CLUSTERED)
        new = (region := np.all(present[:, channels], axis=1)) & wanted
        longest = np.diff(np.flatnonzero(np.r_[True, ~new, True])).max()
        yield channels, region, new, longest * CELL_S >= LEAST_TO_CLUSTER_S
        used[new] = powers[new][:, channels].max(axis=1)
        done |= new
    unheard = powers > UNHEARD * np.maximum(used, 1 / UNHEARD)[:, None]
    if unheard.sum(axis=0).max() * CELL_S >= LEAST_UNHEARD_S:
        region = present[:, near := unheard.sum(axis=0).argmax()]
        others = np.flatnonzero(present[region].mean(axis=0) > 0.8)
        channels = np.union1d(survey.best(others, MOST_CLUSTERED - 1), [near])
        region = np.all(present[:, channels], axis=1)
        if len(channels) > 1:
            yield channels, region, region, True


def _places(clusters: Clusters, spectra: Array, times_s: Array, step_s: float, first_class: int) -> list[Place]:
    """`spectra` has all channels in use."""
    onsets = clusters.onsets.sum(axis=0) + 1e-20
    shares = np.einsum("fkt,ft->kt", clusters.posteriors[:, :-1], clusters.onsets) / onsets
    spoken = onsets / (onsets + FAINT * onsets.mean())
    powers = power(spectra)
    energies = (clusters.posteriors[:, :-1] @ powers).sum(axis=0)
    clustered = spectra[..., clusters.channels]
    return [
        Place(
            [first_class + number],
            {signature.channels: signature},
            Voice.of(clustered, spoken * (share > ALONE), clusters.channels, spectra.shape[-1]),
            float(step_s * share @ spoken),
            times_s[share * spoken > LEADS],
            energy,
        )
        for number, (signature, share, energy) in enumerate(zip(clusters.signatures, shares, energies, strict=True))
    ]


def count_talkers(timeline: Timeline) -> int:
    survey = Survey(timeline)
    return Diarization(timeline, survey, None).count if len(survey.channels) else 1
