"""The nodes' sound on the reference's clock and rate."""

from dataclasses import dataclass, field, replace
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

    takes: list[tuple[Take, TimeMap]]
    rate: int
    first: int
    kept: Tape = field(init=False)  # what has been resampled already

    def __post_init__(self) -> None:
        object.__setattr__(self, "kept", Tape(self.channels))

    @property
    def name(self) -> str:
        return self.takes[0][0].name

    @property
    def channels(self) -> int:
        return self.takes[0][0].channels

    def read(self, start: int, stop: int) -> Array:
        if stop <= len(self.kept):
            return self.kept.read(start, stop)
        start, stop, rate = start + self.first, stop + self.first, self.rate
        parts = (
            warp(take.tape(rate).read, time_map, start, stop, rate=rate, channels=self.channels)
            for take, time_map in self.takes
        )
        return sum(parts, np.zeros(1, np.float32))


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
        names = dict.fromkeys(take.name for take in placed)
        tracks = [Track([item for item in placed.items() if item[0].name == name], rate, first) for name in names]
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
