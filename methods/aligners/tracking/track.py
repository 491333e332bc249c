"""The estimate while it is being refined, and the cross-spectra that it is judged by."""

from dataclasses import dataclass, field

import numpy as np

from wasn.dsp import Array
from wasn.dsp.time_map import TimeMap
from wasn.methods.aligners.tracking.evidence import Evidence

EDGE_BLOCKS = 60  # whose mean skew continues the map past the overlap


@dataclass
class Track:
    """A smooth lag, known at the centre of each block of frames, plus jumps. All in samples."""

    evidence: Evidence
    frames: range
    block_frames: int
    lags: Array = field(init=False)
    jumps: dict[float, float] = field(default_factory=dict)  # size by node position

    def __post_init__(self) -> None:
        blocks = np.arange(max(2, -(-len(self.frames) // self.block_frames)))
        self.spacing = self.block_frames * self.evidence.hop
        self.centres = self.evidence.centres(self.frames.start + (blocks + 0.5) * self.block_frames - 0.5)

    def smooth_lag(self, positions: Array) -> Array:
        reach = min(EDGE_BLOCKS, len(self.lags) - 1)
        early, late = (self.lags[[reach, -1]] - self.lags[[0, -1 - reach]]) / (reach * self.spacing)
        before, after = np.minimum(positions - self.centres[0], 0), np.maximum(positions - self.centres[-1], 0)
        return np.interp(positions, self.centres, self.lags) + early * before + late * after

    def jumped(self, positions: Array) -> Array:
        places = sorted(self.jumps)
        return np.cumsum([0, *(self.jumps[place] for place in places)])[np.searchsorted(places, positions, "right")]

    def lag(self, positions: Array) -> Array:
        return self.smooth_lag(positions) + self.jumped(positions)

    def places(self, positions: Array) -> Array:
        """The reference's positions for the node's; NaN where the reference was away."""
        places = positions + self.lag(positions)
        cuts = np.array(sorted(self.jumps))
        ends = np.r_[-np.inf, cuts + self.smooth_lag(cuts) + self.jumped(cuts - 0.5)]
        return np.where(places < np.maximum.accumulate(ends)[np.searchsorted(cuts, positions, "right")], np.nan, places)

    def cross(self, frames: Array, jumped: Array | float | None = None) -> Array:
        """The cross-spectra of these frames; with `jumped`, as if the jumps so far added up to that."""
        centres = self.evidence.centres(frames)
        lags = self.smooth_lag(centres)
        slope = (lags[-1] - lags[0]) / (centres[-1] - centres[0]) if len(frames) > 1 else 0.0
        places = self.places(centres) if jumped is None else centres + lags + jumped
        if np.isnan(places).all():
            return np.zeros((len(frames), len(self.evidence.bins)), np.complex64)
        reference = self.evidence.reference_spectra(np.nan_to_num(places, nan=-self.evidence.size))
        return self.evidence.cross(self.evidence.node_phases(frames), reference, 1 / (1 + slope) - 1)

    def time_map(self, duration_s: float) -> TimeMap:
        rate, pieces = self.evidence.rate, []
        edges = [0, *sorted(self.jumps), duration_s * rate]
        for start, stop in zip(edges[:-1], edges[1:], strict=True):
            positions = np.r_[start, self.centres[(self.centres > start) & (self.centres < stop)], stop]
            pieces.append(
                TimeMap(positions / rate, (positions + self.smooth_lag(positions) + self.jumped(positions[0])) / rate)
            )
        return TimeMap.joined(pieces)
