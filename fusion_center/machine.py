"""The fusion center's side of the protocol as a state machine: records and time in, messages out."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

from wasn.fusion_center.inbox import Inbox
from wasn.fusion_center.member import Member
from wasn.fusion_center.snapshot import Snapshot
from wasn.fusion_center.spool import MOST_INCARNATIONS, Record, Spool
from wasn.methods.take import Store
from wasn.protocol.connection import INSTANT_S
from wasn.protocol.errors import BadInput, MethodError
from wasn.protocol.faults import FAULTS
from wasn.protocol.limits import CENTER, EVERYONE, MAX_RATE, check_format
from wasn.protocol.messages import WINDOW, Datagram, Flag, Hello, Packet, Rejected, Welcome, WireMessage
from wasn.protocol.meter import Channel
from wasn.protocol.method import CenterHalf, Message, Status, checked

MOST_FAULTS = 32
REASSURE_S = 0.9  # as often as a waiting node asks, to outlast a burst of losses


class Center:
    """It starts from what the spool holds, and only ever reads that."""

    def __init__(self, spool: Spool, *, paced: bool = False) -> None:
        """`paced` has the nodes play their files in real time."""
        self.job, self._run, self._paced = spool.job, spool.run, paced
        self.members = [Member(name) for name in self.job.nodes]
        self.stopping = False
        self.broadcasts: list[Datagram] = []  # from the center halves, to be sent
        self._stores = [Store(spool.read, self.job.aligner, self.job.codec_of(name)) for name in self.job.nodes]
        self._halves: dict[int, CenterHalf] = {}
        self._restore(spool)
        self.resumed = any(member.inboxes for member in self.members)

    def _restore(self, spool: Spool) -> None:
        hopeless: set[int] = set()
        for record in spool.records():
            number, message, inboxes = record.node, record.message, self.members[record.node].inboxes
            incarnation = message.session % MOST_INCARNATIONS if isinstance(message, Packet) else -1
            if len(inboxes) <= incarnation and number not in hopeless:
                # Its Hello was damaged. A later copy serves, or that of another of the node's processes.
                later = (each.message for each in spool.records(record) if each.node == number)
                earlier = inboxes[-1].hello if inboxes else None
                if hello := next((each for each in later if isinstance(each, Hello)), earlier):
                    while len(inboxes) <= incarnation:
                        self._open_inbox(number, hello)
                else:
                    hopeless.add(number)
            with suppress(Rejected):
                if not 0 <= incarnation < len(inboxes):  # a packet's run is not checked, in case the header is damaged
                    self.check(number, message)
                self.accept(record, 0.0)
        for member in self.members:
            member.welcome = None
            for inbox in member.inboxes:
                inbox.connection.skip_ahead(WINDOW)  # past whatever the earlier center may have sent

    def begin(self, now_s: float) -> None:
        """Starts the center halves, and the wait for each node. All of them need serving afterwards."""
        self._halves = {channel: method.center_half() for channel, method in self.job.methods.items()}
        for member in self.members:
            member.expected_s = now_s if member.expected_s is None else max(member.expected_s, now_s)
            for inbox in member.inboxes:
                inbox.heard_s = now_s
            for inbox in member.present:
                self._join(inbox, now_s)

    def snapshot(self) -> Snapshot:
        return tuple(member.stream() for member in self.members)

    @property
    def streams_ended(self) -> bool:
        return all(member.finished for member in self.members)

    @property
    def longest_take_s(self) -> float:
        return max((inbox.seconds for member in self.members for inbox in member.inboxes), default=0)

    def inbox(self, number: int, session: int) -> Inbox | None:
        inboxes = self.members[number].inboxes
        return inboxes[session - self._run] if 0 <= session - self._run < len(inboxes) else None

    def check(self, number: int, message: WireMessage) -> None:
        """Raises Rejected for a message that is not to be spooled."""
        member = self.members[number]
        if isinstance(message, Packet):
            if not self.inbox(number, message.session):
                raise Rejected("replayed")
        elif not isinstance(message, Hello):
            raise Rejected("malformed")
        elif not member.knows(message):
            if any(message.nonce == inbox.hello.nonce for inbox in member.inboxes):
                raise Rejected("replayed")
            if len(member.inboxes) >= MOST_INCARNATIONS or len(message.nonce) > 16 or len(message.faults) > MOST_FAULTS:
                raise Rejected("oversized")
            try:
                check_format(member.name, message.rate, message.channels)
                list(map(FAULTS.parse, message.faults))
            except BadInput:
                raise Rejected("malformed") from None

    def accept(self, record: Record, now_s: float) -> set[int]:
        """Takes a checked message that is on disk. Returns the nodes that may now have something due."""
        number, message, member = record.node, record.message, self.members[record.node]
        touched = {number}
        if isinstance(message, Hello):
            if is_new := not member.knows(message):
                for earlier in member.present if self._halves else ():  # if it is alive, its answer will show that
                    earlier.superseded = earlier.connection.serial
                    earlier.connection.probe()
                self._open_inbox(number, message)
            inbox = member.inboxes[-1]
            member.welcome = self._welcome(inbox)
            touched |= self._join(inbox, now_s) if is_new else set()
        else:
            assert isinstance(message, Packet)
            inbox = member.inboxes[message.session % MOST_INCARNATIONS]
            for frame in inbox.add(message, record.offsets, now_s):
                if half := self._halves.get(frame.channel):
                    mail = Message(frame.data, frame.first, frame.samples, sender=number)
                    touched |= self._feed_back(frame.channel, half.receive(mail), now_s)
        inbox.heard_s, inbox.silent = now_s, False
        return touched

    def _open_inbox(self, number: int, hello: Hello) -> None:
        inboxes = self.members[number].inboxes
        inboxes.append(Inbox(number, len(inboxes), hello, self._run + len(inboxes), self.job, self._stores[number]))

    def _welcome(self, inbox: Inbox) -> Welcome:
        job, halves = self.job, self.job.node_halves
        return Welcome(
            inbox.hello.nonce,
            inbox.connection.session,
            inbox.number,
            len(job.nodes),
            aligner=job.align if Channel.ALIGNMENT in halves else "",
            separator=job.separator if Channel.SEPARATION in halves else "",
            codec=str(job.codec_of(inbox.name)),
            send_audio=job.streams_audio(inbox.name),
            reliable=job.delivery == "reliable",
            realtime=self._paced or bool(inbox.hello.faults),
            block_ms=job.block_ms,
            gather_ms=round(1000 * job.gathering_s),
            beat_ms=max(1, round(1000 * job.beat_s)),
        )

    def _join(self, inbox: Inbox, now_s: float) -> set[int]:
        fed = (self._feed_back(channel, half.join(inbox.device), now_s) for channel, half in self._halves.items())
        return set[int]().union(*fed)

    def review(self, status: Callable[[int, int], Status], now_s: float) -> set[int]:
        """Shows each center half the `status(node, channel)` of all. Returns the nodes that now have something due."""
        joined = [number for number, member in enumerate(self.members) if member.inboxes]
        fed = (
            self._feed_back(channel, half.review([status(number, channel) for number in joined]), now_s)
            for channel, half in self._halves.items()
            if type(half) is not CenterHalf  # which would cost a large network time for nothing
        )
        return set[int]().union(*fed)

    def _feed_back(self, channel: int, returned: Iterable[Message], now_s: float) -> set[int]:
        """What is for a node that is not there is dropped."""
        touched = set()
        for message in checked(returned, self.job.methods[channel], len(self.members), MAX_RATE):
            content = message.first, message.samples, message.data
            if message.to == CENTER:
                raise MethodError(
                    f"the center half of {self.job.methods[channel].name} returned a message with no `to`"
                )
            if message.to == EVERYONE:
                self.broadcasts.append(Datagram(CENTER, EVERYONE, channel, *content))
            else:
                touched.add(message.to)
                for inbox in self.members[message.to].inboxes[-1:]:
                    inbox.connection.post(channel, 0, *content, now_s, reliable=True)
        return touched

    def stop(self) -> None:
        """Asks every node to end its sound now."""
        self.stopping = True
        for member in self.members:
            member.absent = True
            for inbox in member.present:
                inbox.connection.ask()

    def reassure(self, number: int, now_s: float, carried_s: float) -> None:
        """A node whose questions cannot pass its own long queue would lose patience, although that queue moves."""
        for inbox in self.members[number].present if now_s < carried_s + self.job.silence_s else ():
            if now_s - (inbox.connection.spoke_s or 0) > REASSURE_S:
                inbox.connection.speak()

    def pause(self, duration_s: float) -> None:
        """Time in which the center itself was frozen is no node's silence."""
        for member in self.members:
            member.expected_s = member.expected_s and member.expected_s + duration_s
            for inbox in member.inboxes:
                inbox.heard_s += duration_s

    def wake_s(self, number: int) -> float:
        """When `outgoing` has to be called again for this node."""
        member = self.members[number]
        if not member.inboxes:
            return math.inf if member.absent or member.expected_s is None else member.expected_s + self.job.patience_s
        timeouts = [inbox.heard_s + self.job.silence_s for inbox in member.present if inbox.is_due]
        return min([math.inf, *timeouts, *(inbox.connection.wake_s for inbox in member.present)])

    def outgoing(self, number: int, now_s: float, carried_s: float) -> list[WireMessage]:
        """What is due for a node, which is given up if it has been silent too long. It may still come back.

        `carried_s` is when the medium last moved part of a long message between the two.
        """
        member = self.members[number]
        messages: list[WireMessage] = [member.welcome] if member.welcome else []
        member.welcome = None
        member.absent |= not member.inboxes and self.wake_s(number) <= now_s + INSTANT_S
        present = member.present
        for inbox in member.inboxes:
            if inbox in present and inbox.is_due and inbox.heard_s + self.job.silence_s <= now_s + INSTANT_S:
                if inbox is member.inboxes[-1] and carried_s + self.job.silence_s > now_s + INSTANT_S:
                    inbox.heard_s = carried_s
                else:
                    inbox.silent = True
            if not inbox.silent and (inbox in present or inbox.connection.has_news):
                messages += inbox.connection.packets(now_s, Flag.STOP * (self.stopping and not inbox.complete))
        return messages
