"""The conversation with one process of a node: which frames are in, and what it has been asked."""

from collections import Counter
from typing import NamedTuple

from wasn.fusion_center.spool import Place
from wasn.fusion_center.take import Entry, Take
from wasn.protocol.aligners import Block, feature_rate
from wasn.protocol.job import PATIENCE_S, Job
from wasn.protocol.limits import MAX_DURATION_S
from wasn.protocol.messages import CREDIT, Frame, Heartbeat, Hello, Rejected
from wasn.protocol.meter import Channel

MOST_FRAMES_AHEAD = 4096


class Request(NamedTuple):
    number: int
    verb: str
    body: bytes


class Inbox:
    def __init__(self, hello: Hello, take: Take, job: Job) -> None:
        self.hello, self.take, self._aligner = hello, take, job.aligner
        self._longest_gap_s = 5 * max(job.patience_s, PATIENCE_S)
        self.received = 0
        self.heartbeat: Heartbeat | None = None
        self.heartbeat_size = 0
        self.request: Request | None = None
        self.answer: dict[int, Place] = {}
        self.frames = Counter(received=0, resent=0, lost=0)
        self.complete = False
        self._ahead: set[int] = set()
        self._missed: set[int] = set()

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
        entry, take = Entry(frame.first, frame.samples, place), self.take
        if frame.channel == Channel.AUDIO:
            self._check(frame, take.rate, take.rate)
            take.audio_entries.append(entry)
            take.samples = max(take.samples, frame.first + frame.samples)
        elif frame.channel == Channel.ALIGNMENT and not frame.request and self._aligner.needs == "features":
            rate = feature_rate(take.rate)
            self._check(frame, rate, self._aligner.block_size(rate))
            try:
                self._aligner.decode(Block(frame.first, frame.samples, frame.data), rate)
            except ValueError:
                raise Rejected("malformed") from None
            take.feature_entries.append(entry)
            take.samples = max(take.samples, (frame.first + frame.samples) * take.rate // rate)
        elif self.request and frame.request == self.request.number:
            self.answer[frame.sequence] = place

    @property
    def _reach_s(self) -> float:
        """One message cannot make the fusion center write hours of silence."""
        return min(self.take.seconds + self._longest_gap_s, MAX_DURATION_S)

    def _check(self, frame: Frame, rate: int, block: int) -> None:
        """Frames come a block at a time, so their numbers bound how far the sound can have come."""
        latest = min(frame.sequence * block, self._reach_s * rate)
        if not 0 < frame.samples <= block or frame.first % block or frame.first > latest:
            raise Rejected("malformed")

    def add_heartbeat(self, heartbeat: Heartbeat, size: int) -> None:
        if self.heartbeat is None or heartbeat.beat > self.heartbeat.beat:
            self.heartbeat, self.heartbeat_size = heartbeat, size
            self._advance(heartbeat.floor)
            if heartbeat.ended or not (self.take.audio_entries or self.take.feature_entries):
                self.take.samples = min(heartbeat.captured, round(self._reach_s * self.take.rate))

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
