"""Distributed EM (Uezu 3.2): each node fits its own microphones, and the center fuses their posteriors in rounds."""

from collections.abc import Generator
from dataclasses import dataclass, replace

from wasn.methods.rounds import Answers, Request
from wasn.methods.separators.base import Goal, Talkers
from wasn.methods.separators.blocks import Blocks
from wasn.methods.separators.distributed_em.center import Fusion
from wasn.methods.separators.distributed_em.node import LocalEm
from wasn.methods.separators.global_em import Clustering
from wasn.methods.separators.microphones import with_distinct_microphones
from wasn.methods.timeline import Timeline
from wasn.protocol.limits import MAX_RATE
from wasn.protocol.method import Device, NodeHalf
from wasn.protocol.settings import setting


@dataclass(frozen=True)
class DistributedEm(Clustering):
    """EM inside the nodes, which exchange only quantized posteriors (Uezu 3.2)."""

    name = "distributed-em"

    bits: int = setting(2, "bits per posterior, before entropy coding", 1, 8)
    exchanges: int = setting(5, "rounds of fusion and feedback", 1, 100)
    band_hz: int = setting(2500, "posteriors are exchanged below this", 250, MAX_RATE // 2)
    talker_kbps: int = setting(20, "kbit/s of mdct for each masked talker, in place of flac; 0 keeps flac", 0, 250)

    def node_half(self, device: Device) -> NodeHalf:
        return LocalEm(device) if device.number else NodeHalf()

    def separate_timeline(self, timeline: Timeline, goal: Goal) -> Generator[Talkers | Request, Answers, None]:
        first = with_distinct_microphones(timeline.only(0), strict=True)  # the others look after their own
        timeline = replace(timeline, nodes=first.nodes + timeline.nodes[1:])
        fusion, blocks = Fusion(self, timeline, goal), Blocks(timeline)
        for start, stop in blocks:
            talkers = yield from fusion.separate(start, stop)
            yield blocks.faded(talkers, fusion.heard_at)
