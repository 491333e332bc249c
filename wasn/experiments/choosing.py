"""Which settings are worth their cost, and which is the cheapest that holds a user's bounds."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from wasn.experiments.measures import ALONE, HIGHER, MEASURES
from wasn.experiments.summary import Estimate, Group, number, with_interval
from wasn.protocol.errors import BadInput, unknown

COST = "wire_bps"
SAME_COST = 1.002  # methods that send the same audio differ by a few control messages
LOCKED_SLACK = 0.05  # a star may lock this much less often than the method that locks most
WORTH_ERROR_RATIO = 0.9
WORTH_DB = 0.5
RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


def _merit(group: Group, measure: str) -> float:
    return group.measures[measure].value * (1 if MEASURES[measure].better == HIGHER else -1)


def _clearly_better(value: float, other: float, measure: str) -> bool:
    if MEASURES[measure].better == HIGHER:
        return value > other + WORTH_DB * measure.endswith("_db")
    return value < WORTH_ERROR_RATIO * other


def _candidates(groups: list[Group], *measures: str) -> list[Group]:
    sound = (group for group in groups if not (group.baseline or group.failed or group.behind))
    return [group for group in sound if {*measures} <= {*group.measures}]


def _by_cost(groups: list[Group], cost: str, measure: str) -> list[Group]:
    """Cheapest first, and among those that cost the same, the best first."""

    def price(group: Group) -> float:
        """A battery that lasts twice as long costs half."""
        return group.measures[cost].value ** (-1 if MEASURES[cost].better == HIGHER else 1)

    left, ordered = sorted(groups, key=price), []
    while left:
        same = sum(price(group) <= SAME_COST * price(left[0]) for group in left)
        ordered += sorted(left[:same], key=lambda group: -_merit(group, measure))
        del left[:same]
    return ordered


def best_trade_offs(groups: list[Group], cost: str, measure: str) -> list[Group]:
    """Of those that lock as often as any, each that is clearly better than what is free and than every cheaper one."""
    priced = [group for group in _candidates(groups, cost, measure, "locked_share") if group.measures[cost].value > 0]
    most_locked = max((group.measures["locked_share"].value for group in priced), default=0)
    best: list[Group] = []
    for group in _by_cost(priced, cost, measure):
        locked = group.measures["locked_share"].value
        rivals = [each.measures[measure].value for each in best[-1:]]
        for_free = MEASURES[measure].before, ALONE.get(measure)
        rivals += [group.measures[name].value for name in for_free if name in group.measures]
        rivals += [0.0] * (measure == "sdr_improvement_db")
        worth = all(_clearly_better(group.measures[measure].value, rival, measure) for rival in rivals)
        if worth and locked > 0 and locked >= most_locked - LOCKED_SLACK:
            best.append(group)
    return best


@dataclass(frozen=True)
class Bound:
    measure: str
    relation: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Bound":
        match = re.fullmatch(r"([^<>=]+)(<=|>=|<|>)([^<>=]+)", text) if isinstance(text, str) else None
        if not match:
            raise BadInput(f"write a bound as 'MEASURE<=NUMBER', in quotes, with <=, >=, < or >; not {text!r}")
        name, relation, limit = (part.strip() for part in match.groups())
        if name not in MEASURES:
            raise unknown("measure", name, MEASURES)
        try:
            if isfinite(float(limit)):
                return cls(name, relation, float(limit))
        except ValueError:
            pass
        raise BadInput(f"the bound on {name} must be a number, not {limit!r}")

    def __str__(self) -> str:
        return f"{self.measure}{self.relation}{self.limit:.15g}"

    def holds(self, value: float | None) -> bool:
        return value is not None and RELATIONS[self.relation](value, self.limit)

    def cleared_by(self, found: Estimate) -> bool:
        return self.holds(found.low) and self.holds(found.high)


@dataclass(frozen=True)
class Choice:
    """The answer to some bounds. As text, it is what `wasn compare` prints."""

    bounds: tuple[Bound, ...]
    cheapest: Group | None  # of the methods whose values hold every bound
    sure: Group | None  # the cheapest whose whole 95% intervals do
    barred: bool = False  # whether some methods could not be chosen

    @property
    def method(self) -> str | None:
        return self.cheapest.label if self.cheapest else None

    def __str__(self) -> str:
        wanted = " and ".join(map(str, self.bounds))
        if not self.cheapest:
            return f"No method holds {wanted}" + (
                ", among those that kept up and never failed." if self.barred else "."
            )
        lines = [f"Cheapest that holds {wanted}: {_priced(self.cheapest)}."]
        for bound in self.bounds:
            if (found := self.cheapest.measures[bound.measure]).low is None:
                lines.append(f"  Not sure: one seed gives {bound.measure} no interval.")
            elif not bound.cleared_by(found):
                lines.append(f"  Not sure: the interval of {bound.measure}, {with_interval(found)}, crosses the bound.")
        if not self.sure:
            lines.append("  No method's intervals clear the bounds; more seeds would narrow them.")
        elif self.sure is not self.cheapest:
            lines.append(f"  Cheapest whose intervals clear the bounds: {_priced(self.sure)}.")
        return "\n".join(lines)


def _priced(group: Group) -> str:
    locked = group.measures["locked_share"].value
    caveat = f", though only {number(100 * locked)}% of its nodes locked" * (locked < 1)
    return f"{group.label}, at {number(group.measures[COST].value)} bit/s on the wire{caveat}"


def choose(groups: list[Group], bounds: Sequence[Bound], measure: str) -> Choice:
    """`measure` decides between methods that cost the same."""
    holding = [
        group
        for group in _candidates(groups, COST, measure, *(bound.measure for bound in bounds))
        if all(bound.holds(group.measures[bound.measure].value) for bound in bounds)
    ]
    sure = [group for group in holding if all(bound.cleared_by(group.measures[bound.measure]) for bound in bounds)]
    cheapest, surest = (next(iter(_by_cost(each, COST, measure)), None) for each in (holding, sure))
    return Choice(tuple(bounds), cheapest, surest, any(group.behind or group.failed for group in groups))
