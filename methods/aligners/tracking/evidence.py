"""What the tracker sees: a node's phases and envelope beside the reference's audio.

`sparse-phase` and `waveform` differ only in this file. Positions are in samples at the feature rate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import log_energy, spans
from wasn.dsp.stft import phasor, power, spectra_at
from wasn.methods.aligners.base import Pair
from wasn.methods.aligners.tracking import SparsePhase
from wasn.protocol.method import feature_rate
from wasn.storage.tape import Tape

ENVELOPE_HOP_S = 0.016
BAND_EDGES_HZ = (120, 300, 550, 850, 1250, 1800, 2600, 3800)
FLOOR_BINS = 32
AMPLE_BINS = 48
AUDIO_FLOOR = 5  # times the noise floor, the power at which a bin counts half
PHASE_FLOOR = 60  # higher, because the node's phases come with no weights of their own
PATH_REACH_S, SPARSE_PATH_REACH_S = 0.04, 0.015  # few bins have more peaks by chance
READ_SAMPLES = 1 << 18
SOUND_SWING_DB = 1.5  # RMS of the smoothed levels; steady noise stays below it
SOUND_RANGE_DB = 30  # below a recording's loud moments, there is only breath and rustle
LOUD_QUANTILE, LEVEL_RANGE_DB, WIDEST_SWING_DB = 0.99, 50, 12
# The lengths of moving means, in steps of the envelope.
MEAN_STEPS, SYLLABLE_STEPS, SWING_STEPS, LOUD_STEPS = 31, 5, 47, 15
LEAST_LOUD_SHARE = 0.2
MOST_SCARCITY = 4


class Envelope(NamedTuple):
    swings_db: Array  # (steps, bands)
    sound: Array  # (steps,): whether there is more than silence or steady noise


_envelopes: WeakKeyDictionary[Tape, dict[int, Envelope]] = WeakKeyDictionary()  # a reference serves many nodes


@dataclass(frozen=True)
class Evidence:
    rate: int
    size: int
    hop: int
    bins: Array
    samples: int
    node_phases: Callable[[Array], Array]  # for frame numbers: (frames, bins), zero where missing
    node_envelope: Array  # (steps, bands)
    node_sound: Array  # (steps,)
    reference: Tape
    reference_envelope: Array
    reference_sound: Array
    floor: float
    thin: Array | None = None  # which of the bins every frame has, if the others come in tiles

    @property
    def tiled(self) -> bool:
        return self.thin is not None

    @property
    def frames(self) -> int:
        return max(0, (self.samples - self.size) // self.hop + 1)

    @property
    def envelope_hop(self) -> int:
        return round(ENVELOPE_HOP_S * self.rate)

    @property
    def dense(self) -> bool:
        """Whether the node's audio is at hand, and not just a comb of its phases."""
        return self.hop < self.size

    @property
    def scarcity(self) -> int:
        """How many times as many frames it takes to make up for few bins."""
        return min(MOST_SCARCITY, -(-AMPLE_BINS // len(self.bins)))

    @property
    def path_reach(self) -> float:
        """How far from the map a talker's direct path is looked for, in samples."""
        return (PATH_REACH_S if self.dense else SPARSE_PATH_REACH_S) * self.rate

    @cached_property
    def omega(self) -> Array:
        return (2 * np.pi * self.bins / self.size).astype(np.float32)

    def centres(self, frames: Array) -> Array:
        return frames * self.hop + self.size / 2

    def has_sound(self, positions: Array) -> Array:
        """At these positions of the node."""
        return np.r_[self.node_sound, False].take(np.rint(positions / self.envelope_hop).astype(int), mode="clip")

    def reference_spectra(self, positions: Array) -> tuple[Array, Array]:
        """The reference's frames nearest to these centres, and what rounding left over."""
        starts = np.rint(positions - self.size / 2).astype(int)
        spectra = np.zeros((len(starts), self.size // 2 + 1), np.complex64)
        inside = np.flatnonzero((starts > -self.size // 4) & (starts < len(self.reference) - 3 * self.size // 4))
        for run in np.split(inside, np.flatnonzero(np.abs(np.diff(starts[inside])) > 4 * self.size) + 1):
            if len(run):
                spectra[run] = _whitened_spectra(self.reference, starts[run], self.size, self.floor)
        return spectra, positions - self.size / 2 - starts

    def cross(self, phases: Array, reference: tuple[Array, Array], skew: float, columns: slice = slice(None)) -> Array:
        """Node times conjugate reference. Its phase is ω times the samples to add to the positions.

        Skew moves a frequency to another bin, so the reference is read between its bins.
        """
        (spectra, remainders), bins = reference, self.bins[columns]
        shifted = bins * (1 + skew)
        below = shifted.astype(int)
        share = (shifted - below).astype(np.float32)
        sign = (1 - 2 * ((below - bins) % 2)).astype(np.float32)  # refers both phases to the frame's centre
        between = spectra.take(below, axis=1) * (sign * (1 - share)) - spectra.take(below + 1, axis=1) * (sign * share)
        turn = phasor(np.outer(-remainders.astype(np.float32), self.omega[columns]))
        return phases[:, columns] * between.conj() * turn


def _whitened_spectra(tape: Tape, starts: Array, size: int, factor: float) -> Array:
    """Magnitudes near 1 above the noise floor, and small within it."""
    first = int(starts.min())
    spectra = spectra_at(tape.read(first, int(starts.max()) + size), starts - first, size)
    energy = power(spectra)
    bands = energy[:, :-1].reshape(len(starts), -1, FLOOR_BINS).mean(axis=-1)
    floor = np.where(bands > 0, bands, np.inf).min(axis=0).clip(1e-7 * bands.mean() + 1e-30, 1e30)
    energy += factor * np.r_[floor.repeat(FLOOR_BINS), floor[-1]]
    return spectra * (1 / np.sqrt(energy))


def moving_mean(values: Array, count: int) -> Array:
    """Under a Hann window of an odd number of values."""
    kernel = np.hanning(count + 2)[1:-1].astype(np.float32)
    return np.convolve(values, kernel / kernel.sum())[count // 2 :][: len(values)]


def _fluctuation(levels_db: Array) -> Envelope:
    """Levels about their mean over half a second, which takes out gain and colour. NaN marks a gap."""
    known = np.isfinite(levels_db)
    if not known.any():
        return Envelope(np.zeros_like(levels_db), np.zeros(len(levels_db), bool))
    loud_db = np.nanquantile(levels_db[:: 1 + len(levels_db) // 4096], LOUD_QUANTILE)
    levels_db = np.where(known, np.maximum(levels_db, loud_db - LEVEL_RANGE_DB), 0)
    loud = known[:, 0] & (levels_db.max(axis=1) > loud_db - SOUND_RANGE_DB)
    count, swing = moving_mean(known[:, 0], MEAN_STEPS) + 1e-9, np.zeros(len(levels_db), np.float32)
    for band in levels_db.T:
        band[:] = np.clip(band - moving_mean(band, MEAN_STEPS) / count, -WIDEST_SWING_DB, WIDEST_SWING_DB) * known[:, 0]
        swing += moving_mean(band, SYLLABLE_STEPS) ** 2 / levels_db.shape[1]
    lively = moving_mean(swing, SWING_STEPS) > SOUND_SWING_DB**2
    return Envelope(levels_db, lively & (moving_mean(loud, LOUD_STEPS) > LEAST_LOUD_SHARE))


def _envelope(tape: Tape, rate: int, window: int = 0) -> Envelope:
    """Band levels, or for a `window` the broadband level that nodes send."""
    hop, known = round(ENVELOPE_HOP_S * rate), _envelopes.setdefault(tape, {})
    if window not in known:
        size, parts = window or 2 * hop, []
        edges = np.rint(np.array(BAND_EDGES_HZ) * size / rate).astype(int)
        for start, stop in spans(0, max(len(tape) // hop, 1) * hop, READ_SAMPLES):
            signal = tape.read(start - size // 2, stop - hop + size // 2)
            if window:
                parts.append(log_energy(signal, window=size, hop=hop)[:, None])
            else:
                energy = power(spectra_at(signal, slice(None, None, hop), size)[:, : edges[-1]])
                parts.append(10 * np.log10(np.add.reduceat(energy, edges[:-1], axis=1) + 1e-14))
        known[window] = _fluctuation(np.concatenate(parts))
    return known[window]


def from_audio(pair: Pair) -> Evidence:
    rate = feature_rate(min(pair.reference.rate, pair.node.rate))
    reference, node, size = pair.reference.mono(rate), pair.node.mono(rate), SparsePhase().frame_size(rate)
    band = slice(size // 128, size * 29 // 64)

    def phases(frames: Array) -> Array:
        return _whitened_spectra(node, frames * (size // 2), size, AUDIO_FLOOR)[:, band]

    bins = np.arange(band.start, band.stop)
    return Evidence(
        rate,
        size,
        size // 2,
        bins,
        len(node),
        phases,
        *_envelope(node, rate),
        reference,
        *_envelope(reference, rate),
        AUDIO_FLOOR,
    )


def from_features(settings: SparsePhase, pair: Pair) -> Evidence:
    rate, samples = pair.rate, round(pair.node.seconds * pair.rate)
    size, window, bins = settings.frame_size(rate), settings.energy_window(rate), settings.bins(rate)
    phasors, levels_db = Tape(len(bins), dtype=np.complex64), np.full(samples // window + 1, np.nan, np.float32)
    for block in pair.node.features(settings, rate):
        levels, phases = settings.decode(block, rate)
        place = levels_db[block.first // window :][: len(levels)]
        place[:] = levels[: len(place)]
        phasors.write(block.first // size, phases)
    steps = np.arange(0, max(samples, 1), round(ENVELOPE_HOP_S * rate))
    envelope = np.interp(steps, (np.arange(len(levels_db)) + 0.5) * window, levels_db).astype(np.float32)
    reference = pair.reference.mono(rate)

    def stored(frames: Array) -> Array:
        return phasors.read(frames[0], frames[-1] + 1)[frames - frames[0]]

    return Evidence(
        rate,
        size,
        size,
        bins,
        samples,
        stored,
        *_fluctuation(envelope[:, None]),
        reference,
        *_envelope(reference, rate, window),
        PHASE_FLOOR,
        settings.tiling(rate).thin if settings.feedback else None,
    )
