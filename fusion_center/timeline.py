"""The nodes' sound on the reference's clock and rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wasn.dsp import Array
from wasn.dsp.resample import warp
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.network import Network
from wasn.fusion_center.take import Take
from wasn.protocol.tape import Tape


@dataclass(frozen=True)
class Track:
    """One node's microphones. `first` is the reference sample that is sample 0 here."""

    takes: list[tuple[Take, TimeMap]]  # no two cover the same time
    rate: int
    first: int
    microphones: list[int]  # the node's channels that are in use
    kept: Tape  # all of its channels, as far as they have been resampled already

    @property
    def name(self) -> str:
        return self.takes[0][0].name

    @property
    def channels(self) -> int:
        return len(self.microphones)

    def read(self, start: int, stop: int) -> Array:
        every = self.takes[0][0].channels
        if stop <= len(self.kept):
            block = self.kept.read(start, stop)
        else:
            start, stop, rate = start + self.first, stop + self.first, self.rate
            parts = (
                warp(take.tape(rate).read, own, start, stop, rate=rate, channels=every) for take, own in self.takes
            )
            block = sum(parts, np.zeros(1, np.float32))
        return block if self.channels == every else block[:, self.microphones]


@dataclass(frozen=True)
class Timeline:
    tracks: list[Track]
    rate: int
    first: int
    samples: int
    network: Network

    @classmethod
    def covering(
        cls, placed: dict[Take, TimeMap], rate: int, network: Network, span_s: tuple[float, float] | None = None
    ) -> Self:
        """By default from the earliest start to the latest end. Tracks follow the order of `placed`."""
        start_s, end_s = span_s or (
            min(each.start_s for each in placed.values()),
            max(each.end_s for each in placed.values()),
        )
        first, last = int(np.floor(start_s * rate + 1e-3)), int(np.ceil(end_s * rate - 1e-3))
        tracks = [
            Track([item for item in placed.items() if item[0].name == name], rate, first, [*range(count)], Tape(count))
            for name, count in {take.name: take.channels for take in placed}.items()
        ]
        return cls(tracks, rate, first, last - first, network)

    @cached_property
    def owners(self) -> Array:
        """The track of each channel."""
        return np.repeat(np.arange(len(self.tracks)), [track.channels for track in self.tracks])

    @cached_property
    def firsts(self) -> Array:
        """The first channel of each track."""
        return np.searchsorted(self.owners, np.arange(len(self.tracks)))

    def only(self, track: int) -> Self:
        return replace(self, tracks=[self.tracks[track]])

    def read(self, start: int, stop: int, channels: Array | None = None) -> Array:
        """(samples, channels), for ascending channel numbers."""
        channels = np.arange(len(self.owners)) if channels is None else channels
        owners = self.owners[channels]
        return np.hstack(
            [
                self.tracks[track].read(start, stop)[:, channels[owners == track] - self.firsts[track]]
                for track in np.unique(owners)
            ]
        )
