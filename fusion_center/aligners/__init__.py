"""The fusion center's half of each aligner. A module's `estimate(settings, pair)` gives a `Placement`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.network import Network
from wasn.fusion_center.take import Take
from wasn.protocol.aligners import Aligner, feature_rate


@dataclass(frozen=True)
class Placement:
    """Where a take lies on the reference's time axis. Baselines give their best map even when not locked."""

    time_map: TimeMap | None = None
    locked: bool = False
    confidence: float | None = 0.0
    skew_known: bool = False
    matched_share: float | None = None  # of the time in which both have sound
    unmatched_s: tuple[tuple[float, float], ...] = ()  # node time in which both have sound, and nothing matches
    inverted: bool = False  # the node's polarity is the opposite of the reference's


@dataclass(frozen=True)
class Pair:
    reference: Take  # has audio
    node: Take
    max_offset_s: float | None
    network: Network

    @property
    def rate(self) -> int:
        """The rate of the node's features."""
        return feature_rate(self.node.rate)

    def placed(
        self, offset_s: float, skew_ppm: float | None = None, *, locked: bool = True, confidence: float | None = None
    ) -> Placement:
        time_map = TimeMap.linear(offset_s, skew_ppm or 0, self.node.seconds)
        return Placement(time_map, locked, confidence, skew_ppm is not None)


def estimator(settings: Aligner) -> Callable[[Pair], Placement]:
    if own := getattr(settings, "estimate", None):  # a plug-in brings its own
        return own
    return partial(import_module(f"{__name__}.{settings.part}").estimate, settings)
