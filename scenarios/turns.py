"""Who speaks when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.random import Generator

from wasn.dsp import Array
from wasn.scenarios.draws import draw, draw_own, random_for
from wasn.scenarios.schema import Scenario

LOOK_AHEAD = 3  # turns among which another talker is sought, so that nobody's are used up early
FITTING_ROUNDS = 30


@dataclass(frozen=True)
class Turn:
    talker: int
    start: int
    stop: int
    said: int  # samples that this talker has spoken before


Cue = tuple[int, float, float]
"""A talker, the seconds that it speaks for, and the pause after it."""


def plan_turns(scenario: Scenario, samples: int) -> list[Turn]:
    """In the order that they start."""
    if scenario.talkers.activity == "together":
        return [Turn(talker, 0, samples, 0) for talker in range(scenario.talkers.count)]
    cues = _cues_by_share(scenario, samples) if scenario.talkers.share else _cues_at_random(scenario)
    return list(takewhile(lambda turn: turn.start < samples, _laid_out(scenario, cues)))


def _laid_out(scenario: Scenario, cues: Iterable[Cue]) -> Iterator[Turn]:
    """A pause counts from when all have finished. Nobody overlaps themselves."""
    said, stops, start, due = [0] * scenario.talkers.count, [0] * scenario.talkers.count, 0, 0
    for talker, length_s, pause_s in cues:
        start, length = max(due, start, stops[talker]), round(length_s * scenario.rate)
        yield Turn(talker, start, start + length, said[talker])
        said[talker], stops[talker] = said[talker] + length, start + length
        due = max(stops) + round(pause_s * scenario.rate)


def _cues_at_random(scenario: Scenario) -> Iterator[Cue]:
    """Everyone speaks once before anyone speaks again."""
    talkers, random = scenario.talkers, random_for(scenario, "turns")
    unheard, last = set(range(talkers.count)), None
    while True:
        others = [talker for talker in range(talkers.count) if talker != last] or [0]
        last = int(random.choice([talker for talker in others if talker in unheard] or others))
        unheard.discard(last)
        yield last, draw(talkers.turn_s, random), draw(talkers.pause_s, random)


def _cues_by_share(scenario: Scenario, samples: int) -> list[Cue]:
    """Drawn lengths are stretched, within `turn_s`, until the turns fill the scene and each talker has its share."""
    talkers, random = scenario.talkers, random_for(scenario, "turns by share")
    shares = np.array([draw_own(scenario, talkers.share, "share", talker) for talker in range(talkers.count)])
    shares /= shares.sum()
    step_s = max(talkers.turn_s.middle + talkers.pause_s.middle, talkers.turn_s.middle / talkers.count)
    order = _spread(np.maximum(np.rint(shares * samples / scenario.rate / step_s), 1).astype(int), random)
    lengths_s, pauses_s = (random.uniform(each.min, each.max, len(order)) for each in (talkers.turn_s, talkers.pause_s))
    for _ in range(FITTING_ROUNDS):
        end = max(turn.stop for turn in _laid_out(scenario, zip(order, lengths_s, pauses_s, strict=True)))
        due_s = shares * lengths_s.sum() * samples / end
        stretch = due_s / np.bincount(order, lengths_s)
        lengths_s = np.clip(lengths_s * stretch[order], talkers.turn_s.min, talkers.turn_s.max)
    return list(zip(order, lengths_s.tolist(), pauses_s.tolist(), strict=True))


def _spread(counts: Array, random: Generator) -> list[int]:
    """An order in which each talker's turns are spread over the whole, and seldom follow one another."""
    moments = np.concatenate([(np.arange(count) + random.random(count)) / count for count in counts])
    order = np.repeat(np.arange(len(counts)), counts)[moments.argsort()].tolist()
    for place in range(1, len(order)):
        ahead = range(place, min(place + LOOK_AHEAD, len(order)))
        other = next((later for later in ahead if order[later] != order[place - 1]), place)
        order[place], order[other] = order[other], order[place]
    return order
