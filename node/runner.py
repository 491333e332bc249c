"""Takes a node through time, with its emulated link and its process faults. Both drivers use this.

At the fast pace time is simulated: the node waits for the answer to each heartbeat that gets through, and
jumps to the next event. Nothing then depends on how quickly the machine runs.
"""

import time
from contextlib import suppress
from enum import Enum, auto
from typing import Protocol

from wasn.node.capture import Capture
from wasn.node.machine import Node
from wasn.node.sources import Source
from wasn.protocol.faults import Stall, lives, only
from wasn.protocol.link import Link
from wasn.protocol.messages import TICK_S, Ack, Heartbeat, Hello, Message, Rejected, Welcome, decode, encode
from wasn.protocol.meter import Channel, Stopwatch, wire_bytes
from wasn.protocol.setups import STDIN, NodeSetup

RETRY_S = 1.0


class Wire(Protocol):
    def send(self, data: bytes, *, control: bool) -> None: ...

    def receive(self, timeout_s: float) -> bytes | None: ...


class Stop(Enum):
    IDLE = auto()
    DISMISSED = auto()
    KILLED = auto()
    GAVE_UP = auto()


def _readable(data: bytes) -> Message | None:
    with suppress(Rejected):
        return decode(data)
    return None


def _answers(answer: Message | None, question: Message) -> bool:
    if isinstance(question, Heartbeat):
        return isinstance(answer, Ack) and (answer.incarnation, answer.beat) == (question.incarnation, question.beat)
    return isinstance(answer, Welcome) and isinstance(question, Hello) and answer.nonce == question.nonce


class Runner:
    def __init__(self, setup: NodeSetup, source: Source, wire: Wire, *, startup_s: float = 0.0) -> None:
        faults = setup.parsed_faults
        self._setup, self._wire, self._life = setup, wire, lives(faults)[setup.life]
        self._watch = Stopwatch()
        self._watch.seconds["startup"] = startup_s
        self._capture = capture = Capture(setup, source, self._watch)
        self.node, self._speed = Node(capture, self._watch), capture.speed
        self._up, self._down = (Link(faults, f"{setup.seed}/{setup.name}/{setup.life}/{way}") for way in ("up", "down"))
        self._stalls = [stall for stall in only(Stall, faults) if stall.at >= self._life.start_s]
        self._now_s = self._tick_s = self._heard_s = self._life.start_s
        self._wall_origin_s: float | None = None
        self._answer_count = 0

    @property
    def _realtime(self) -> bool:
        """A pipe sets its own pace, and a node whose sound has ended has none to keep."""
        welcome = self.node.welcome
        return bool(welcome and welcome.realtime and not self.node.ended and self._setup.source != STDIN)

    def run(self) -> Stop:
        """Runs for one heartbeat at least, and until there is nothing more to do."""
        with self._watch.stage("network"):
            ticked = False
            while not self.node.dismissed:
                self._advance()
                if self._now_s > self._life.killed_s and not self.node.ended:
                    return Stop.KILLED
                if self._now_s >= self._tick_s:
                    self._tick()
                    ticked = True
                if not self._deliver() or self._now_s - self._heard_s > self._setup.patience_s:
                    return Stop.GAVE_UP
                if ticked and self.node.idle and not self.node.dismissed:
                    if self._capture.failure:
                        raise self._capture.failure
                    return Stop.IDLE
            self._wire.send(encode(self.node.heartbeat()), control=False)  # the final counts
            return Stop.DISMISSED

    def _advance(self) -> None:
        next_s = min(self._tick_s, self._up.next_arrival_s, self._down.next_arrival_s)
        if self._realtime:
            self._wall_origin_s = self._wall_origin_s or time.monotonic() - self._now_s / self._speed
            if data := self._wire.receive(self._wall_origin_s + next_s / self._speed - time.monotonic()):
                next_s = min(next_s, (time.monotonic() - self._wall_origin_s) * self._speed)
                self._hear(data, next_s)
        self._now_s = max(self._now_s, next_s)
        while self._stalls and self._now_s > self._stalls[0].at:
            duration_s = self._stalls.pop(0).duration
            time.sleep(duration_s if self._realtime else 0)
            self._now_s += duration_s
            self._heard_s += duration_s

    def _hear(self, data: bytes, now_s: float) -> None:
        self._answer_count += 1
        self._down.put(data, now_s, f"answer {self._answer_count}")

    def _tick(self) -> None:
        self._tick_s += TICK_S * (1 + (self._now_s - self._tick_s) // TICK_S)
        if not self.node.welcome:
            self._post(self.node.hello, Channel.CONTROL, f"hello {self._now_s}")
            return
        for entry in self.node.tick(self._now_s - self._life.start_s):
            frame = entry.frame
            self.node.traffic.add(frame.channel, payload=len(frame.data) * (entry.attempts == 1))
            self._post(
                frame,
                frame.channel,
                f"frame {frame.sequence}/{entry.attempts}",
                expendable=not entry.reliable,
            )
        heartbeat = self.node.heartbeat()
        self._post(heartbeat, Channel.CONTROL, f"heartbeat {heartbeat.beat}")

    def _post(self, message: Message, channel: int, label: str, *, expendable: bool = False) -> None:
        data = encode(message)
        copies = self._up.put(data, self._now_s, label, expendable=expendable)
        self.node.traffic.add(channel, wire=copies * wire_bytes(len(data)))

    def _deliver(self) -> bool:
        """Moves what is due in both directions. False if the fusion center has stopped answering."""
        for data in self._up.arrivals(self._now_s):
            message = _readable(data)
            self._wire.send(data, control=isinstance(message, Hello))
            if isinstance(message, Hello | Heartbeat) and not self._realtime and not self._await_answer(message, data):
                return False
        for message in filter(None, map(_readable, self._down.arrivals(self._now_s))):
            self._heard_s = self._now_s
            self.node.receive(message)
        return True

    def _await_answer(self, question: Message, data: bytes) -> bool:
        deadline = time.monotonic() + self._setup.patience_s
        while (left_s := deadline - time.monotonic()) > 0:
            answer = self._wire.receive(min(RETRY_S, left_s))
            if answer is None:
                self._wire.send(data, control=isinstance(question, Hello))
                self.node.traffic.add(Channel.CONTROL, wire=wire_bytes(len(data)))
            elif _answers(_readable(answer), question):
                self._hear(answer, self._now_s)
                return True
        return False
