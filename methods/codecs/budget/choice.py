"""Who sends audio, judged by the levels in the nodes' features beside the reference's sound.

A few nodes keep their seats, since the separator learns best from one steady array. They are those whose levels the
reference and each other predict least. One more, the guest, sends while a talker near it speaks.
"""

from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import overlap_sums
from wasn.dsp.framing import log_energy
from wasn.dsp.stft import power, spectra_at
from wasn.methods.aligners.base import Pair, Tracker, place
from wasn.methods.codecs.budget.orders import BAND_EDGES_HZ, MEMORY_S, VOICE_BANDS
from wasn.methods.take import Take
from wasn.protocol.method import Status, feature_rate

LEAST_HEARD_S, LATEST_START_S = 4, 7.5  # the first choice waits for so much from every node, but no longer than this
EVERY_S = 2.5
NODE_S, REFERENCE_S, RECENT_S = 8, 14, 3  # of sound that is looked at
WINDOW_S, STEP_S = 0.032, 0.008  # of the reference's levels
LEAST_OVERLAP_S = 2.5
RELATED, SURELY_RELATED = 0.4, 0.7  # correlations of levels
FLOOR_QUANTILE, FLOOR_RISE_DB = 0.02, 0.25
NEAR_DB, STAYING_DB, STAY_S = 5, 2, 8  # by which a guest hears better than all with a seat, and when it must leave
MOST_RANKED = 16
PROOF_S = 12  # of features, on which a sender must lock
LIVELY = 1.6  # a band's mean power over that of its quiet frames, where there is more than steady noise


@dataclass(frozen=True)
class Hearing:
    """What one node has lately heard."""

    swings_db: Array  # its levels about their mean, at the reference's steps; 0 where unknown
    correlation: float  # with the reference's
    recent_db: float  # above its noise floor


class Choice:
    def __init__(self, seats: int, nodes: int, bands: int) -> None:
        self._seats, self._has_choice = seats, seats < nodes - 1
        self.bands = bands
        self._since_s: dict[int, int] = {}  # for each sender, from when on
        self._guest: int | None = None
        self._guest_s = 0.0  # when it was last near
        self._chosen_s: float | None = None
        self._floors_db: dict[int, float] = {}
        self._proven: dict[int, bool] = {}
        self._lively = 0
        self._heard_s: dict[int, float] = {}
        self._back_s = float(MEMORY_S)

    def senders(self, reference: Status | None, nodes: dict[int, Status], *, listens: bool) -> dict[int, int] | None:
        """Of these live nodes, each with the second of its sound from which on. None if it is too early to say."""
        now_s = max((node.seconds + node.quiet_s for node in [*nodes.values(), *filter(None, [reference])]), default=0)
        is_early = now_s < LATEST_START_S and (
            len(nodes) <= self._seats or any(node.seconds < LEAST_HEARD_S for node in nodes.values())
        )
        if self._has_choice and self._chosen_s is None and is_early:
            return None
        # A seat is filled from when it was last heard, as far as the new node's memory reaches.
        self._heard_s |= {number: now_s - node.quiet_s for number, node in nodes.items()}
        left_s = [self._heard_s[number] for number in self._seated if number not in nodes]
        self._back_s = min(now_s - min(left_s) + 1, MEMORY_S) if left_s else MEMORY_S
        self._since_s = {number: since_s for number, since_s in self._since_s.items() if number in nodes}
        is_seat_free = len(self._seated) < min(self._seats, len(nodes))
        if is_seat_free or not 0 <= now_s - (self._chosen_s or 0) < EVERY_S:
            self._chosen_s = now_s
            is_heard = listens and reference and not reference.ended and reference.quiet_s < EVERY_S
            self._choose(reference.audio(REFERENCE_S)[0] if reference and is_heard else None, nodes, now_s)
        return self._since_s

    @property
    def _seated(self) -> list[int]:
        return [number for number in self._since_s if number != self._guest]

    def _choose(self, sound: Take | None, nodes: dict[int, Status], now_s: float) -> None:
        hearings: dict[int, Hearing] = {}
        if sound and sound.seconds >= LEAST_OVERLAP_S:
            rate = feature_rate(sound.rate)
            samples = (tape := sound.mono(rate)).read(0, len(tape))
            if sound.seconds >= LEAST_HEARD_S:
                self._lively |= _lively_bands(samples, rate)
                self.bands = self._lively & VOICE_BANDS or VOICE_BANDS
            if len(nodes) > self._seats:
                hearings = self._hearings(samples, rate, nodes)
                self._unseat_strangers(sound, nodes, hearings)
        for number in _least_predictable(hearings, self._seated, [*nodes], self._proven)[
            : self._seats - len(self._seated)
        ]:
            self._guest = None if number == self._guest else self._guest
            self._call(number, nodes[number], self._back_s)
        self._invite(hearings, nodes, now_s)

    def _call(self, number: int, node: Status, back_s: float) -> None:
        self._since_s.setdefault(number, max(int(node.seconds + node.quiet_s - back_s), 0))

    def _hearings(self, samples: Array, rate: int, nodes: dict[int, Status]) -> dict[int, Hearing]:
        reference_db = log_energy(samples, window=round(WINDOW_S * rate), hop=round(STEP_S * rate))
        hearings = {0: self._hearing(0, reference_db, reference_db)}
        for number, node in nodes.items():
            take, _ = node.features(NODE_S)
            if isinstance(aligner := take.store.aligner, Tracker) and (found := aligner.levels(take)):
                times_s, levels_db = found
                if len(times_s) and times_s[-1] - times_s[0] >= LEAST_OVERLAP_S:
                    steps_s = np.arange(times_s[0], times_s[-1], STEP_S)
                    hearings[number] = self._hearing(number, np.interp(steps_s, times_s, levels_db), reference_db)
        return hearings

    def _hearing(self, number: int, levels_db: Array, reference_db: Array) -> Hearing:
        """Aligns the levels, both a step apart, by their correlation."""
        floor_db = float(np.quantile(levels_db, FLOOR_QUANTILE))
        floor_db = self._floors_db[number] = min(floor_db, self._floors_db.get(number, np.inf) + FLOOR_RISE_DB)
        recent_db = 10 * np.log10(np.mean(10 ** (levels_db[-round(RECENT_S / STEP_S) :] / 10))) - floor_db
        own, other = levels_db - levels_db.mean(), reference_db - reference_db.mean()
        energies = overlap_sums(other**2, len(own)) * overlap_sums(own[::-1] ** 2, len(other))
        overlaps_s = STEP_S * overlap_sums(np.ones(len(other)), len(own))
        correlations = np.convolve(other, own[::-1]) / np.sqrt(energies + 1e-9)
        lag = int((correlations * np.sqrt(overlaps_s) * (overlaps_s >= LEAST_OVERLAP_S - STEP_S)).argmax())
        placed = np.interp(np.arange(len(other)) + len(own) - 1 - lag, np.arange(len(own)), own, 0, 0)
        return Hearing(placed, float(correlations[lag]), float(recent_db))

    def _unseat_strangers(self, sound: Take, nodes: dict[int, Status], hearings: dict[int, Hearing]) -> None:
        """Levels can agree by chance. A sender whose phases do not bear them out gives way to a likelier node."""
        for number in self._seated:
            is_doubtful = number in hearings and hearings[number].correlation < SURELY_RELATED
            can_tell = nodes[number].seconds >= PROOF_S and hearings[0].recent_db > NEAR_DB
            if is_doubtful and can_tell and number not in self._proven:
                take, _ = nodes[number].features(PROOF_S)
                self._proven[number] = place(take.store.aligner, Pair(sound, take, None)).locked
        spare = [each for each in nodes if each not in self._seated and _is_related(each, hearings, self._proven)]
        for number in [each for each in self._seated if self._proven.get(each) is False][: len(spare)]:
            del self._since_s[number]

    def _invite(self, hearings: dict[int, Hearing], nodes: dict[int, Status], now_s: float) -> None:
        usual_db = max((hearings[each].recent_db for each in (0, *self._seated) if each in hearings), default=np.inf)
        ahead_db = {
            number: hearings[number].recent_db - usual_db + (NEAR_DB - STAYING_DB) * (number == self._guest)
            for number in nodes.keys() - self._seated
            if _is_related(number, hearings, self._proven)
        }
        nearest = max(sorted(ahead_db), key=ahead_db.__getitem__, default=None)
        if nearest is not None and ahead_db[nearest] >= NEAR_DB:
            self._guest_s = now_s
        else:
            nearest = self._guest if self._guest in nodes and now_s < self._guest_s + STAY_S else None
        if self._guest is not None and nearest != self._guest:
            self._since_s.pop(self._guest, None)
        self._guest = nearest
        if nearest is not None:
            self._call(nearest, nodes[nearest], NODE_S)


