"""Where, to within a frame, a jump of known size happened."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.dsp.stft import power
from wasn.methods.aligners.tracking.fingerprints import likeness, normalized
from wasn.methods.aligners.tracking.track import Track

TOLD_BY_COHERENCE_S = 0.1  # at a lag that is less wrong than this, frames still agree with their neighbours
NEAR_TIE = 0.15  # of one good frame's fit
NEAR_TIE_NATS = 1
GOOD_QUANTILE = 0.75
READ_FRAMES = 256
LEVEL_VARIANCE_DB2 = 8  # by which two envelopes differ, counting their dependence within a frame


def best_place(
    track: Track, low: float, high: float, before: float, size: float, examples: Array | None = None
) -> float:
    """The position between two others at which the frames stop fitting the lag before a jump, and start to fit the
    one after it. `before` is the sum of the earlier jumps, and `examples` are fingerprints: (seats, bins).
    """
    evidence = track.evidence
    orphans = max(0, round(-size / evidence.hop))  # frames that the reference dropped fit neither
    bounds = (np.array([low, high]) - evidence.size / 2) // evidence.hop + 1
    first, last = np.clip(bounds, 0, evidence.frames).astype(int)
    last = max(first, last - orphans)
    pairs = examples is None or abs(size) > TOLD_BY_COHERENCE_S * evidence.rate
    fits = _tiled_fits if evidence.tiled else _fits
    early = fits(track, range(first, last), before, examples, pairs=pairs)
    late = fits(track, range(first + orphans, last + orphans), before + size, examples, pairs=pairs)
    scores = np.r_[0, np.cumsum(early - late)]
    good = np.quantile(np.r_[0, np.maximum(early, late)], GOOD_QUANTILE)
    tie = NEAR_TIE_NATS if evidence.tiled else NEAR_TIE * good
    best = np.flatnonzero(scores >= scores.max() - tie)  # in a silence, its middle
    frame = first + (best[0] + best[-1]) / 2 - 0.5 + (orphans - max(-size, 0) / evidence.hop) / 2
    return float(np.clip(evidence.centres(np.array(frame)), 1, evidence.samples - 1))


def _cross(track: Track, first: int, last: int, jumped: float) -> Array:
    """Zeros past the take's ends, where a repeated frame would agree with itself at any lag."""
    frames = np.arange(first, last)
    inside = frames.clip(0, track.evidence.frames - 1)
    return track.cross(inside, jumped) * (frames == inside)[:, None]


def _fits(track: Track, frames: range, jumped: float, examples: Array | None, *, pairs: bool) -> Array:
    """How well each frame fits at this lag: with the best example, and if `pairs`, with its neighbours."""
    fits, apart = [np.zeros(0)], track.evidence.size // track.evidence.hop
    for first, last in spans(frames.start, frames.stop, READ_FRAMES):
        cross = normalized(_cross(track, first - apart, last + apart, jumped))
        fit = np.zeros(last - first)
        if examples is not None:
            fit += likeness(cross[apart:-apart], examples).max(axis=1, initial=0) ** 2
        if pairs:
            products = np.maximum(np.vecdot(cross[apart:], cross[:-apart]).real, 0)
            fit += np.maximum(products[apart:], products[:-apart]) ** 2
        fits.append(fit)
    return np.concatenate(fits)


def _tiled_fits(track: Track, frames: range, jumped: float, examples: Array | None, *, pairs: bool) -> Array:
    """The same in nats, since frames have unlike numbers of phases. Many have few, so the envelopes count as well."""
    evidence, fits = track.evidence, [np.zeros(0)]
    steps, within = np.arange(len(evidence.reference_envelope)), np.arange(0, evidence.size, evidence.envelope_hop)
    for first, last in spans(frames.start, frames.stop, READ_FRAMES):
        positions = np.arange(first, last)[:, None] * evidence.hop + within
        own = evidence.node_envelope[:, 0].take(positions // evidence.envelope_hop, mode="clip")
        places = (positions + track.smooth_lag(positions) + jumped) / evidence.envelope_hop
        other = np.interp(places, steps, evidence.reference_envelope[:, 0], 0, 0)
        fit = -((own - other) ** 2).mean(axis=1) / LEVEL_VARIANCE_DB2
        cross = _cross(track, first - 1, last + 1, jumped)
        if examples is not None:
            chance = power(cross[1:-1]) @ power(examples).T + 1e-20
            fit += (np.maximum(likeness(cross[1:-1], examples), 0) ** 2 / chance).max(axis=1, initial=0)
        if pairs:
            products = cross[1:] * cross[:-1].conj()
            nats = np.maximum(products.real.sum(axis=1), 0) ** 2 / (power(products).sum(axis=1) + 1e-20)
            fit += (nats[1:] + nats[:-1]) / 2
        fits.append(fit)
    return np.concatenate(fits)
