"""The node as a state machine: messages and time in, messages out."""

import os
from collections.abc import Iterator

from wasn.node.capture import Capture
from wasn.node.outbox import Entry, Outbox
from wasn.node.senders import AudioSender, FeatureSender, Payload
from wasn.node.services import STAGES, Services
from wasn.protocol.aligners import ALIGNERS
from wasn.protocol.codecs import CODECS
from wasn.protocol.messages import STOP, Ack, Frame, Heartbeat, Hello, Message, Welcome
from wasn.protocol.meter import NODE_STAGES, Stopwatch, Traffic

CATCH_UP_BLOCKS = 8  # per tick, after a stall or a late welcome


class Node:
    def __init__(self, capture: Capture, watch: Stopwatch) -> None:
        self.hello = Hello(os.urandom(8), os.getpid(), capture.rate, capture.channels)
        self.welcome: Welcome | None = None
        self.traffic = Traffic()
        self.ended = False
        self.dismissed = False
        self._capture, self._blocks, self._watch = capture, capture.blocks(), watch
        self._captured = 0
        self._senders: list[FeatureSender | AudioSender] = []
        self._outbox = Outbox()
        self._answer: tuple[str, Iterator[Payload]] | None = None
        self._taken = 0
        self._beat = self._news_beat = self._acknowledged_beat = 0

    @property
    def idle(self) -> bool:
        """Whether the fusion center has everything that there is to send, and knows so."""
        return self.ended and self._outbox.settled and not self._answer and self._acknowledged_beat >= self._news_beat

    def stop(self) -> None:
        self._capture.stop(self._captured)

    def receive(self, message: Message) -> None:
        if isinstance(message, Welcome) and message.nonce == self.hello.nonce and not self.welcome:
            self._start(message)
        elif isinstance(message, Ack) and self.welcome:
            if (message.run, message.incarnation) != (self.welcome.run, self.welcome.incarnation):
                return
            self._outbox.acknowledge(message)
            self._acknowledged_beat = max(self._acknowledged_beat, message.beat)
            self.dismissed |= message.dismissed
            if message.verb == STOP:
                self.stop()
            elif message.request > self._taken:
                self._taken = message.request
                self._answer = STAGES[message.verb], self._services.serve(message.verb, message.body)

    def _start(self, welcome: Welcome) -> None:
        self.welcome = welcome
        aligner, codec = ALIGNERS.parse(welcome.aligner), CODECS.parse(welcome.codec)
        self._services = Services(self._capture, aligner, codec)
        if welcome.send_features:
            self._senders.append(FeatureSender(aligner, self._capture.rate, self._capture.channels))
        if welcome.send_audio:
            self._senders.append(AudioSender(codec, self._capture.rate))

    def tick(self, elapsed_s: float) -> list[Entry]:
        """Captures the sound up to this moment and returns the frames to send. A heartbeat must follow."""
        if self._answer or not self.ended:
            self._news_beat = self._beat + 1
        for _ in range(CATCH_UP_BLOCKS):
            wanted = self._captured + self._capture.rate
            if self.ended or wanted / self._capture.rate > elapsed_s + 1e-6 or not self._capture.holds(wanted):
                break
            self._capture_block()
        while self._answer and self._outbox.has_room:
            stage, payloads = self._answer
            with self._watch.stage(stage):
                payload = next(payloads, None)
            if payload is None:
                self._answer = None
            else:
                self._post(payload, self._taken)
        return self._outbox.due(elapsed_s, self._beat + 1)

    def _capture_block(self) -> None:
        block = next(self._blocks, None)
        self._captured += 0 if block is None else len(block)
        self.ended = block is None or len(block) < self._capture.rate
        for sender in self._senders:
            with self._watch.stage(sender.stage):
                payloads = ([] if block is None else sender.push(block)) + (sender.finish() if self.ended else [])
            for payload in payloads:
                self._post(payload, 0)

    def _post(self, payload: Payload, request: int) -> None:
        assert self.welcome
        frame = Frame(
            self.welcome.run,
            self.welcome.incarnation,
            self._outbox.made,
            int(payload.channel),
            request,
            *payload[1:],
        )
        self._outbox.add(frame, reliable=self.welcome.reliable or request > 0)

    def heartbeat(self) -> Heartbeat:
        assert self.welcome
        self._beat += 1
        self._watch.settle()
        all_sent = self._outbox.sent == self._outbox.made
        if not all_sent:
            self._news_beat = self._beat + 1
        return Heartbeat(
            self.welcome.run,
            self.welcome.incarnation,
            self._beat,
            floor=self._outbox.floor,
            sent=self._outbox.sent,
            captured=self._captured,
            ended=self.ended and not self._capture.failure and (all_sent or self._taken > 0),
            taken=self._taken,
            served=self._taken if all_sent and not self._answer else max(0, self._taken - 1),
            leaving=self.dismissed,
            traffic=list(self.traffic.counts),
            cpu_s=[self._watch.seconds[stage] for stage in NODE_STAGES],
        )
