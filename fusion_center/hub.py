"""Joins the medium, the spool, the ledger and the fusion center's state machine, on the scheduler's time.

Every message of either driver passes through here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from simpy import Environment

from wasn.fusion_center.delays import Delays
from wasn.fusion_center.job import Job
from wasn.fusion_center.ledger import Ledger
from wasn.fusion_center.machine import Center
from wasn.fusion_center.own_faults import suffer
from wasn.fusion_center.spool import Spool
from wasn.protocol.faults import FAULTS, FUSION_CENTER, assign, lives
from wasn.protocol.limits import CENTER, EVERYONE
from wasn.protocol.messages import Bye, Datagram, Flag, Hello, Packet, Rejected, WireMessage, decode, encode
from wasn.protocol.method import Status
from wasn.radio.medium import Medium
from wasn.radio.timers import after

# How long earlier messages may have been queued for a link before a new one is dropped.
BEST_EFFORT_QUEUE_S, RELIABLE_QUEUE_S = 2.0, 600.0
REVIEW_S = 0.9  # a little under a block, so that each of the reference's leads to one


@dataclass(frozen=True)
class Site:
    """What the medium and the scheduler know of a simulated network, for each node. No method sees it."""

    positions_m: list[list[float]] | None = None
    starts_s: list[float] = field(default_factory=list)
    speeds: list[float] = field(default_factory=list)  # of the clocks


class Hub:
    def __init__(self, env: Environment, spool: Spool, site: Site, *, paced: bool) -> None:
        self.env, self.spool, self._paced = env, spool, paced
        self.job: Job = spool.job
        nodes = len(self.job.nodes)
        self.starts_s, self.speeds = site.starts_s or [0.0] * nodes, site.speeds or [1.0] * nodes
        self.to_node: Callable[[int, bytes], None] = lambda *_: None  # the driver sets these two
        self.on_empty: Callable[[int], None] = lambda _: None
        self.center, self.ledger = Center(spool, paced=paced), Ledger(spool)
        self.took_over = self.center.resumed  # from another process, whose radio's meters are gone
        self.medium = Medium(
            env,
            self.job.radio_model,
            nodes,
            positions_m=site.positions_m,
            seed=self.job.seed,
            deliver=self._deliver,
            on_empty=lambda number: self.on_empty(number),
        )
        assigned = assign(self.job.faults, self.job.nodes)
        self.faults, self._own_faults = [assigned[name] for name in self.job.nodes], assigned[FUSION_CENTER]
        self.newcomers: set[int] | None = None  # while a set, new processes get no answer, and are noted in it
        self.begun, self.recording = False, True
        self.changes = 0  # counts what may have ended a wait
        self.origins_s = [0.0] * nodes  # when each node's time began, whichever process it is in
        self.delays = Delays(self.speeds)
        self._lives = [0] * nodes
        self._alarms_s = [math.inf] * nodes
        self._held: list[tuple[int, bytes]] | None = None  # what comes while the center is frozen
        self._is_dead = False
        self._review_s = REVIEW_S

    @property
    def streams_ended(self) -> bool:
        return not (self._is_dead or self._held is not None) and self.center.streams_ended

    def begin(self) -> None:
        """Time starts to count, for the wait for each node and for the center's own faults."""
        if not self.begun:
            self.begun = True
            self.env.process(suffer(self, self._own_faults))
            self._begin_center()

    def _begin_center(self) -> None:
        for number, member in enumerate(self.center.members):
            member.expected_s = self.starts_s[number] + lives(self.faults[number])[0].start_s / self.speeds[number]
        self.center.begin(self.env.now)
        self.serve_all()

    def switch_on(self, number: int, life: int, hello: Hello | None = None) -> None:
        """A node's process starts now."""
        faults = [*self.faults[number], *map(FAULTS.parse, hello.faults if hello else [])]
        own = lives(self.faults[number])
        self._lives[number] = life = min(life, len(own) - 1)
        self.origins_s[number] = self.env.now - own[life].start_s / self.speeds[number]
        samples_per_s = hello.rate * hello.channels if hello else 0
        self.medium.switch_on(number, faults=faults, origin_s=self.origins_s[number], samples_per_s=samples_per_s)

    def from_node(self, number: int, data: bytes) -> None:
        """A node hands a message to its radio."""
        match message := readable(data):
            case Bye():
                self._take_leave(number, message, len(data))
            case Datagram() if message.sender == number != message.to < len(self.faults):
                self._send(number, message.to, message, data)
            case _:
                if isinstance(message, Packet):
                    self._note_progress(number, message)
                if not self._send(number, CENTER, message, data):
                    self.center.reassure(number, self.env.now, self.medium.heard_s(number))
                    self.serve(number)

    def _take_leave(self, number: int, bye: Bye, size: int) -> None:
        self.ledger.count(number, bye, size)
        if self.center.inbox(number, bye.session):
            self.ledger.note_usage(number, self._lives[number], bye.pid, bye.cpu_s)
        self.ledger.accounts[number].left.add(bye.session)
        self.changes += 1

    def _note_progress(self, number: int, packet: Packet) -> None:
        """What the ledger and the energy meter need to know, whether or not the packet arrives."""
        if packet.frames and (inbox := self.center.inbox(number, packet.session)):
            last = packet.frames[-1]
            self.ledger.note_sent(number, packet.session, (last.first + last.samples) / inbox.rate_of(last.channel))
        if packet.flags & Flag.ENDED:
            self.medium.stand_by(number)

    def _send(self, sender: int, receiver: int, message: WireMessage | None, data: bytes) -> bool:
        """Whether the medium took it."""
        copies = self.medium.send(sender, receiver, data, patience_s=self._patience_s(sender, message))
        if sender != CENTER:
            self.ledger.count(sender, message, len(data), copies)
        elif receiver != EVERYONE:
            self.ledger.count(receiver, message, len(data), copies, down=True)
        return copies > 0

    def _patience_s(self, sender: int, message: WireMessage | None) -> float:
        """A poll or an answer is of no use behind a queue, and will be repeated."""
        if isinstance(message, Packet) and message.frames:
            is_reliable = self.job.delivery == "reliable" or sender == CENTER or message.frames[0].request
            return RELIABLE_QUEUE_S if is_reliable else BEST_EFFORT_QUEUE_S
        return BEST_EFFORT_QUEUE_S if isinstance(message, Datagram) else 0.0

    def _deliver(self, sender: int, receiver: int, data: bytes) -> None:
        if receiver != CENTER:
            if isinstance(message := readable(data), Datagram):  # who else heard it is known only now
                self.ledger.count(receiver, message, len(data), down=sender == CENTER, with_payload=sender == CENTER)
            self.to_node(receiver, data)
        elif self._held is not None:
            self._held.append((sender, data))
        elif not self._is_dead:
            self._receive(sender, data)

    def _receive(self, number: int, data: bytes) -> None:
        center, member = self.center, self.center.members[number]
        try:
            message = decode(data)
            center.check(number, message)
        except Rejected as rejection:
            member.rejected[rejection.args[0]] += 1
            return
        is_new = isinstance(message, Hello) and not member.knows(message)
        if is_new and self.newcomers is not None:
            self.newcomers.add(number)
            return
        self.newcomers = None
        if is_new:
            self.ledger.count_handshake(number)
        if isinstance(message, Packet) and (inbox := center.inbox(number, message.session)):
            self.delays.note_arrival(inbox, message, self.env.now)
        touched = center.accept(self.spool.append(number, message, data), self.env.now)
        if isinstance(message, Packet):
            if message.session == member.inboxes[-1].connection.session and (
                message.serial.bit_count() == 1 or message.flags & Flag.ENDED
            ):  # no frame can be read without its Hello, so that must outlast damage
                self.spool.append(number, member.inboxes[-1].hello)
            self.ledger.tally(number, member.seconds)
        if self.recording and self.env.now >= self._review_s:
            self._review_s = self.env.now + REVIEW_S
            touched |= center.review(self._status, self.env.now)
        for each in sorted(touched):
            self.serve(each)

    def _status(self, number: int, channel: int) -> Status:
        account, hops = self.ledger.accounts[number], self.medium.costs(number).hops
        return self.center.members[number].status(self.env.now, hops, account.wire_bytes, account.counts[2 * channel])

    def serve(self, number: int) -> None:
        """Sends what is due for a node, and sets the alarm for the next time."""
        if self._is_dead or self._held is not None:
            return
        now_s, center = self.env.now, self.center
        for message in center.outgoing(number, now_s, self.medium.heard_s(number)):
            self._send(CENTER, number, message, encode(message))
        while center.broadcasts:
            self._send(CENTER, EVERYONE, datagram := center.broadcasts.pop(0), encode(datagram))
        self.changes += 1
        if (wake_s := center.wake_s(number)) < self._alarms_s[number]:
            self._alarms_s[number] = wake_s
            after(self.env, wake_s - now_s, self._ring, number, wake_s)

    def serve_all(self) -> None:
        for number in range(len(self.faults)):
            self.serve(number)

    def _ring(self, number: int, wake_s: float) -> None:
        if self._alarms_s[number] == wake_s:
            self._alarms_s[number] = math.inf
            self.serve(number)

    def freeze_center(self) -> None:
        self._held = []

    def thaw_center(self, frozen_s: float) -> None:
        held, self._held = self._held or [], None
        self.center.pause(frozen_s)
        for number, data in held:
            self._receive(number, data)
        self.serve_all()

    def kill_center(self) -> None:
        self._is_dead = True

    def restart_center(self) -> None:
        """It knows only what its spool holds."""
        self._is_dead, self.center = False, Center(self.spool, paced=self._paced)
        self._begin_center()

    def dismiss(self) -> list[tuple[int, int]]:
        """Returns the nodes and sessions whose last counts are worth waiting for."""
        for number, member in enumerate(self.center.members):
            for inbox in member.inboxes:
                if inbox.is_rival or inbox is member.inboxes[-1]:
                    data = encode(bye := Bye(inbox.connection.session, 0, []))
                    self.ledger.count(number, bye, len(data), int(not inbox.silent), down=True)
                    self.to_node(number, data)
        return [(inbox.number, inbox.connection.session) for member in self.center.members for inbox in member.present]


def readable(data: bytes) -> WireMessage | None:
    try:
        return decode(data)
    except Rejected:
        return None
