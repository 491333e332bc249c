"""Dropped samples. After a drop no block matches an earlier one, until the lag is shifted by the drop's size.

The track is cut wherever that may have happened. Segments in which the same seat speaks fix each other's
shift; the freedom that remains is spent on having as few jumps as possible.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import parabolic_peak
from wasn.fusion_center.aligners.tracking.placing import add_jump
from wasn.fusion_center.aligners.tracking.smoothing import compare_pairs
from wasn.fusion_center.aligners.tracking.track import Fingerprints, Track, correlations, normalized

REACH = 64
AHEAD = 4
EARLIER_SEGMENTS = 6
SAMPLES_PER_END = 8
OVERSAMPLING = 2
LEAST_JUMP_S = 0.0005  # less than this can be a talker who leans
BEYOND_SEATS_S = 0.008  # without reverberation, less than this can be another seat
LONG_PAUSE_BLOCKS = 8


@dataclass(frozen=True)
class Link:
    early: int
    late: int
    shift: float  # that makes the late segment match the early one
    likeness: float
    reverberant: bool  # bare direct paths match at some shift whoever speaks


class Shifts:
    """Groups of segments whose shifts are known relative to each other."""

    def __init__(self, count: int) -> None:
        self.group, self.values = np.arange(count), np.zeros(count)

    def tie(self, early: int, late: int, shift: float) -> None:
        if self.group[early] != self.group[late]:
            moved = self.group == self.group[late]
            self.values[moved] += self.values[early] + shift - self.values[late]
            self.group[moved] = self.group[early]


def _segments(track: Track, prints: Fingerprints) -> tuple[list[Array], float]:
    """The blocks with sound, cut where nothing just ahead matches anything before; and a usual likeness."""
    count, chance = len(track.lags), prints.chance
    likeness = compare_pairs(track, prints, min(REACH, count - 1))[0]
    best, across = likeness[1:4].max(axis=0), np.zeros(count)
    best[1:] = np.maximum(best[1:], likeness[1, :-1])
    heard = np.flatnonzero(best > max(3.5 * chance, 0.4 * np.quantile(best, 0.9)))
    if len(heard) < 4:
        return [], 0.0
    for back in range(1, len(likeness) - 1):
        across[back:] = np.maximum(across[back:], likeness[back + 1 : back + 1 + AHEAD, :-back].max(axis=0))
    usual = float(np.median(best[heard]))
    cut = across < max(0.55 * usual, 4 * chance)
    cut[[0, -1]] = False
    for place in track.jumps:
        cut[np.abs(track.centres - place).argmin()] = True
    heard = heard[~cut[heard]]
    return [
        blocks for blocks in np.split(heard, np.flatnonzero(np.diff(np.cumsum(cut)[heard])) + 1) if len(blocks) > 1
    ], usual


def _samples(prints: Fingerprints, blocks: Array) -> Array:
    """A few fingerprints from these blocks, each averaged over neighbours."""
    groups = np.array_split(blocks, -(-len(blocks) // 3))
    return normalized(
        np.array(
            [
                sum(prints.read(block, block + 1)[0] for block in group)
                for group in groups[:: -(-len(groups) // SAMPLES_PER_END)]
            ]
        )
    )


def _links(track: Track, prints: Fingerprints, segments: list[Array], least: float) -> list[Link]:
    links, tails = [], list[Array]()
    for late, blocks in enumerate(segments):
        head = _samples(prints, blocks[:REACH])
        direct = correlations(track, head, OVERSAMPLING).max(axis=1) ** 2 / len(track.evidence.bins)
        for back, tail in enumerate(reversed(tails), 1):
            scores = correlations(track, head[:, None] * tail.conj(), OVERSAMPLING)
            own, other, top = np.unravel_index(scores.argmax(), scores.shape)
            shift = (parabolic_peak(scores[own, other], int(top)) - scores.shape[-1] // 2) / OVERSAMPLING
            if (likeness := float(scores[own, other, top])) > least:
                links.append(Link(late - back, late, shift, likeness, likeness > 2 * direct[own]))
        tails = [*tails[1 - EARLIER_SEGMENTS :], _samples(prints, blocks[-REACH:])]
    return sorted(links, key=lambda link: -link.likeness)


def _solve(links: list[Link], known: Array, rate: int) -> Array:
    """The change to the jump at each cut, given the jumps `known` there so far."""
    shifts, before, least = Shifts(len(known) + 1), np.r_[0, np.cumsum(known)], LEAST_JUMP_S * rate

    def total(link: Link) -> float:
        return abs(link.shift + before[link.late] - before[link.early])

    for link in links:
        if link.reverberant or total(link) < least:
            shifts.tie(link.early, link.late, link.shift)
    while True:  # two cuts that would both be free of a jump settle how their groups lie
        groups, needs = shifts.group, np.diff(shifts.values) + known
        votes = {
            cut: (min(one, other), max(one, other), round(needs[cut] * np.sign(other - one) / least))
            for cut, (one, other) in enumerate(zip(groups[:-1], groups[1:], strict=True))
            if one != other
        }
        tally = Counter(votes.values())
        cut = max(votes, key=lambda cut: tally[votes[cut]], default=None)
        if cut is None or tally[votes[cut]] < 2:
            break
        shifts.tie(cut, cut + 1, -known[cut])
    for link in links:
        if link.late == link.early + 1 and total(link) > BEYOND_SEATS_S * rate:
            shifts.tie(link.early, link.late, link.shift)
    for cut in np.argsort(np.abs(known), kind="stable"):
        shifts.tie(cut, cut + 1, 0)
    return np.diff(shifts.values)


def find_jumps(track: Track, prints: Fingerprints) -> bool:
    """Adds, corrects and removes jumps. True if that moved any block by more than a few samples."""
    segments, usual = _segments(track, prints)
    if len(segments) < 2:
        return False
    least = LEAST_JUMP_S * track.evidence.rate
    cuts = [track.centres[[early[-1], late[0]]] for early, late in zip(segments, segments[1:], strict=False)]
    places = [[place for place in track.jumps if low < place < high] for low, high in cuts]
    known = np.array([sum(track.jumps[place] for place in here) for here in places], float)
    links = _links(track, prints, segments, max(0.7 * usual, 5.5 * prints.chance))
    changes = _solve(links, known, track.evidence.rate)
    for (low, high), here, size in zip(cuts, places, known + changes, strict=True):
        for place in here:
            del track.jumps[place]
        if abs(size) >= least:
            add_jump(track, low - track.spacing / 2, high + track.spacing / 2, size)
        elif here or high - low > LONG_PAUSE_BLOCKS * track.spacing:  # the clock wandered while no one spoke
            track.lags = track.lags + np.interp(track.centres, [low, high], [0, size])
    return bool((np.abs(changes) >= least).any())
