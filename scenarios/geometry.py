"""Draws a scenario's room, microphones, talkers and noise sources."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wasn.dsp import Array
from wasn.protocol.errors import BadInput
from wasn.scenarios.schema import Range, Scenario

WALL_MARGIN_M = 0.3
ATTEMPTS = 3000
WALK_M = 1.5
NOISE_HEIGHT_M, NOISE_APART_M = (0.5, 1.8), 1.0


def random_for(scenario: Scenario, purpose: str) -> Generator:
    """A stream of its own for each purpose, so that changing the clocks leaves the room as it was."""
    return np.random.default_rng([scenario.seed, zlib.crc32(purpose.encode())])


def draw(values: Range, random: Generator) -> float:
    return float(random.uniform(values.min, values.max))


def heading(azimuth: Array | float) -> Array:
    return np.stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)], axis=-1)


@dataclass(frozen=True)
class Geometry:
    size_m: Array
    rt60_s: float
    microphones_m: Array  # (microphones, 3), node after node
    facing: Array  # each microphone's azimuth
    talkers_m: Array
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
        owners = np.repeat(scenario.node_names, scenario.microphones)
        _require_inside([f"node {name}" for name in owners], microphones_m, size_m)
        talkers_m = _place_talkers(scenario, size_m, table_m, nodes_m)
        strides_m = _draw_strides(scenario, talkers_m, table_m, size_m)
        for sign in (0, -1, 1):
            _require_inside([f"talker {i + 1}" for i in range(len(talkers_m))], talkers_m + sign * strides_m, size_m)
        if np.linalg.norm(talkers_m[:, None] - microphones_m, axis=-1).min() < 0.01:
            raise BadInput("a talker is at the same place as a microphone")
        noises_m = _place_noises(scenario, size_m, microphones_m, talkers_m)
        return cls(size_m, rt60_s, microphones_m, facing, talkers_m, strides_m, noises_m)


def _require_inside(names: list[str], points_m: Array, size_m: Array) -> None:
    for name, point in zip(names, points_m, strict=True):
        if not ((point > 0) & (point < size_m)).all():
            place, room = ", ".join(f"{x:.3g}" for x in point), " x ".join(f"{x:.3g}" for x in size_m)
            raise BadInput(f"{name} at ({place}) is outside the room of {room} m")


def _place_nodes(scenario: Scenario, size_m: Array, table_m: Array) -> tuple[Array, Array]:
    """Each node's centre, and the azimuth that it faces."""
    nodes, random = scenario.nodes, random_for(scenario, "nodes")
    index = np.arange(nodes.count)
    heights = np.array([draw(nodes.height_m, random) for _ in index])
    if nodes.positions_m:
        places = np.array(nodes.positions_m)
    elif nodes.layout == "corners":
        corners = np.array([[0, 0, 1], [1, 1, 1], [1, 0, 1], [0, 1, 1]])[index % 4]
        half_row_m = nodes.spacing_m.max * (max(scenario.microphones) - 1) / 2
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


def _spread_microphones(scenario: Scenario, nodes_m: Array, azimuths: Array) -> tuple[Array, Array]:
    """A row of microphones across the way that the node faces, fanned out over `angle_deg`."""
    random, places, facing = random_for(scenario, "microphones"), [], []
    for centre, azimuth, count in zip(nodes_m, azimuths, scenario.microphones, strict=True):
        steps = np.arange(count) - (count - 1) / 2
        places.append(centre + steps[:, None] * draw(scenario.nodes.spacing_m, random) * heading(azimuth + np.pi / 2))
        facing.append(azimuth + np.radians(scenario.nodes.angle_deg) * steps / max(count - 1, 1))
    return np.concatenate(places), np.concatenate(facing)


def _place_talkers(scenario: Scenario, size_m: Array, table_m: Array, nodes_m: Array) -> Array:
    talkers, random = scenario.talkers, random_for(scenario, "talkers")
    if talkers.positions_m:
        return np.array(talkers.positions_m)

    def candidate(index: int) -> Array:
        height_m = draw(talkers.height_m, random)
        if talkers.layout == "anywhere":
            return np.r_[random.random(2) * size_m[:2], height_m]
        anchor = {"table": table_m, "near-first-node": nodes_m[0]}.get(talkers.layout, nodes_m[index % len(nodes_m)])
        azimuth, distance_m = random.uniform(0, 2 * np.pi), draw(talkers.distance_m, random)
        if talkers.layout == "near-own-node":  # on the side away from the table
            azimuth = np.arctan2(*(anchor - table_m)[1::-1]) + (azimuth - np.pi) / 6
        if talkers.layout != "table":
            distance_m = np.sqrt(max(distance_m**2 - (height_m - anchor[2]) ** 2, 0))
        return np.r_[(anchor + distance_m * heading(azimuth))[:2], height_m]

    placed: list[Array] = []
    for attempt in range(ATTEMPTS):
        point = candidate(len(placed))
        gaps = [np.linalg.norm(point - other) for other in placed]
        inside = ((point > WALL_MARGIN_M) & (point < size_m - WALL_MARGIN_M)).all()
        if inside and all(talkers.apart_m.min <= gap <= talkers.apart_m.max for gap in gaps):
            placed.append(point)
            if len(placed) == talkers.count:
                return np.array(placed)
        elif attempt % 200 == 199:  # the first ones may have left no room
            placed = []
    raise BadInput("the talkers do not fit in the room; change room.size_m or talkers.distance_m, height_m, apart_m")


def _place_noises(scenario: Scenario, size_m: Array, microphones_m: Array, talkers_m: Array) -> Array:
    """One without a position stands clear of all else, or in a full room as far from it as it can."""
    placed = np.zeros((0, 3))
    for number, source in enumerate(scenario.noise.sources):
        if source.position_m:
            point = np.array(source.position_m)
        else:
            low, high = np.full(3, WALL_MARGIN_M), size_m - WALL_MARGIN_M
            low[2], high[2] = np.minimum(NOISE_HEIGHT_M, high[2])
            points = random_for(scenario, f"place of source {number}").uniform(low, high, (200, 3))
            gaps_m = np.linalg.norm(points[:, None] - np.r_[microphones_m, talkers_m, placed], axis=-1).min(axis=1)
            point = points[np.minimum(gaps_m, NOISE_APART_M).argmax()]
        _require_inside([f"noise source {number + 1}"], point[None], size_m)
        if np.linalg.norm(point - microphones_m, axis=-1).min() < 0.01:
            raise BadInput(f"noise source {number + 1} is at the same place as a microphone")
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
