"""One talker out of noise by a rank-1 GEVD Wiener filter: `danse` in the nodes, and `gevd-mwf` at the fusion center."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from wasn.dsp import Array
from wasn.methods.rounds import Answers, Request
from wasn.methods.separators.base import Goal, Separator, Talkers
from wasn.methods.separators.danse.activity import refined
from wasn.methods.separators.danse.center import Conductor
from wasn.methods.separators.danse.enhancer import Enhancer
from wasn.methods.separators.danse.node import DanseNode
from wasn.methods.separators.danse.view import View, frame_size
from wasn.methods.separators.danse.wire import Block
from wasn.methods.timeline import Timeline
from wasn.protocol.errors import BadInput
from wasn.protocol.method import Device, NodeHalf
from wasn.protocol.settings import setting

MOST_CHANNELS = 64


@dataclass(frozen=True)
class Wiener(Separator):
    frame_ms: float = setting(512, "the longest STFT frame", 16, 2048)
    block_s: float = setting(30, "the sound that one filter is fitted to and serves", 2, 60)
    nodes: int = setting(16, "the most that take part, in their order", 1, MOST_CHANNELS)

    def blocks(self, timeline: Timeline, channels: int) -> list[Block]:
        count = max(1, round(timeline.samples / (self.block_s * timeline.rate)))
        size = frame_size(self.frame_ms, timeline.rate, timeline.samples // count, channels)
        edges = np.linspace(0, timeline.samples, count + 1).astype(int).tolist()
        return [Block(start, stop, timeline.rate, size) for start, stop in pairwise(edges)]


def _centralized(enhancer: Enhancer, timeline: Timeline, block: Block) -> Array:
    """The activity gains a node at a time, as in `danse`: from a poor guess, many channels can settle on no talker."""
    signal, microphones = timeline.read(block.start, block.stop), timeline.nodes[0].channels
    activity = enhancer.first_guess(View(signal[:, :microphones], block.size, block.rate))
    view = View(signal, block.size, block.rate)
    for channels in np.cumsum([node.channels for node in timeline.nodes])[1:]:
        activity = refined(view, activity, channels)
    return enhancer.enhanced(view, microphones, activity)


@dataclass(frozen=True)
class GevdMwf(Wiener):
    """One talker out of noise, from all microphones at the fusion center: what `danse` aims at."""

    name = "gevd-mwf"

    def separate_timeline(self, timeline: Timeline, goal: Goal) -> Iterator[Talkers]:
        timeline, enhancer = replace(timeline, nodes=timeline.nodes[: self.nodes]), Enhancer()
        if len(timeline.owners) > MOST_CHANNELS:
            raise BadInput(f"{self.name} takes at most {MOST_CHANNELS} microphones; lower its setting `nodes`")
        for block in self.blocks(timeline, len(timeline.owners)):
            yield Talkers(_centralized(enhancer, timeline, block), [timeline.nodes[0].name])


@dataclass(frozen=True)
class Danse(Wiener):
    """One talker out of noise, inside the nodes, which each broadcast one fused signal (GEVD-DANSE)."""

    name = "danse"

    kbps: float = setting(64, "kbit/s of each fused signal", 0.5, 2000)

    def node_half(self, device: Device) -> NodeHalf:
        return DanseNode(device, self.kbps)

    def separate_timeline(self, timeline: Timeline, goal: Goal) -> Generator[Talkers | Request, Answers, None]:
        timeline = replace(timeline, nodes=timeline.nodes[: self.nodes])
        conductor, stand_in, heard_at = Conductor(timeline), Enhancer(), list[str]()
        for block in self.blocks(timeline, timeline.nodes[0].channels + len(timeline.nodes) - 1):
            talker = yield from conductor.enhance(block)
            heard_at = heard_at or [(conductor.alive or timeline.nodes)[0].name]
            yield Talkers(_centralized(stand_in, timeline.only(0), block) if talker is None else talker, heard_at)
