"""The sound at each microphone, rendered a stretch at a time so that length costs no memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import fft_size
from wasn.dsp.directivity import SPEED_OF_SOUND_M_PER_S
from wasn.dsp.framing import spans
from wasn.dsp.time_map import TimeMap
from wasn.scenarios.acoustics import Acoustics, absorption_and_order, measured_room, simulate_room
from wasn.scenarios.clocks import draw_clock
from wasn.scenarios.geometry import Geometry, draw, random_for
from wasn.scenarios.schema import Scenario
from wasn.scenarios.talk import Script, Turn, cast_voices, plan_turns

LEAD_IN_S = 0.25
LOUDEST_RMS = 0.04
WALK_M_PER_S = 0.5
BLOCK_S = 8
NOISE_FRAME = 2048


@dataclass(frozen=True)
class Materials:
    """All that a scene takes from files. With it, another machine can render the scene."""

    voices: list[Array]
    acoustics: Acoustics | None  # None until a simulated room is rendered

    @classmethod
    def gather(cls, scenario: Scenario, speech: Path | None) -> "Materials":
        if scenario.room.impulse_responses:
            return cls(cast_voices(scenario, speech), measured_room(scenario))
        absorption_and_order(scenario, Geometry.draw(scenario))  # refuses a bad room before any work
        return cls(cast_voices(scenario, speech), None)

    def rendered(self, scenario: Scenario) -> "Materials":
        return Materials(self.voices, self.acoustics or simulate_room(scenario, Geometry.draw(scenario)))


class Scene:
    """Time zero is shortly before the first node starts."""

    def __init__(self, scenario: Scenario, materials: Materials) -> None:
        acoustics = materials.rendered(scenario).acoustics
        assert acoustics
        self.scenario, self.rate, self.acoustics = scenario, scenario.rate, acoustics
        self.geometry = Geometry.draw(scenario)
        clocks = [draw_clock(scenario, node) for node in range(scenario.nodes.count)]
        origin_s = np.floor((min(clock.start_s for clock in clocks) - LEAD_IN_S) * self.rate) / self.rate
        self.clocks: list[TimeMap] = [clock.shifted(reference_s=-origin_s) for clock in clocks]
        self.samples = round((max(clock.end_s for clock in self.clocks) + LEAD_IN_S) * self.rate)
        self.turns: list[Turn] = plan_turns(scenario, self.samples)
        self.first_microphones = np.cumsum([0, *scenario.microphones[:-1]])
        self._scripts = [
            Script(voice, [turn for turn in self.turns if turn.talker == talker], self.rate)
            for talker, voice in enumerate(materials.voices)
        ]

    def images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        """Each talker alone, without noise: (talkers, samples, microphones)."""
        return self._levels[0] * self._unscaled_images(start, stop, microphones)

    @property
    def noise_rms(self) -> float:
        return self._levels[1]

    def sound(self) -> Iterator[Array]:
        """All microphones, in blocks."""
        everyone, noise = np.arange(len(self.geometry.microphones_m)), self._noise()
        for start, stop in spans(0, self.samples, BLOCK_S * self.rate):
            yield (self.images(start, stop, everyone).sum(axis=0) + self.noise_rms * next(noise)[: stop - start])

    def _unscaled_images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        out = np.zeros((len(self._scripts), len(microphones), stop - start), np.float32)
        for talker, (script, responses) in enumerate(zip(self._scripts, self.acoustics.responses, strict=True)):
            taps = responses.shape[1]
            dry, size = script.read(start - taps, stop), fft_size(stop - start + taps)
            if not dry.any():
                continue
            place = (
                self._place(talker, np.arange(start - taps, stop) / self.rate)
                if len(responses) > 1
                else np.zeros(1, np.float32)
            )
            spectrum = np.zeros((len(microphones), size // 2 + 1), np.complex64)
            for index in range(int(place.min()), int(np.ceil(place.max())) + 1):
                share = np.maximum(1 - np.abs(place - index), 0)
                response = np.fft.rfft(responses[index].T[microphones], size, norm="ortho")
                spectrum += response * np.fft.rfft(dry * share, size, norm="ortho")
            out[talker] = size * np.fft.irfft(spectrum, size)[:, taps : taps + stop - start]
        return out.mT

    def _place(self, talker: int, time_s: Array) -> Array:
        """Where a moving talker is, as a fractional index into its responses."""
        random = random_for(self.scenario, f"movement {talker}")
        if talker < self.scenario.talkers.walking:
            lap = time_s * WALK_M_PER_S / np.linalg.norm(self.geometry.strides_m[talker]) + 4 * random.random()
            swing = np.abs(lap % 4 - 2) - 1
        else:
            periods_s, phases = random.uniform([[2], [6]], [[5], [15]]), random.random((2, 1))
            swing = np.sin(2 * np.pi * (time_s / periods_s + phases)).mean(axis=0)
        return ((swing + 1) / 2 * (len(self.acoustics.responses[talker]) - 1)).astype(np.float32)

    @cached_property
    def _levels(self) -> tuple[float, float]:
        """The talkers' gain, and the noise's RMS. The SNR holds for the mean power over the nodes."""
        mixture = self._unscaled_images(0, min(self.samples, 20 * self.rate), self.first_microphones).sum(axis=0)
        power = (mixture**2).mean(axis=0) + 1e-30
        gain = LOUDEST_RMS / np.sqrt(power.max())
        snr_db = draw(self.scenario.noise.snr_db, random_for(self.scenario, "snr"))
        return float(gain), float(gain * np.sqrt(power.mean()) * 10 ** (-snr_db / 20))

    def _noise(self) -> Iterator[Array]:
        """Blocks of unit power: white at each microphone, or a pink, spherically diffuse field."""
        places, random = self.geometry.microphones_m, random_for(self.scenario, "noise")
        size = BLOCK_S * self.rate
        if self.scenario.noise.kind == "white":
            while True:
                yield random.standard_normal((size, len(places)), np.float32)
        bands_hz = np.fft.rfftfreq(NOISE_FRAME, 1 / self.rate)
        distances_m = np.linalg.norm(places[:, None] - places, axis=-1)
        edges = np.linspace(0, size // 2 + 1, len(bands_hz) + 1).astype(int)
        while True:
            spectrum = np.fft.rfft(random.standard_normal((size, len(places))), axis=0)
            for frequency_hz, low, high in zip(bands_hz, edges[:-1], edges[1:], strict=True):
                coherence = np.sinc(2 * frequency_hz * distances_m / SPEED_OF_SOUND_M_PER_S)
                mixing = np.linalg.cholesky(coherence + 1e-4 * np.eye(len(places)))
                spectrum[low:high] = spectrum[low:high] @ mixing.T / np.sqrt(max(frequency_hz, 100))
            block = np.fft.irfft(spectrum, size, axis=0)
            yield (block / block.std()).astype(np.float32)
