"""The thesis's GCC-PHAT and STLE alignment, computed here or at the node (thesis 4.5-4.7)."""

from dataclasses import replace

import msgpack

from wasn.dsp.correlation import Delay
from wasn.dsp.framing import spans
from wasn.fusion_center.aligners import Pair, Placement
from wasn.fusion_center.take import Take
from wasn.protocol.aligners import FeatureCorrelation
from wasn.protocol.limits import MAX_DURATION_S, MAX_MESSAGE_BYTES
from wasn.protocol.messages import Frame

LOCK_CONTRAST = 2.0
UNSENT_BITS = 8  # the reference is at the fusion center, so its features need not be coarse


def from_delay(pair: Pair, delay: Delay | None) -> Placement:
    if delay is None:
        return Placement()
    return pair.placed(delay.offset_s, locked=delay.contrast > LOCK_CONTRAST, confidence=max(0, 1 - 1 / delay.contrast))


def estimate(settings: FeatureCorrelation, pair: Pair) -> Placement:
    if settings.at_node and pair.network.exchange:
        return from_delay(pair, _ask_node(settings, pair))
    fine = replace(settings, bits=max(settings.bits, UNSENT_BITS))
    reference = fine.trace(pair.reference.features(fine, pair.rate), pair.rate)
    node = settings.trace(pair.node.features(settings, pair.rate), pair.rate)
    return from_delay(pair, settings.delay(reference, node, pair.max_offset_s))


def _ask_node(settings: FeatureCorrelation, pair: Pair) -> Delay | None:
    def read(_: Take, frames: list[Frame]) -> Delay | None:
        delay = Delay(*map(float, answer)) if frames and (answer := msgpack.unpackb(frames[0].data)) else None
        if delay and not (abs(delay.offset_s) < MAX_DURATION_S and delay.contrast > 0):
            raise ValueError("not a delay")
        return delay

    blocks, delay = pair.reference.features(settings, pair.rate), None
    per_request = max(1, MAX_MESSAGE_BYTES // 8 // max([1, *(len(block.data) for block in blocks)]))
    for first, last in spans(0, len(blocks), per_request):
        body = {"blocks": blocks[first:last], "last": last == len(blocks), "max_offset_s": pair.max_offset_s}
        delay = pair.network.ask("delay", {pair.node: body}, read).get(pair.node)
    return delay
