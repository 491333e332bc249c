"""The one medium that every message crosses: the sender's link, the radio, the receiver's link, and any delay."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace

from simpy import Environment

from wasn.protocol.faults import Fault
from wasn.protocol.limits import CENTER, EVERYONE
from wasn.radio.backlog import Backlog
from wasn.radio.energy import Costs
from wasn.radio.link import Link
from wasn.radio.mesh import Mesh
from wasn.radio.models import Radio, RealRadio
from wasn.radio.parcel import Fate, Parcel
from wasn.radio.timers import after

__all__ = ["CENTER", "EVERYONE", "Costs", "Medium"]
LONG_S = 1.0  # of a wait in a queue


class Medium:
    """Nodes count from 0. Node 0, the reference, is wired to the center and shares its radio.

    `deliver(sender, receiver, data)` and `on_empty(node)` are called from SimPy events, never from inside a method.
    """

    def __init__(
        self,
        env: Environment,
        radio: Radio,
        nodes: int,
        *,
        positions_m: list[list[float]] | None,
        seed: int,
        deliver: Callable[[int, int, bytes], None],
        on_empty: Callable[[int], None],
    ) -> None:
        self._env = env
        self._deliver = deliver
        self._on_empty = on_empty
        ends = range(CENTER, nodes)  # the center's own links have no faults
        self._out = {end: Link(env, f"{seed}/{end}/out", self._left_sender) for end in ends}
        self._in = {end: Link(env, f"{seed}/{end}/in", self._reached_receiver) for end in ends}
        self._on = {CENTER}
        self._backlog = Backlog()
        self._heard_s = [-math.inf] * nodes
        self._delayed: dict[tuple[int, int], deque[tuple[float, Fate]]] = defaultdict(deque)
        self._emptied_s: dict[int, float] = {}
        self._mesh: Mesh | None = None
        if isinstance(radio, RealRadio):
            self._mesh = Mesh(
                env,
                radio,
                nodes,
                positions_m,
                seed,
                on_part=self._hear,
                on_whole=self._received,
                on_gone=lambda message: self._backlog.remove(message, env.now),
                on_empty=self._run_out,
            )

    def switch_on(self, node: int, *, faults: list[Fault], origin_s: float, samples_per_s: int) -> None:
        """A node's process starts, or gets new values. Its faults' `at` counts from `origin_s`."""
        if node in self._emptied_s:
            return
        self._on.add(node)
        for link in (self._out[node], self._in[node]):
            link.set_faults(faults, origin_s)
        if self._mesh and node:
            self._mesh.switch_on(node, faults, origin_s, samples_per_s)

    def stand_by(self, node: int) -> None:
        """The node's sound has ended."""
        if self._mesh and node:
            self._mesh.stand_by(node)

    def switch_off(self, node: int) -> None:
        """What the node has queued, its own or relayed, is lost."""
        self._heard_s[node] = self.heard_s(node)
        self._on.discard(node)
        for message in (*self._out[node].clear(), *self._in[node].clear()):
            self._backlog.remove(message, self._env.now)
        if self._mesh:
            self._mesh.switch_off(node)

    def send(self, sender: int, receiver: int, data: bytes, *, patience_s: float = math.inf) -> int:
        """Returns how many copies are sent, lost ones included.

        That is 0 if the sender is off, or if an earlier message of this pair has been under way for `patience_s`.
        """
        if sender not in self._on:
            return 0
        if (oldest := self._backlog.oldest(sender, receiver)) and self._env.now - oldest.sent_s >= patience_s:
            if patience_s:  # a queue that turns messages away never grows long
                self._backlog.note_wait(oldest, self._env.now - oldest.sent_s)
            return 0
        fate = self._out[sender].judge(Fate(data))
        if receiver == EVERYONE:
            fates = {node: self._in[node].judge(fate) for node in sorted(self._on - {CENTER, sender})}
        else:
            fates = {receiver: (fate := self._in[receiver].judge(fate))}
        message = Parcel(sender, receiver, len(data), fate.copies, fates, self._env.now, is_expendable=patience_s == 0)
        self._backlog.add(message)
        if self._out[sender].holds_back():
            self._out[sender].put(message)
        else:
            self._transmit(message)
        return message.copies

    def heard_s(self, node: int) -> float:
        """When part of a message between the center and this node, either way, last arrived.

        Polls, which are sent with no patience, do not count: they reach a node that is frozen too.
        """
        carried = (self._out[node].carrying, self._in[node].carrying)
        if any(message and self._listener(message) == node for message in carried):
            return self._env.now
        return self._heard_s[node]

    def waited_s(self, node: int) -> float:
        """The longest that a message from or to this node has stood in queues, or is bound to stand there."""
        waits_s = [self._backlog.longest_s(node)]
        for queue in self._backlog.queues(node):
            ways = self._out[queue[0].sender], self._in.get(queue[0].receiver), self._mesh
            between = sum(message.size for message in queue[1:-1])  # the first may be nearly through
            waits_s += [message.waited_s(self._env.now) for message in queue]
            waits_s[-1] += max(way.least_s(between) for way in ways if way)
        return max(waits_s)

    def limit_bps(self, node: int) -> float | None:
        """The lowest that a `bandwidth` fault has set for the node."""
        return self._out[node].limit_bps

    def costs(self, node: int) -> Costs:
        if self._mesh and node:
            return replace(self._mesh.costs(node), emptied_s=self._emptied_s.get(node))
        return Costs(hops=min(node, 1))

    @property
    def airtime_s(self) -> float | None:
        """The time so far in which anything was on the air; None on the ideal radio."""
        return self._mesh.airtime_s if self._mesh else None

    def _run_out(self, node: int) -> None:
        self._emptied_s[node] = self._env.now
        self.switch_off(node)
        self._on_empty(node)

    def _left_sender(self, message: Parcel) -> None:
        self._hear(message)
        self._transmit(message)

    def _transmit(self, message: Parcel) -> None:
        """The ideal radio is like the wire between the center and the reference."""
        wired = [end for end in message.fates if not self._mesh or max(message.sender, end) <= 0]
        for receiver in wired:
            self._hear(message)
            self._received(message, receiver)
        if self._mesh and len(wired) < len(message.fates):
            self._mesh.carry(message)
        else:
            self._backlog.remove(message, self._env.now)

    def _received(self, message: Parcel, receiver: int) -> None:
        """The radio has brought the whole message."""
        if receiver not in self._on:
            return
        if self._in[receiver].holds_back():
            if message.receiver == EVERYONE:
                message = replace(message, receiver=receiver, fates={receiver: message.fates[receiver]})
            self._backlog.add(message)
            self._in[receiver].put(message)
        else:
            self._delay(message.sender, receiver, message.fates[receiver])

    def _reached_receiver(self, message: Parcel) -> None:
        self._hear(message)
        self._backlog.remove(message, self._env.now)
        self._delay(message.sender, message.receiver, message.fates[message.receiver])

    def _delay(self, sender: int, receiver: int, fate: Fate) -> None:
        """Each event takes the pair's oldest message, so that neither rounding nor a fault's end reorders them."""
        if not fate.lost:
            line = self._delayed[sender, receiver]
            due_s = max(self._env.now + fate.delay_s, line[-1][0] if line else -math.inf)
            line.append((due_s, fate))
            after(self._env, due_s - self._env.now, self._release, sender, receiver)

    def _release(self, sender: int, receiver: int) -> None:
        _, fate = self._delayed[sender, receiver].popleft()
        if fate.jitter_s:
            after(self._env, fate.jitter_s, self._hand_over, sender, receiver, fate)
        else:
            self._hand_over(sender, receiver, fate)

    def _hand_over(self, sender: int, receiver: int, fate: Fate) -> None:
        for _ in range(fate.copies):
            if receiver in self._on:
                self._deliver(sender, receiver, fate.data)

    def _listener(self, message: Parcel) -> int | None:
        """The node whose `heard_s` the parts of this message count for.

        One that was lost as it joined a long queue counts too: a fault of a moment must not silence a node for minutes.
        """
        sender, receiver = message.sender, message.receiver
        if message.is_expendable or CENTER not in (sender, receiver):
            return None
        if receiver not in self._on or (message.fates[receiver].lost and message.waited_s(self._env.now) < LONG_S):
            return None
        node = max(sender, receiver)
        return node if not self._mesh or self._mesh.topology.reaches(node) else None

    def _hear(self, message: Parcel) -> None:
        if (node := self._listener(message)) is not None:
            self._heard_s[node] = self._env.now
