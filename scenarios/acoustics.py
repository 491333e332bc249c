"""Impulse responses from each talker and noise source to each microphone: simulated by pyroomacoustics, or measured."""

from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.dsp.directivity import PATTERNS, SPEED_OF_SOUND_M_PER_S, Pattern
from wasn.dsp.framing import excerpt, spans
from wasn.protocol.errors import BadInput
from wasn.scenarios.geometry import Geometry, heading
from wasn.scenarios.image_sources import ImageSources
from wasn.scenarios.schema import Scenario
from wasn.storage.audio_files import AudioFile

MAX_ORDER = 150
MAX_IMAGE_PATHS = 2e9  # images times talker positions times microphones: a few minutes of rendering
MAX_CROWDED_PATHS, MAX_CROWDED_TAPS = 1e10, 1e9  # as long, and up to 4 GB of responses
MAX_RESPONSE_S = 10
SWAY_STEP_M, WALK_STEP_M = 0.01, 0.025
TAIL_DB = 60
MICROPHONES_PER_ROOM = 16  # pyroomacoustics keeps a direction for each image and microphone


@dataclass(frozen=True)
class Acoustics:
    responses: list[Array]  # for each talker (positions along its stride, taps, microphones)
    delays_s: Array  # of the direct path, (talkers, microphones)
    noise_responses: list[Array] = field(default_factory=list)  # for each noise source (1, taps, microphones)


def absorption_and_order(scenario: Scenario, geometry: Geometry) -> tuple[float, int]:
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
    positions = sum(len(_path(geometry, talker)) for talker in range(len(geometry.talkers_m)))
    responses = (positions + len(geometry.noises_m)) * len(geometry.microphones_m)
    paths, taps = 4 / 3 * order**3 * responses, echo_s * scenario.rate * responses
    if (paths > MAX_CROWDED_PATHS or taps > MAX_CROWDED_TAPS) if scenario.crowded else paths > MAX_IMAGE_PATHS:
        raise BadInput("this room is too costly to render; use fewer microphones, less movement or less reverberation")
    return float(absorption), int(order)


def _path(geometry: Geometry, talker: int) -> Array:
    """The positions between which a moving talker's response is interpolated."""
    reach_m = np.linalg.norm(geometry.strides_m[talker])
    steps = int(np.ceil(reach_m / (SWAY_STEP_M if reach_m <= 0.1 else WALK_STEP_M) - 1e-6))
    return geometry.talkers_m[talker] + np.linspace(-1, 1, 2 * steps + 1)[:, None] * geometry.strides_m[talker]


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


def simulate_room(scenario: Scenario, geometry: Geometry) -> Acoustics:
    import pyroomacoustics as pra

    absorption, order = absorption_and_order(scenario, geometry)
    table = sorted(scenario.nodes.directivity_table)
    pattern = Pattern(*zip(*table, strict=True)) if table else PATTERNS[scenario.nodes.directivity]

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

    def blended(rows: Array) -> Array:
        """From (taps, ..., the pattern's rows), each row at its own frequencies."""
        size = 2 * len(rows)
        shares = np.expand_dims(pattern.blend(np.fft.rfftfreq(size, 1 / scenario.rate)), [*range(1, rows.ndim - 1)])
        return np.fft.irfft((np.fft.rfft(rows, size, axis=0) * shares).sum(axis=-1), axis=0)[: len(rows)]

    def respond(position: Array) -> Array:
        """(taps, microphones)"""
        if not scenario.crowded:
            return blended(_stacked([for_row(position, row) for row in range(len(pattern.frequency_hz))], axis=2))
        images, microphones = ImageSources.of(room_with(position)), geometry.microphones_m
        heard = map(partial(images.heard_at, pattern=pattern), microphones, heading(geometry.facing))
        flat = len(pattern.frequency_hz) == 1
        return _stacked([(rows[:, 0] if flat else blended(rows)).astype(np.float32) for rows in heard], axis=1)

    responses = [
        _stacked([respond(place) for place in _path(geometry, talker)], axis=0)
        for talker in range(scenario.talkers.count)
    ]
    distances_m = np.linalg.norm(geometry.talkers_m[:, None] - geometry.microphones_m, axis=-1)
    noise_responses = [_stacked([respond(place)], axis=0) for place in geometry.noises_m]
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
