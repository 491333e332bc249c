"""Who sends audio, and in which bands.

A few nodes keep their seats, since the separator learns best from one steady array. They are those whose levels the
reference and each other predict least. Others, the guests, send while a talker near them speaks.
"""

import math

from wasn.methods.aligners.base import Pair, place
from wasn.methods.codecs.budget.hearing import RECENT_S, Ears, Hearing, least_predictable, lively_bands
from wasn.methods.codecs.budget.orders import MEMORY_S, VOICE_BANDS
from wasn.methods.take import Take
from wasn.protocol.method import Status

LEAST_HEARD_S, LATEST_START_S = 4, 7.5  # the first choice waits for so much from every node, but no longer than this
EVERY_S = 2.5
NODE_S, REFERENCE_S = 8, 14  # of sound that is looked at
RELATED, SURELY_RELATED = 0.4, 0.72  # correlations of levels
NEAR_DB = 4  # by which a guest hears better than all with a seat
MOST_GUESTS = 2
MOST_TRIES = 4  # of nodes that are wanted, and whose phases then do not bear their levels out


class Choice:
    def __init__(self, seats: int, nodes: int, *, listens: bool) -> None:
        """Unless it `listens` to the reference, seats go by number."""
        self._seats, self._has_choice, self._listens = seats, seats < nodes - 1, listens
        self._since_s: dict[int, int] = {}  # for each sender, the second of its own sound from which on
        self._heard_s: dict[int, float] = {}  # when each node last spoke
        self._chosen_s: float | None = None
        self._guests: dict[int, float] = {}  # when each was last near, the longest ago first
        self._ears, self._lively = Ears(), 0
        self._trusted: set[int] = set()  # that are known to hear the reference's scene
        self._sound: Take | None = None  # the reference's latest

    @property
    def bands(self) -> int | None:
        """Those in which the reference has heard voices, once it has."""
        return self._lively & VOICE_BANDS or None

    def senders(self, reference: Status | None, nodes: dict[int, Status]) -> dict[int, int] | None:
        """Of these nodes, each with the second of its sound from which on. None if it is too early to say."""
        now_s = max((node.now_s for node in [*nodes.values(), *filter(None, [reference])]), default=0)
        have_told = len(nodes) > self._seats and all(node.seconds >= LEAST_HEARD_S for node in nodes.values())
        if self._has_choice and self._chosen_s is None and not have_told and now_s < LATEST_START_S:
            return None
        self._heard_s |= {number: now_s - node.quiet_s for number, node in nodes.items()}
        empty_s = [now_s - self._heard_s[number] for number in self._seated if number not in nodes]
        self._since_s = {number: since_s for number, since_s in self._since_s.items() if number in nodes}
        if len(self._seated) < min(self._seats, len(nodes)) or not 0 <= now_s - (self._chosen_s or 0) < EVERY_S:
            self._chosen_s = now_s
            hearings = self._hear(reference, nodes) if reference and self._listens else {}
            self._fill_seats(hearings, nodes, max(empty_s, default=MEMORY_S) + 1)
            self._invite(hearings, nodes, now_s)
        return self._since_s

    @property
    def _seated(self) -> list[int]:
        return [number for number in self._since_s if number not in self._guests]

    def _hear(self, reference: Status, nodes: dict[int, Status]) -> dict[int, Hearing]:
        """The reference, and those nodes that seem to hear its scene."""
        self._sound = sound = reference.audio(REFERENCE_S)[0]
        if reference.quiet_s > EVERY_S or sound.seconds < LEAST_HEARD_S:
            return {}
        self._lively |= lively_bands(sound)
        if len(nodes) <= self._seats:
            return {}
        hearings = self._ears.hearings({0: sound} | {each: node.features(NODE_S)[0] for each, node in nodes.items()})
        return {each: own for each, own in hearings.items() if each in self._trusted or own.correlation >= RELATED}

    def _trusts(self, number: int, node: Status, hearings: dict[int, Hearing]) -> bool:
        """Levels can agree by chance, so unless they agree well, the node has to lock."""
        if number in hearings and number not in self._trusted and self._sound:
            take, _ = node.features(REFERENCE_S)
            is_sure = hearings[number].correlation >= SURELY_RELATED
            if is_sure or place(take.store.aligner, Pair(self._sound, take, None)).locked:
                self._trusted.add(number)
        return number in self._trusted

    def _fill_seats(self, hearings: dict[int, Hearing], nodes: dict[int, Status], empty_s: float) -> None:
        """Nodes of unknown worth have a seat only until a trusted one wants it."""
        kept = [number for number in self._seated if self._trusts(number, nodes[number], hearings)]
        free = self._seats - len(kept)
        for number in least_predictable(hearings, [0, *kept], free and free + MOST_TRIES):
            if len(kept) < self._seats and self._trusts(number, nodes[number], hearings):
                kept.append(number)
        seated = [*dict.fromkeys([*kept, *self._seated, *sorted(nodes)])][: self._seats]
        for number in {*self._seated} - {*seated}:
            del self._since_s[number]
        for number in seated:
            self._guests.pop(number, None)
            self._call(number, nodes[number], empty_s)

    def _invite(self, hearings: dict[int, Hearing], nodes: dict[int, Status], now_s: float) -> None:
        def ahead_db(number: int) -> float:
            steps = hearings[number].recent
            usual_db = max(hearings[each].mean_db(steps) for each in (0, *self._seated) if each in hearings)
            return hearings[number].mean_db(steps) - usual_db

        nearest = max(sorted(hearings.keys() - {0, *self._seated}), key=ahead_db, default=None)
        if (
            nearest is not None
            and NEAR_DB <= ahead_db(nearest) < math.inf
            and self._trusts(nearest, nodes[nearest], hearings)
        ):
            self._guests.pop(nearest, None)
            self._guests[nearest] = now_s
            self._call(nearest, nodes[nearest], nodes[nearest].quiet_s + RECENT_S + EVERY_S)
        for number, near_s in [*self._guests.items()]:  # by then all that it heard of that talker has left its memory
            if len(self._guests) > MOST_GUESTS or number not in nodes or now_s > near_s + MEMORY_S:
                del self._guests[number]
                self._since_s.pop(number, None)

    def _call(self, number: int, node: Status, back_s: float) -> None:
        self._since_s.setdefault(number, max(int(node.now_s - min(back_s, MEMORY_S)), 0))
