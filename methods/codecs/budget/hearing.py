"""What the fusion center can tell of the nodes from the levels in their features, beside the reference's sound."""

from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import correlate, overlap_sums
from wasn.dsp.stft import power, spectra_at
from wasn.methods.aligners.base import Tracker
from wasn.methods.codecs.budget.orders import BAND_EDGES_HZ
from wasn.methods.take import Take
from wasn.protocol.method import feature_rate

STEP_S = 0.008  # at which levels are compared
LEAST_OVERLAP_S, RECENT_S = 2.5, 3
FLOOR_QUANTILE, FLOOR_RISE_DB = 0.02, 0.25
FRAME_S, SPELL_FRAMES = 0.064, 4
# A band's loudest spell over its quiet ones. Many talkers at once are nearly steady, and a band left out costs dearly.
LIVELY, QUIET_QUANTILE = 5, 0.05


@dataclass(frozen=True)
class Hearing:
    """What one node has lately heard."""

    levels_db: Array  # above its noise floor, at the reference's steps; NaN where unknown
    correlation: float  # with the reference's

    @property
    def recent(self) -> Array:
        """The latest steps that it has told of."""
        return np.flatnonzero(np.isfinite(self.levels_db))[-round(RECENT_S / STEP_S) :]

    def mean_db(self, steps: Array) -> float:
        """Its mean power at these steps, or minus infinity if it has told of few of them."""
        known = self.levels_db[steps][np.isfinite(self.levels_db[steps])]
        return float(10 * np.log10(np.mean(10 ** (known / 10)))) if 2 * len(known) > len(steps) else -np.inf


class Ears:
    """Remembers each node's noise floor, which makes levels comparable whatever the nodes' gains."""

    def __init__(self) -> None:
        self._floors_db: dict[int, float] = {}

    def hearings(self, takes: dict[int, Take]) -> dict[int, Hearing]:
        """For the nodes whose features hold enough levels, aligned to those of number 0, the reference."""
        levels_db = {number: own for number, take in takes.items() if len(own := self._levels_db(number, take))}
        return {number: _aligned(own, levels_db[0]) for number, own in levels_db.items()} if 0 in levels_db else {}

    def _levels_db(self, number: int, take: Take) -> Array:
        aligner = take.store.aligner
        times_s, levels_db = (isinstance(aligner, Tracker) and aligner.levels(take)) or np.zeros((2, 0))
        if not len(times_s) or times_s[-1] - times_s[0] < LEAST_OVERLAP_S + STEP_S:
            return np.zeros(0)
        floor_db = self._floors_db.get(number, np.inf) + FLOOR_RISE_DB
        self._floors_db[number] = floor_db = min(floor_db, float(np.quantile(levels_db, FLOOR_QUANTILE)))
        return np.interp(np.arange(times_s[0], times_s[-1], STEP_S), times_s, levels_db - floor_db)


def _aligned(levels_db: Array, reference_db: Array) -> Hearing:
    own, other = levels_db - levels_db.mean(), reference_db - reference_db.mean()
    energies = overlap_sums(other**2, len(own)) * overlap_sums(own[::-1] ** 2, len(other))
    overlaps_s = STEP_S * overlap_sums(np.ones(len(other)), len(own))
    correlations = correlate(other, own) / np.sqrt(energies + 1e-9)
    lag = int(np.where(overlaps_s >= LEAST_OVERLAP_S, correlations * np.sqrt(overlaps_s), -np.inf).argmax())
    places = np.arange(len(other)) + len(own) - 1 - lag
    return Hearing(np.interp(places, np.arange(len(own)), levels_db, np.nan, np.nan), float(correlations[lag]))


def least_predictable(hearings: dict[int, Hearing], given: list[int], count: int) -> list[int]:
    """So many of the nodes that are not given, each the one whose levels those before it predict least."""
    known = {number: np.isfinite(each.levels_db) for number, each in hearings.items()}
    left = {number: np.nan_to_num(each.levels_db - np.nanmean(each.levels_db)) for number, each in hearings.items()}
    given, chosen = [number for number in given if number in left], list[int]()
    while len(left) > len(given) and len(chosen) < count:
        if given:
            best = given.pop(0)
        else:
            chosen.append(best := max(left, key=lambda each: left[each] @ left[each] / known[each].sum()))
        taken = left.pop(best)
        for number, swings in left.items():
            shared = taken * known[number]
            swings -= shared * (shared @ swings / (shared @ shared + 1e-9))
    return chosen


def lively_bands(sound: Take) -> int:
    """A bit for each band that holds more than steady noise. Those beyond its rate follow the highest within it."""
    tape, size = sound.mono(rate := feature_rate(sound.rate)), round(FRAME_S * rate)
    edges = [round(hz * size / rate) for hz in BAND_EDGES_HZ if hz < rate / 2]
    spectra = spectra_at(tape.read(0, len(tape)), slice(None, None, size // 2), size)
    powers = np.add.reduceat(power(spectra[: len(spectra) // SPELL_FRAMES * SPELL_FRAMES]), edges, axis=1)
    spells = powers.reshape(-1, SPELL_FRAMES, len(edges)).mean(axis=1)
    lively = spells.max(axis=0) > LIVELY * np.quantile(spells, QUIET_QUANTILE, axis=0)
    return int(np.pad(lively, (0, len(BAND_EDGES_HZ) - len(edges)), "edge") @ (1 << np.arange(len(BAND_EDGES_HZ))))
