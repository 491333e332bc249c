"""The nodes' sound on the reference's clock and rate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wasn.dsp import Array
from wasn.dsp.intervals import Span, union
from wasn.dsp.resample import warp
from wasn.dsp.time_map import TimeMap
from wasn.methods.take import Take
from wasn.storage.tape import Tape


@dataclass(frozen=True)
class SyncedNode:
    """One node's microphones. `first` is the reference sample that is sample 0 here."""

    takes: list[tuple[Take, TimeMap]]  # no two cover the same time
    rate: int
    first: int
    microphones: list[int]  # the node's channels that are in use
    kept: Tape  # all of its channels, as far as they have been resampled already
    muted: tuple[tuple[int, int, int], ...] = ()  # a microphone, and the samples in which it only repeats another

    @property
    def name(self) -> str:
        return self.takes[0][0].name

    @property
    def channels(self) -> int:
        return len(self.microphones)

    @property
    def spans(self) -> list[Span]:
        """The samples that it covers."""
        parts = (piece for _, time_map in self.takes for piece in time_map.pieces())
        return union((each.start_s * self.rate - self.first, each.end_s * self.rate - self.first) for each in parts)

    @property
    def is_lossy(self) -> bool:
        return self.takes[0][0].is_lossy

    def noise(self, samples: Array) -> Array:
        """The power that coding has added around these samples: infinite where a lossy node sent no audio."""
        noise, times_s = np.full(len(samples), np.inf if self.is_lossy else 0.0), (samples + self.first) / self.rate
        for take, time_map in self.takes if self.is_lossy else ():
            for piece in time_map.pieces():
                inside = (times_s >= piece.start_s) & (times_s < piece.end_s)
                noise[inside] = take.noise(piece.to_node(times_s[inside])) * self.rate / take.rate
        return noise

    def read(self, start: int, stop: int) -> Array:
        if stop <= len(self.kept):
            block = self.kept.read(start, stop)
        else:
            block = np.zeros((stop - start, max(take.channels for take, _ in self.takes)), np.float32)
            span, rate = (start + self.first, stop + self.first), self.rate
            for take, time_map in self.takes:
                block[:, : take.channels] += warp(
                    take.tape(rate).read, time_map, *span, rate=rate, channels=take.channels
                )
        for microphone, first, last in self.muted:
            block[max(first - start, 0) : max(last - start, 0), microphone] = 0
        return block if self.channels == block.shape[1] else block[:, self.microphones]


@dataclass(frozen=True)
class Timeline:
    """What a separator is given. Its channels are those of each node in turn, and `owners` says whose."""

    nodes: list[SyncedNode]
    rate: int
    first: int
    samples: int

    @classmethod
    def covering(cls, placed: dict[Take, TimeMap], rate: int, span_s: tuple[float, float] | None = None) -> Self:
        """By default from the earliest start to the latest end. Nodes follow the order of `placed`."""
        start_s, end_s = span_s or (
            min(each.start_s for each in placed.values()),
            max(each.end_s for each in placed.values()),
        )
        first, last = int(np.floor(start_s * rate + 1e-3)), int(np.ceil(end_s * rate - 1e-3))
        by_name: dict[str, list[tuple[Take, TimeMap]]] = {}
        for take, time_map in placed.items():
            by_name.setdefault(take.name, []).append((take, time_map))
        nodes = []
        for takes in by_name.values():
            channels = max(take.channels for take, _ in takes)  # a restarted node may have had fewer
            nodes.append(SyncedNode(takes, rate, first, [*range(channels)], Tape(channels)))
        return cls(nodes, rate, first, last - first)

    @cached_property
    def owners(self) -> Array:
        """The node of each channel."""
        return np.repeat(np.arange(len(self.nodes)), [node.channels for node in self.nodes])

    @cached_property
    def firsts(self) -> Array:
        """The first channel of each node."""
        return np.searchsorted(self.owners, np.arange(len(self.nodes)))

    def only(self, node: int) -> Self:
        return replace(self, nodes=[self.nodes[node]])

    def read(self, start: int, stop: int, channels: Array | None = None) -> Array:
        """(samples, channels), for ascending channel numbers."""
        channels = np.arange(len(self.owners)) if channels is None else channels
        owners = self.owners[channels]
        return np.hstack(
            [
                self.nodes[node].read(start, stop)[:, channels[owners == node] - self.firsts[node]]
                for node in np.unique(owners)
            ]
        )
