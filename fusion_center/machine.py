"""The fusion center's side of the protocol as a state machine: messages and time in, messages out."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from wasn.fusion_center.inbox import Inbox
from wasn.fusion_center.spool import Place, Spool
from wasn.fusion_center.take import Take
from wasn.protocol.errors import BadInput
from wasn.protocol.limits import check_format
from wasn.protocol.messages import Ack, Frame, Heartbeat, Hello, Rejected, Welcome, decode, encode
from wasn.protocol.meter import HANDSHAKE_BYTES, Channel, Traffic, wire_bytes

MOST_INCARNATIONS = 100
REQUEST_CHANNELS = {"delay": Channel.ALIGNMENT, "em": Channel.SEPARATION, "mask": Channel.SEPARATION}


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
    def takes(self) -> list[Take]:
        return [inbox.take for inbox in self.inboxes if inbox.take.samples]


class Center:
    def __init__(self, spool: Spool) -> None:
        self.spool, self.job = spool, spool.job
        self.members = {name: Member(name) for name in self.job.nodes}
        self.dismissing = False
        self._aligner = self.job.aligner
        self._first_heard_s: float | None = None
        self.resumed = False
        for number, data, place in spool.records():
            self.resumed = True
            with suppress(Rejected):
                self._handle(self.members[self.job.nodes[number]], data, lambda place=place: place)  # type: ignore[misc]

    @property
    def streams_ended(self) -> bool:
        return all(member.complete or member.silent for member in self.members.values())

    @property
    def longest_take_s(self) -> float:
        return max((take.seconds for member in self.members.values() for take in member.takes), default=0)

    @property
    def all_left(self) -> bool:
        beats = (
            member.inboxes[-1].heartbeat for member in self.members.values() if member.inboxes and not member.silent
        )
        return all(beat and beat.leaving for beat in beats)

    def receive(self, name: str, data: bytes, now_s: float) -> bytes | None:
        """Takes a message from an authenticated node, and gives the answer if there is one."""
        member = self.members[name]
        try:
            answer = self._handle(member, data, lambda: self.spool.append(self.job.nodes.index(name), data))
        except Rejected as rejection:
            member.rejected[rejection.args[0]] += 1
            return None
        member.heard_s, member.silent = now_s, False
        if self._first_heard_s is None:
            self._first_heard_s = now_s
        return answer

    def expire(self, now_s: float) -> None:
        """Stops waiting for nodes that have been silent too long. They may still come back."""
        if self._first_heard_s is None:
            if not self.resumed:
                return
            self._first_heard_s = now_s
        for member in self.members.values():
            allowed_s = self.job.timeout_s if member.inboxes else self.job.patience_s
            member.silent |= now_s - (self._first_heard_s if member.heard_s is None else member.heard_s) > allowed_s

    def call(self, name: str, now_s: float) -> bytes:
        """Asks an idle node for a heartbeat. Requests and dismissal travel in the answers to those."""
        member = self.members[name]
        member.heard_s = now_s
        return self._count(member, Ack(self.spool.run, len(member.inboxes) - 1, 0, 0, []))

    def _handle(self, member: Member, data: bytes, spooled: Callable[[], Place]) -> bytes | None:
        message = decode(data)
        if isinstance(message, Hello):
            return self._welcome(member, message, spooled)
        if not isinstance(message, Frame | Heartbeat):
            raise Rejected("malformed")
        if message.run != self.spool.run or message.incarnation != len(member.inboxes) - 1:
            raise Rejected("replayed")
        inbox = member.inboxes[-1]
        if isinstance(message, Frame):
            inbox.admit(message)
            inbox.add_frame(message, spooled())
            return None
        spooled()
        inbox.add_heartbeat(message, len(data))
        if message.leaving:
            return None
        ack = Ack(self.spool.run, message.incarnation, message.beat, inbox.received, inbox.missing(), self.dismissing)
        if inbox.request and inbox.request.number > message.taken:
            ack = replace(ack, request=inbox.request.number, verb=inbox.request.verb, body=inbox.request.body)
        return self._count(member, ack)

    def _welcome(self, member: Member, hello: Hello, spooled: Callable[[], Place]) -> bytes:
        if not member.inboxes or hello != member.inboxes[-1].hello:
            if any(hello.nonce == inbox.hello.nonce for inbox in member.inboxes):
                raise Rejected("replayed")
            if len(member.inboxes) >= MOST_INCARNATIONS or len(hello.nonce) > 16:
                raise Rejected("oversized")
            try:
                check_format(member.name, hello.rate, hello.channels)
            except BadInput:
                raise Rejected("malformed") from None
            if member.inboxes and hello.channels != member.inboxes[0].hello.channels:
                raise Rejected("malformed")
            spooled()
            take = Take(member.name, len(member.inboxes), hello, self.spool, member.rejected)
            member.inboxes.append(Inbox(hello, take, self.job))
            member.downlink.add(Channel.CONTROL, wire=HANDSHAKE_BYTES)
        job, reference = self.job, member.name == self.job.nodes[0]
        welcome = Welcome(
            self.spool.run,
            hello.nonce,
            len(member.inboxes) - 1,
            job.align,
            job.codec,
            send_features=self._aligner.needs == "features" and not self._aligner.at_node and not reference,
            send_audio=reference or job.mixtures_needed or self._aligner.needs == "audio",
            reliable=job.delivery == "reliable",
            realtime=job.pace == "realtime",
        )
        return self._count(member, welcome)

    def _count(self, member: Member, message: Welcome | Ack) -> bytes:
        data = encode(message)
        channel = REQUEST_CHANNELS.get(message.verb, Channel.CONTROL) if isinstance(message, Ack) else Channel.CONTROL
        member.downlink.add(channel, wire=wire_bytes(len(data)))
        return data
