"""What has come from one process of a node."""

from collections import Counter
from typing import Literal

from wasn.fusion_center.job import Job
from wasn.methods.take import Entry, Store, Take
from wasn.protocol.connection import PATIENCE_S, Connection
from wasn.protocol.limits import MAX_DURATION_S, MAX_FRAME_S
from wasn.protocol.messages import Flag, Frame, Hello, Packet
from wasn.protocol.meter import Channel
from wasn.protocol.method import Device, Message, feature_rate

FEEDBACK_BEAT_S = 1.0  # after which the center asks about feedback that no packet has acknowledged


class Inbox:
    def __init__(self, number: int, incarnation: int, hello: Hello, session: int, job: Job, store: Store) -> None:
        self.name, self.number, self.incarnation, self.hello = job.nodes[number], number, incarnation, hello
        self.rate, self._job, self._store = hello.rate, job, store
        self.device = Device(number, len(job.nodes), hello.rate, hello.channels, feature_rate(hello.rate))
        self.connection = Connection(
            session, 0, gather_s=0, beat_s=FEEDBACK_BEAT_S, reliable=job.delivery == "reliable"
        )
        self.samples = 0
        self.entries: dict[int, list[Entry]] = {channel: [] for channel in Channel}
        self.request = 0  # the latest, and its answer so far by sequence number
        self.answer: dict[int, Entry] = {}
        self.silent = self.is_rival = False
        self.heard_s = 0.0
        self.superseded: int | None = None  # the last serial sent to it before a later process said hello
        self._malformed = 0
        self._last_frame: int | None = None  # of its sound, once that has ended
        self._answer_end: int | None = None

    @property
    def seconds(self) -> float:
        return self.samples / self.rate

    @property
    def ended(self) -> bool:
        return self._last_frame is not None

    @property
    def complete(self) -> bool:
        return self._last_frame is not None and self.connection.arrivals.received > self._last_frame

    @property
    def answered(self) -> bool:
        return self._answer_end is not None and self.connection.arrivals.received > self._answer_end

    @property
    def is_due(self) -> bool:
        """Whether the fusion center waits for anything from it."""
        return not self.complete or bool(self.request and not self.answered)

    @property
    def rejected(self) -> Counter[str]:
        return self.connection.arrivals.rejected + Counter(malformed=self._malformed)

    def rate_of(self, channel: int) -> int:
        return self.device.feature_rate if channel == Channel.ALIGNMENT else self.rate

    def ask(self, channel: int, data: bytes, now_s: float) -> None:
        self.request, self.answer, self._answer_end = self.connection.outbox.made + 1, {}, None
        self.connection.post(channel, self.request, 0, 0, data, now_s, reliable=True)
        self.connection.ask()

    def add(self, packet: Packet, offsets: dict[int, int], now_s: float) -> list[Frame]:
        """Files its new frames, whose bytes lie at these offsets of the spool. Returns those that were not asked for.

        One with senseless content still takes its number, or it would be asked for again and again.
        """
        # One message cannot make the fusion center write hours of silence.
        reach_s = min(self.seconds + 5 * max(self._job.patience_s, PATIENCE_S), MAX_DURATION_S)
        unasked = []
        for frame in self.connection.receive(packet, now_s):
            entry, rate = (
                Entry(frame.first, frame.samples, offsets[frame.sequence], len(frame.data)),
                self.rate_of(frame.channel),
            )
            if frame.request and frame.channel != Channel.AUDIO:
                if frame.request == self.request and frame.channel == Channel.CONTROL:
                    self._answer_end = frame.sequence
                elif frame.request == self.request:
                    self.answer[frame.sequence] = entry
            elif self._makes_sense(frame, rate, reach_s):
                self.entries[frame.channel].append(entry)
                self.samples = max(self.samples, (frame.first + frame.samples) * self.rate // rate)
                unasked += [frame] * (not frame.request)
            else:
                self._malformed += 1
        captured = min(packet.captured, round(reach_s * self.rate))
        if packet.flags & Flag.ENDED and self._last_frame is None:
            self._last_frame, self.samples = packet.sent - 1, captured
        elif not (self.entries[Channel.AUDIO] or self._has_features):
            self.samples = max(self.samples, captured)
        self.is_rival |= self.superseded is not None and packet.echo > self.superseded
        return unasked

    @property
    def _has_features(self) -> bool:
        return any(entry.samples for entry in self.entries[Channel.ALIGNMENT])

    def _makes_sense(self, frame: Frame, rate: int, reach_s: float) -> bool:
        if frame.channel == Channel.CONTROL or frame.samples > MAX_FRAME_S * rate or frame.first > reach_s * rate:
            return False
        try:
            if frame.channel == Channel.ALIGNMENT:
                self._store.aligner.decode(Message(frame.data, frame.first, frame.samples), rate)
        except ValueError:
            return False
        return frame.samples > 0 or frame.channel != Channel.AUDIO

    def take(self) -> Take:
        """All that has arrived so far."""
        return self._take(self.samples, self.entries)

    def latest(self, seconds: float, channel: Channel) -> tuple[Take, float]:
        """A take of only the last seconds of one channel, and the time at which it starts in the whole."""
        rate = self.rate_of(channel)
        recent = self.entries[channel][-round(4000 * seconds / self._job.block_ms) - 64 :]
        end = max((entry.first + entry.samples for entry in recent), default=0)
        recent = [entry for entry in recent if entry.first >= end - seconds * rate]
        origin = min((entry.first for entry in recent), default=0)
        recent = [entry._replace(first=entry.first - origin) for entry in recent]
        return self._take(round((end - origin) * self.rate / rate), {channel: recent}), origin / rate

    def _take(self, samples: int, entries: dict[int, list[Entry]]) -> Take:
        audio, features, separation = (
            tuple(sorted(entries.get(channel, ())))
            for channel in (Channel.AUDIO, Channel.ALIGNMENT, Channel.SEPARATION)
        )
        channels = self._store.codec.channels(self.hello.channels)
        whose = self.name, self.number, self.incarnation
        return Take(*whose, self.rate, channels, samples, audio, features, separation, self._store, self._owes)

    @property
    def _owes(self) -> Literal["audio", "features", "nothing"]:
        """A node half need not send something for every moment, so only lost frames can make its sound missing."""
        arrivals = self.connection.arrivals
        if self._job.streams_all_audio(self.name):
            return "audio"
        return (
            "features" if arrivals.counts["lost"] or self._malformed or arrivals.received < arrivals.sent else "nothing"
        )
