"""The baseline that does nothing."""

from fusion_center.aligners import Pair, Placement
from protocol.aligners import Aligner


def estimate(_: Aligner, pair: Pair) -> Placement:
    return pair.placed(0.0)
