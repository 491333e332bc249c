"""Tests one stretch of a node against the reference: envelopes suggest a lag, and phases confirm it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import fft_size, highest_peaks, overlap_sums, parabolic_peak
from wasn.dsp.framing import excerpt
from wasn.dsp.stft import power
from wasn.methods.aligners.tracking.evidence import Evidence
from wasn.protocol.limits import MAX_SKEW_PPM

SKEW_REACH = 320e-6  # that one reading of the reference's bins serves
ALL_SKEWS = sorted(np.linspace(-1, 1, 9) * (MAX_SKEW_PPM * 1e-6 - SKEW_REACH / 4), key=abs)
LEAST_SURPRISE = 25  # nats against chance
LEAST_JUMP_S = 0.04  # smaller ones barely lower the coherence, and are left to `jumps`
NEARBY_S = 0.6
LEAST_SLIP_S = 0.75 * LEAST_JUMP_S  # between two matches, whose lags are rough, to count as such a jump
PEAKS_APART_STEPS = 12


@dataclass(frozen=True)
class Match:
    centre: float
    length: int
    lag: float  # reference position minus node position, at the centre
    skew: float
    coherence: float  # 1 if the cross-spectra of all frames agree, 0 by chance
    surprise: float

    @property
    def real(self) -> bool:
        return self.surprise > LEAST_SURPRISE

    @property
    def slope(self) -> float:
        return 1 / (1 + self.skew) - 1

    def lag_at(self, position: float) -> float:
        return self.lag + self.slope * (position - self.centre)


def split_at_jumps(matches: list[Match], rate: int) -> list[list[Match]]:
    def slip(one: Match, other: Match) -> float:
        return min(abs(one.lag_at(other.centre) - other.lag), abs(other.lag_at(one.centre) - one.lag))

    pieces: list[list[Match]] = []
    for match in matches:
        if not pieces or slip(pieces[-1][-1], match) > LEAST_SLIP_S * rate:
            pieces.append([])
        pieces[-1].append(match)
    return pieces


class Envelopes:
    """Normalized cross-correlation of a stretch of the node's envelope with some of the reference's."""

    def __init__(self, reference: Array, steps: int) -> None:
        self._length, self._size = len(reference) + steps - 1, fft_size(len(reference) + steps)
        self._spectrum = np.fft.rfft(reference.T, self._size, norm="ortho")
        self._energy = overlap_sums((reference**2).sum(axis=1), steps)
        self._heard = overlap_sums(np.any(reference, axis=1), steps)
        self._reference_steps = len(reference)

    def scores(self, part: Array) -> Array:
        """Correlation times the root of the overlap, for lags from 1 - len(part) on."""
        product = (self._spectrum * np.fft.rfft(part[::-1].T, self._size, norm="ortho")).sum(axis=0)
        own = overlap_sums((part[::-1] ** 2).sum(axis=1), self._reference_steps)
        scale = self._heard / ((self._energy + 0.1 * self._heard + 1) * (own + 1))
        return np.fft.irfft(product, self._size, norm="forward")[: self._length] * np.sqrt(np.maximum(scale, 0))


class Stretch:
    def __init__(self, evidence: Evidence, start: int, length: int, columns: slice) -> None:
        self.start, self.stop, self.centre = start, start + length, start + length / 2
        self._evidence, self._step = evidence, evidence.envelope_hop
        self._columns = columns
        first = -(-start // evidence.hop)
        # Frames that do not overlap, so that chance agreement is known.
        self._frames = np.arange(first, (self.stop - evidence.size) // evidence.hop + 1, evidence.size // evidence.hop)
        self.envelope = excerpt(evidence.node_envelope, start // self._step, start // self._step + length // self._step)

    @cached_property
    def _phases(self) -> Array:
        return self._evidence.node_phases(self._frames)

    @property
    def has_sound(self) -> bool:
        return bool(self._evidence.node_sound[self.start // self._step : self.stop // self._step].any())

    def forget(self) -> None:
        vars(self).pop("_phases", None)

    def suggestions(self, envelopes: Envelopes, count: int, bound: float) -> list[tuple[float, float]]:
        """The best (score, lag) pairs over the whole reference."""
        scores = envelopes.scores(self.envelope)
        first = 1 - len(self.envelope) - self.start // self._step
        allowed = np.abs(first + np.arange(len(scores))) <= bound / self._step + 1
        peaks = highest_peaks(np.where(allowed, scores, -np.inf), count, apart=PEAKS_APART_STEPS)
        return [
            (scores[peak], (first + parabolic_peak(scores, peak)) * self._step) for peak in peaks if scores[peak] > 0
        ]

    def nearby_lag(self, lag: float, reach: float) -> float:
        """The lag within reach at which the envelopes agree best."""
        steps, count = round(reach / self._step), len(self.envelope)
        first = self.start // self._step + round(lag / self._step) - steps
        around = excerpt(self._evidence.reference_envelope, first, first + count + 2 * steps)
        scores = Envelopes(around, count).scores(self.envelope)[count - 1 : count + 2 * steps]
        return (first + parabolic_peak(scores, int(scores.argmax())) - self.start // self._step) * self._step

    def match(self, lag: float, skews: list[float]) -> Match:
        """Finds the skew, near any of these, at which each bin's cross-spectrum adds up over the frames."""
        evidence, centres = self._evidence, self._evidence.centres(self._frames)
        best = Match(self.centre, self.stop - self.start, lag, skews[0], 0.0, 0.0)
        if len(centres) < 2:
            return best
        slope = best.slope if len(skews) == 1 else 0.0
        reference = evidence.reference_spectra(centres + lag + slope * (centres - self.centre))
        bins, size = evidence.bins[self._columns], fft_size(8 * len(centres))
        grid = np.linspace(-SKEW_REACH, SKEW_REACH, 6 * len(centres) | 1) * 16000 / evidence.rate
        for skew in skews:
            cross = evidence.cross(self._phases, reference, skew, self._columns).T
            energy = power(cross).sum(axis=1)
            if not energy.any():
                break
            slopes = 1 / (1 + skew + grid) - 1 - slope
            turns = np.rint(np.outer(bins * size, slopes)).astype(np.intp) % size
            sums = np.take_along_axis(power(np.fft.fft(cross, size, norm="ortho")), turns, axis=1).sum(axis=0)
            top, total = int(sums.argmax()), float(energy.sum())
            peak, best_case = size * sums[top], float((np.abs(cross).sum(axis=1) ** 2).sum())
            if evidence.tiled:  # a frame always agrees with itself, and here a bin has few others
                energy = np.sqrt(np.maximum(energy**2 - (power(cross) ** 2).sum(axis=1), 1e-12))
                lone, total = total - float(energy.sum()), float(energy.sum())
                peak, best_case = peak - lone, best_case - lone
            gain, ceiling = max(peak / total, 1.0), best_case / total
            surprise = total**2 / float(energy @ energy) * (gain - 1 - np.log(gain))  # the tail of a gamma law
            if surprise > best.surprise:
                found = skew + np.interp(parabolic_peak(sums, top), np.arange(len(grid)), grid)
                coherence = float((gain - 1) / max(ceiling - 1, 1))
                best = replace(best, skew=float(found), coherence=coherence, surprise=float(surprise))
        return best
