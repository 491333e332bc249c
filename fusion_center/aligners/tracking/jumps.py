"""Dropped samples. After a drop no block matches any before it, until the lag is shifted by the drop's size."""

import numpy as np

from fusion_center.aligners.tracking.smoothing import chance_likeness, compare_pairs
from fusion_center.aligners.tracking.track import Fingerprints, Track, normalized
from wasn_dsp import Array
from wasn_dsp.correlation import parabolic_peak
from wasn_dsp.framing import spans

REACH = 64
OVERSAMPLING = 2
LEAST_JUMP_S = 0.0005  # less than this can be a talker who leans
BEYOND_SEATS_S = 0.008  # without reverberation, less than this can be another seat
LONG_PAUSE_BLOCKS = 8


def correlations(track: Track, cross: Array, oversampling: int = OVERSAMPLING) -> Array:
    """Cross-spectra (..., bins) as functions of the lag, with lag 0 in the middle."""
    size = oversampling * track.evidence.size
    spectrum = np.zeros((*cross.shape[:-1], size // 2 + 1), np.complex64)
    spectrum[..., track.evidence.bins] = cross.conj() * (1 - 2 * (track.evidence.bins % 2)).astype(np.float32)
    return np.fft.irfft(spectrum) * np.float32(size / 2)


def _breaks(likeness: Array, least: float) -> list[tuple[int, int]]:
    """The runs of blocks that no pair of alike blocks reaches across."""
    count = likeness.shape[1]
    farther = np.maximum.accumulate(likeness[::-1], axis=0)[::-1]
    across = np.zeros(count)
    for back in range(1, len(likeness) - 1):
        across[back:] = np.maximum(across[back:], farther[back + 1, :-back])
    edges = np.flatnonzero(np.diff(np.r_[False, across[1:-1] < least, False])) + 1
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def _thinned(blocks: Array, most: int) -> Array:
    return blocks[:: -(-len(blocks) // most)]


def find_jumps(track: Track, prints: Fingerprints) -> bool:
    """Adds new jumps and corrects known ones. True if it did either."""
    count, rate, chance = len(track.lags), track.evidence.rate, chance_likeness(track)
    likeness = compare_pairs(track, prints, min(REACH, count - 1))[0]
    best = likeness[1:4].max(axis=0)
    best[1:] = np.maximum(best[1:], likeness[1, :-1])
    heard = np.flatnonzero(best > max(3.5 * chance, 0.4 * np.quantile(best, 0.9)))
    if len(heard) < 4:
        return False
    typical, changed = float(np.median(best[heard])), False
    breaks = _breaks(likeness, max(0.55 * typical, 4 * chance))
    for (start, stop), (limit, _) in zip(breaks, [*breaks[1:], (count, count)], strict=False):
        before, after = heard[heard < start][-REACH:], heard[(heard >= stop) & (heard <= limit)][:REACH]
        if not len(before) or not len(after):
            continue
        early, late = prints.pick(_thinned(before[::-1], 24)), prints.pick(np.union1d(after[:3], _thinned(after, 6)))
        matches = np.array([correlations(track, block * early.conj()).max(axis=0) for block in late])
        score = np.sort(matches, axis=0)[len(matches) // 2 :].mean(axis=0)
        top, middle = int(score.argmax()), len(score) // 2
        size = (parabolic_peak(score, top) - middle) / OVERSAMPLING
        if score[top] < max(0.6 * typical, 4.5 * chance):
            continue
        low, high = track.centres[before[-1]] - track.spacing, track.centres[after[0]] + track.spacing
        known = [place for place in track.jumps if low < place < high]
        direct = float(np.median(correlations(track, late).max(axis=1) ** 2)) / len(track.evidence.bins)
        if known:
            track.jumps[known[-1]] += size
        elif abs(size) < LEAST_JUMP_S * rate:
            if after[0] - before[-1] > LONG_PAUSE_BLOCKS:  # the clock wandered while no one spoke
                track.lags = track.lags + np.interp(np.arange(count), [before[-1], after[0]], [0, size])
            continue
        elif score[top] > 1.3 * score[middle - 4 : middle + 5].max() and (
            abs(size) > BEYOND_SEATS_S * rate or score[top] > 2 * direct
        ):
            add_jump(track, low, high, size)
        else:
            continue
        changed = True
    return changed


def add_jump(track: Track, low: float, high: float, size: float) -> None:
    """Puts a jump where, between two positions, the frames stop fitting the lag before it."""
    evidence, span = track.evidence, REACH // 2 * track.block_frames
    first, last = np.clip(
        (np.array([low, high]) - evidence.size / 2) // evidence.hop, track.frames.start, track.frames.stop
    ).astype(int)
    jumped = float(track.jumped(np.array((low + high) / 2)))
    examples = (
        track.fingerprints(range(max(first - span, track.frames.start), first), jumped),
        track.fingerprints(range(last, min(last + span, track.frames.stop)), jumped + size),
    )
    fits = [
        _frame_fits(track, range(first, last), lag, prints)
        for lag, prints in zip((jumped, jumped + size), examples, strict=True)
    ]
    orphans = max(0, round(-size / evidence.hop))  # frames that the reference dropped fit neither
    early, late = np.r_[0, np.cumsum(fits[0])], np.r_[np.cumsum(fits[1][::-1])[::-1], np.zeros(orphans + 1)]
    frame = first + int((early + late[orphans:]).argmax())
    place = float(np.clip(evidence.centres(np.array(frame - 0.5)), 1, evidence.samples - 1))
    track.jumps[place] = track.jumps.get(place, 0) + size


def _frame_fits(track: Track, frames: range, jumped: float, examples: Array) -> Array:
    """How well each frame fits at this lag: with an example block, and with its neighbours."""
    fits, apart = [np.zeros(0)], track.evidence.size // track.evidence.hop
    for first, last in spans(frames.start, frames.stop, 256):
        cross = normalized(track.cross(np.arange(first, last), jumped))
        pairs = (cross[apart:] * cross[:-apart].conj()).sum(axis=1).real
        own = np.pad(pairs, (apart, 0))[: len(cross)] + np.pad(pairs, (0, apart))[: len(cross)]
        fits.append(own / 2 + (cross @ examples.conj().T).real.max(axis=1, initial=0))
    return np.concatenate(fits)
