"""Grows a timeline from one axis: chooses which takes to compare, and how, until all that can be placed is."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from wasn.dsp.intervals import at_least, total, without
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center import pieces, readings
from wasn.fusion_center.doubts import LEAST_MATCHED_SHARE, SAME_CUT_S, TELLING_MISMATCH_S
from wasn.fusion_center.forks import Forks
from wasn.fusion_center.job import Job
from wasn.fusion_center.lane import Lane
from wasn.fusion_center.layout import Layout
from wasn.fusion_center.network import Network
from wasn.fusion_center.screening import levels_disagree
from wasn.methods.aligners.base import Aligner, Pair, Placement, Tracker, place
from wasn.methods.take import Take
from wasn.protocol.meter import Channel

USEFUL_OVERLAP_S = 3
MARGIN_S = 15  # of checked sound that a second comparison sees, to tie it to the first
MOST_SECOND_OPINIONS = 4  # for a lane that is in no doubt
MOST_ANCHORS_REREAD = 3


class Placer:
    def __init__(
        self, job: Job, network: Network, forks: Forks, progress: Callable[[float], None], *, reference_lost: bool
    ) -> None:
        self._job, self._network, self._progress, self._reference_lost = job, network, progress, reference_lost
        self._aligner, self._forks = job.aligner, forks
        self._foreseen: dict[Pair, Placement] = {}
        self._tracking = isinstance(self._aligner, Tracker)
        self._fallback = self._aligner.fallback() if isinstance(self._aligner, Tracker) and job.fallback else None
        self._max_offset_s = job.max_offset_s
        self._tried: set[tuple[object, ...]] = set()
        self._second_opinions = Counter[Lane]()

    def grow(self, axis: Lane, lanes: list[Lane], *, bounded: bool = True) -> Layout:
        """Every lane against the axis, then remedies for what that leaves, the cheapest first.

        `bounded` keeps to the job's largest offset.
        """
        self._max_offset_s = self._job.max_offset_s if bounded else None
        layout, others = Layout(axis), [lane for lane in lanes if lane is not axis]
        new = [lane for lane in others if self._is_new("plain", axis, lane)]
        self._foreseen = self._foresee(axis, new)
        found = {}
        for done, lane in enumerate(new):
            self._progress(1 if self._foreseen else done / len(new))
            found[lane] = self._compare(layout, axis, lane)
        for lane in sorted(found, key=lambda lane: -_shared_s(found[lane], axis)):  # who heard most opens the gaps
            self._accept(layout, axis, lane, found[lane])
        remedies = (
            self._second_opinion,
            self._through_others,
            self._by_other_microphones,
            self._with_audio,
            self._by_other_readings,
        )
        while any(sum(remedy(layout, lane) for lane in others) for remedy in remedies):
            pass
        layout.close_borrowed_gaps()
        return layout

    def _foresee(self, axis: Lane, lanes: list[Lane]) -> dict[Pair, Placement]:
        """The first comparisons are most of the work, and unless they take rounds, none depends on another."""
        if not (self._tracking and axis.take.audio_entries) or inspect.isgeneratorfunction(self._aligner.estimate):
            return {}
        pairs = [
            Pair(axis.take, lane.take, None if lane.take.incarnation else self._max_offset_s)
            for lane in lanes
            if not lane.by_audio
        ]
        return dict(
            zip(pairs, self._forks.map(partial(self._place, self._aligner), pairs, self._progress), strict=True)
        )

    def may_be_axis(self, lane: Lane) -> bool:
        return self._tracking and bool(lane.take.audio_entries or (self._fallback and self.fetch_audio(lane)))

    def fetch_audio(self, lane: Lane) -> bool:
        if not (lane.take.audio_entries or self._job.budget) and self._is_new("audio", lane, lane):
            lane.take = self._network.with_audio(lane.take)
        return bool(lane.take.audio_entries)

    def _is_new(self, attempt: str, anchor: Lane, lane: Lane) -> bool:
        """Whether this has not been tried, either way round, with what is now at hand. Now it has."""
        key = attempt, frozenset((each, each.by_audio, bool(each.take.audio_entries)) for each in (anchor, lane))
        is_new = key not in self._tried
        self._tried.add(key)
        return is_new

    def _second_opinion(self, layout: Layout, lane: Lane) -> bool:
        """On the parts of a locked lane that its anchors did not hear, or did not match."""
        is_wanted = lane.doubts or self._second_opinions[lane] < MOST_SECOND_OPINIONS
        if not (lane.locked and is_wanted and (self._tracking or self._reference_lost)):
            return False
        least_s = SAME_CUT_S if self._reference_lost else USEFUL_OVERLAP_S  # all that follows may rest on it
        if total(lane.unchecked) < least_s:
            return False
        gains_s = {each: layout.gain_s(lane, each) for each in _others(layout, lane) if each is not lane.through}
        return self._try(layout, lane, {each: gain_s for each, gain_s in gains_s.items() if gain_s >= least_s})

    def _through_others(self, layout: Layout, lane: Lane) -> bool:
        """An unplaced lane may share sound with any other. A baseline's guess gives way only to new sound."""
        gains_s = {} if lane.locked else {each: _beyond_s(each, [layout.axis]) for each in _others(layout, lane)}
        least_s = USEFUL_OVERLAP_S if lane.pieces else 0
        return self._try(layout, lane, {each: gain_s for each, gain_s in gains_s.items() if gain_s >= least_s})

    def _try(self, layout: Layout, lane: Lane, gains_s: dict[Lane, float]) -> bool:
        """These anchors, the most promising first, until one helps."""
        ranked = sorted(gains_s, key=lambda each: -gains_s[each])
        for anchor in ranked[:MOST_SECOND_OPINIONS] if lane.locked and not lane.doubts else ranked:
            if not self._can_compare(anchor, lane) and self._is_worth_audio(layout, anchor, lane):
                self.fetch_audio(anchor)
            if self._can_compare(anchor, lane) and self._is_new("plain", anchor, lane):
                self._second_opinions[lane] += lane.locked
                if self._accept(layout, anchor, lane, self._compare(layout, anchor, lane)):
                    return True
        return False

    def _is_worth_audio(self, layout: Layout, anchor: Lane, lane: Lane) -> bool:
        """It costs bits, so it takes a lane with nothing else to go by, or one whose levels show that it is wrong."""
        if self._reference_lost or not lane.locked:
            heard = [each for each in layout.lanes if each.take.audio_entries and each.locked]
            return _beyond_s(anchor, heard) >= USEFUL_OVERLAP_S
        method = self._aligner
        may_screen = self._job.fallback and self._is_new("levels", anchor, lane)
        return may_screen and isinstance(method, Tracker) and levels_disagree(method, lane, anchor)

    def _can_compare(self, anchor: Lane, lane: Lane) -> bool:
        return bool(anchor.take.audio_entries or (self._tracking and lane.take.audio_entries))

    def _by_other_microphones(self, layout: Layout, lane: Lane) -> bool:
        """Before a node is asked for audio: the axis's first channel may be the one without the scene."""
        axis = layout.axis
        if lane.locked or lane.take.audio_entries or not self._tracking or axis.take.channels == 1:
            return False
        for microphone in readings.sounding_microphones(axis.take)[: readings.MOST_TRIES]:
            reading = readings.with_microphone(axis.take, microphone)
            if self._is_new(f"microphone {microphone}", axis, lane) and self._accept(
                layout, axis, lane, self._compare(layout, axis, lane, (reading, lane.take))
            ):
                return True
        return False

    def _with_audio(self, _: Layout, lane: Lane) -> bool:
        return not lane.locked and self._fall_back(lane)

    def _fall_back(self, lane: Lane) -> bool:
        """Whether a lane whose features have failed can be tried by its audio from now on."""
        if not self._fallback or lane.by_audio or not self.fetch_audio(lane):
            return False
        lane.by_audio = True
        return True

    def _by_other_readings(self, layout: Layout, lane: Lane) -> bool:
        if not (self._tracking and lane.take.audio_entries and (lane.doubts or not lane.locked)):
            return False
        anchors = [each for each in _others(layout, lane) if each.take.audio_entries]
        for anchor in sorted(anchors, key=lambda each: -each.take.seconds)[:MOST_ANCHORS_REREAD]:
            if self._is_new("reread", anchor, lane):
                for pair in readings.likely_readings(anchor.take, lane.take, any_speed=not lane.locked):
                    found = self._compare(layout, anchor, lane, pair)
                    if found.locked and self._accept(layout, anchor, lane, found, pair[1]):
                        return True
        return False

    def _compare(self, layout: Layout, anchor: Lane, lane: Lane, takes: tuple[Take, Take] | None = None) -> Placement:
        """The map from a lane's take to its anchor's, or between these readings of them."""
        reference, node = takes or (anchor.take, lane.take)
        bound_s = self._max_offset_s if anchor is layout.axis and not node.incarnation and not lane.locked else None
        if not reference.audio_entries:
            return _reversed(self._place(self._aligner, Pair(node, reference, None)))
        start_s = 0.0
        if lane.locked and self._tracking and node.audio_entries and not takes:
            node, start_s = node.excerpt(lane.unchecked[0][0] - MARGIN_S, lane.unchecked[-1][1] + MARGIN_S)
        pair = Pair(reference, node, bound_s)
        found = self._place(self._fallback if lane.by_audio and self._fallback else self._aligner, pair)
        if found.locked and _is_doubtful(found) and not lane.locked and self._fallback and self._fall_back(lane):
            self._is_new("plain", anchor, lane)
            by_audio = self._place(self._fallback, replace(pair, node=node if node.audio_entries else lane.take))
            found = by_audio if by_audio.locked else found
        if start_s and found.time_map:
            return _mapped(found, TimeMap.linear(start_s, 0, 1), found.time_map.shifted(node_s=start_s))
        return found

    def _place(self, aligner: Aligner, pair: Pair) -> Placement:
        if aligner is self._aligner and pair in self._foreseen:
            return self._foreseen.pop(pair)
        return place(aligner, pair, partial(self._network.ask, Channel.ALIGNMENT))

    def _accept(self, layout: Layout, anchor: Lane, lane: Lane, found: Placement, reading: Take | None = None) -> bool:
        """Whether the lane gained by it."""
        if found.time_map and anchor is not layout.axis and not lane.locked and not lane.take.incarnation:
            offset_s = pieces.as_map(anchor.pieces).to_reference(found.time_map.start_s)
            found = found if abs(offset_s) <= (self._max_offset_s or abs(offset_s)) + 1 else Placement()
        if not found.time_map or not (found.locked or (anchor is layout.axis and not lane.pieces)):
            lane.placement = replace(lane.placement, ambiguous=lane.placement.ambiguous or found.ambiguous)
            return False
        if not lane.locked:
            lane.take = reading or lane.take
        layout.add(lane, anchor, replace(found, skew_known=found.skew_known and anchor.placement.skew_known))
        return found.locked


