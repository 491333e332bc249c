"""Impulse responses from each talker and noise source to each microphone: simulated by pyroomacoustics, or measured."""

from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.dsp.directivity import PATTERNS, SPEED_OF_SOUND_M_PER_S, VOICES, Pattern, blend
from wasn.dsp.framing import excerpt, spans
from wasn.protocol.errors import BadInput
from wasn.scenarios.geometry import Geometry, heading
from wasn.scenarios.image_sources import Aim, ImageSources
from wasn.scenarios.movement import Route
from wasn.scenarios.schema import Scenario
from wasn.scenarios.values import own
from wasn.storage.audio_files import AudioFile

MAX_ORDER = 150
MAX_IMAGE_PATHS = 2e9  # images times talker positions times microphones: a few minutes of rendering
MAX_GRID_PATHS, MAX_GRID_TAPS = 1e10, 1e9  # as long, and up to 4 GB of responses
MAX_RESPONSE_S = 10
TAIL_DB = 60
MICROPHONES_PER_ROOM = 16  # pyroomacoustics keeps a direction for each image and microphone


@dataclass(frozen=True)
class Acoustics:
    responses: list[Array]  # for each talker (places on its route, taps, microphones)
    delays_s: Array  # of the direct path, (talkers, microphones)
    noise_responses: list[Array] = field(default_factory=list)  # for each noise source (1, taps, microphones)


def absorption_and_order(scenario: Scenario, geometry: Geometry, routes: list[Route]) -> tuple[float, int]:
    """The walls' energy absorption, and the reflection order at which the sound has died away."""
    reflection, size = scenario.room.reflection, geometry.size_m
    if reflection == 0 or (reflection is None and geometry.rt60_s == 0):
        return 1.0, 0
    if reflection is not None:
        absorption, order = 1 - reflection**2, np.ceil(-TAIL_DB / 20 / np.log10(reflection))
    else:
        pairs = size, np.roll(size, 1)
        absorption = (
            24 * np.log(10) * size.prod() / (SPEED_OF_SOUND_M_PER_S * 2 * np.dot(*pairs) * geometry.rt60_s)
        )  # Sabine
        order = np.ceil(SPEED_OF_SOUND_M_PER_S * geometry.rt60_s / (pairs[0] * pairs[1] / np.hypot(*pairs)).min() - 1)
        if absorption > 1:
            raise BadInput(f"room.rt60_s: {geometry.rt60_s:.2g} s is too short for a room this large; 0 is anechoic")
    if order > MAX_ORDER:
        raise BadInput(
            f"this room needs reflection order {order:.0f}, above the limit of {MAX_ORDER}; make it less reverberant"
        )
    if (echo_s := order * size.max() / SPEED_OF_SOUND_M_PER_S) > MAX_RESPONSE_S:
        raise BadInput(f"this room echoes for {echo_s:.0f} s, above the limit of {MAX_RESPONSE_S} s")
    responses = (sum(len(route.places_m) for route in routes) + len(geometry.noises_m)) * len(geometry.microphones_m)
    paths, taps = 4 / 3 * order**3 * responses, echo_s * scenario.rate * responses
    if (paths > MAX_GRID_PATHS or taps > MAX_GRID_TAPS) if _on_grid(scenario) else paths > MAX_IMAGE_PATHS:
        raise BadInput("this room is too costly to render; use fewer microphones, less movement or less reverberation")
    return float(absorption), int(order)


def _on_grid(scenario: Scenario) -> bool:
    """Whether `ImageSources` sums the images, where pyroomacoustics would be slow."""
    talkers, patterns = scenario.talkers, set(_patterns(scenario))
    return (
        scenario.crowded or talkers.placed_by_turn or any(talkers.path) or talkers.is_directional or len(patterns) > 1
    )


def _patterns(scenario: Scenario) -> list[Pattern]:
    """Of each microphone."""
    nodes, table = scenario.nodes, sorted(scenario.nodes.directivity_table)
    return [
        Pattern(*zip(*table, strict=True)) if table else PATTERNS[own(nodes.directivity, node)]
        for node, count in enumerate(scenario.microphones)
        for _ in range(count)
    ]


def _stacked(responses: list[Array], axis: int) -> Array:
    length = max(map(len, responses))
    return np.stack([excerpt(response, 0, length) for response in responses], axis, dtype=np.float32)


