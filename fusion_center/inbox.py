"""The conversation with one process of a node: which frames are in, and what it has been asked."""

from collections import Counter
from typing import NamedTuple

from wasn.fusion_center.spool import Place, Spool
from wasn.fusion_center.take import Entry, Take
from wasn.protocol.aligners import Block, feature_rate
from wasn.protocol.job import PATIENCE_S
from wasn.protocol.limits import MAX_DURATION_S
from wasn.protocol.messages import CREDIT, Frame, Heartbeat, Hello, Rejected
from wasn.protocol.meter import Channel

MOST_FRAMES_AHEAD = 4096
STRAY_HEARTBEATS = 1  # that a killed process may still have had on the way


class Request(NamedTuple):
    number: int
    verb: str
    body: bytes


class Inbox:
    def __init__(self, name: str, incarnation: int, hello: Hello, spool: Spool) -> None:
        self.name, self.incarnation, self.hello, self.rate = name, incarnation, hello, hello.rate
        self._spool, self._aligner = spool, spool.job.aligner
        self._longest_gap_s = 5 * max(spool.job.patience_s, PATIENCE_S)
        self.samples = 0
        self.audio_entries: list[Entry] = []
        self.feature_entries: list[Entry] = []
        self.received = 0
        self.heartbeat: Heartbeat | None = None
        self.heartbeat_size = 0
        self.request: Request | None = None
        self.answer: dict[int, Place] = {}
        self.frames = Counter(received=0, resent=0, lost=0)
        self.complete = self.silent = False
        self.heard_s: float | None = None
        self.late_beats = 0  # since a later process of its node said hello
        self._ahead: set[int] = set()
        self._missed: set[int] = set()

    @property
    def seconds(self) -> float:
        return self.samples / self.rate

    @property
    def is_rival(self) -> bool:
        return self.late_beats > STRAY_HEARTBEATS

    def take(self) -> Take:
        """All that has arrived so far."""
        return self._take(self.samples, self.audio_entries, self.feature_entries)

    def latest(self, seconds: float, *, by_features: bool = False) -> tuple[Take, float]:
        """A take of only the last seconds, and the time at which it starts in the whole."""
        entries, rate = (
            (self.feature_entries, feature_rate(self.rate)) if by_features else (self.audio_entries, self.rate)
        )
        recent = entries[-4 * round(seconds) - 64 :]
        end = max((first + samples for first, samples, _ in recent), default=0)
        recent = [entry for entry in recent if entry.first >= end - seconds * rate]
        origin = min((entry.first for entry in recent), default=0)
        recent = [entry._replace(first=entry.first - origin) for entry in recent]
        samples = round((end - origin) * self.rate / rate)
        return self._take(samples, *(([], recent) if by_features else (recent, []))), origin / rate

    def _take(self, samples: int, audio: list[Entry], features: list[Entry]) -> Take:
        entries = tuple(sorted(audio)), tuple(sorted(features))
        return Take(self.name, self.incarnation, self.rate, self.hello.channels, samples, *entries, self._spool)

    @property
    def caught_up(self) -> bool:
        return bool(self.heartbeat and self.received >= self.heartbeat.sent)

    @property
    def answered(self) -> bool:
        return bool(self.heartbeat and self.request and self.heartbeat.served >= self.request.number and self.caught_up)

    def ask(self, verb: str, body: bytes) -> None:
        assert self.heartbeat
        self.request, self.answer = Request(self.heartbeat.taken + 1, verb, body), {}

    def admit(self, frame: Frame) -> None:
        if frame.sequence < self.received or frame.sequence in self._ahead:
            raise Rejected("replayed")
        if len(self._ahead) >= MOST_FRAMES_AHEAD and frame.sequence != self.received:
            raise Rejected("oversized")

    def add_frame(self, frame: Frame, place: Place) -> None:
        """A frame with senseless content still takes its number, or it would be asked for again and again."""
        self._ahead.add(frame.sequence)
        self.frames.update(received=1, resent=frame.sequence in self._missed)
        self._advance(self.received)
        entry = Entry(frame.first, frame.samples, place)
        if frame.channel == Channel.AUDIO:
            self._check(frame, self.rate, self.rate)
            self.audio_entries.append(entry)
            self.samples = max(self.samples, frame.first + frame.samples)
        elif frame.channel == Channel.ALIGNMENT and not frame.request and self._aligner.needs == "features":
            rate = feature_rate(self.rate)
            self._check(frame, rate, self._aligner.block_size(rate))
            try:
                self._aligner.decode(Block(frame.first, frame.samples, frame.data), rate)
            except ValueError:
                raise Rejected("malformed") from None
            self.feature_entries.append(entry)
            self.samples = max(self.samples, (frame.first + frame.samples) * self.rate // rate)
        elif self.request and frame.request == self.request.number:
            self.answer[frame.sequence] = place

    @property
    def _reach_s(self) -> float:
        """One message cannot make the fusion center write hours of silence."""
        return min(self.seconds + self._longest_gap_s, MAX_DURATION_S)

    def _check(self, frame: Frame, rate: int, block: int) -> None:
        """Frames come a block at a time, so their numbers bound how far the sound can have come."""
        latest = min(frame.sequence * block, self._reach_s * rate)
        if not 0 < frame.samples <= block or frame.first % block or frame.first > latest:
            raise Rejected("malformed")

    def add_heartbeat(self, heartbeat: Heartbeat, size: int) -> None:
        if self.heartbeat is None or heartbeat.beat > self.heartbeat.beat:
            self.heartbeat, self.heartbeat_size = heartbeat, size
            self._advance(heartbeat.floor)
            if heartbeat.ended or not (self.audio_entries or self.feature_entries):
                self.samples = min(heartbeat.captured, round(self._reach_s * self.rate))

    def missing(self) -> list[int]:
        sent = self.heartbeat.sent if self.heartbeat else 0
        numbers = [n for n in range(self.received, min(sent, self.received + CREDIT)) if n not in self._ahead]
        self._missed = {number for number in self._missed if number >= self.received}.union(numbers)
        return numbers

    def _advance(self, floor: int) -> None:
        if floor > self.received:
            arrived = {number for number in self._ahead if number < floor}
            self.frames["lost"] += floor - self.received - len(arrived)
            self._ahead -= arrived
            self.received = floor
        while self.received in self._ahead:
            self._ahead.remove(self.received)
            self.received += 1
        self.complete |= bool(self.heartbeat and self.heartbeat.ended and self.caught_up)
