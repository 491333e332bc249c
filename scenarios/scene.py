"""The sound at each microphone, rendered a stretch at a time so that length costs no memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from pathlib import Path

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.correlation import fft_size
from wasn.dsp.framing import spans
from wasn.dsp.time_map import TimeMap
from wasn.protocol.errors import BadInput
from wasn.scenarios import noise
from wasn.scenarios.acoustics import Acoustics, absorption_and_order, measured_room, simulate_room
from wasn.scenarios.clocks import draw_clock
from wasn.scenarios.geometry import Geometry, draw, random_for
from wasn.scenarios.noise_sources import playing, read_noise_files
from wasn.scenarios.schema import Scenario
from wasn.scenarios.talk import MAX_VOICE_S, Script, Turn, cast_voices, plan_turns

LEAD_IN_S = 0.25
LOUDEST_RMS = 0.04
WALK_M_PER_S = 0.5
BLOCK_S = 8
SILENT = 1e-4  # of a noise file's RMS
LEVEL_S, LEVEL_NODES = 20, 64  # levels are measured over this long, and in a crowded scene at so many nodes
BATCH = 16  # microphones that are convolved together, and nodes of a crowded scene that are rendered together


@dataclass(frozen=True)
class Materials:
    """All that a scene takes from files. With it, another machine can render the scene."""

    voices: list[Array]
    acoustics: Acoustics | None  # None until a simulated room is rendered
    noise_files: dict[str, Array]

    @classmethod
    def gather(cls, scenario: Scenario, speech: Path | None) -> "Materials":
        if scenario.room.impulse_responses:
            return cls(cast_voices(scenario, speech), measured_room(scenario), {})
        absorption_and_order(scenario, Geometry.draw(scenario))  # refuses a bad room before any work
        return cls(cast_voices(scenario, speech), None, read_noise_files(scenario))

    def rendered(self, scenario: Scenario) -> "Materials":
        return replace(self, acoustics=self.acoustics or simulate_room(scenario, Geometry.draw(scenario)))


@dataclass(frozen=True)
class Levels:
    talkers: float  # a gain
    sources: Array  # a gain for each noise source
    noise_rms: float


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
        self._sources = [
            playing(scenario, number, materials.noise_files, self.samples)
            for number in range(len(scenario.noise.sources))
        ]

    def images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        """Each talker alone, without noise: (talkers, samples, microphones)."""
        return self._levels.talkers * self._unscaled_images(start, stop, microphones)

    def dry(self, talker: int, start: int, stop: int) -> Array:
        """What a talker says, before the room: (samples,)."""
        return self._scripts[talker].read(start, stop)

    def noise_images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        """Each point noise source alone: (sources, samples, microphones)."""
        images = self._convolved(self._sources, self.acoustics.noise_responses, start, stop, microphones)
        return self._levels.sources[:, None, None] * images

    @property
    def noise_rms(self) -> float:
        return self._levels.noise_rms

    @property
    def batches(self) -> list[range]:
        """The nodes that are rendered together."""
        count = self.scenario.nodes.count
        return [range(*span) for span in spans(0, count, BATCH if self.scenario.crowded else count)]

    def sound(self, batch: range | None = None) -> Iterator[Array]:
        """Blocks of (samples, microphones) for one of the batches, or for all nodes."""
        batch = batch or range(self.scenario.nodes.count)
        edges = [*self.first_microphones, len(self.geometry.microphones_m)]
        microphones = np.arange(edges[batch.start], edges[batch.stop])
        noises = self._noise(microphones)
        for (start, stop), unit in zip(spans(0, self.samples, BLOCK_S * self.rate), noises, strict=False):
            block = self.noise_rms * unit[: stop - start]
            for some in starmap(slice, spans(0, len(microphones), BATCH)):
                block[:, some] += self.images(start, stop, microphones[some]).sum(axis=0)
                block[:, some] += self.noise_images(start, stop, microphones[some]).sum(axis=0)
            yield block

    def _unscaled_images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        speech: list[Reader] = [script.read for script in self._scripts]
        return self._convolved(speech, self.acoustics.responses, start, stop, microphones)

    def _convolved(
        self, signals: list[Reader], paths: list[Array], start: int, stop: int, microphones: Array | list[int]
    ) -> Array:
        """Only talkers move, and so have more than one response."""
        out = np.zeros((len(signals), len(microphones), stop - start), np.float32)
        for source, (read, responses) in enumerate(zip(signals, paths, strict=True)):
            taps = responses.shape[1]
            dry, size = read(start - taps, stop), fft_size(stop - start + taps)
            if not dry.any():
                continue
            place = (
                self._place(source, np.arange(start - taps, stop) / self.rate)
                if len(responses) > 1
                else np.zeros(1, np.float32)
            )
            spectrum = np.zeros((len(microphones), size // 2 + 1), np.complex64)
            for index in range(int(place.min()), int(np.ceil(place.max())) + 1):
                share = np.maximum(1 - np.abs(place - index), 0)
                response = np.fft.rfft(responses[index].T[microphones], size, norm="ortho")
                spectrum += response * np.fft.rfft(dry * share, size, norm="ortho")
            out[source] = size * np.fft.irfft(spectrum, size)[:, taps : taps + stop - start]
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
    def _levels(self) -> Levels:
        """Each SNR holds for the mean power over the nodes."""
        firsts, samples = self.first_microphones, min(self.samples, LEVEL_S * self.rate)

        def powers(microphones: Array) -> Array:
            batches = (microphones[first:last] for first, last in spans(0, len(microphones), BATCH))
            mixtures = (self._unscaled_images(0, samples, batch).sum(axis=0) for batch in batches)
            return np.concatenate([(mixture**2).mean(axis=0) for mixture in mixtures]) + 1e-30

        chosen = firsts[:: max(len(firsts) // LEVEL_NODES, 1)] if self.scenario.crowded else firsts
        total = power = powers(chosen)
        gains = np.zeros(len(self._sources), np.float32)
        for number, source in enumerate(self.scenario.noise.sources):
            snr_db = draw(source.snr_db, random_for(self.scenario, f"snr of source {number}"))
            own = self._source_powers(number, chosen)
            gains[number] = np.sqrt(power.mean() / own.mean()) * 10 ** (-snr_db / 20)
            total = total + gains[number] ** 2 * own
        loudest = total.max()
        if self.scenario.crowded:
            loudest = max(loudest, *powers(firsts[self.acoustics.delays_s[:, firsts].argmin(axis=1)]))
        gain = LOUDEST_RMS / np.sqrt(loudest)
        snr_db = draw(self.scenario.noise.snr_db, random_for(self.scenario, "snr"))
        return Levels(float(gain), float(gain) * gains, float(gain * np.sqrt(power.mean()) * 10 ** (-snr_db / 20)))

    def _source_powers(self, number: int, microphones: Array) -> Array:
        """A file may be silent for long, so all of it that plays is measured."""
        file, alone = self.scenario.noise.sources[number].file, slice(number, number + 1)
        samples = min(self.samples, (MAX_VOICE_S if file else LEVEL_S) * self.rate)
        signal, paths, energy = self._sources[alone], self.acoustics.noise_responses[alone], np.zeros(len(microphones))
        if not any(signal[0](*span).std() > SILENT for span in spans(self.rate // 10, samples, self.rate)):
            raise BadInput(f"{file}: silent for as long as the scene lasts")
        for span in spans(0, samples, BLOCK_S * self.rate):
            for some in starmap(slice, spans(0, len(microphones), BATCH)):
                energy[some] += (self._convolved(signal, paths, *span, microphones[some])[0] ** 2).sum(axis=0)
        return energy / samples

    def _noise(self, microphones: Array) -> Iterator[Array]:
        scenario, samples = self.scenario, BLOCK_S * self.rate
        if scenario.noise.kind == "white":
            purpose = f"noise from {microphones[0]}" if scenario.crowded else "noise"
            return noise.white(samples, len(microphones), random_for(scenario, purpose))
        field = noise.plane_waves if scenario.crowded else noise.diffuse
        return field(samples, self.geometry.microphones_m[microphones], self.rate, random_for(scenario, "noise"))