def _others(layout: Layout, lane: Lane) -> list[Lane]:
    return [each for each in layout.lanes if each is not lane and each.through is not lane and each.locked]


def _is_doubtful(found: Placement) -> bool:
    share = 1 if found.matched_share is None else found.matched_share
    return bool(at_least(TELLING_MISMATCH_S, found.unmatched_s)) or share < LEAST_MATCHED_SHARE


def _shared_s(found: Placement, anchor: Lane) -> float:
    if not found.time_map:
        return 0.0
    first_s, last_s = found.time_map.to_node(0.0), found.time_map.to_node(anchor.take.seconds)
    return float(min(last_s, found.time_map.node_s[-1]) - max(first_s, 0)) * (found.matched_share or 1)


def _beyond_s(lane: Lane, others: list[Lane]) -> float:
    """How much of the timeline a lane has, and the others have not."""
    covered = [span for each in others for span in pieces.reference_spans(each.placed)]
    return total(without(pieces.reference_spans(lane.placed), covered))


def _reversed(found: Placement) -> Placement:
    found = replace(found, talker_delays=tuple(each.inverse() for each in found.talker_delays))
    return _mapped(found, found.time_map, found.time_map.inverse()) if found.time_map else found


def _mapped(found: Placement, onward: TimeMap, time_map: TimeMap) -> Placement:
    """With another map, whose node time `onward` leads to."""

    def moved(spans: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
        return tuple((float(onward.to_reference(start)), float(onward.to_reference(stop))) for start, stop in spans)

    matched_s = found.matched_s and moved(found.matched_s)
    return replace(found, time_map=time_map, matched_s=matched_s, unmatched_s=moved(found.unmatched_s))
