"""The places that speech came from, gathered over a whole recording."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from operator import add

import numpy as np

from wasn.dsp import Array
from wasn.dsp.intervals import Span, runs
from wasn.methods.separators.auto.signatures import SAME_PLACE, Signature, likeness
from wasn.methods.separators.auto.voices import Voice

LONGEST_PAUSE_S, LEAST_TURN_FRAMES = 1.0, 10
TOGETHER = 0.5  # of the frames in which the smaller of two places leads


@dataclass(frozen=True)
class Place:
    classes: list[int]  # the classes of the blocks that it is made of, numbered through the recording
    signatures: dict[tuple[int, ...], Signature]  # by the channels that heard it together
    voice: Voice
    speech_s: float
    leading_s: Array  # the times of the frames in which it leads
    energies: Array  # at each channel

    def __add__(self, other: "Place") -> "Place":
        both = {key: self.signatures[key] + other.signatures[key] for key in self.signatures.keys() & other.signatures}
        return Place(
            self.classes + other.classes,
            self.signatures | other.signatures | both,
            self.voice + other.voice,
            self.speech_s + other.speech_s,
            np.union1d(self.leading_s, other.leading_s),
            self.energies + other.energies,
        )

    @property
    def turns(self) -> list[Span]:
        return runs(self.leading_s, LONGEST_PAUSE_S, LEAST_TURN_FRAMES)

    def signature(self, channels: tuple[int, ...]) -> Signature | None:
        """From every array that had these channels."""
        views = [each.on(channels) for own, each in self.signatures.items() if set(own).issuperset(channels)]
        return reduce(add, views) if views else None


def likenesses(places: list[Place]) -> Array:
    """Of each pair, on the most channels that heard both. With no two of those: -inf, unless they lead together."""
    arrays = {frozenset(channels) for place in places for channels in place.signatures}
    alike = np.full((len(places), len(places)), -np.inf)
    for common in sorted({tuple(sorted(a & b)) for a in arrays for b in arrays}, key=lambda each: (len(each), each)):
        if len(common) > 1:
            heard = {number: own for number, place in enumerate(places) if (own := place.signature(common))}
            alike[np.ix_([*heard], [*heard])] = likeness([*heard.values()])
    for a, b in combinations(range(len(places)), 2):
        if alike[a, b] == -np.inf and _lead_together(places[a], places[b]):
            alike[a, b] = alike[b, a] = 1
    return alike


def _lead_together(first: Place, second: Place) -> bool:
    """Only one place leads in a frame, so these are what two arrays have made of one."""
    both = np.intersect1d(first.leading_s, second.leading_s)
    return len(both) > TOGETHER * min(len(first.leading_s), len(second.leading_s))


def merged(places: list[Place], fewest: int) -> list[Place]:
    """With those that are one place added up."""
    places = list(places)
    while len(places) > fewest and (alike := likenesses(places)).max() > SAME_PLACE:
        stays, goes = sorted(np.unravel_index(alike.argmax(), alike.shape))
        places[stays] += places.pop(goes)
    return places
