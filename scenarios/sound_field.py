"""The sound at each microphone, rendered a stretch at a time so that length costs no memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.correlation import fft_size
from wasn.dsp.framing import spans
from wasn.protocol.errors import BadInput
from wasn.scenarios import noise
from wasn.scenarios.draws import draw, random_for
from wasn.scenarios.materials import Materials, Setting
from wasn.scenarios.noise_sources import playing
from wasn.scenarios.schema import Scenario
from wasn.scenarios.talk import MAX_VOICE_S, Script

LOUDEST_RMS = 0.04
BLOCK_S = 8
SILENT = 1e-4  # of a noise file's RMS
LEVEL_S, LEVEL_NODES = 20, 64  # levels are measured over this long, and in a crowded scene at so many nodes
BATCH = 16  # microphones that are convolved together, and nodes of a crowded scene that are rendered together


@dataclass(frozen=True)
class Levels:
    talkers: float  # a gain
    sources: Array  # a gain for each noise source
    noise_rms: float
    speech_rms: float  # that each SNR refers to


class SoundField:
    """Before any device has had its say."""

    def __init__(self, scenario: Scenario, materials: Materials, setting: Setting, headroom_db: float) -> None:
        assert materials.acoustics
        self.scenario, self.rate, self.acoustics = scenario, scenario.rate, materials.acoustics
        self.geometry, self.samples, self._routes = setting.geometry, setting.clockwork.samples, setting.routes
        self._loudest_rms = LOUDEST_RMS * 10 ** (-headroom_db / 20)
        self.first_microphones = np.cumsum([0, *scenario.microphones[:-1]])
        self.scripts = [
            Script(voice, [turn for turn in setting.turns if turn.talker == talker], self.rate)
            for talker, voice in enumerate(materials.voices)
        ]
        self._sources = [
            playing(scenario, number, materials.noise_files, self.samples)
            for number in range(len(scenario.noise.sources))
        ]

    def images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        """Each talker alone, without noise: (talkers, samples, microphones)."""
        return self.levels.talkers * self._unscaled_images(start, stop, microphones)

    def noise_images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        """Each point noise source alone: (sources, samples, microphones)."""
        images = self._convolved(self._sources, self.acoustics.noise_responses, start, stop, microphones)
        return self.levels.sources[:, None, None] * images

    def sound(self, microphones: Array) -> Iterator[Array]:
        """Blocks of (samples, microphones)."""
        noises = self._noise(microphones)
        for (start, stop), unit in zip(spans(0, self.samples, BLOCK_S * self.rate), noises, strict=False):
            block = self.levels.noise_rms * unit[: stop - start]
            for some in starmap(slice, spans(0, len(microphones), BATCH)):
                block[:, some] += self.images(start, stop, microphones[some]).sum(axis=0)
                block[:, some] += self.noise_images(start, stop, microphones[some]).sum(axis=0)
            yield block

    def _unscaled_images(self, start: int, stop: int, microphones: Array | list[int]) -> Array:
        speech: list[Reader] = [script.read for script in self.scripts]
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
                self._routes[source].index_at(np.arange(start - taps, stop) / self.rate)
                if len(responses) > 1
                else np.zeros(1, np.float32)
            )
            spectrum = np.zeros((len(microphones), size // 2 + 1), np.complex64)
            for index in range(int(place.min()), int(np.ceil(place.max())) + 1):
                if (part := dry * np.maximum(1 - np.abs(place - index), 0)).any():
                    response = np.fft.rfft(responses[index].T[microphones], size, norm="ortho")
                    spectrum += response * np.fft.rfft(part, size, norm="ortho")
            out[source] = size * np.fft.irfft(spectrum, size)[:, taps : taps + stop - start]
        return out.mT

    @cached_property
    def levels(self) -> Levels:
        """Each SNR holds for the mean power over the nodes."""
        seconds = MAX_VOICE_S if self.scenario.talkers.are_unlike else LEVEL_S
        firsts, samples = self.first_microphones, min(self.samples, seconds * self.rate)

        def mean_power(batch: Array) -> Array:
            parts = [
                (self._unscaled_images(start, stop, batch).sum(axis=0) ** 2).mean(axis=0) * ((stop - start) / samples)
                for start, stop in spans(0, samples, LEVEL_S * self.rate)
            ]
            return np.sum(parts, axis=0)

        def powers(microphones: Array) -> Array:
            batches = (microphones[first:last] for first, last in spans(0, len(microphones), BATCH))
            return np.concatenate([*map(mean_power, batches)]) + 1e-30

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
        gain = self._loudest_rms / np.sqrt(loudest)
        snr_db = draw(self.scenario.noise.snr_db, random_for(self.scenario, "snr"))
        speech_rms = gain * np.sqrt(power.mean())
        return Levels(float(gain), float(gain) * gains, float(speech_rms * 10 ** (-snr_db / 20)), float(speech_rms))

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
