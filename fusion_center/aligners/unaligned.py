"""The baseline that does nothing."""

from wasn.fusion_center.aligners import Pair, Placement
from wasn.protocol.aligners import Aligner


def estimate(_: Aligner, pair: Pair) -> Placement:
    return pair.placed(0.0)
