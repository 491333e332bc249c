"""Short stretches, for where the long ones changed their lag or found nothing, and for both ends.

Time runs one way, so sound between two matches can only lie between their places in the reference. That leaves so
few rival lags that a second of sound is enough.
"""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wasn.dsp.correlation import highest_peaks, parabolic_peak
from wasn.dsp.framing import excerpt
from wasn.methods.aligners.tracking.evidence import Evidence
from wasn.methods.aligners.tracking.probe import (
    LEAST_JUMP_S,
    NEARBY_S,
    PEAKS_APART_STEPS,
    Envelopes,
    Match,
    Stretch,
    split_at_jumps,
)

AUDIO_FRAMES = 5
SPARSE_FRAMES, TILED_FRAMES = 8, 12
MOST_BINS = 1000
FARTHEST_S = 300  # into the reference; sound beyond that is left to the long stretches
MOST_MISSES = 250
AMPLE_COHERENCE = 0.8  # of the long stretches' usual one, for no other lag to be tried
CLEAN_COHERENCE = 1.1  # a short stretch that reaches this holds no jump, so the next need not overlap it
LONG_TO_SHORT = 0.6  # the ratio of their coherences
LEAST_FOR_USUAL, RECENT_MATCHES = 4, 32
SUGGESTIONS = 3
CLOSE_SECOND = 0.85


class Demand(NamedTuple):
    """What a match needs."""

    nats: float
    coherence: float  # as a share of the long stretches' usual one
    gain: float  # in coherence, over the best so far


SAME_LAG, NEAR_LAG, FAR_LAG = Demand(15, 0.25, 1), Demand(15, 0.4, 1.15), Demand(25, 0.65, 2)


