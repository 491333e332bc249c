"""Draws each node's clock."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from wasn.dsp.time_map import TimeMap
from wasn.protocol.faults import Drop, Fault, faulty_clock
from wasn.scenarios.draws import draw, draw_duration, random_for
from wasn.scenarios.schema import Scenario
from wasn.scenarios.values import Range, own

LEAD_IN_S = 0.25
WANDER_STEP_S = 0.128
WANDER_PULL = 0.001
DRIFT_PPM = {"A": 0, "B": 62.5, "C": 125, "D": 250, "E": 500, "F": 1000}  # of the second node; the third has twice this


@dataclass(frozen=True)
class Clockwork:
    """All nodes' clocks, with true time zero shortly before the first node starts."""

    clocks: list[TimeMap]
    samples: int  # until shortly after the last node stops

    @classmethod
    def draw(cls, scenario: Scenario) -> "Clockwork":
        clocks, rate = [draw_clock(scenario, node) for node in range(scenario.nodes.count)], scenario.rate
        origin_s = np.floor((min(clock.start_s for clock in clocks) - LEAD_IN_S) * rate) / rate
        clocks = [clock.shifted(reference_s=-origin_s) for clock in clocks]
        return cls(clocks, round((max(clock.end_s for clock in clocks) + LEAD_IN_S) * rate))


def draw_clock(scenario: Scenario, node: int) -> TimeMap:
    """From the node's seconds to true seconds."""
    clocks, random = scenario.clocks, random_for(scenario, f"clock {node}")

    def drawn(values: list[Range]) -> float:
        return draw(own(values, node), random) if node or len(values) > 1 else 0.0

    start_s, skew_ppm, duration_s = drawn(clocks.start_s), drawn(clocks.skew_ppm), draw_duration(scenario, node)
    if clocks.drift:
        skew_ppm = DRIFT_PPM[clocks.drift] * (node % 3)
    clock = TimeMap.linear(start_s, skew_ppm, duration_s + clocks.drops * clocks.drop_ms.max / 1000)
    if node and clocks.wander_ppm:
        node_s = np.arange(0, clock.node_s[-1] + WANDER_STEP_S, WANDER_STEP_S)
        kicks = random.normal(0, clocks.wander_ppm, len(node_s) - 1)
        wander_ppm = np.array(
            list(accumulate(kicks, lambda level, kick: (1 - WANDER_PULL) * level + kick))
        )  # Ornstein-Uhlenbeck
        clock = TimeMap(node_s, start_s + np.r_[0, np.cumsum(WANDER_STEP_S / (1 + (skew_ppm + wander_ppm) * 1e-6))])
    if node and clocks.drops:
        times_s = random.uniform(0.05, 0.95, clocks.drops) * duration_s
        drops: list[Fault] = [Drop(at=time_s, ms=draw(clocks.drop_ms, random)) for time_s in times_s]
        clock = faulty_clock(drops, clock.node_s[-1]).then(clock)
    return clock.cut(0, duration_s)
