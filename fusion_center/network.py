"""Asking nodes for something once their streams have ended."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgpack

from wasn.fusion_center.machine import REQUEST_CHANNELS, Center
from wasn.fusion_center.take import Take
from wasn.protocol.errors import BadInput
from wasn.protocol.limits import MAX_MESSAGE_BYTES
from wasn.protocol.messages import Frame

T = TypeVar("T")
Exchange = Callable[[list[str], Callable[[], bool]], None]
"""A driver's service: calls these nodes, and keeps the network going until the condition holds."""


@dataclass(frozen=True)
class Network:
    center: Center
    exchange: Exchange | None  # None in a replay, where no node can answer

    def ask(
        self, verb: str, bodies: dict[Take, dict[str, Any]], read: Callable[[Take, list[Frame]], T]
    ) -> dict[Take, T]:
        """What `read` makes of each node's answer. Nodes that are gone, or answer nonsense, are left out."""
        if self.exchange is None:
            return {}
        asked = []
        for take, body in bodies.items():
            member = self.center.members[take.name]
            if member.complete and not member.silent and (inbox := member.inboxes[-1]).incarnation == take.incarnation:
                packed = msgpack.packb(body)
                if len(packed) > MAX_MESSAGE_BYTES - 1024:
                    raise BadInput(f"a request of {len(packed) >> 20} MB is too large to send; use fewer bits")
                if verb in REQUEST_CHANNELS:
                    member.downlink.add(REQUEST_CHANNELS[verb], payload=len(packed))
                inbox.ask(verb, packed)
                asked.append((take, member, inbox))
        self.exchange(
            [member.name for _, member, _ in asked],
            lambda: all(
                inbox.answered or inbox not in member.present or inbox is not member.inboxes[-1]
                for _, member, inbox in asked
            ),
        )
        answers = {}
        for take, member, inbox in asked:
            if inbox.answered:
                frames = [take.frame(place) for _, place in sorted(inbox.answer.items())]
                try:
                    answers[take] = read(take, frames)
                except (ValueError, TypeError, IndexError):
                    member.rejected["malformed"] += 1
        return answers

    def with_audio(self, take: Take) -> Take:
        """The take with its audio, which its node is asked and charged for. It has none if the node is gone."""
        if take.audio_entries or not self.ask("audio", {take: {}}, lambda *_: None):
            return take
        return replace(
            take, audio_entries=self.center.members[take.name].inboxes[take.incarnation].take().audio_entries, tapes={}
        )
