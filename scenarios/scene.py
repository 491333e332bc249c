"""A scenario's sound as its devices pass it on, and each source's part in that."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import reblock, spans
from wasn.scenarios.devices import CONTROL_STEP_S, FILTER_REACH_S, Device, filtered, with_margins
from wasn.scenarios.draws import random_for
from wasn.scenarios.materials import Materials, Setting
from wasn.scenarios.schema import Scenario
from wasn.scenarios.sound_field import BATCH, SoundField

__all__ = ["Materials", "Scene"]

Microphones = Array | list[int]


class Scene:
    """In true time, whose zero is shortly before the first node starts. Clocks, rates and codecs come after it."""

    def __init__(self, scenario: Scenario, materials: Materials) -> None:
        setting = Setting.draw(scenario)
        self.devices = [Device.draw(scenario, node) for node in range(scenario.nodes.count)]
        headroom_db = max(0, *(device.gain_db for device in self.devices))  # so that no gain makes a device clip
        self._field = SoundField(scenario, materials.rendered(scenario), setting, headroom_db)
        self.scenario, self.rate, self.acoustics = scenario, scenario.rate, self._field.acoustics
        self.geometry, self.turns, self.routes = setting.geometry, setting.turns, setting.routes
        self.clocks, self.samples = setting.clockwork.clocks, setting.clockwork.samples
        self.first_microphones = self._field.first_microphones
        self._owners = np.repeat(np.arange(scenario.nodes.count), scenario.microphones)
        self._reach = round(FILTER_REACH_S * self.rate) * any(device.response is not None for device in self.devices)
        self._step = round(CONTROL_STEP_S * self.rate)
        self._gain_tracks: dict[int, Array] = {}

    def images(self, start: int, stop: int, microphones: Microphones) -> Array:
        """Each talker alone, without noise: (talkers, samples, microphones)."""
        return self._through_devices(self._field.images, start, stop, microphones)

    def dry(self, talker: int, start: int, stop: int) -> Array:
        """What a talker says, before the room: (samples,)."""
        return self._field.scripts[talker].read(start, stop)

    def noise_images(self, start: int, stop: int, microphones: Microphones) -> Array:
        """Each point noise source alone: (sources, samples, microphones)."""
        return self._through_devices(self._field.noise_images, start, stop, microphones)

    @property
    def noise_rms(self) -> float:
        """Of the white or diffuse noise in the room."""
        return self._field.levels.noise_rms

    def noise_rms_at(self, node: int) -> float:
        """Of that noise and the node's own, after its device and taken as white."""
        device, rms = self.devices[node], np.hypot(self.noise_rms, self._own_noise_rms(node))
        if device.response is not None:
            rms *= np.linalg.norm(device.response)
        return float(rms * np.sqrt(np.mean(self._gain_track(node) ** 2)) if device.rides_gain else rms)

    @property
    def batches(self) -> list[range]:
        """The nodes that are rendered together."""
        count = self.scenario.nodes.count
        return [range(*span) for span in spans(0, count, BATCH if self.scenario.crowded else count)]

    def sound(self, batch: range | None = None) -> Iterator[Array]:
        """Blocks of (samples, microphones) for one of the batches, or for all nodes."""
        batch, start = batch or range(self.scenario.nodes.count), 0
        microphones = self._microphones(batch)
        for block in self._coloured_sound(batch):
            yield self._ridden(block, start, microphones)
            start += len(block)

    def _microphones(self, batch: range) -> Array:
        return np.flatnonzero((self._owners >= batch.start) & (self._owners < batch.stop))

    def _columns(self, microphones: Microphones) -> Iterator[tuple[int, slice]]:
        """Each node among the microphones, and where its own are."""
        owners = self._owners[microphones]
        edges = [*np.flatnonzero(np.diff(owners, prepend=-1)), len(owners)]
        return ((int(owners[first]), slice(first, last)) for first, last in pairwise(edges))

    def _through_devices(
        self, render: Callable[[int, int, Microphones], Array], start: int, stop: int, microphones: Microphones
    ) -> Array:
        wide = render(start - self._reach, stop + self._reach, microphones)
        return self._ridden(self._coloured(wide, microphones), start, microphones)

    def _coloured(self, wide: Array, microphones: Microphones) -> Array:
        """From (..., samples and a margin at either end, microphones)."""
        if not self._reach:
            return wide
        sound = wide[..., self._reach : -self._reach, :].copy()
        for node, columns in self._columns(microphones):
            if (response := self.devices[node].response) is not None:
                sound[..., columns] = filtered(wide[..., columns], response)
        return sound

    def _ridden(self, sound: Array, start: int, microphones: Microphones) -> Array:
        """With each device's automatic gain and gate, which follow all that it hears."""
        for node, columns in self._columns(microphones):
            if self.devices[node].rides_gain:
                track, steps = self._gain_track(node), np.arange(start, start + sound.shape[-2]) / self._step
                sound[..., columns] *= np.interp(steps, np.arange(len(track)) + 0.5, track)[:, None]
        return sound

    def _own_noise_rms(self, node: int) -> float:
        return self._field.levels.speech_rms * 10 ** (-self.devices[node].snr_db / 20)

    def _coloured_sound(self, batch: range) -> Iterator[Array]:
        microphones = self._microphones(batch)
        noisy = [(node, columns) for node, columns in self._columns(microphones) if self._own_noise_rms(node)]
        streams = {node: random_for(self.scenario, f"own noise {node}") for node, _ in noisy}

        def with_own_noise(block: Array) -> Array:
            for node, columns in noisy:
                block[:, columns] += self._own_noise_rms(node) * streams[node].standard_normal(block[:, columns].shape)
            return block

        blocks = map(with_own_noise, self._field.sound(microphones))
        if not self._reach:
            return blocks
        return (self._coloured(wide, microphones) for wide in with_margins(blocks, self._reach, len(microphones)))

    def _gain_track(self, node: int) -> Array:
        """A gain for each control step. Finding it takes a pass over the sound of the node's whole batch."""
        if node not in self._gain_tracks:
            batch = next(batch for batch in self.batches if node in batch)
            steps = reblock(self._coloured_sound(batch), self._step)
            powers = np.array([(step**2).mean(axis=0) for step in steps])
            for each, columns in self._columns(self._microphones(batch)):
                self._gain_tracks[each] = self.devices[each].gains(powers[:, columns].mean(axis=1))
        return self._gain_tracks[node]
