"""Which places are one person: those with one voice, which never speak at the same time.

Each piece of evidence is a log-likelihood ratio for one person against two.
"""

from functools import reduce
from itertools import combinations
from math import comb, log
from operator import add

import numpy as np

from wasn.dsp.intervals import Span
from wasn.methods.separators.auto.places import Place, likenesses
from wasn.methods.separators.auto.voices import distances, ripple_likenesses
from wasn.protocol.limits import MAX_TALKERS

LEAST_MOVE_S = 2.0  # from speaking at one place to speaking at another
MOVE, SUDDEN_MOVE = -2.5, -4.0
ORDER_RANGE = (-14.0, 2.5)  # people also leave, and others come
ROOM_DISTANCE, SAMPLING_DISTANCE_S = 2.5, 6.0  # between two voices that are as likely to be one as two
VOICE_WEIGHT, VOICE_RANGE = 7.0, (-10.0, 5.0)
SAME_RIPPLE, RIPPLE_WEIGHT = 0.55, 60.0
BLEND_RIPPLE = 0.4  # by which a blend is more like each of two places than they are like each other
NEIGHBOURS, SPATIAL_WEIGHT = 0.2, 35.0


def people(places: list[Place], count: int | None, step_s: float) -> list[list[int]]:
    """The places of each person. With a `count` there are at most so many. Frames are `step_s` apart."""
    groups, alike = [[number] for number in range(len(places))], likenesses(places)
    while len(groups) > (count or 1):
        whole = [reduce(add, (places[number] for number in group)) for group in groups]
        apart, odds = distances([each.voice for each in whole]), {}
        for a, b in combinations(range(len(groups)), 2):
            nearness = alike[np.ix_(groups[a], groups[b])].max()
            ripples = max(
                ripple_likenesses(places[i].voice, places[j].voice).max() for i in groups[a] for j in groups[b]
            )
            odds[a, b] = (
                _by_order(whole[a].turns, whole[b].turns)
                + _by_voice(apart[a, b], *(step_s * whole[each].voice.frames for each in (a, b)))
                + RIPPLE_WEIGHT * max(ripples - SAME_RIPPLE, 0)  # only another device has moved
                + SPATIAL_WEIGHT * max(nearness - NEIGHBOURS, 0)  # the talker has leant far over
            )
        stays, goes = max(odds, key=odds.__getitem__)
        if odds[stays, goes] < 0 and not count and len(groups) <= MAX_TALKERS:
            break
        groups[stays] += groups.pop(goes)
    return groups


def blended_at(place: Place, others: list[Place]) -> int | None:
    """The channel at which a place sounds like two others, if any. A device that has moved can blur two into one."""
    alike = [ripple_likenesses(place.voice, other.voice) for other in others]
    for a, b in combinations(range(len(others)), 2):
        excess = np.minimum(alike[a], alike[b]) - ripple_likenesses(others[a].voice, others[b].voice).max(initial=0)
        if excess.max() > BLEND_RIPPLE:
            return int(excess.argmax())
    return None


def _by_voice(distance: float, first_s: float, second_s: float) -> float:
    even = ROOM_DISTANCE + SAMPLING_DISTANCE_S * (1 / (first_s + 0.1) + 1 / (second_s + 0.1))
    return float(np.clip(VOICE_WEIGHT * log(even / (distance + 1e-9)), *VOICE_RANGE)) * ROOM_DISTANCE / even


def _by_order(first: list[Span], second: list[Span]) -> float:
    """Two people's turns may come in any order. One person's change place seldom, and not at once."""
    turns = sorted([*((*turn, 0) for turn in first), *((*turn, 1) for turn in second)])
    moves = [
        MOVE if start_s - end_s >= LEAST_MOVE_S else SUDDEN_MOVE
        for (_, end_s, before), (start_s, _, after) in zip(turns, turns[1:], strict=False)
        if before != after
    ]
    return float(np.clip(log(comb(len(turns), len(first))) + sum(moves or [MOVE]), *ORDER_RANGE))
