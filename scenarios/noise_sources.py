"""What point noise sources play. Fans and televisions are generated, so they need no file and borrow no voice."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from wasn.dsp import Array, Reader
from wasn.dsp.framing import excerpt
from wasn.protocol.errors import BadInput
from wasn.scenarios.draws import random_for
from wasn.scenarios.schema import Scenario
from wasn.scenarios.talk import Script, read_mono
from wasn.scenarios.turns import Turn

AIR_HZ = (60, 400)  # a fan's rush is flat between these, and falls by 6 dB an octave on either side
BLADE_HZ, BLADE_HARMONICS = (70, 160), 4
SPEAKER_HZ = (150, 6000)  # what a television's loudspeaker passes
PITCH_HZ, FORMANTS_HZ, FORMANT_WIDTH_HZ = (100, 220), ([300, 900, 2300], [800, 2200, 3200]), 80
SYLLABLES_PER_S, SYLLABLE_S, SILENT_SHARE = 5, (0.15, 0.3), 0.15
NOTES_PER_S, SCALE, MUSIC_LEVEL = 3, [0, 2, 4, 7, 9, 12, 14, 16], 0.5

Piece = Callable[[int, Generator], Array]
"""The two seconds that start at a whole second. They overlap the next piece."""


def read_noise_files(scenario: Scenario) -> dict[str, Array]:
    files = {file: read_mono([Path(file)], scenario.rate) for file in scenario.noise.files}
    for file, sound in files.items():
        if len(sound) < scenario.rate / 2 or not sound.std() > 0:
            raise BadInput(f"{file}: too short or silent to serve as noise")
    return {file: (sound - sound.mean()) / sound.std() for file, sound in files.items()}


def playing(scenario: Scenario, number: int, files: dict[str, Array], samples: int) -> Reader:
    """One source's dry signal. Any stretch of it can be read by itself."""
    source, rate, random = scenario.noise.sources[number], scenario.rate, random_for(scenario, f"source {number}")
    if source.file:
        return Script(files[source.file], [Turn(0, 0, samples, 0)], rate).read
    piece: Piece = (
        partial(_fan, rate, random.uniform(*BLADE_HZ))
        if source.kind == "fan"
        else partial(_television, rate, random.uniform(*PITCH_HZ))
    )

    def read(start: int, stop: int) -> Array:
        out = np.zeros(stop - start, np.float32)
        for second in range(start // rate - 1, (stop - 1) // rate + 1):
            sound = piece(second, random_for(scenario, f"source {number} at {second}"))
            out += excerpt(sound, start - second * rate, stop - second * rate)
        return out

    return read


def _filtered(signal: Array, rate: int, gain: Callable[[Array], Array]) -> Array:
    """At unit power."""
    out = np.fft.irfft(np.fft.rfft(signal) * gain(np.fft.rfftfreq(len(signal), 1 / rate)), len(signal))
    return out / out.std()


def _band(hz: Array, low: float, high: float) -> Array:
    return hz / np.hypot(hz, low) / np.hypot(1, hz / high)


def _fan(rate: int, blade_hz: float, second: int, random: Generator) -> Array:
    """Rushing air, and the hum of the blades."""
    time_s = np.arange(2 * rate) / rate
    air = _filtered(random.standard_normal(2 * rate), rate, lambda hz: _band(hz, *AIR_HZ))
    hum = sum(np.sin(2 * np.pi * k * blade_hz * (second + time_s)) / (3 * k) for k in range(1, BLADE_HARMONICS + 1))
    window = np.sin(np.pi * time_s / 2)
    return window * air + window**2 * hum  # noise adds up in power, and a tone in amplitude


def _television(rate: int, pitch_hz: float, _: int, random: Generator) -> Array:
    """A voice that babbles without rest, over music."""
    out, time_s = np.zeros(2 * rate), np.arange(rate) / rate
    for slot in range(SYLLABLES_PER_S):
        sound, first = _syllable(rate, pitch_hz, random), int((slot + random.random() / 2) * rate / SYLLABLES_PER_S)
        out[first : first + len(sound)] += sound * random.uniform(0.5, 1.5) * (random.random() > SILENT_SHARE)
    for beat in range(NOTES_PER_S):
        phase = 2 * np.pi * (220 * 2 ** (random.choice(SCALE) / 12) * time_s + random.random())
        note = sum(np.sin(k * phase.astype(np.float32)) / k for k in range(1, 7))
        envelope = np.minimum(100 * time_s, 1) * (1 - time_s) ** 3
        out[beat * rate // NOTES_PER_S :][:rate] += MUSIC_LEVEL * note * envelope
    return out


def _syllable(rate: int, pitch_hz: float, random: Generator) -> Array:
    """A hiss, then pulses of gliding pitch through three formants."""
    samples, formants_hz = round(random.uniform(*SYLLABLE_S) * rate), random.uniform(*FORMANTS_HZ)
    cycles = np.cumsum(pitch_hz * np.linspace(random.uniform(0.8, 1.25), random.uniform(0.8, 1.25), samples)) / rate

    def tract(hz: Array) -> Array:
        resonances = 1 / (1 + 1j * (hz[:, None] - formants_hz) / FORMANT_WIDTH_HZ)
        return resonances @ [1, 0.5, 0.25] * _band(hz, *SPEAKER_HZ)

    vowel = _filtered(np.diff(np.floor(cycles), prepend=0), rate, tract)
    hiss = _filtered(random.standard_normal(samples), rate, lambda hz: _band(hz, 3000, SPEAKER_HZ[1]))
    share = np.linspace(0, 1, samples)
    return np.sin(np.pi * share) * (vowel + 2 * random.random() * (1 - share) ** 4 * hiss)
