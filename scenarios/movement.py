"""Where each talker is at each moment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.scenarios.clocks import Clockwork
from wasn.scenarios.draws import draw_own, random_for
from wasn.scenarios.geometry import Geometry, require_clear
from wasn.scenarios.schema import Scenario
from wasn.scenarios.turns import Turn

SWAY_STEP_M, WALK_STEP_M = 0.01, 0.025
MOST_FINE_SWAY_M = 0.1  # a wider one is rendered in a walk's steps
WALK_M_PER_S = 0.5
SWAY_PERIODS_S = [[2], [6]], [[5], [15]]  # the least and the most, for each of two sines


@dataclass(frozen=True)
class Route:
    """The places that have an impulse response. Between two neighbours, theirs are cross-faded."""

    places_m: Array  # (places, 3)
    facing: Array  # the azimuth at each
    index_at: Callable[[Array], Array]  # from true seconds to a fractional index into them
    stops_m: Array  # (stops, 3): those that its mean distance is taken over

    def position_at(self, time_s: Array) -> Array:
        """(times, 3)"""
        index = self.index_at(time_s)
        return np.stack([np.interp(index, np.arange(len(axis)), axis) for axis in self.places_m.T], axis=1)


def plan_routes(scenario: Scenario, geometry: Geometry, clockwork: Clockwork, turns: list[Turn]) -> list[Route]:
    routes, middle_m = [], geometry.microphones_m.mean(axis=0)
    for talker in range(scenario.talkers.count):
        if scenario.talkers.path_of(talker):
            places_m, index_at = _along_path(scenario, talker, clockwork)
            stops_m = places_m
        else:
            stops_m, starts_s = _stops(scenario, geometry, talker, clockwork, turns)
            places_m, index_at = _about_stops(scenario, geometry, talker, stops_m, starts_s)
        require_clear(f"talker {talker + 1}", places_m, geometry.size_m, geometry.microphones_m)
        turned = np.radians(draw_own(scenario, scenario.talkers.facing_deg, "facing of talker", talker))
        routes.append(Route(places_m, np.arctan2(*(middle_m - places_m).T[1::-1]) + turned, index_at, stops_m))
    return routes


def _stops(
    scenario: Scenario, geometry: Geometry, talker: int, clockwork: Clockwork, turns: list[Turn]
) -> tuple[Array, Array]:
    """Where the head is from some moments on: (stops, 3), and the true seconds at which all but the first begin."""
    reference, head_m = clockwork.clocks[0], scenario.talkers.head_m
    starts_s = np.array([turn.start for turn in turns if turn.talker == talker] or [0]) / scenario.rate
    has_moved = starts_s >= (reference.start_s + reference.end_s) / 2
    stops_m = np.where(has_moved[:, None], geometry.later_seats_m[talker], geometry.talkers_m[talker])
    stops_m += random_for(scenario, f"head {talker}").uniform(-head_m, head_m, stops_m.shape)
    is_new = np.r_[True, np.diff(stops_m, axis=0).any(axis=1)]
    return stops_m[is_new], starts_s[is_new][1:]


def _about_stops(
    scenario: Scenario, geometry: Geometry, talker: int, stops_m: Array, starts_s: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """Swaying or pacing to and fro, about one stop after another."""
    stride_m = geometry.strides_m[talker]
    reach_m = np.linalg.norm(stride_m)
    steps = 2 * int(np.ceil(reach_m / (SWAY_STEP_M if reach_m <= MOST_FINE_SWAY_M else WALK_STEP_M) - 1e-6))

    def swing(time_s: Array) -> Array:
        random = random_for(scenario, f"movement {talker}")
        if talker < scenario.talkers.walking:
            lap = time_s * WALK_M_PER_S / reach_m + 4 * random.random()
            return np.abs(lap % 4 - 2) - 1
        periods_s, phases = random.uniform(*SWAY_PERIODS_S), random.random((2, 1))
        return np.sin(2 * np.pi * (time_s / periods_s + phases)).mean(axis=0)

    def index_at(time_s: Array) -> Array:
        first = np.searchsorted(starts_s, time_s, "right") * (steps + 1)
        return (first + (swing(time_s) + 1) / 2 * steps if steps else first).astype(np.float32)

    return (stops_m[:, None] + np.linspace(-1, 1, steps + 1)[:, None] * stride_m).reshape(-1, 3), index_at


def _along_path(scenario: Scenario, talker: int, clockwork: Clockwork) -> tuple[Array, Callable[[Array], Array]]:
    """In straight lines from waypoint to waypoint, waiting at the first and the last."""
    path = np.array(scenario.talkers.path_of(talker))
    times_s, points_m = clockwork.clocks[0].to_reference(path[:, 0]), path[:, 1:]
    indices = np.r_[0, np.cumsum(np.ceil(np.linalg.norm(np.diff(points_m, axis=0), axis=1) / WALK_STEP_M))]
    places_m = np.stack([np.interp(np.arange(indices[-1] + 1), indices, axis) for axis in points_m.T], axis=1)
    return places_m, lambda time_s: np.interp(time_s, times_s, indices).astype(np.float32)
