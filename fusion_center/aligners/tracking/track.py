"""The estimate while it is being refined, and the cross-spectra that it is judged by."""

from dataclasses import dataclass, field

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.dsp.stft import phasor, power
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.aligners.tracking.evidence import Evidence
from wasn.protocol.tape import Tape

FRAMES_AT_ONCE = 64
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
        early, late = np.array([self.lags[reach] - self.lags[0], self.lags[-1] - self.lags[-1 - reach]]) / (
            reach * self.spacing
        )
        before, after = np.minimum(positions - self.centres[0], 0), np.maximum(positions - self.centres[-1], 0)
        return np.interp(positions, self.centres, self.lags) + early * before + late * after

    def jumped(self, positions: Array) -> Array:
        places = sorted(self.jumps)
        return np.cumsum([0, *(self.jumps[place] for place in places)])[np.searchsorted(places, positions, "right")]

    def places(self, positions: Array) -> Array:
        """The reference's positions for the node's; NaN where the reference was away."""
        places = positions + self.smooth_lag(positions) + self.jumped(positions)
        cuts = np.array(sorted(self.jumps))
        ends = np.r_[-np.inf, cuts + self.smooth_lag(cuts) + self.jumped(cuts - 0.5)]
        return np.where(places < np.maximum.accumulate(ends)[np.searchsorted(cuts, positions, "right")], np.nan, places)

    def cross(self, frames: Array, jumped: float | None = None) -> Array:
        """The cross-spectra of these frames; with `jumped`, as if the jumps so far added up to that."""
        centres = self.evidence.centres(frames)
        lags = self.smooth_lag(centres)
        slope = (lags[-1] - lags[0]) / (centres[-1] - centres[0]) if len(frames) > 1 else 0.0
        reference = self.evidence.reference_spectra(
            centres + lags + (self.jumped(centres) if jumped is None else jumped)
        )
        return self.evidence.cross(self.evidence.node_phases(frames), reference, 1 / (1 + slope) - 1)

    def fingerprints(self, frames: range, jumped: float | None = None) -> Array:
        """Each block's summed cross-spectrum, of unit length. It is the same whenever one seat speaks."""
        step, sums = (
            max(1, FRAMES_AT_ONCE // self.block_frames) * self.block_frames,
            [np.zeros((0, len(self.evidence.bins)), np.complex64)],
        )
        for first, last in spans(frames.start, frames.stop, step):
            cross = self.cross(np.arange(first, last), jumped)
            sums += [
                cross[start : start + self.block_frames].sum(axis=0, keepdims=True)
                for start in range(0, len(cross), self.block_frames)
            ]
        return normalized(np.concatenate(sums))

    def time_map(self, duration_s: float) -> TimeMap:
        rate, pieces = self.evidence.rate, []
        edges = [0, *sorted(self.jumps), duration_s * rate]
        for start, stop in zip(edges[:-1], edges[1:], strict=True):
            positions = np.r_[start, self.centres[(self.centres > start) & (self.centres < stop)], stop]
            pieces.append(
                TimeMap(positions / rate, (positions + self.smooth_lag(positions) + self.jumped(positions[0])) / rate)
            )
        return TimeMap.joined(pieces)


def correlations(track: Track, cross: Array, oversampling: int) -> Array:
    """Cross-spectra (..., bins) as functions of the lag, with lag 0 in the middle."""
    size = oversampling * track.evidence.size
    spectrum = np.zeros((*cross.shape[:-1], size // 2 + 1), np.complex64)
    spectrum[..., track.evidence.bins] = cross.conj() * (1 - 2 * (track.evidence.bins % 2)).astype(np.float32)
    return np.fft.irfft(spectrum) * np.float32(size / 2)


def normalized(rows: Array) -> Array:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-20)


class Fingerprints:
    """Those of all blocks, kept on a tape. They are turned to follow later changes of the track, and weighted
    towards the frequencies at which blocks agree at all.
    """

    def __init__(self, track: Track) -> None:
        self._track, self._made_at, bins = track, self._lags(track), len(track.evidence.bins)
        self._tape, agreement, energy = Tape(bins, dtype=np.complex64), np.zeros(bins), np.full(bins, 1e-20)
        for part in spans(track.frames.start, track.frames.stop, 64 * track.block_frames):
            self._tape.append(rows := track.fingerprints(range(*part)))
            agreement += sum((rows[apart:] * rows[:-apart].conj()).real.sum(axis=0) for apart in (1, 2, 3))
            energy += power(rows).sum(axis=0)
        band = np.hanning(max(bins // 3, 24) | 1)
        agreement, energy = (np.convolve(values, band)[len(band) // 2 :][:bins] for values in (agreement, energy))
        coherence = np.maximum(agreement / energy, 0)
        self._weights = np.sqrt(np.minimum(coherence / (0.6 * coherence.max() + 1e-20), 1) + 0.01).astype(np.float32)
        share = energy * self._weights**2
        # The spread of the likeness of unrelated blocks. Neighbouring bins are not independent.
        self.chance = float(np.sqrt(share @ share / 2 * max(1, 8 * bins / track.evidence.size)) / share.sum())

    @staticmethod
    def _lags(track: Track) -> Array:
        return track.lags + track.jumped(track.centres)

    def read(self, start: int, stop: int) -> Array:
        changes = (self._lags(self._track) - self._made_at)[start:stop].astype(np.float32)
        turns = phasor(np.outer(-changes, self._track.evidence.omega))
        return normalized(self._tape.read(start, stop) * self._weights) * turns
