"""The common timeline: the axis's clock, opened up wherever another device heard what the axis missed."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from wasn.dsp.intervals import ALWAYS, Span, at_least, common, complement, total, union, without
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center import doubts
from wasn.fusion_center import pieces as p
from wasn.fusion_center.doubts import SAME_CUT_S
from wasn.fusion_center.lane import PROPAGATION_S, Lane
from wasn.methods.aligners.base import Placement

NEGLIGIBLE_OVERLAP_S = 0.1  # two takes of one device can seem to overlap by their errors
SHORTEST_CUT_S = 1e-4
AS_AXIS = Placement(locked=True, confidence=None, skew_known=True)


class Layout:
    def __init__(self, axis: Lane) -> None:
        self.axis, self.lanes = axis, [axis]
        axis.placement = AS_AXIS
        axis.pieces, axis.checked = [TimeMap.linear(0, 0, axis.take.seconds)], [(0, axis.take.seconds)]

    def add(self, lane: Lane, anchor: Lane, found: Placement) -> None:
        """Places a lane by its map to an anchor, or if it is locked already, the parts of it that were unchecked."""
        assert found.time_map
        pair, gaps = found.time_map.pieces(), complement(p.reference_spans(anchor.pieces))[1:-1]
        pieces = doubts.without_guessed_cuts(p.composed(pair, p.endless(anchor.pieces)), found.unmatched_s)
        pieces = doubts.without_slivers(pieces, np.reshape(gaps, (-1, 2))[:, 0])
        heard = p.node_spans(p.within_reference(pair, p.node_spans(anchor.placed)))
        unmatched = union(span for span in found.unmatched_s if common([span], heard))
        matched = at_least(doubts.LEAST_MATCH_S, without(common(heard, found.matched_s or [ALWAYS]), unmatched))
        unanchored = doubts.unanchored(pair, unmatched, matched)
        checked = without(common(heard, p.node_spans(pieces)), doubts.unproven(pair, unmatched, matched))
        # The check goes both ways, and what has been built on must not move again.
        if found.locked:
            anchor.checked = union([*anchor.checked, *p.reference_spans(p.within(pair, checked))])
        if not lane.locked:
            pieces = _whole(pieces, lane.take.seconds)
            self.lanes += [lane] * (lane not in self.lanes)
            lane.through, lane.placement, lane.inverted = anchor, found, found.inverted != anchor.inverted
            lane.talker_delays, lane.delays_against = found.talker_delays, anchor
            lane.pieces, lane.checked, lane.unmatched, lane.unanchored = pieces, checked, unmatched, unanchored
        else:
            checked_s = total(lane.checked)
            self._patch(lane, pieces, checked, unmatched, unanchored)
            lane.through = anchor if total(lane.checked) > 2 * checked_s else lane.through
        lane.add_bridges(common(checked, p.node_spans(p.within_reference(pair, union(anchor.bridged)))))
        self._open_gaps(lane, gaps)
        self._join(lane)

    def _patch(
        self, lane: Lane, pieces: p.Pieces, checked: list[Span], unmatched: list[Span], unanchored: list[Span]
    ) -> None:
        for span in lane.unchecked:
            if not (news := at_least(SAME_CUT_S, common([span], checked))):
                continue
            ends = [(span[0], news[0][0]), (span[1], news[-1][1])]
            _, near_s = min(ends, key=lambda end: (end[0] in (0, lane.take.seconds), abs(end[0] - end[1])))
            near_s += (SAME_CUT_S if near_s == news[0][0] else -SAME_CUT_S) / 2
            lag_s = float(p.as_map(lane.pieces).to_reference(near_s) - p.as_map(pieces).to_reference(near_s))
            lag_s *= abs(lag_s) < PROPAGATION_S
            region = common([span], [(pieces[0].node_s[0], pieces[-1].node_s[-1])])[0]
            before, after = (p.within(lane.pieces, [side]) for side in complement([region]))
            room = before[-1].end_s if before else -np.inf, after[0].start_s if after else np.inf
            patch = p.within_reference([each.shifted(reference_s=lag_s) for each in p.within(pieces, [region])], [room])
            news = common(news, p.node_spans(patch))
            lane.pieces, lane.checked = [*before, *patch, *after], union([*lane.checked, *news])
            lane.unmatched = union([*without(lane.unmatched, news), *common(unmatched, [span])])
            lane.unanchored = at_least(
                SAME_CUT_S, union([*without(lane.unanchored, news), *common(unanchored, [span])])
            )

    def _open_gaps(self, lane: Lane, gaps: list[Span]) -> None:
        """Makes room wherever the lane holds more time between two pieces than the timeline does.

        Where the anchor has one of these `gaps` already, it is that gap which grows.
        """
        rate, knots, opened_s = self.axis.take.rate, [[-p.FAR_S, -p.FAR_S]], 0.0
        middles_s = np.reshape(gaps, (-1, 2)).mean(axis=1)
        for (early, late), excess_s in zip(pairwise(lane.pieces), doubts.excesses_s(lane.pieces), strict=True):
            if excess_s > 0:
                at_s = next(iter(middles_s[(middles_s > early.end_s) & (middles_s < late.start_s)]), early.end_s)
                knots.append([at_s, at_s + opened_s])
                opened_s += round(excess_s * rate) / rate  # whole samples, so that the axis is still copied exactly
                knots.append([at_s, at_s + opened_s])
        if not opened_s:
            return
        opening = TimeMap.from_knots([*knots, [p.FAR_S, p.FAR_S + opened_s]])
        onward = opening.shifted(reference_s=-float(opening.to_reference(0.0))).pieces()  # the axis starts at 0
        for each in self.lanes:
            each.pieces = p.composed(each.pieces, onward)
            cuts_s = np.array([piece.node_s[0] for piece in each.pieces[1:]])
            each.bridged = [span for span in each.bridged if not ((cuts_s > span[0]) & (cuts_s < span[1])).any()]

    def _join(self, lane: Lane) -> None:
        """Fills the node time between pieces: with a line if the lags agree, and else by continuing the earlier one."""
        joined = lane.pieces[:1]
        for late, excess_s in zip(lane.pieces[1:], doubts.excesses_s(lane.pieces), strict=True):
            early = joined.pop()
            between = early.node_s[-1], late.node_s[0]
            if excess_s:
                joined += [p.continued(early, between[1]) if between[1] - between[0] > p.INSTANT_S else early, late]
                continue
            lane.bridged += [between] * (not common([between], lane.doubts))
            skip = int(min(between[1] - between[0], late.start_s - early.end_s) < p.INSTANT_S)
            if skip and len(late.node_s) == 2 and late.end_s <= early.end_s:
                joined.append(early)
                continue
            joined.append(
                TimeMap(np.r_[early.node_s, late.node_s[skip:]], np.r_[early.reference_s, late.reference_s[skip:]])
            )
        lane.pieces = joined

    def close_borrowed_gaps(self) -> None:
        """A lane that misses a gap of its anchor seems to have the very same one. Near its ends, that is a miss."""
        for lane in reversed(self.lanes):
            if lane.through and len(lane.pieces) > 1:
                lane.pieces = doubts.without_borrowed_gaps(lane.pieces, lane.checked, lane.through.pieces)

    def hand_over(self, lane: Lane) -> None:
        """Makes another locked lane the axis: the timeline then runs on its clock, from its first sample."""
        old, rate, speed = self.axis, lane.take.rate, p.speed(lane.steady or lane.pieces)
        unsteady = complement(p.reference_spans(lane.steady))[1:-1]
        gaps_s = [round((late.start_s - early.end_s) * speed * rate) / rate for early, late in pairwise(lane.pieces)]
        own = [
            TimeMap(piece.node_s, piece.node_s + gap_s)
            for piece, gap_s in zip(lane.pieces, np.cumsum([0, *gaps_s]), strict=True)
        ]
        onward = TimeMap(*(np.concatenate([piece.reference_s for piece in side]) for side in (lane.pieces, own)))
        was_inverted, old.placement, old.through = lane.inverted, lane.placement, lane
        for each in self.lanes:
            each.add_bridges(p.node_spans(p.within_reference(each.pieces, unsteady)))
            each.pieces, each.inverted = p.composed(each.pieces, p.endless([onward])), each.inverted != was_inverted
            each.placement = replace(each.placement, skew_known=each.placement.skew_known and old.placement.skew_known)
        self.axis, lane.through, lane.placement, lane.unmatched, lane.bridged = lane, None, AS_AXIS, [], []
        lane.pieces = [piece.thinned(p.INSTANT_S) for piece in own]
        lane.hand_back_delays()

    def settle_overlaps(self) -> None:
        """A node has one sound at a time. Where its takes overlap, the axis or else the longer one keeps its place."""
        taken: dict[str, list[Span]] = {}
        for lane in sorted(self.lanes, key=lambda lane: (lane is not self.axis, not lane.locked, -lane.take.seconds)):
            own = taken.setdefault(lane.take.name, [])
            lane.overlaid = p.node_spans(p.within_reference(lane.placed, union(own)))
            if total(lane.overlaid) > NEGLIGIBLE_OVERLAP_S:  # it is another device's, so none of it belongs here
                lane.overlaid = [(0, lane.take.seconds)]
            own += p.reference_spans(lane.placed)

    def follow_axis(self) -> None:
        """Closes the gaps again, so that the timeline is the axis's own time. What others heard in them is cut."""
        closing = p.endless(p.inverted(self.axis.pieces))
        for lane in self.lanes:
            lane.pieces = p.composed(lane.pieces, closing)
            lane.cut = at_least(SHORTEST_CUT_S, without([(0, lane.take.seconds)], p.node_spans(lane.pieces)))
        self.axis.pieces = [TimeMap.linear(0, 0, self.axis.take.seconds)]

    def gain_s(self, lane: Lane, anchor: Lane) -> float:
        """How much of a locked lane that is still unchecked an anchor could check."""
        heard = anchor.placed  # two lanes' unchecked parts need comparing one way only
        heard = (
            heard
            if self.lanes.index(anchor) < self.lanes.index(lane)
            else p.within(heard, complement(anchor.unchecked))
        )
        covered = p.node_spans(p.within_reference(lane.pieces, p.reference_spans(heard)))
        return total(common(lane.unchecked, covered)) + total(without(lane.unanchored, covered))


def _whole(pieces: p.Pieces, seconds: float) -> p.Pieces:
    """From a take's first sample to its last, whatever span the map covered."""
    return p.within(p.endless(pieces), [(0, seconds)])
