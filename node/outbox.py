"""Frames between being made and being acknowledged."""

from dataclasses import dataclass

from wasn.protocol.messages import CREDIT, Ack, Frame

BUFFER_BYTES = 32 << 20
REORDER_S = 2.0  # how long a frame that is sent only once is waited for


@dataclass
class Entry:
    frame: Frame
    reliable: bool
    attempts: int = 0
    beat: int = 0  # the first heartbeat after the latest attempt
    sent_s: float = 0.0
    wanted: bool = True


class Outbox:
    """Holds at most BUFFER_BYTES; past that the oldest frames are given up."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}
        self._bytes = 0
        self._credit_from = self._acknowledged = 0
        self.made = 0
        self.sent = 0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def floor(self) -> int:
        return next(iter(self._entries), self.made)

    @property
    def settled(self) -> bool:
        """Whether the fusion center waits for no frame. It has to hear of those that were given up, too."""
        return self._acknowledged >= self.made

    @property
    def has_room(self) -> bool:
        return len(self) < CREDIT and self._bytes < BUFFER_BYTES // 2

    def add(self, frame: Frame, *, reliable: bool) -> None:
        self._entries[frame.sequence] = Entry(frame, reliable)
        self._bytes += len(frame.data)
        self.made += 1
        while self._bytes > BUFFER_BYTES:
            self._forget_oldest()
        self.sent = max(self.sent, self.floor)

    def _forget_oldest(self) -> None:
        self._bytes -= len(self._entries.pop(self.floor).frame.data)

    def acknowledge(self, ack: Ack) -> None:
        self._credit_from = max(self._credit_from, ack.received)
        self._acknowledged = max(self._acknowledged, ack.received)
        while self._entries and self.floor < ack.received:
            self._forget_oldest()
        for sequence in ack.missing:
            # A request that crossed our latest attempt on the way says nothing about that attempt.
            if (entry := self._entries.get(sequence)) and entry.reliable and entry.beat <= ack.beat:
                entry.wanted = True

    def due(self, now_s: float, beat: int) -> list[Entry]:
        """The frames to send before this heartbeat."""
        while (oldest := self._entries.get(self.floor)) and not oldest.reliable:
            if oldest.wanted or now_s < oldest.sent_s + REORDER_S:
                break
            self._forget_oldest()
            self._credit_from = max(self._credit_from, self.floor)
        window = range(self.floor, min(self.made, self._credit_from + CREDIT))
        entries = [self._entries[sequence] for sequence in window if self._entries[sequence].wanted]
        for entry in entries:
            entry.attempts, entry.beat, entry.sent_s, entry.wanted = entry.attempts + 1, beat, now_s, False
        self.sent = max(self.sent, window.stop)
        return entries