def _is_related(number: int, hearings: dict[int, Hearing], proven: dict[int, bool]) -> bool:
    return number in hearings and proven.get(number, hearings[number].correlation >= RELATED)


def _least_predictable(
    hearings: dict[int, Hearing], seated: list[int], nodes: list[int], proven: dict[int, bool]
) -> list[int]:
    """The nodes without a seat, each the one that adds most to all before it. Those of unknown worth come last."""
    related = [number for number in nodes if number in seated or _is_related(number, hearings, proven)]
    left = {number: hearings[number].swings_db.copy() for number in (0, *related) if number in hearings}
    known = {number: swings != 0 for number, swings in left.items()}
    ranked: list[int] = []
    while left and len(ranked) < MOST_RANKED:
        given = [number for number in (0, *seated) if number in left]
        best = given[0] if given else max(left, key=lambda each: left[each] @ left[each] / (known[each].sum() + 1))
        taken = left.pop(best)
        ranked += [best] * (not given)
        for number, swings in left.items():
            shared = taken * known[number]
            swings -= shared * (shared @ swings / (shared @ shared + 1e-9))
    rest = [number for number in nodes if number not in ranked and number not in seated]
    return ranked + sorted(rest, key=lambda number: proven.get(number) is False)


def _lively_bands(samples: Array, rate: int) -> int:
    """A bit for each band that holds more than steady noise. Those beyond the rate follow the highest within it."""
    size = round(2 * WINDOW_S * rate)
    edges = [round(hz * size / rate) for hz in BAND_EDGES_HZ if hz < rate / 2]
    powers = np.add.reduceat(power(spectra_at(samples, slice(None, None, size // 2), size)), edges, axis=1)
    spells = powers[: len(powers) // 8 * 8].reshape(-1, 8, len(edges)).mean(axis=1)
    lively = (spells.mean(axis=0) > LIVELY * np.quantile(spells, 0.25, axis=0)) | (
        spells.max(axis=0) > 4 * np.median(spells, axis=0)
    )
    return int(np.pad(lively, (0, len(BAND_EDGES_HZ) - len(edges)), "edge") @ (1 << np.arange(len(BAND_EDGES_HZ))))
