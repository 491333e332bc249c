"""What a device does to the sound at its microphones: gain, colour, automatic gain and a noise gate."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import fft_size
from wasn.scenarios.draws import draw_own, random_for
from wasn.scenarios.schema import Scenario
from wasn.scenarios.values import own

FILTER_REACH_S = 0.016  # either way from its centre
COLOUR_HZ = 125 * 2 ** np.arange(8)
ROLL_OFF = 0.85, 0.92  # of the lower Nyquist frequency of two rates; converting leaves what is below as it is

CONTROL_STEP_S = 0.01
AGC_TARGET_DB = -22  # of full scale, for the envelope of the level, which rides on the loud syllables
AGC_ATTACK_S, AGC_RELEASE_S = 0.05, 1.0
FLOOR_QUANTILE, LOUD_QUANTILE = 0.05, 0.95
GATE_ABOVE_FLOOR_DB, GATE_BELOW_LOUD_DB = 6, 15  # it opens at the lower of these
GATE_HOLD_S, GATE_OPEN_S, GATE_CLOSE_S = 0.08, 0.005, 0.05


@dataclass(frozen=True)
class Device:
    rate: int
    gain_db: float
    response: Array | None  # its gain and colour, as a filter whose middle tap is time zero
    snr_db: float  # against its own noise
    agc_db: float  # the most that it turns the sound up or down
    gate_db: float  # how far a closed gate turns it down
    aac_kbps: float

    @classmethod
    def draw(cls, scenario: Scenario, node: int) -> "Device":
        nodes = scenario.nodes
        gain_db, colour_db, snr_db, agc_db, gate_db = (
            draw_own(scenario, values, key, node) if (values := getattr(nodes, key)) else np.inf
            for key in ("gain_db", "colour_db", "snr_db", "agc_db", "gate_db")
        )
        rate, response = scenario.rates[node], None
        if gain_db or colour_db or rate != scenario.rate:
            ripple = random_for(scenario, f"colour {node}").uniform(-1, 1, len(COLOUR_HZ))
            response = _response(gain_db + colour_db * ripple, rate, scenario.rate)
        return cls(rate, gain_db, response, snr_db, agc_db, gate_db, own(nodes.aac_kbps, node))

    @property
    def rides_gain(self) -> bool:
        return bool(self.agc_db or self.gate_db)

    def gains(self, powers: Array) -> Array:
        """The amplitude gain of each control step, from the power that the device hears in it."""
        envelope = _followed(np.sqrt(powers), AGC_ATTACK_S, AGC_RELEASE_S, np.sqrt(powers.mean()))
        automatic_db = np.clip(AGC_TARGET_DB - 20 * np.log10(envelope + 1e-10), -self.agc_db, self.agc_db)
        levels_db = 10 * np.log10(powers + 1e-20)
        floor_db, loud_db = np.quantile(levels_db, [FLOOR_QUANTILE, LOUD_QUANTILE])
        is_loud = levels_db > min(floor_db + GATE_ABOVE_FLOOR_DB, loud_db - GATE_BELOW_LOUD_DB)
        is_open = np.convolve(is_loud, np.ones(1 + round(GATE_HOLD_S / CONTROL_STEP_S)))[: len(powers)] > 0
        gate_db = self.gate_db * (_followed(is_open, GATE_OPEN_S, GATE_CLOSE_S, 1) - 1)
        return (10 ** ((automatic_db + gate_db) / 20)).astype(np.float32)


def _followed(values: Array, rise_s: float, fall_s: float, first: float) -> Array:
    """Smoothed with one time constant on the way up, and another on the way down."""
    rise, fall = (1 - np.exp(-CONTROL_STEP_S / np.array([rise_s, fall_s]))).tolist()

    def step(level: float, value: float) -> float:
        return level + (value - level) * (rise if value > level else fall)

    return np.array(list(accumulate(values.tolist(), step, initial=float(first)))[1:])


def _response(gains_db: Array, device_rate: int, rate: int) -> Array:
    """Minimum phase through the gains at `COLOUR_HZ`, as a microphone is, and cut off with no delay."""
    reach = round(FILTER_REACH_S * rate)
    hz = np.fft.rfftfreq(16 * reach, 1 / rate)
    cepstrum = np.fft.irfft(np.interp(np.log(hz + 1), np.log(COLOUR_HZ + 1), gains_db) * np.log(10) / 20)
    spectrum = np.exp(np.fft.rfft(np.r_[cepstrum[0], 2 * cepstrum[1 : 8 * reach]], 16 * reach))
    if device_rate != rate:
        spectrum *= np.sin(np.interp(2 * hz / min(device_rate, rate), ROLL_OFF, [np.pi / 2, 0])) ** 2
    return np.roll(np.fft.irfft(spectrum), reach)[: 2 * reach + 1].astype(np.float32)


def filtered(sound: Array, response: Array) -> Array:
    """Along the second last axis, less the filter's reach at either end."""
    samples, size = sound.shape[-2], fft_size(sound.shape[-2])
    spectrum = np.fft.rfft(sound.mT, size, norm="ortho") * np.fft.rfft(response, size)
    return np.fft.irfft(spectrum, size, norm="ortho")[..., len(response) - 1 : samples].mT


def with_margins(blocks: Iterable[Array], reach: int, channels: int) -> Iterator[Array]:
    """The same stream in blocks that each have `reach` samples of their neighbours at either end."""
    held = silence = np.zeros((reach, channels), np.float32)
    for block in chain(blocks, [silence]):
        held = np.concatenate([held[-2 * reach :], block])
        if len(held) > 2 * reach:
            yield held
