"""A look at the whole recording before it is separated: which microphones to use, and at what level."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.auto.cells import cell_centres, cell_powers, presence
from wasn.methods.separators.auto.coded import Coding, guiding
from wasn.methods.timeline import Timeline

MOST_CHANNELS = 32
SURVEY_S = 100
DEAD = 0.01  # of the level of a node's loudest microphone
FLOOR_QUANTILE = 0.1


@dataclass(frozen=True)
class Block:
    """A stretch of the channels in use, each at unit level."""

    signal: Array  # (samples, channels)
    noise: Array  # (cells, channels): the power that coding has added, and infinite where a channel is missing
    usual_noise: Array  # (channels,)
    present: Array  # (cells, channels): has sound, and is fine enough to guide the filters


class Survey:
    """From the whole of a short recording, or single seconds from all over a long one.

    Elsewhere channels are numbered by their place in `channels`.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._coding, self.rate, length = Coding(timeline), timeline.rate, timeline.samples
        starts = np.linspace(0, length - self.rate, SURVEY_S).astype(int)
        spans = [(0, length)] if length <= SURVEY_S * self.rate else [(start, start + self.rate) for start in starts]
        surveyed = np.concatenate([np.arange(*span) for span in spans])
        parts = []
        for node in range(len(timeline.nodes)):
            sound = np.concatenate(
                [self._coding.read(start, stop, np.flatnonzero(timeline.owners == node)) for start, stop in spans]
            )
            parts.append((cell_powers(sound, self.rate), presence(sound, self.rate)))
        powers, present = (np.hstack(each) for each in zip(*parts, strict=True))
        noise = self._coding.noise(surveyed[cell_centres(len(surveyed), self.rate)])
        levels = np.sqrt(powers.mean(axis=0)) + 1e-12
        present &= np.isfinite(noise) & (levels >= DEAD * np.maximum.reduceat(levels, timeline.firsts)[timeline.owners])
        live = np.flatnonzero(present.any(axis=0))
        ranked = live[_by_coverage(powers[:, live] / levels[live] ** 2, present[:, live])]
        own = live[timeline.owners[live] == timeline.owners[live[:1]]]  # the first node is there when others are not
        chosen = list(dict.fromkeys([*own[: MOST_CHANNELS // 2], *ranked]))[:MOST_CHANNELS]
        self.channels = np.sort(np.array(chosen, int))
        self.ranking = np.searchsorted(self.channels, ranked[np.isin(ranked, self.channels)])
        self.levels, self.owners = levels[self.channels], timeline.owners[self.channels]
        self.is_lossy = np.isin(self.channels, self._coding.lossy)
        self.attendance = guiding(present, levels**2, noise, self._coding.usual, self.rate)[:, self.channels].mean(
            axis=0
        )
        self.block = lru_cache(1)(self._block)

    def _block(self, start: int, stop: int) -> Block:
        signal = self._coding.read(start, stop, self.channels) / self.levels
        noise = self._coding.noise(start + cell_centres(stop - start, self.rate))[:, self.channels] / self.levels**2
        usual = self._coding.usual[self.channels] / self.levels**2
        noise[~presence(signal, self.rate)] = np.inf
        return Block(
            signal, noise, usual, guiding(np.isfinite(noise), (signal**2).mean(axis=0), noise, usual, self.rate)
        )

    def best(self, channels: Array, count: int) -> Array:
        return np.sort(self.ranking[np.isin(self.ranking, channels)][:count])


def _by_coverage(powers: Array, present: Array) -> list[int]:
    """The first channel, and then each time the one that best hears what those before it hear faintly."""
    floors = [np.quantile(own[there], FLOOR_QUANTILE) for own, there in zip(powers.T, present.T, strict=True)]
    sound, order = np.sqrt(np.maximum(powers - np.array(floors, np.float32), 0)).T.copy(), [0][: len(floors)]
    while len(order) < min(len(floors), MOST_CHANNELS):
        sound = np.maximum(sound - sound[order[-1]], 0)
        gains = sound.sum(axis=1)
        gains[order] = -1
        order.append(int(gains.argmax()))
    return order