class Seams:
    def __init__(self, evidence: Evidence, pieces: list[list[Match]]) -> None:
        self._evidence, self._pieces = evidence, pieces
        frames = TILED_FRAMES if evidence.tiled else SPARSE_FRAMES * evidence.scarcity
        self._length = evidence.size * (AUDIO_FRAMES if evidence.dense else frames)
        self._columns = slice(None, None, -(-len(evidence.bins) // MOST_BINS))
        self._usual = self._long_usual = float(np.median([match.coherence for piece in pieces for match in piece]))
        self._coherences: deque[float] = deque(maxlen=RECENT_MATCHES)

    def mended(self) -> list[list[Match]]:
        """The pieces, with short matches in place of the long ones at their ends."""
        pieces, reach = self._pieces, 2 * LEAST_JUMP_S * self._evidence.rate
        if 2 * self._length > pieces[0][0].length:
            return pieces
        firsts, lasts = ([self._steadied(piece, end) for piece in pieces] for end in (0, -1))
        short = self._walk(firsts[0], None, -1)
        for early, late in zip(lasts, [*firsts[1:], None], strict=True):
            if short and short[-1].centre > early.centre - early.length / 2 and len(pieces) > 1:
                early = max(short, key=lambda match: match.centre)  # a piece of one match has two seams in it
            short += (onward := self._walk(early, late, 1))
            if late:
                short += self._walk(late, (onward or [early])[-1], -1)[::-1]
        centres, lags = np.array([(match.centre, match.lag) for match in short]).reshape(-1, 2).T
        superseded = [
            match
            for match in firsts + lasts
            if np.any(
                (np.abs(centres - match.centre) < match.length / 4)
                | ((np.abs(centres - match.centre) < match.length / 2) & (np.abs(lags - match.lag) < reach))
            )
        ]
        gone = {match.centre for match in superseded}
        long = [match for piece in pieces for match in piece if match.centre not in gone]
        matches, rate = sorted(short + long, key=lambda match: match.centre), self._evidence.rate
        near = np.abs(np.diff([match.lag for match in matches])) < NEARBY_S * rate
        backed = np.r_[near, False] | np.r_[False, near]  # one vowel can match another, far away
        kept = [match for match, sure in zip(matches, backed, strict=True) if sure or match.length > self._length]
        return split_at_jumps(kept, rate) or pieces

    @staticmethod
    def _steadied(piece: list[Match], end: int) -> Match:
        return replace(piece[end], skew=float(np.median([match.skew for match in (piece[-3:] if end else piece[:3])])))

    def _walk(self, origin: Match, goal: Match | None, step: int) -> list[Match]:
        """Matches from `origin` on in one direction, as far as `goal` or the end."""
        evidence, length = self._evidence, self._length
        stride = step * max(evidence.hop, length // 2 // evidence.hop * evidence.hop)
        # A long match may owe itself to either end of its stretch, so the walk begins and ends beyond its centre.
        first = (
            origin.centre - step * (origin.length - length) / 2 if origin.length > length else origin.centre + stride
        )
        if not goal and origin.length > length and len(self._pieces[0 if step < 0 else -1]) > 1:
            first = origin.centre
        if goal:
            slack = step * (goal.length - length) / 2
            last, limit = goal.centre + slack, goal.centre + goal.lag + slack + step * length / 2
        else:
            last, limit = (evidence.samples, len(evidence.reference)) if step > 0 else (0, 0)
        found: list[Match] = []
        misses, latest = 0, origin
        for centre in np.arange(first, last, stride):
            clean = found and latest.coherence > CLEAN_COHERENCE * self._usual
            if clean and step * (centre - latest.centre) < length < step * (last - centre):
                continue
            start = int(np.clip(centre - length / 2, 0, evidence.samples - length)) // evidence.hop * evidence.hop
            stretch = Stretch(evidence, start, length, self._columns)
            if found and stretch.centre == latest.centre:
                continue
            reached = (latest.centre if found else first - stride) + latest.lag
            if step * (limit - reached) < length / 2 or misses > MOST_MISSES:
                break
            if match := self._match(stretch, latest, goal, reached, limit):
                found.append(latest := replace(match, skew=origin.skew))
                misses = 0
                self._coherences.append(match.coherence)
                if len(self._coherences) >= LEAST_FOR_USUAL:  # long stretches are poor judges where most hold a jump
                    self._usual = max(self._long_usual, LONG_TO_SHORT * float(np.median(self._coherences)))
            else:
                misses += 1
        return found

    def _match(self, stretch: Stretch, latest: Match, goal: Match | None, reached: float, limit: float) -> Match | None:
        """The stretch's match between two places of the reference; if in doubt, at the latest lag."""
        rate, lag = self._evidence.rate, latest.lag_at(stretch.centre)
        low, high = sorted((reached, reached + float(np.clip(limit - reached, -FARTHEST_S * rate, FARTHEST_S * rate))))

        def better(candidate: float, demand: Demand, best: Match | None) -> Match | None:
            if not low - self._length / 2 < stretch.centre + candidate < high + self._length / 4:
                return best
            match = stretch.match(candidate, [latest.skew])
            least = max(demand.coherence * self._usual, demand.gain * best.coherence if best else 0)
            return match if match.surprise > demand.nats and match.coherence > least else best

        best, lags = better(lag, SAME_LAG, None), [lag]
        gauged = len(self._pieces) == 1 or len(self._coherences) >= LEAST_FOR_USUAL
        if (best and gauged and best.coherence > AMPLE_COHERENCE * self._usual) or not stretch.has_sound:
            return best
        near = [stretch.nearby_lag(lag, NEARBY_S * rate), *([goal.lag_at(stretch.centre)] if goal else [])]
        for candidates, demand in ((near, NEAR_LAG), (self._suggestions(stretch, low, high), FAR_LAG)):
            for candidate in candidates:
                if min(abs(candidate - other) for other in lags) > LEAST_JUMP_S * rate:
                    lags.append(candidate)
                    best = better(candidate, demand, best)
        return best

    def _suggestions(self, stretch: Stretch, low: float, high: float) -> list[float]:
        """The lags at which the envelopes agree best, with the stretch's centre between these places."""
        step, count = self._evidence.envelope_hop, len(stretch.envelope)
        first, last = round(low / step) - count // 2, round(high / step) + count
        around = excerpt(self._evidence.reference_envelope, first, last)
        scores = Envelopes(around, count).scores(stretch.envelope)[count - 1 : len(around)]
        peaks = highest_peaks(scores, SUGGESTIONS, apart=PEAKS_APART_STEPS)
        return [
            (first + parabolic_peak(scores, peak) - stretch.start // step) * step
            for peak in peaks
            if scores[peak] > CLOSE_SECOND * scores[peaks[0]]
        ]
