"""The rules for doubtful matches: which cuts and stretches of a pair's map are not to be believed."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wasn.dsp import Array
from wasn.dsp.intervals import Span, common, complement, total, union, without
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center import pieces as p

LONG_MISMATCH_S = 5  # in which both have sound and nothing matches; less may be noise near one device
TELLING_MISMATCH_S = 2.5  # beside a cut, or at the end of an overlap
LEAST_MATCH_S = 0.5
LEAST_MATCHED_SHARE = 0.6
GAP_TOLERANCE_S = (0, 0.01, 10), (0.00045, 0.002, 0.01)  # two devices agree on a gap of that length to within this
SAME_CUT_S, SAME_CUT_IN_SILENCE_S = 1, 10  # and on its place to within this


def excesses_s(pieces: p.Pieces) -> list[float]:
    """For each two pieces, the node's time between them less the timeline's; 0 where that is within tolerance."""
    if len(pieces) < 2:
        return []
    speed, excesses = p.speed(pieces), []
    for early, late in pairwise(pieces):
        between_s = late.node_s[0] - early.node_s[-1]
        excess_s = float(between_s / speed - (late.start_s - early.end_s))
        tolerance_s = np.interp(between_s, *GAP_TOLERANCE_S)
        excesses.append(excess_s if abs(excess_s) > tolerance_s else 0.0)
    return excesses


def without_guessed_cuts(pieces: p.Pieces, unmatched: Sequence[Span]) -> p.Pieces:
    """Where nothing matches around a cut, only the lags on either side of that stretch are known."""
    cuts_s = np.array([edge for early, late in pairwise(pieces) for edge in (early.node_s[-1], late.node_s[0])])
    guessed = [(start, stop) for start, stop in unmatched if ((cuts_s > start) & (cuts_s < stop)).any()]
    return p.within(pieces, complement(guessed)) or pieces


def without_slivers(pieces: p.Pieces, gaps_s: Array) -> p.Pieces:
    """Two nodes find a gap of their anchor at slightly different places. What lies between those is left out."""
    excesses, slivers = excesses_s(pieces), set[int]()
    for index, (before_s, after_s) in enumerate(pairwise(excesses), 1):
        piece = pieces[index]
        gap_s = pieces[index - 1].end_s if before_s < 0 else piece.end_s
        same_size = abs(before_s + after_s) < GAP_TOLERANCE_S[1][-1]
        if (
            before_s * after_s < 0
            and index - 1 not in slivers
            and np.isclose(gaps_s, gap_s, 0, p.INSTANT_S).any()
            and piece.end_s - piece.start_s < (SAME_CUT_IN_SILENCE_S if same_size else SAME_CUT_S)
        ):
            slivers.add(index)
    return [piece for index, piece in enumerate(pieces) if index not in slivers]


def without_borrowed_gaps(pieces: p.Pieces, checked: list[Span], anchor: p.Pieces) -> p.Pieces:
    """An outer piece that hardly matched, and is parted from the rest by the anchor's own gap, continues the rest."""
    gaps_s = np.reshape([(early.end_s, late.start_s) for early, late in pairwise(anchor)], (-1, 2))

    def is_borrowed(early: TimeMap, late: TimeMap, outer: TimeMap) -> bool:
        same = np.isclose(gaps_s, (early.end_s, late.start_s), 0, p.INSTANT_S).all(axis=1).any()
        return bool(same) and total(common(p.node_spans([outer]), checked)) < SAME_CUT_S

    if len(pieces) > 1 and is_borrowed(pieces[0], pieces[1], pieces[0]):
        pieces = [p.continued(pieces[1], pieces[0].node_s[0]), *pieces[2:]]
    if len(pieces) > 1 and is_borrowed(pieces[-2], pieces[-1], pieces[-1]):
        pieces = [*pieces[:-2], p.continued(pieces[-2], pieces[-1].node_s[-1])]
    return pieces


def unproven(pair: p.Pieces, unmatched: list[Span], matched: list[Span]) -> list[Span]:
    """The stretches between matches that hold a mismatch or a cut, or lie beyond the first or the last match."""
    cuts = [(edge - p.INSTANT_S, edge + p.INSTANT_S) for span in p.node_spans(pair) for edge in span]
    starts, stops = np.reshape(cuts, (-1, 2)).T
    between = complement(matched)
    around_cuts = [(start, stop) for start, stop in between if ((starts < stop) & (stops > start)).any()]
    return around_cuts + [
        (start - SAME_CUT_S, stop + SAME_CUT_S) for start, stop in between if common([(start, stop)], unmatched)
    ]


def unanchored(pair: p.Pieces, unmatched: list[Span], matched: list[Span]) -> list[Span]:
    """Where a mismatch is not between two matches of one piece, the map is a guess from there to that piece's end.

    A shorter mismatch counts if a long guess rests on it, or if it may lie on the wrong side of the node's own gap.
    """
    wholes, guesses = p.node_spans(pair), []
    own_gaps_s = {early[1] for early, late in pairwise(wholes) if late[0] - early[1] < p.INSTANT_S}
    for whole in wholes:
        matches = common([whole], matched)
        for outer in without([whole], [(matches[0][0], matches[-1][1])] if matches else []):
            if not (doubted := common([outer], unmatched)):
                continue
            guess = (
                outer[0] if outer[0] == whole[0] else doubted[0][0],
                outer[1] if outer[1] == whole[1] else doubted[-1][1],
            )
            is_long_end = bool({*guess} & {wholes[0][0], wholes[-1][1]}) and total([guess]) >= LONG_MISMATCH_S
            least_s = TELLING_MISMATCH_S if is_long_end or {*guess} & own_gaps_s else LONG_MISMATCH_S
            if total(span for span in unmatched if common([span], [outer])) >= least_s:
                guesses.append(guess)
    between = [(early[1], late[0]) for early, late in pairwise(guesses) if late[0] - early[1] < SAME_CUT_S]
    return union(guesses + between)
