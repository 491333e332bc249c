"""A last check on the size of each jump, which groups of different seats can leave off by their difference in delay."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import phasor
from wasn.fusion_center.aligners.tracking.fingerprints import Fingerprints, likeness, normalized
from wasn.fusion_center.aligners.tracking.track import Track

REACH_BLOCKS = 63
SUMMED_BLOCKS = 3
FARTHEST_S = 0.002
CLEARLY_BETTER = 1.15
SAME_SEAT = 0.75  # of the likeness of neighbours


def _sums(prints: Fingerprints, start: int, stop: int) -> Array:
    rows = prints.blocks.read(start, start + (stop - start) // SUMMED_BLOCKS * SUMMED_BLOCKS)
    return normalized(rows.reshape(-1, SUMMED_BLOCKS, rows.shape[1]).sum(axis=1))


def correct_sizes(track: Track, prints: Fingerprints) -> None:
    """Shifts what follows a jump, up to the next one, to where some seat in it is most like itself before the jump."""
    places, reach = sorted(track.jumps), round(FARTHEST_S * track.evidence.rate)
    edges = [*np.searchsorted(track.centres, places).tolist(), len(track.centres)]
    shifts = np.arange(-reach, reach + 0.5, 0.5)
    for number, place in enumerate(places):
        edge, end = edges[number : number + 2]
        first, last = max(edge - 1 - REACH_BLOCKS, 0), min(end - 1, edge + 1 + REACH_BLOCKS)
        if min(edge - 1 - first, last - edge - 1) < 2 * SUMMED_BLOCKS:
            continue
        before, after = _sums(prints, first, edge - 1), _sums(prints, edge + 1, last)
        usual = np.median(np.concatenate([likeness(rows[1:], rows[:-1]).diagonal() for rows in (before, after)]))
        best = np.array(
            [likeness(after * turn, before).max() for turn in phasor(np.outer(-shifts, track.evidence.omega))]
        )
        shift = shifts[best.argmax()]
        if abs(shift) >= 1 and best.max() > max(CLEARLY_BETTER * best[np.abs(shifts) < 1].max(), SAME_SEAT * usual):
            track.jumps[place] += shift
            for following in places[number + 1 : number + 2]:
                track.jumps[following] -= shift