def _directivity(pattern: Pattern, row: int, azimuth: float) -> Any:
    """One row of a pattern's table, as pyroomacoustics wants it."""
    from pyroomacoustics.directivities import Directivity

    class Row(Directivity):
        is_impulse_response, filter_len_ir, sample_rays = False, 1, NotImplemented

        def get_response(self, azimuth: Array, colatitude: Array, **_: Any) -> Array:
            return pattern.gains(np.sin(colatitude) * (heading(azimuth) @ axis))[row]

    axis = heading(azimuth)
    return Row()


def _blended(rows: Array, rows_hz: Array | tuple[float, ...], rate: int) -> Array:
    """From (taps, ..., rows), each row at its own frequencies."""
    size = 2 * len(rows)
    shares = np.expand_dims(blend(rows_hz, np.fft.rfftfreq(size, 1 / rate)), [*range(1, rows.ndim - 1)])
    return np.fft.irfft((np.fft.rfft(rows, size, axis=0) * shares).sum(axis=-1), axis=0)[: len(rows)]


def simulate_room(scenario: Scenario, geometry: Geometry, routes: list[Route]) -> Acoustics:
    import pyroomacoustics as pra

    absorption, order = absorption_and_order(scenario, geometry, routes)
    patterns = _patterns(scenario)
    pattern, aims = patterns[0], list(map(Aim, patterns, heading(geometry.facing)))

    def room_with(position: Array) -> Any:
        room = pra.ShoeBox(geometry.size_m, scenario.rate, materials=pra.Material(absorption), max_order=order)
        room.add_source(position)
        return room

    def for_row(position: Array, row: int) -> Array:
        responses = []
        for some in starmap(slice, spans(0, len(geometry.facing), MICROPHONES_PER_ROOM)):
            room, directional = room_with(position), [_directivity(pattern, row, way) for way in geometry.facing[some]]
            room.add_microphone_array(
                geometry.microphones_m[some].T, directivity=None if pattern == PATTERNS["omni"] else directional
            )
            room.compute_rir()
            responses += [response for (response,) in room.rir]
        return _stacked(responses, axis=1)

    def by_pyroomacoustics(position: Array) -> Array:
        rows = _stacked([for_row(position, row) for row in range(len(pattern.frequency_hz))], axis=2)
        return _blended(rows, pattern.frequency_hz, scenario.rate)

    def on_grid(images: ImageSources, source: Aim) -> Array:
        heard = (images.heard_at(*each, source) for each in zip(geometry.microphones_m, aims, strict=True))
        whole = (rows[:, 0] if len(hz) == 1 else _blended(rows, hz, scenario.rate) for hz, rows in heard)
        return _stacked([response.astype(np.float32) for response in whole], axis=1)

    def respond(places_m: Array, facing: Array, voice: Pattern) -> Array:
        """(places, taps, microphones)"""
        if not _on_grid(scenario):
            return _stacked([by_pyroomacoustics(place_m) for place_m in places_m], axis=0)
        images, ways = ImageSources.of(room_with(places_m[0])), zip(places_m, heading(facing), strict=True)
        return _stacked([on_grid(images.moved_to(place_m), Aim(voice, way)) for place_m, way in ways], axis=0)

    responses = [
        respond(route.places_m, route.facing, VOICES[own(scenario.talkers.directivity, talker)])
        for talker, route in enumerate(routes)
    ]
    distances_m = np.array(
        [np.linalg.norm(route.stops_m[:, None] - geometry.microphones_m, axis=-1).mean(axis=0) for route in routes]
    )
    noise_responses = [respond(place_m[None], np.zeros(1), VOICES["omni"]) for place_m in geometry.noises_m]
    return Acoustics(responses, distances_m / SPEED_OF_SOUND_M_PER_S, noise_responses)


def measured_room(scenario: Scenario) -> Acoustics:
    responses = []
    for path in scenario.room.impulse_responses:
        file, blocks = AudioFile.open(Path(path)), []
        if file.channels != sum(scenario.microphones):
            raise BadInput(
                f"{path}: {file.channels} channels, but the nodes have {sum(scenario.microphones)} microphones"
            )
        for block in file.blocks():
            blocks.append(block)
            if len(blocks) > MAX_RESPONSE_S:
                raise BadInput(f"{path}: an impulse response may last at most {MAX_RESPONSE_S} s")
        responses.append(soxr.resample(np.concatenate(blocks), file.rate, scenario.rate)[None])
    # The direct path is the first strong tap, not always the strongest.
    onsets = [(np.abs(response[0]) >= 0.5 * np.abs(response[0]).max(axis=0)).argmax(axis=0) for response in responses]
    return Acoustics(responses, np.array(onsets) / scenario.rate)
