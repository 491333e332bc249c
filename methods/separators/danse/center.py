"""`danse` at the fusion center, which gives the nodes their clocks and their turns, and filters nothing."""

from dataclasses import astuple
from typing import Any

import msgpack
import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import frame_starts
from wasn.methods.rounds import Request, Rounds
from wasn.methods.separators.danse.view import OVERLAP
from wasn.methods.separators.danse.wire import ENHANCE, FUSE, KEEP, LIST, REPEAT, Block, from_frames
from wasn.methods.timeline import SyncedNode, Timeline
from wasn.protocol.method import Message

MARGIN_S = 0.1  # of a time map, on either side of the block


class Conductor:
    """Nodes take turns. The first that is alive is the sink, which delivers the talker."""

    def __init__(self, timeline: Timeline) -> None:
        self._first_s = timeline.first / timeline.rate
        self.alive = list(timeline.nodes)

    def enhance(self, block: Block) -> Rounds[Array | None]:
        """(samples, 1), or None if no node is left. Each node hands its activity on to the next."""
        activity, frames = None, frame_starts(block.stop - block.start, block.size, block.size // OVERLAP)
        for node in list(self.alive):
            answer = yield from _ask(
                node, FUSE, astuple(block), self._knots(node, block), activity, len(self.alive) > 1
            )
            if answer and len(answer[0].data) == len(frames):
                activity = answer[0].data
            else:
                self.alive = [each for each in self.alive if each is not node]
        while self.alive:
            yield from self._repair(*self.alive)
            if talker := (yield from _ask(self.alive[0], ENHANCE, activity)):
                return from_frames(talker, block)
            del self.alive[0]
        return None

    def _repair(self, sink: SyncedNode, *others: SyncedNode) -> Rounds[None]:
        """One collision loses a broadcast. What the sink has missed comes again, reliably, by way of the center."""
        try:
            (answer,) = yield from _ask(sink, LIST)
            heard = np.array(msgpack.unpackb(answer.data), np.int64).reshape(-1, 2)
        except (ValueError, TypeError, OverflowError):  # it is gone, or talks nonsense
            return
        for node in others:
            number = node.takes[-1][0].number
            for frame in (yield from _ask(node, REPEAT, heard[heard[:, 0] == number, 1].tolist())):
                yield from _ask(sink, KEEP, number, frame.data, frame.first, frame.samples)

    def _knots(self, node: SyncedNode, block: Block) -> list[list[float]]:
        """From the node's seconds to the timeline's, or none if it has nothing of the block."""
        time_map = node.takes[-1][1].shifted(reference_s=-self._first_s)
        around_s = time_map.to_node(np.array([block.start, block.stop]) / block.rate) + [-MARGIN_S, MARGIN_S]
        first_s, last_s = np.clip(around_s, time_map.node_s[0], time_map.node_s[-1])
        return time_map.cut(first_s, last_s).thinned(0.01 / block.rate).knots if first_s < last_s else []


def _ask(node: SyncedNode, *items: Any) -> Rounds[list[Message]]:
    take = node.takes[-1][0]  # only the latest process can answer
    return (yield Request({take: msgpack.packb(items)})).get(take, [])
