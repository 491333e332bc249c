"""Drawing a scenario's numbers from its seed."""

import zlib

import numpy as np
from numpy.random import Generator

from wasn.scenarios.schema import Scenario
from wasn.scenarios.values import Range, own


def random_for(scenario: Scenario, purpose: str) -> Generator:
    """A stream of its own for each purpose, so that changing the clocks leaves the room as it was."""
    return np.random.default_rng([scenario.seed, zlib.crc32(purpose.encode())])


def draw(values: Range, random: Generator) -> float:
    return float(random.uniform(values.min, values.max))


def draw_own(scenario: Scenario, values: list[Range], purpose: str, number: int) -> float:
    """One node's or talker's value, which does not depend on how many others there are."""
    return draw(own(values, number), random_for(scenario, f"{purpose} {number}"))


def draw_duration(scenario: Scenario, node: int = 0) -> float:
    """The seconds that a node records for."""
    if scenario.nodes.duration_s:
        return draw_own(scenario, scenario.nodes.duration_s, "duration", node)
    duration_s = scenario.duration_s
    return draw(duration_s, random_for(scenario, "duration")) if isinstance(duration_s, Range) else duration_s
