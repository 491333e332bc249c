"""The fusion center's side of the protocol as a state machine: messages and time in, messages out."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from wasn.fusion_center.inbox import Inbox
from wasn.fusion_center.snapshot import Snapshot, Stream, without_repeats
from wasn.fusion_center.spool import Place, Spool
from wasn.protocol.errors import BadInput
from wasn.protocol.limits import check_format
from wasn.protocol.messages import STOP, Ack, Frame, Heartbeat, Hello, Message, Rejected, Welcome, decode, encode
from wasn.protocol.meter import HANDSHAKE_BYTES, Channel, Traffic, wire_bytes

MOST_INCARNATIONS = 100
REQUEST_CHANNELS = {"delay": Channel.ALIGNMENT, "em": Channel.SEPARATION, "mask": Channel.SEPARATION}

Spooler = Callable[[bytes | None], Place]
"""Writes these bytes to the spool, or for None the message at hand."""


@dataclass
class Member:
    name: str
    inboxes: list[Inbox] = field(default_factory=list)
    downlink: Traffic = field(default_factory=Traffic)
    rejected: Counter[str] = field(default_factory=Counter)
    heard_s: float | None = None
    silent: bool = False

    @property
    def complete(self) -> bool:
        return bool(self.inboxes) and self.inboxes[-1].complete

    @property
    def present(self) -> list[Inbox]:
        """The processes that are still there: the latest, and any other device that uses the same key."""
        rivals = [inbox for inbox in self.inboxes[:-1] if inbox.is_rival and not inbox.silent]
        return [] if self.silent else rivals + [inbox for inbox in self.inboxes[-1:] if not (rivals and inbox.silent)]

    def stream(self) -> Stream:
        takes = without_repeats([inbox.take() for inbox in self.inboxes if inbox.samples])
        hello, ended = self.inboxes[-1].hello if self.inboxes else None, self.complete and self.inboxes[-1].samples > 0
        return Stream(self.name, hello, takes, ended, any(inbox.is_rival for inbox in self.inboxes))


def _knows(member: Member, hello: Hello) -> bool:
    return bool(member.inboxes) and hello == member.inboxes[-1].hello


class Center:
    def __init__(self, spool: Spool) -> None:
        self.spool, self.job = spool, spool.job
        self.members = {name: Member(name) for name in self.job.nodes}
        self.stopping = False  # asks the nodes to end their sound now
        self.dismissing = False
        self.newcomers: set[str] | None = None  # while a set, new processes get no answer, and are noted in it
        self._first_heard_s: float | None = None
        self._restore()
        self.resumed = any(member.inboxes for member in self.members.values())

    def _restore(self) -> None:
        hopeless: set[int] = set()
        for number, message, place in self.spool.records():
            member = self.members[self.job.nodes[number]]
            if not isinstance(message, Hello) and message.incarnation >= len(member.inboxes) and number not in hopeless:
                # Its Hello was damaged. A later copy serves, or that of another of the node's processes.
                later = (record.message for record in self.spool.records(place) if record.node == number)
                earlier = member.inboxes[-1].hello if member.inboxes else None
                if hello := next((each for each in later if isinstance(each, Hello)), earlier):
                    while len(member.inboxes) <= message.incarnation:
                        self._open_inbox(member, hello)
                else:
                    hopeless.add(number)
            with suppress(Rejected):
                self._handle(member, message, place.size, lambda _, place=place: place)  # type: ignore[misc]

    def snapshot(self) -> Snapshot:
        return tuple(member.stream() for member in self.members.values())

    @property
    def streams_ended(self) -> bool:
        return all(
            member.silent or (member.inboxes and all(inbox.complete for inbox in member.present))
            for member in self.members.values()
        )

    @property
    def longest_take_s(self) -> float:
        return max((inbox.seconds for member in self.members.values() for inbox in member.inboxes), default=0)

    @property
    def all_left(self) -> bool:
        beats = (inbox.heartbeat for member in self.members.values() for inbox in member.present)
        return all(beat and beat.leaving for beat in beats)

    def receive(self, name: str, data: bytes, now_s: float) -> bytes | None:
        """Takes a message from an authenticated node, and gives the answer if there is one."""
        member, number = self.members[name], self.job.nodes.index(name)
        try:
            message = decode(data)
            if isinstance(message, Frame | Heartbeat) and message.run != self.spool.run:
                raise Rejected("replayed")
            if self.newcomers is not None and isinstance(message, Hello) and not _knows(member, message):
                self.newcomers.add(name)
                return None
            answer = self._handle(member, message, len(data), lambda other: self.spool.append(number, other or data))
        except Rejected as rejection:
            member.rejected[rejection.args[0]] += 1
            return None
        member.heard_s, member.silent, self.newcomers = now_s, False, None
        sender = member.inboxes[message.incarnation if isinstance(message, Frame | Heartbeat) else -1]
        sender.heard_s, sender.silent = now_s, False
        if self._first_heard_s is None:
            self._first_heard_s = now_s
        return answer

    def expire(self, now_s: float) -> None:
        """Stops waiting for nodes that have been silent too long. They may still come back."""
        if self._first_heard_s is None:
            if not (self.resumed or self.stopping):
                return
            self._first_heard_s = now_s
        for member in self.members.values():
            allowed_s = self.job.timeout_s if member.inboxes else self.job.patience_s
            member.silent |= self.stopping and not member.inboxes
            member.silent |= now_s - (self._first_heard_s if member.heard_s is None else member.heard_s) > allowed_s
            for inbox in member.inboxes:
                inbox.silent |= now_s - (inbox.heard_s or self._first_heard_s) > allowed_s

    def call(self, name: str, now_s: float) -> bytes:
        """Asks an idle node for a heartbeat. Requests and dismissal travel in the answers to those."""
        member = self.members[name]
        member.heard_s = now_s
        return self._count(member, Ack(self.spool.run, len(member.inboxes) - 1, 0, 0, []))

    def _handle(self, member: Member, message: Message, size: int, spooled: Spooler) -> bytes | None:
        if isinstance(message, Hello):
            return self._welcome(member, message, spooled)
        if not isinstance(message, Frame | Heartbeat):
            raise Rejected("malformed")
        if message.incarnation >= len(member.inboxes):
            raise Rejected("replayed")
        inbox = member.inboxes[message.incarnation]
        if isinstance(message, Frame):
            inbox.admit(message)
            inbox.add_frame(message, spooled(None))
            return None
        spooled(None)
        inbox.late_beats += inbox is not member.inboxes[-1]
        if inbox is member.inboxes[-1] and (message.beat.bit_count() == 1 or message.ended):
            spooled(encode(inbox.hello))  # no frame can be read without it, so it must outlast damage
        inbox.add_heartbeat(message, size)
        if message.leaving:
            return None
        ack = Ack(self.spool.run, message.incarnation, message.beat, inbox.received, inbox.missing(), self.dismissing)
        if inbox.request and inbox.request.number > message.taken:
            ack = replace(ack, request=inbox.request.number, verb=inbox.request.verb, body=inbox.request.body)
        elif self.stopping and not message.ended:
            ack = replace(ack, verb=STOP)
        return self._count(member, ack)

    def _open_inbox(self, member: Member, hello: Hello) -> None:
        member.inboxes.append(Inbox(member.name, len(member.inboxes), hello, self.spool))
        member.downlink.add(Channel.CONTROL, wire=HANDSHAKE_BYTES)

    def _welcome(self, member: Member, hello: Hello, spooled: Spooler) -> bytes:
        if not _knows(member, hello):
            if any(hello.nonce == inbox.hello.nonce for inbox in member.inboxes):
                raise Rejected("replayed")
            if len(member.inboxes) >= MOST_INCARNATIONS or len(hello.nonce) > 16:
                raise Rejected("oversized")
            try:
                check_format(member.name, hello.rate, hello.channels)
            except BadInput:
                raise Rejected("malformed") from None
            spooled(None)
            self._open_inbox(member, hello)
        job = self.job
        welcome = Welcome(
            self.spool.run,
            hello.nonce,
            len(member.inboxes) - 1,
            job.align,
            job.codec,
            send_features=job.streams_features(member.name),
            send_audio=job.streams_audio(member.name),
            reliable=job.delivery == "reliable",
            realtime=job.pace == "realtime",
        )
        return self._count(member, welcome)

    def _count(self, member: Member, message: Welcome | Ack) -> bytes:
        data = encode(message)
        channel = REQUEST_CHANNELS.get(message.verb, Channel.CONTROL) if isinstance(message, Ack) else Channel.CONTROL
        member.downlink.add(channel, wire=wire_bytes(len(data)))
        return data
