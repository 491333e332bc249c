"""The fine lag. Any two blocks with the same fingerprint measure how far the clock slipped between them.

Different seats have unlike fingerprints and so say nothing, which is why a change of talker is no jump.
All pairs within reach, and a prior on how clocks wander, make one banded least-squares problem.
"""

import numpy as np
from scipy.linalg import solveh_banded

from fusion_center.aligners.tracking.track import Fingerprints, Track
from wasn_dsp import Array
from wasn_dsp.framing import spans

WANDER_PER_ROOT_S = 0.14e-6  # of the skew, as a random walk
TAILS = 4.0  # degrees of freedom of that prior: now and then a clock does change speed at once
SHARPNESS = 2
TILE = 128


def compare_pairs(track: Track, prints: Fingerprints, reach: int) -> tuple[Array, Array, Array]:
    """For block i and block i + d, at [d, i]: their likeness, and its slope and curvature by the slip."""
    count, omega = len(track.lags), track.evidence.omega
    bands = np.zeros((3, reach + 1, count))
    for first, last in spans(0, count, TILE):
        rows = prints.read(first, min(last + reach, count))
        own = rows[: last - first]
        scaled = np.concatenate([own, own * (1j * omega), own * omega**2])
        products = (scaled.view(np.float32) @ rows.view(np.float32).T).reshape(3, len(own), -1)
        products = np.pad(products, ((0, 0), (0, 0), (0, reach)))
        each = np.arange(len(own))
        bands[:, 1:, first:last] = products[:, each, each + np.arange(1, reach + 1)[:, None]]
    return bands[0], bands[1], bands[2]


def chance_likeness(track: Track) -> float:
    """The standard deviation of the likeness of unrelated blocks. Neighbouring bins are not independent."""
    return float(1 / np.sqrt(2 * min(len(track.evidence.bins), track.evidence.size / 16)))


def _as_later(band: Array) -> Array:
    """Sums over the pairs in which each block is the later one."""
    total = np.zeros(band.shape[1])
    for distance in range(1, min(band.shape)):
        total[distance:] += band[distance, :-distance]
    return total


def smooth(track: Track, prints: Fingerprints, reach: int) -> None:
    """One Gauss-Newton step."""
    count = len(track.lags)
    reach = min(reach, count - 1)
    likeness, slope, curvature = compare_pairs(track, prints, reach)
    weight = np.maximum(likeness, 0) ** SHARPNESS * (curvature > 0)
    weight[1] *= 0.3  # neighbours share a frame's worth of noise
    stiffness = weight * np.maximum(curvature, 0.3 * likeness * float(np.mean(track.evidence.omega**2)))
    degree, pull = (
        stiffness.sum(axis=0) + _as_later(stiffness),
        _as_later(weight * slope) - (weight * slope).sum(axis=0),
    )
    if not degree.any():
        return
    data = np.zeros((max(reach, 8) + 1, count))
    data[: reach + 1], data[0] = -stiffness, degree + 1e-9 * degree.max()

    # The prior compares each slope with the next one that no jump interrupts.
    broken = np.diff(np.searchsorted(sorted(track.jumps), track.centres, "right")) > 0
    whole = np.flatnonzero(~broken)
    near = np.diff(whole) < 8
    points, signs = np.c_[whole[:-1], whole[:-1] + 1, whole[1:], whole[1:] + 1][near], np.array([1, -1, -1, 1])
    wander = WANDER_PER_ROOT_S * np.sqrt(track.spacing / track.evidence.rate) * track.spacing
    bends, step = track.lags[points] @ signs, np.zeros(count)
    for _ in range(4):
        left = pull - degree * step + _as_later(stiffness * step) + _with_later(stiffness, step)
        strength = _noise(left, degree) * (TAILS + 1) / (TAILS * wander**2 + (bends + step[points] @ signs) ** 2)
        system, target = data.copy(), pull.copy()
        for row in range(4):
            np.add.at(target, points[:, row], -strength * bends * signs[row])
            for column in range(4):
                lower = points[:, row] >= points[:, column]
                place = points[lower, row] - points[lower, column], points[lower, column]
                np.add.at(system, place, strength[lower] * signs[row] * signs[column])
        system[0] *= 1 + 1e-12
        step = solveh_banded(system[:count], target, lower=True)

    slopes = np.diff(track.lags + step)
    if broken.any() and len(whole):  # what a broken slope has beyond its neighbours' belongs to the jump
        excess = np.where(broken, slopes - np.interp(np.arange(count - 1), whole, slopes[whole]), 0)
        for block in np.flatnonzero(broken):
            track.jumps[min(place for place in track.jumps if place > track.centres[block])] += excess[block]
        slopes -= excess
    track.lags = track.lags[0] + step[0] + np.r_[0, np.cumsum(slopes)]


def _with_later(band: Array, values: Array) -> Array:
    later = np.lib.stride_tricks.sliding_window_view(np.pad(values, (0, len(band) - 1)), len(values))
    return (band * later).sum(axis=0)


def _noise(residual: Array, degree: Array) -> float:
    """The variance of a block's lag, per unit of degree. A swaying talker's errors persist, and count less."""
    heard = degree > 0.05 * np.quantile(degree, 0.9)
    if not heard.any():
        heard = degree > 0
    errors = residual[heard] / np.sqrt(degree[heard])
    power = float(errors @ errors) + 1e-12
    persistence = float(np.clip(errors[1:] @ errors[:-1] / power, 0, 0.8))
    return power / len(errors) * (1 + persistence) / (1 - persistence)
