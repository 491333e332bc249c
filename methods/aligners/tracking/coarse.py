"""Finds the node in the reference to within milliseconds, stretch by stretch.

A stretch that matches in just one place is an anchor. The track grows from there in both directions, and
whatever it leaves unexplained is searched for again, which finds the sound after a long drop.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wasn.methods.aligners.tracking.evidence import Evidence
from wasn.methods.aligners.tracking.probe import (
    ALL_SKEWS,
    LEAST_JUMP_S,
    NEARBY_S,
    Envelopes,
    Match,
    Stretch,
    split_at_jumps,
)
from wasn.protocol.limits import MAX_SKEW_PPM

STRETCH_FRAMES = (24, 80)
MOST_BINS = 500
LOW_BAND_HZ = 2000
DECOY_S = 0.3
AMPLE_COHERENCE = 0.75  # of the anchor's, for no other lag to be tried
CHANCE_NATS = 11  # what the best of many wrong lags and skews reaches
CLEAR_ENVELOPE_NATS = 10  # what it adds if the envelopes alone single out a lag
FRUITLESS_ROUNDS = 6
TRIES_PER_ROUND = 5
SEARCH_STEPS_PER_ROUND = 4_000_000
LEAST_BATCH, SUGGESTIONS = 8, 4
BINS_FOR_SHORT = 40  # with fewer, only long stretches match
SURE_NATS, USUAL_SKEW = 200, 200e-6  # a first match that is weaker, or more skewed, is tried at all skews
SERIOUS_RIVAL = 0.03  # of the best match's nats
# The most that a rival may have of the best match's coherence; and the same if that coherence is weak.
MOST_DOUBT, MOST_DOUBT_IF_WEAK = 0.75, 0.45
WEAK_COHERENCE, GOOD_COHERENCE = 0.3, 0.5
CONFIDENCE_NATS = 25
JUMP_GAIN = 1.1  # in coherence, for another lag to be taken
# Of the anchor's coherence: below the first, all skews are tried; a new skew needs the second, and any match the third.
LOST_COHERENCE, LEAP_COHERENCE, LEAST_COHERENCE = 0.3, 0.5, 0.15
STEP_BACK, LEAST_ADVANCE = 0.9, 0.1  # of a stretch; of a reference that is about as short as one
STRONG_REPEAT = 0.4  # of the weight of all that is kept


def _spread_order(count: int) -> list[int]:
    """The middle, both ends, then ever finer between: an overlap is found early wherever it lies."""
    finer = sorted(range(count), key=lambda index: -(index & -index))
    return list(dict.fromkeys([count // 2, 0, count - 1, *finer]))


def searches(evidence: Evidence, max_offset_s: float | None) -> Iterator["Search"]:
    """Short stretches follow drops best. Long ones still match on few bits, and their low band in loud noise."""
    short, long = (min(frames * evidence.size, evidence.samples) for frames in STRETCH_FRAMES)
    bins, low_bins = (
        len(evidence.bins),
        int(np.searchsorted(evidence.bins, LOW_BAND_HZ * evidence.size / evidence.rate)),
    )
    plans = [(short if bins >= BINS_FOR_SHORT else long, bins), (long, max(low_bins, 1))]
    if evidence.tiled:  # a tile may take long to come again
        plans.insert(1, (long, bins))
    for length, count in plans:
        step = 1 if evidence.tiled else -(-count // MOST_BINS)
        yield Search(evidence, length, slice(0, count, step), max_offset_s)


class Search:
    def __init__(self, evidence: Evidence, length: int, columns: slice, max_offset_s: float | None) -> None:
        self._evidence, rate = evidence, evidence.rate
        self.length, self._columns = length, columns
        stride = self.length // 2 if len(evidence.reference) < 2 * self.length else self.length
        starts = np.linspace(0, evidence.samples - self.length, -(-(evidence.samples - self.length) // stride) + 1)
        self._stretches = [Stretch(evidence, int(start), self.length, columns) for start in starts]
        self._envelopes = Envelopes(evidence.reference_envelope, self.length // evidence.envelope_hop)
        self._bound = np.inf if max_offset_s is None else max_offset_s * rate
        self._matches: dict[int, Match] = {}
        self.confidence = 0.0
        self.ambiguous = False
        self.rivalled = False  # a stretch matched well, but in several places

    def run(self) -> list[list[Match]]:
        """The matches in order, split at jumps; empty if there is no safe answer."""
        waiting, fruitless, batch = _spread_order(len(self._stretches)), 0, 1
        while fruitless < FRUITLESS_ROUNDS and (waiting := [index for index in waiting if index not in self._matches]):
            suggested = {index: self._suggest(index) for index in waiting[:batch]}
            ranked = sorted(
                (index for index in suggested if suggested[index]), key=lambda index: -suggested[index][0][0]
            )
            waiting, fruitless = waiting[batch:], fruitless + 1
            for index in ranked[:TRIES_PER_ROUND]:
                if index not in self._matches and (anchor := self._anchor(index, suggested[index])):
                    self._grow(index, anchor)
                    fruitless = 0
            if fruitless == 0:
                waiting += ranked[TRIES_PER_ROUND:]
            batch = max(LEAST_BATCH, SEARCH_STEPS_PER_ROUND // len(self._evidence.reference_envelope))
        matches = sorted(self._matches.values(), key=lambda match: match.centre)
        return self._consistent(split_at_jumps(matches, self._evidence.rate))

    def _suggest(self, index: int) -> list[tuple[float, float]]:
        stretch = self._stretches[index]
        bound = np.inf if self._matches else self._bound + MAX_SKEW_PPM * 1e-6 * stretch.stop  # drops go past it
        return stretch.suggestions(self._envelopes, SUGGESTIONS, bound)

    def _anchor(self, index: int, suggestions: list[tuple[float, float]]) -> Match | None:
        stretch, known = self._stretches[index], [match.skew for match in self._matches.values()]
        scores, lags = zip(*suggestions, strict=True)

        def matches_near(skew: float) -> list[Match]:
            first, *rest = (stretch.match(lag, [skew]) for lag in lags)
            clear = len(scores) > 1 and scores[0] > 2 * scores[1]
            first = replace(first, surprise=first.surprise + CLEAR_ENVELOPE_NATS * clear)
            return sorted([first, *rest], key=lambda match: -match.surprise)

        best, *rivals = matches_near(float(np.median(known or [0])))
        if not known and (best.surprise < SURE_NATS or abs(best.skew) > USUAL_SKEW):
            far = max((stretch.match(lag, ALL_SKEWS) for lag in lags[:2]), key=lambda match: match.surprise)
            if far.surprise > max(best.surprise - CLEAR_ENVELOPE_NATS, CHANCE_NATS):
                best, *rivals = matches_near(far.skew)
        if best.real:  # steady tones agree at any lag, so lags that must be wrong show what that is worth
            rivals += [stretch.match(best.lag + side * DECOY_S * self._evidence.rate, [best.skew]) for side in (-1, 1)]
        stretch.forget()
        least_nats = max(SERIOUS_RIVAL * best.surprise, CHANCE_NATS)
        serious = [match.coherence for match in rivals if match.surprise > least_nats]
        doubt = max(serious, default=0) / (best.coherence + 1e-9)
        self.rivalled |= best.real and best.coherence > GOOD_COHERENCE and doubt > MOST_DOUBT
        if not best.real or doubt > (MOST_DOUBT if best.coherence > WEAK_COHERENCE else MOST_DOUBT_IF_WEAK):
            return None
        self.confidence = max(self.confidence, float((1 - doubt**2) * (1 - np.exp(-best.surprise / CONFIDENCE_NATS))))
        return best

    def _grow(self, origin: int, anchor: Match) -> None:
        self._matches[origin], rate = anchor, self._evidence.rate
        for step in (-1, 1):
            last, skews, index = anchor, [anchor.skew], origin + step
            while 0 <= index < len(self._stretches) and index not in self._matches:
                stretch = self._stretches[index]
                lag = float(last.lag_at(stretch.centre))
                if not -self.length < stretch.start + lag < len(self._evidence.reference):
                    break
                match = stretch.match(lag, [last.skew])
                ample = match.coherence > AMPLE_COHERENCE * anchor.coherence
                nearby = lag if ample else stretch.nearby_lag(lag, NEARBY_S * rate)
                if abs(nearby - lag) > LEAST_JUMP_S * rate:
                    jumped = stretch.match(nearby, [last.skew])
                    match = jumped if jumped.coherence > JUMP_GAIN * match.coherence and jumped.real else match
                if match.coherence < LOST_COHERENCE * anchor.coherence and stretch.envelope.std() > 1:
                    leapt = stretch.match(nearby, ALL_SKEWS)
                    match = leapt if leapt.coherence > LEAP_COHERENCE * anchor.coherence and leapt.real else match
                stretch.forget()
                if match.real and match.coherence > LEAST_COHERENCE * anchor.coherence:
                    self._matches[index], skews = match, [*skews[-2:], match.skew]
                    last = replace(match, skew=float(np.median(skews)))
                index += step

    def _consistent(self, pieces: list[list[Match]]) -> list[list[Match]]:
        """Time runs one way. A piece that goes back over another is a repeat, and a strong one spoils all."""
        span = len(self._evidence.reference)
        # A stretch that holds a jump has its centre on either side, so pieces may seem to step back a little.
        least_advance = -STEP_BACK * self.length if span > 2 * self.length else LEAST_ADVANCE * span

        def weight(piece: list[Match]) -> float:
            return max(match.surprise for match in piece) * max(1, len(piece) / 3)  # up to 3 see one short clip

        def clash(one: list[Match], other: list[Match]) -> bool:
            early, late = sorted((one, other), key=lambda piece: piece[0].centre)
            left, resumed = np.clip([early[-1].centre + early[-1].lag, late[0].centre + late[0].lag], 0, span)
            return resumed - left < least_advance

        kept: list[list[Match]] = []
        for piece in sorted(pieces, key=weight, reverse=True):
            if not any(clash(piece, other) for other in kept):
                kept.append(piece)
            elif weight(piece) > STRONG_REPEAT * sum(map(weight, kept)):
                self.ambiguous = True
                return []
        return sorted(kept, key=lambda piece: piece[0].centre)

    def envelope_lag(self, match: Match) -> float:
        """A second opinion on a match's lag, which growing only carried over from the anchor."""
        stretch = Stretch(self._evidence, round(match.centre - match.length / 2), match.length, self._columns)
        return stretch.nearby_lag(match.lag, 1.5 * LEAST_JUMP_S * self._evidence.rate)
