"""Cross-spectra summed over a moment. Such a fingerprint is the same whenever one seat speaks."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.dsp.stft import phasor, power
from wasn.methods.aligners.tracking.evidence import Evidence
from wasn.methods.aligners.tracking.track import Track
from wasn.storage.tape import Tape

FRAMES_AT_ONCE = 64
STALE_S = 0.01  # frames that were read this far from their lag have lost coherence
STALE_STEP_SAMPLES = 2  # a jump that appears within a block cannot be turned in afterwards
READ_BLOCKS = 64
LEAST_BAND_BINS = 24  # over which coherence is smoothed
FULL_COHERENCE, LEAST_WEIGHT = 0.6, 0.01  # of the best band's, for a bin to count in full; and in power
THIN_WEIGHT = 0.7  # against tiles, whose narrow bands would also match a cycle off
DEPENDENT_BINS = 4  # so many neighbours count as one


def correlations(evidence: Evidence, cross: Array, oversampling: int) -> Array:
    """Cross-spectra (..., bins) as functions of the lag, with lag 0 in the middle."""
    size = oversampling * evidence.size
    spectrum = np.zeros((*cross.shape[:-1], size // 2 + 1), np.complex64)
    spectrum[..., evidence.bins] = cross.conj() * (1 - 2 * (evidence.bins % 2)).astype(np.float32)
    return np.fft.irfft(spectrum, norm="ortho") * np.float32(np.sqrt(size) / 2)


def normalized(rows: Array) -> Array:
    parts = rows.view(np.float32)
    return (parts * (1 / (np.sqrt(np.vecdot(parts, parts)) + 1e-20))[..., None]).view(np.complex64)


def likeness(rows: Array, others: Array) -> Array:
    """The real inner product of each row with each other one: (rows, others)."""
    return rows.view(np.float32) @ others.view(np.float32).T


class Sums:
    """The fingerprints of every so many frames, on a tape. They are turned to follow changes of the track."""

    def __init__(self, track: Track, frames: int) -> None:
        count = -(-len(track.lags) * track.block_frames // frames)
        self.centres = track.evidence.centres(track.frames.start + (np.arange(count) + 0.5) * frames - 0.5)
        self.spacing, self.weights = frames * track.evidence.hop, np.ones(len(track.evidence.bins), np.float32)
        self._track, self._frames, self._made_at = track, frames, np.zeros(count)
        self._tape = Tape(len(track.evidence.bins), dtype=np.complex64)

    def write(self, frame: int, cross: Array) -> None:
        first = (frame - self._track.frames.start) // self._frames
        rows = np.array([cross[start:stop].sum(axis=0) for start, stop in spans(0, len(cross), self._frames)])
        self._tape.write(first, rows)
        self._made_at[first : first + len(rows)] = self._track.lag(self.centres[first : first + len(rows)])

    def read(self, start: int, stop: int) -> Array:
        """(fingerprints, bins), each of unit length."""
        changes = (self._track.lag(self.centres[start:stop]) - self._made_at[start:stop]).astype(np.float32)
        rows = phasor(np.outer(-changes, self._track.evidence.omega))
        rows *= self._tape.read(start, stop)
        rows *= self.weights
        return normalized(rows)


class Fingerprints:
    """Those of the track's blocks, and of shorter moments for finding jumps. Both are weighted towards the
    frequencies at which blocks agree at all.
    """

    def __init__(self, track: Track) -> None:
        self._track, self._read_at = track, np.full(len(track.frames), np.inf)
        self.blocks = Sums(track, track.block_frames)
        halved = track.evidence.dense and track.block_frames % 2 == 0
        self.moments = Sums(track, track.block_frames // 2) if halved else self.blocks
        self.chance = 1.0  # the spread of the likeness of unrelated fingerprints
        self.refresh()
        self._weigh()

    def refresh(self) -> None:
        """Reads again the frames whose lag has changed by more than a turn of the phases makes up for."""
        track, evidence = self._track, self._track.evidence
        frames = np.array(track.frames)
        lags = track.lag(evidence.centres(frames))
        for start, stop in spans(0, len(frames), max(1, FRAMES_AT_ONCE // track.block_frames) * track.block_frames):
            change = lags[start:stop] - self._read_at[start:stop]
            if np.abs(change).max() > STALE_S * evidence.rate or np.any(np.abs(np.diff(change)) > STALE_STEP_SAMPLES):
                cross, self._read_at[start:stop] = track.cross(frames[start:stop]), lags[start:stop]
                for sums in {self.blocks, self.moments}:
                    sums.write(frames[start], cross)

    def _weigh(self) -> None:
        bins = len(self._track.evidence.bins)
        agreement, energy = np.zeros(bins), np.full(bins, 1e-20)
        for part in spans(0, len(self.blocks.centres), READ_BLOCKS):
            rows = self.blocks.read(*part)
            agreement += sum((rows[apart:] * rows[:-apart].conj()).real.sum(axis=0) for apart in (1, 2, 3))
            energy += power(rows).sum(axis=0)
        band = np.hanning(max(bins // 3, LEAST_BAND_BINS) | 1)
        agreement, energy = (np.convolve(values, band)[len(band) // 2 :][:bins] for values in (agreement, energy))
        coherence = np.maximum(agreement / energy, 0)
        worth = np.minimum(coherence / (FULL_COHERENCE * coherence.max() + 1e-20), 1)
        self._energy = energy
        self._use(np.sqrt(worth + LEAST_WEIGHT).astype(np.float32))
        self.weigh_thin(THIN_WEIGHT)

    def weigh_thin(self, weight: float) -> None:
        """Tiles count in full: they were chosen for their worth, and agree less often only as they come less often."""
        if (evidence := self._track.evidence).tiled:
            weights = np.ones(len(evidence.bins), np.float32)
            weights[evidence.thin] = weight
            self._use(weights)

    def _use(self, weights: Array) -> None:
        self.blocks.weights = self.moments.weights = weights
        share = self._energy * weights**2
        dependence = max(1, DEPENDENT_BINS * len(weights) / (self._track.evidence.size / 2))
        self.chance = float(np.sqrt(share @ share / 2 * dependence) / share.sum())
