"""What one process of a node sent, read back from the spool. A restarted node has several takes."""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import convert_rate, spans
from wasn.fusion_center.spool import Place, Spool
from wasn.protocol.aligners import Aligner, Block, feature_rate
from wasn.protocol.features import FeatureEncoder, Listener
from wasn.protocol.messages import Frame, Hello, decode
from wasn.protocol.tape import Tape


class Entry(NamedTuple):
    first: int
    samples: int
    place: Place


class Take:
    def __init__(self, name: str, incarnation: int, hello: Hello, spool: Spool, rejected: Counter[str]) -> None:
        self.name, self.incarnation, self.rate, self.channels = name, incarnation, hello.rate, hello.channels
        self.audio_entries: list[Entry] = []
        self.feature_entries: list[Entry] = []
        self.samples = 0
        self._spool, self._rejected = spool, rejected
        self._tapes: dict[tuple[str, int], Tape] = {}

    @property
    def seconds(self) -> float:
        return self.samples / self.rate

    def frame(self, place: Place) -> Frame:
        frame = decode(self._spool.read(place))
        assert isinstance(frame, Frame)
        return frame

    def audio(self) -> Iterator[Array]:
        """All microphones in blocks, silent where frames are missing."""
        codec, position = self._spool.job.audio_codec, 0
        for first, samples, place in sorted(self.audio_entries):
            if position <= first <= self.samples - samples:
                try:
                    block = codec.decode(self.frame(place).data, self.rate, samples, self.channels)
                except ValueError:
                    self._rejected["malformed"] += 1
                    continue
                yield from self._silence(position, first)
                yield block
                position = first + samples
        yield from self._silence(position, self.samples)

    def _silence(self, start: int, stop: int) -> Iterator[Array]:
        return (np.zeros((last - first, self.channels), np.float32) for first, last in spans(start, stop, self.rate))

    def tape(self, rate: int) -> Tape:
        """All microphones at a nominal rate."""
        if ("all", rate) not in self._tapes:
            blocks = (
                self.audio()
                if rate == self.rate
                else convert_rate(self._blocks(), self.rate, rate, channels=self.channels)
            )
            self._tapes["all", rate] = Tape.of(blocks, self.channels)
        return self._tapes["all", rate]

    def _blocks(self) -> Iterator[Array]:
        tape = self.tape(self.rate)
        return (tape.read(start, stop) for start, stop in spans(0, len(tape), self.rate))

    def mono(self, rate: int) -> Tape:
        """The microphone that features are taken from."""
        if ("mono", rate) not in self._tapes:
            listener = Listener(self.rate, rate)
            self._tapes["mono", rate] = tape = Tape.of(map(listener.hear, self._blocks()))
            tape.append(listener.hear(np.zeros((0, self.channels), np.float32), last=True))
        return self._tapes["mono", rate]

    def features(self, method: Aligner, rate: int) -> list[Block]:
        """The blocks that the node sent, if they are this method's; otherwise computed from its audio."""
        if self.feature_entries and method == self._spool.job.aligner and rate == feature_rate(self.rate):
            return [
                Block(first, samples, self.frame(place).data) for first, samples, place in sorted(self.feature_entries)
            ]
        return list(FeatureEncoder(method, self.rate, rate).all(self._blocks())) if self.audio_entries else []

    def latest(self, seconds: float, *, by_features: bool = False) -> tuple[Self, float]:
        """A take of only the last seconds, and the time at which it starts in this one."""
        entries, rate = (
            (self.feature_entries, feature_rate(self.rate)) if by_features else (self.audio_entries, self.rate)
        )
        recent = entries[-4 * round(seconds) - 64 :]
        end = max((first + samples for first, samples, _ in recent), default=0)
        recent = [entry for entry in recent if entry.first >= end - seconds * rate]
        origin = min((entry.first for entry in recent), default=0)
        recent = [entry._replace(first=entry.first - origin) for entry in recent]
        view = copy.copy(self)
        view._tapes, view.samples = {}, round((end - origin) * self.rate / rate)
        view.audio_entries, view.feature_entries = ([], recent) if by_features else (recent, [])
        return view, origin / rate
