"""Draws a scenario's room, microphones, talkers and noise sources."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wasn.dsp import Array
from wasn.protocol.errors import BadInput
from wasn.scenarios.cast import Cast
from wasn.scenarios.draws import draw, draw_own, random_for
from wasn.scenarios.schema import Scenario
from wasn.scenarios.values import Range, own

WALL_MARGIN_M = 0.3
STARTS, ATTEMPTS_PER_START, ATTEMPTS_PER_PLACE = 15, 200, 25
LEAST_GAP_M = 0.01  # between a source and a microphone
STANDING_M = 0.4  # that a mouth rises by
WALK_M = 1.5
NOWHERE = np.zeros((0, 3))
NOISE_HEIGHT_M, NOISE_APART_M = (0.5, 1.8), 1.0


def heading(azimuth: Array | float) -> Array:
    return np.stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)], axis=-1)


@dataclass(frozen=True)
class Geometry:
    size_m: Array
    rt60_s: float
    microphones_m: Array  # (microphones, 3), node after node
    facing: Array  # each microphone's azimuth
    talkers_m: Array
    later_seats_m: Array  # the same, unless a talker changes seat
    strides_m: Array  # each talker moves between its position minus and plus this
    noises_m: Array  # (noise sources, 3)

    @classmethod
    def draw(cls, scenario: Scenario) -> "Geometry":
        random = random_for(scenario, "room")
        size_m = np.array([draw(side, random) for side in scenario.room.size_m])
        rt60_s = draw(scenario.room.rt60_s, random)
        table_m = size_m / 2 + np.r_[random.uniform(-0.3, 0.3, 2), 0]
        nodes_m, azimuths = _place_nodes(scenario, size_m, table_m)
        microphones_m, facing = _spread_microphones(scenario, nodes_m, azimuths)
        for name, place_m in zip(np.repeat(scenario.node_names, scenario.microphones), microphones_m, strict=True):
            _require_inside(f"node {name}", place_m[None], size_m)
        talkers_m, later_seats_m = _place_talkers(scenario, size_m, table_m, nodes_m)
        strides_m = _draw_strides(scenario, talkers_m, table_m, size_m)
        for talker, place_m in enumerate(talkers_m):
            path_m = np.reshape(scenario.talkers.path_of(talker), (-1, 4))[:, 1:]
            require_clear(f"talker {talker + 1}", np.r_[place_m[None], path_m], size_m, microphones_m)
        noises_m = _place_noises(scenario, size_m, microphones_m, np.r_[talkers_m, later_seats_m])
        return cls(size_m, rt60_s, microphones_m, facing, talkers_m, later_seats_m, strides_m, noises_m)


def _require_inside(name: str, points_m: Array, size_m: Array) -> None:
    for point in points_m[~((points_m > 0) & (points_m < size_m)).all(axis=1)]:
        place, room = ", ".join(f"{x:.3g}" for x in point), " x ".join(f"{x:.3g}" for x in size_m)
        raise BadInput(f"{name} at ({place}) is outside the room of {room} m")


def require_clear(name: str, points_m: Array, size_m: Array, microphones_m: Array) -> None:
    """That a source is in the room at all these places, and at no microphone."""
    _require_inside(name, points_m, size_m)
    if any(np.linalg.norm(points_m - place_m, axis=1).min() < LEAST_GAP_M for place_m in microphones_m):
        raise BadInput(f"{name} is at the same place as a microphone")


def _scatter(
    count: int, candidate: Callable[[int], Array | None], apart_m: Range, size_m: Array, taken_m: Array
) -> Array | None:
    """So many of the candidates that keep off the walls, and apart from each other and from the places taken."""

    def fits(point: Array) -> bool:
        gaps_m = np.linalg.norm(point - placed_m, axis=1)
        is_inside = ((point > WALL_MARGIN_M) & (point < size_m - WALL_MARGIN_M)).all()
        return bool(is_inside and ((apart_m.min <= gaps_m) & (gaps_m <= apart_m.max)).all())

    placed_m, per_start = taken_m, max(ATTEMPTS_PER_START, ATTEMPTS_PER_PLACE * count)
    for attempt in range(1, STARTS * per_start + 1):
        if (number := len(placed_m) - len(taken_m)) == count:
            return placed_m[len(taken_m) :]
        if (point := candidate(number)) is not None and fits(point):
            placed_m = np.r_[placed_m, point[None]]
        elif attempt % per_start == 0:  # the first ones may have left no room
            placed_m = taken_m
    return None


def _place_nodes(scenario: Scenario, size_m: Array, table_m: Array) -> tuple[Array, Array]:
    """Each node's centre, and the azimuth that it faces."""
    nodes, random = scenario.nodes, random_for(scenario, "nodes")
    index = np.arange(nodes.count)
    heights = np.array([draw(nodes.height_m, random) for _ in index])
    if nodes.positions_m:
        places = np.array(nodes.positions_m)
    elif nodes.layout == "anywhere":
        places = _scatter_nodes(scenario, size_m)
    elif nodes.layout == "corners":
        corners = np.array([[0, 0, 1], [1, 1, 1], [1, 0, 1], [0, 1, 1]])[index % 4]
        half_row_m = max(spacing.max for spacing in nodes.spacing_m) * (max(scenario.microphones) - 1) / 2
        inset_m = 0.02 + half_row_m + 0.5 * (index // 4)[:, None] * [1, 1, 0]  # a fifth node sits further in
        places = np.abs(corners * size_m - inset_m)
    elif nodes.layout == "walls":
        inward = heading(np.array([0, 1, 2, 3])[index % 4] * np.pi / 2).round()
        along = np.abs(inward[:, [1, 0, 2]]) * size_m * random.uniform(-0.25, 0.25, (nodes.count, 1))
        places = size_m / 2 - inward * (size_m / 2 - 0.1) + along
        places[:, 2] = heights
        return places, np.arctan2(inward[:, 1], inward[:, 0])
    else:
        scatter = 0.3 * (nodes.layout == "table")
        azimuths = (
            2 * np.pi * (random.random() + (index + random.uniform(-scatter, scatter, nodes.count)) / nodes.count)
        )
        places = table_m + heading(azimuths) * [[draw(nodes.radius_m, random)] for _ in index]
        places[:, 2] = heights
        return places, random.uniform(0, 2 * np.pi, nodes.count) if nodes.layout == "table" else azimuths
    inward = size_m / 2 - places
    return places, np.arctan2(inward[:, 1], inward[:, 0])


def _scatter_nodes(scenario: Scenario, size_m: Array) -> Array:
    nodes, random = scenario.nodes, random_for(scenario, "scattered nodes")

    def candidate(_: int) -> Array:
        return np.r_[random.random(2) * size_m[:2], draw(nodes.height_m, random)]

    if (places_m := _scatter(nodes.count, candidate, nodes.apart_m, size_m, NOWHERE)) is None:
        raise BadInput("the nodes do not fit in the room; change room.size_m or nodes.apart_m, height_m")
    return places_m


def _spread_microphones(scenario: Scenario, nodes_m: Array, azimuths: Array) -> tuple[Array, Array]:
    """A row lies across the way that its node faces, and fans out over `angle_deg`. A ring faces outwards."""
    nodes, random, places, facing = scenario.nodes, random_for(scenario, "microphones"), [], []
    for node, (centre, azimuth, count) in enumerate(zip(nodes_m, azimuths, scenario.microphones, strict=True)):
        if nodes.facing_deg:
            azimuth = np.radians(draw_own(scenario, nodes.facing_deg, "facing of node", node))
        steps, spacing_m = np.arange(count) - (count - 1) / 2, draw(own(nodes.spacing_m, node), random)
        ways = azimuth + np.radians(own(nodes.angle_deg, node)) * steps / max(count - 1, 1)
        if array_m := nodes.array_of(node):
            offsets_m = np.array(array_m) @ [heading(azimuth), heading(azimuth + np.pi / 2), [0, 0, 1]]
        elif own(nodes.shape, node) == "ring" and count > 1:
            ways = azimuth + 2 * np.pi * np.arange(count) / count
            offsets_m = spacing_m / (2 * np.sin(np.pi / count)) * heading(ways)
        else:
            offsets_m = steps[:, None] * spacing_m * heading(azimuth + np.pi / 2)
        places.append(centre + offsets_m)
        facing.append(ways)
    return np.concatenate(places), np.concatenate(facing)


def _place_talkers(scenario: Scenario, size_m: Array, table_m: Array, nodes_m: Array) -> tuple[Array, Array]:
    """Where each starts, and where each is after any change of seat."""
    talkers = scenario.talkers

    def seats(numbers: list[int], purpose: str, taken_m: Array) -> Array:
        random = random_for(scenario, purpose)
        places_m = _scatter(
            len(numbers),
            lambda index: _seat(talkers, numbers[index], size_m, table_m, nodes_m, random),
            talkers.apart_m,
            size_m,
            taken_m,
        )
        if places_m is None:
            raise BadInput(
                f"the {purpose} do not fit in the room; change room.size_m or talkers.distance_m, height_m, apart_m"
            )
        return places_m

    first_m = np.array(talkers.positions_m or seats([*range(talkers.count)], "talkers", NOWHERE))
    for talker, path in enumerate(talkers.path):
        first_m[talker] = path[0][1:] if path else first_m[talker]
    later_m = first_m.copy()
    later_m[talkers.seat_changers] = seats(talkers.seat_changers, "free seats", first_m)
    return first_m, later_m


def _seat(talkers: Cast, talker: int, size_m: Array, table_m: Array, nodes_m: Array, random: Generator) -> Array | None:
    """One try at a place that the layout allows."""
    height_m = draw(talkers.height_m, random) + STANDING_M * talkers.standing[talker]
    if talkers.layout in ("anywhere", "around-nodes"):
        point = np.r_[random.random(2) * size_m[:2], height_m]
        distances_m = np.linalg.norm(point - nodes_m, axis=1)
        is_in_reach = talkers.distance_m.min <= distances_m.min() and distances_m.max() <= talkers.distance_m.max
        return point if talkers.layout == "anywhere" or is_in_reach else None
    anchor = {"table": table_m, "near-first-node": nodes_m[0]}.get(talkers.layout, nodes_m[talker % len(nodes_m)])
    azimuth, distance_m = random.uniform(0, 2 * np.pi), draw(talkers.distance_m, random)
    if talkers.layout == "near-own-node":  # on the side away from the table
        azimuth = np.arctan2(*(anchor - table_m)[1::-1]) + (azimuth - np.pi) / 6
    if talkers.layout != "table":
        distance_m = np.sqrt(max(distance_m**2 - (height_m - anchor[2]) ** 2, 0))
    return np.r_[(anchor + distance_m * heading(azimuth))[:2], height_m]


def _place_noises(scenario: Scenario, size_m: Array, microphones_m: Array, talkers_m: Array) -> Array:
    """One without a position stands clear of all else, or in a full room as far from it as it can."""
    placed = NOWHERE
    for number, source in enumerate(scenario.noise.sources):
        if source.position_m:
            point = np.array(source.position_m)
        else:
            low, high = np.full(3, WALL_MARGIN_M), size_m - WALL_MARGIN_M
            low[2], high[2] = np.minimum(NOISE_HEIGHT_M, high[2])
            points = random_for(scenario, f"place of source {number}").uniform(low, high, (200, 3))
            gaps_m = np.linalg.norm(points[:, None] - np.r_[microphones_m, talkers_m, placed], axis=-1).min(axis=1)
            point = points[np.minimum(gaps_m, NOISE_APART_M).argmax()]
        require_clear(f"noise source {number + 1}", point[None], size_m, microphones_m)
        placed = np.r_[placed, point[None]]
    return placed


def _draw_strides(scenario: Scenario, talkers_m: Array, table_m: Array, size_m: Array) -> Array:
    """Swaying goes any way; walking goes past the table, and stops short of the walls."""
    talkers, random = scenario.talkers, random_for(scenario, "movement")
    strides = talkers.sway_m * heading(random.uniform(0, 2 * np.pi, talkers.count))
    for index, place in enumerate(talkers_m[: talkers.walking]):
        way = heading(np.arctan2(*(place - table_m)[1::-1]) + np.pi / 2)
        room_left = (np.minimum(place, size_m - place) - 0.1) / (np.abs(way) + 1e-9)
        strides[index] = way * np.clip(room_left.min(), 0, WALK_M / 2)
    return strides
