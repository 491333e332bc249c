"""`danse` in a node: it fuses its microphones, hears the others' fused signals, and may be asked for the talker."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

import msgpack
import numpy as np

from wasn.dsp import Array
from wasn.dsp.time_map import TimeMap
from wasn.methods.separators.danse.activity import decode_activity, encode_activity, refined
from wasn.methods.separators.danse.enhancer import Enhancer
from wasn.methods.separators.danse.fusion import updated
from wasn.methods.separators.danse.gevd import filtered
from wasn.methods.separators.danse.view import View
from wasn.methods.separators.danse.wire import ENHANCE, FUSE, KEEP, LIST, REPEAT, Block, as_frames, from_frames
from wasn.methods.separators.in_nodes import Recorder
from wasn.protocol.limits import CENTER, EVERYONE
from wasn.protocol.method import Device, Message

KEPT_FRAMES = 512  # of each other node: two of the longest blocks, with repeats
TALKER_BITS = 8  # per sample: the codec's error is then far below the filter's


class DanseNode(Recorder):
    def __init__(self, device: Device, kbps: float) -> None:
        super().__init__(device)
        self._kbps = kbps
        self._heard = defaultdict[int, deque[Message]](lambda: deque(maxlen=KEPT_FRAMES))
        self._sent: list[Message] = []  # of the latest block
        self._enhancer = Enhancer()
        self._fusion: Array | None = None
        self._latest: tuple[Block, Array, Array] | None = None  # with its microphones and its activity

    def receive(self, message: Message) -> Iterator[Message]:
        if message.sender != CENTER:
            self._heard[message.sender].append(message)
            return
        step, *details = msgpack.unpackb(message.data)
        if step == FUSE:
            self._fuse(Block(*details[0]), *details[1:])
        assert self._latest
        block, own, activity = self._latest
        if step == FUSE:
            yield from self._sent
            yield Message(encode_activity(activity))
        elif step == LIST:
            heard = [(sender, each.first) for sender, frames in self._heard.items() for each in frames]
            yield Message(msgpack.packb([pair for pair in heard if pair[1] >= block.start]))
        elif step == REPEAT:
            yield from (replace(frame, to=CENTER) for frame in self._sent if frame.first not in details[0])
        elif step == KEEP:
            self._heard[details[0]].append(Message(*details[1:]))
        elif step == ENHANCE:
            talker = self._enhancer.enhanced(self._view(block, own), own.shape[1], decode_activity(*details))
            yield from as_frames(talker, block.start, block.rate, TALKER_BITS * block.rate / 1000, CENTER)

    def _fuse(self, block: Block, knots: list[list[float]], given: bytes | None, is_heard: bool) -> None:
        """One iteration. It learns from the block before, for which it has every other node's signal.

        For the first block it has those of the nodes whose turn came earlier.
        """
        own, covered = self._own_sound(block, TimeMap.from_knots(knots) if knots else None)
        microphones, alone = own.shape[1], View(own, block.size, block.rate)
        view = self._view(block, own)
        activity = refined(view, decode_activity(given)) if given else self._enhancer.first_guess(alone)
        if self._latest and self._fusion is not None:
            earlier = self._view(*self._latest[:2])
            self._fusion = updated(self._fusion, earlier, microphones, refined(earlier, self._latest[2]))
        else:
            self._fusion = updated(None, view, microphones, activity)
        self._latest = block, own, activity
        self._sent = []
        if is_heard and self._fusion is not None:
            fused = alone.signal(filtered(alone.spectra, self._fusion))
            for start, stop in covered:
                self._sent += as_frames(fused[start:stop], block.start + start, block.rate, self._kbps, EVERYONE)

    def _view(self, block: Block, own: Array) -> View:
        others = (from_frames(frames, block) for _, frames in sorted(self._heard.items()))
        return View(np.hstack([own, *filter(np.any, others)]), block.size, block.rate)

    def _own_sound(self, block: Block, time_map: TimeMap | None) -> tuple[Array, list[tuple[int, int]]]:
        """Its microphones on the timeline's clock, with offset and skew undone, and the samples that they cover."""
        rate, samples = block.rate, block.stop - block.start
        if time_map is None:
            return np.zeros((samples, self._device.microphones), np.float32), []
        own = self.synchronized(time_map, block.start, block.stop, rate)
        edges = np.array([[piece.start_s, piece.end_s] for piece in time_map.pieces()]) * rate - block.start
        return own, [(start, stop) for start, stop in edges.clip(0, samples).astype(int).tolist() if start < stop]
