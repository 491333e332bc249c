"""Where the finished map is borne out by the sound, and where both have sound and nothing matches."""

from typing import NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.fusion_center.aligners.tracking.evidence import moving_mean
from wasn.fusion_center.aligners.tracking.fingerprints import Fingerprints, normalized
from wasn.fusion_center.aligners.tracking.track import Track

REACH_BLOCKS = 64
WITNESS_BLOCKS = 4  # that are summed into one fingerprint
APART_S = 3  # sparse phases cannot follow frequent drops, so only a match across this long shows that there are none
MATCH_SIGMAS = 4.0
ENVELOPE_MATCH = 0.6  # the correlation at which envelopes vouch for audio whose phases a codec or a walk has spoilt
ENVELOPE_STEPS = 127
SILENCE_WEIGHT = 0.15  # per second, against 1 for a mismatch: scattered clicks do not add up
LEAST_MISMATCH_S = 0.9
LEAST_UNMATCHED_S = 1.5
EDGE_SIGMAS = 3.0


class Audit(NamedTuple):
    matched_share: float
    unmatched_s: tuple[tuple[float, float], ...]


def runs(flags: Array) -> list[tuple[int, int]]:
    """The start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(np.r_[False, flags, False])).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _significance(track: Track, prints: Fingerprints) -> Array:
    """How far each block's likeness to the best few others stands above chance, in standard deviations."""
    count, evidence = len(track.lags), track.evidence
    apart = 1 if evidence.dense else max(1, min(round(APART_S * evidence.rate / track.spacing), count // 3))
    best = []
    for first, last in spans(0, count, 2 * REACH_BLOCKS):
        low, high = max(first - REACH_BLOCKS, 0), min(last + REACH_BLOCKS, count)
        rows = prints.blocks.read(low, high).view(np.float32)
        allowed = np.abs(np.arange(first, last)[:, None] - np.arange(low, high)) >= apart
        likeness = rows[first - low : last - low] @ rows.T * allowed
        windows = np.lib.stride_tricks.sliding_window_view(likeness, min(WITNESS_BLOCKS, high - low), axis=1)
        best.append(np.maximum(windows.sum(axis=2).max(axis=1) / np.sqrt(WITNESS_BLOCKS), 0.8 * likeness.max(axis=1)))
    return np.concatenate(best) / prints.chance


def _envelopes(track: Track) -> tuple[Array, Array]:
    """For each step of the node's envelope: whether both have sound, and how the envelopes correlate around it."""
    evidence = track.evidence
    places = track.places(np.arange(len(evidence.node_sound)) * float(evidence.envelope_hop)) / evidence.envelope_hop
    inside = (places >= 0) & (places <= len(evidence.reference_sound) - 1)
    steps = np.rint(np.where(inside, places, 0)).astype(int)
    own, other = evidence.node_envelope, evidence.reference_envelope[steps]
    product, own_power, other_power = (
        moving_mean(np.einsum("sb,sb->s", *pair) * inside, ENVELOPE_STEPS)
        for pair in ((own, other), (own, own), (other, other))
    )
    both = inside & evidence.node_sound & evidence.reference_sound[steps]
    return both, product / np.sqrt(own_power * other_power + 1e-9)


def _edge(track: Track, prints: Fingerprints, block: int, side: int) -> float:
    """Where the match ends next to this matched block: after it for side 1, before it for -1."""
    evidence, size = track.evidence, track.block_frames
    first = track.frames.start + (block + min(side, 0)) * size
    frames = np.arange(max(first, 0), min(first + 2 * size, evidence.frames))
    if not len(frames):
        return float(track.centres[block])
    others = np.r_[
        prints.blocks.read(max(block - REACH_BLOCKS, 0), max(block - 1 + (side > 0), 0)),
        prints.blocks.read(min(block + 1 + (side > 0), len(track.lags)), min(block + REACH_BLOCKS, len(track.lags))),
    ]
    fits = (normalized(track.cross(frames)) @ others.conj().T).real.max(axis=1, initial=0) / prints.chance
    kept = int(np.r_[0, np.cumsum(np.minimum(fits[::side] - EDGE_SIGMAS, EDGE_SIGMAS))].argmax())
    return float(evidence.centres(frames[::side][0] + side * (kept - 0.5)))


def audit(track: Track, prints: Fingerprints) -> Audit:
    evidence, step = track.evidence, track.evidence.envelope_hop
    both, correlation = _envelopes(track)
    sigmas = _significance(track, prints)
    matched_blocks = sigmas > min(MATCH_SIGMAS, 0.45 * sigmas.max())
    blocks = np.floor((np.arange(len(both)) * step - track.centres[0]) / track.spacing + 0.5).astype(int)
    matched = np.r_[False, matched_blocks, False][np.clip(blocks + 1, 0, len(sigmas) + 1)]
    if evidence.dense:
        matched |= correlation > ENVELOPE_MATCH
    step_s, missed, stretches = step / evidence.rate, np.zeros(len(both), bool), []
    for start, stop in runs(~matched):
        gains = np.r_[0, np.cumsum(np.where(both[start:stop], step_s, -SILENCE_WEIGHT * step_s))]
        least_s = max(LEAST_MISMATCH_S, 0 if evidence.dense else 1.5 * track.spacing / evidence.rate)
        if (gains - np.minimum.accumulate(gains)).max() < least_s:
            continue
        if start and 0 <= blocks[start - 1] < len(sigmas):
            start = max(0, round(_edge(track, prints, blocks[start - 1], 1) / step))
        if stop < len(both) and 0 <= blocks[stop] < len(sigmas):
            stop = round(_edge(track, prints, blocks[stop], -1) / step)
        start = max(start, int(missed[:stop].nonzero()[0].max(initial=-1)) + 1)
        heard = start + np.flatnonzero(both[start:stop])
        missed[heard] = True
        if len(heard) and (heard[-1] - heard[0]) * step_s >= LEAST_UNMATCHED_S:
            stretches.append((float(heard[0] * step_s), float((heard[-1] + 1) * step_s)))
    return Audit(1 - float(missed.sum() / max(both.sum(), 1)), tuple(stretches))
