"""What one process of a node had sent at one moment, read back from the spool. A restarted node has several takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wasn.dsp import Array, levels
from wasn.dsp.framing import convert_rate, spans
from wasn.fusion_center.spool import Place, Spool
from wasn.protocol.aligners import Aligner, Block, feature_rate
from wasn.protocol.features import FeatureEncoder, Listener
from wasn.protocol.messages import Frame, decode
from wasn.protocol.tape import Tape


class Entry(NamedTuple):
    first: int
    samples: int
    place: Place


@dataclass(frozen=True, eq=False)
class Take:
    name: str
    incarnation: int
    rate: int
    channels: int
    samples: int  # that it spans, whether or not they arrived
    audio_entries: tuple[Entry, ...]
    feature_entries: tuple[Entry, ...]
    spool: Spool
    microphone: int | None = None  # that `mono` reads; by default the one that the node's features come from
    speed: float = 1.0  # its true rate over `rate`, where that label is wrong
    undecodable: set[Entry] = field(default_factory=set)  # noted as the audio is read
    tapes: dict[tuple[object, ...], Tape] = field(default_factory=dict)  # shared with its other readings

    @property
    def seconds(self) -> float:
        return self.samples / self.rate / self.speed

    @property
    def missing_s(self) -> float:
        """How much of it never arrived: of its audio if it had to send that, or else of its features."""
        job = self.spool.job
        samples = sum(entry.samples for entry in {*self.audio_entries} - self.undecodable)
        if not job.streams_audio(self.name):
            featured = sum(entry.samples for entry in self.feature_entries) * self.rate / feature_rate(self.rate)
            samples = max(samples, round(featured)) if job.streams_features(self.name) else self.samples
        return (self.samples - samples) / self.rate if self.samples - samples > self.rate / 1000 else 0.0

    def excerpt(self, start_s: float, stop_s: float) -> tuple["Take", float]:
        """The whole blocks of audio that cover these times as a take of their own, and where that starts."""
        first, last = (int(time_s * self.speed) * self.rate for time_s in (max(start_s, 0), stop_s + 1))
        entries = tuple(
            each._replace(first=each.first - first) for each in self.audio_entries if first <= each.first < last
        )
        part = replace(
            self,
            samples=min(last, self.samples) - first,
            audio_entries=entries,
            feature_entries=(),
            undecodable=set(),
            tapes={},
        )
        return part, first / self.rate / self.speed

    def frame(self, place: Place) -> Frame:
        frame = decode(self.spool.read(place))
        assert isinstance(frame, Frame)
        return frame

    def audio(self) -> Iterator[Array]:
        """All microphones in blocks, silent where frames are missing."""
        codec, position = self.spool.job.audio_codec, 0
        for entry in self.audio_entries:
            if position <= entry.first <= self.samples - entry.samples:
                try:
                    block = codec.decode(self.frame(entry.place).data, self.rate, entry.samples, self.channels)
                except ValueError:
                    self.undecodable.add(entry)
                    continue
                yield from self._silence(position, entry.first)
                yield block
                position = entry.first + entry.samples
        yield from self._silence(position, self.samples)

    def _silence(self, start: int, stop: int) -> Iterator[Array]:
        return (np.zeros((last - first, self.channels), np.float32) for first, last in spans(start, stop, self.rate))

    def tape(self, rate: int) -> Tape:
        """All microphones at a nominal rate."""
        own_rate = self.rate * self.speed
        if rate == own_rate:
            return self._decoded()
        if (key := ("all", rate, own_rate)) not in self.tapes:
            self.tapes[key] = Tape.of(
                convert_rate(self.blocks(), own_rate, rate, channels=self.channels), self.channels
            )
        return self.tapes[key]

    def _decoded(self) -> Tape:
        if () not in self.tapes:
            self.tapes[()] = Tape.of(self.audio(), self.channels)
        return self.tapes[()]

    def blocks(self) -> Iterator[Array]:
        tape = self._decoded()
        return (tape.read(start, stop) for start, stop in spans(0, len(tape), self.rate))

    @cached_property
    def powers(self) -> Array:
        """Of each microphone over time, by the labelled rate."""
        return levels.powers(self.blocks(), self.rate)

    def _chosen_blocks(self) -> Iterator[Array]:
        return self.blocks() if self.microphone is None else (block[:, [self.microphone]] for block in self.blocks())

    def mono(self, rate: int) -> Tape:
        """One microphone at a nominal rate."""
        if (key := ("mono", rate, self.speed, self.microphone)) not in self.tapes:
            listener = Listener(self.rate * self.speed, rate)
            self.tapes[key] = tape = Tape.of(map(listener.hear, self._chosen_blocks()))
            tape.append(listener.rest())
        return self.tapes[key]

    def features(self, method: Aligner, rate: int) -> list[Block]:
        """The blocks that the node sent, if they are this method's; otherwise computed from its audio."""
        as_sent = self.microphone is None and self.speed == 1 and rate == feature_rate(self.rate)
        if self.feature_entries and method == self.spool.job.aligner and as_sent:
            return [Block(first, samples, self.frame(place).data) for first, samples, place in self.feature_entries]
        encoder = FeatureEncoder(method, self.rate * self.speed, rate)
        return list(encoder.all(self._chosen_blocks())) if self.audio_entries else []
