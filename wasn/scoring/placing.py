"""Finds one talker's reference in a recording of them all."""

from typing import NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import fft_size
from wasn.dsp.framing import spans
from wasn.dsp.resample import interpolate
from wasn.dsp.time_map import TimeMap
from wasn.storage.tape import Tape

PROBES, PROBE_S = 12, 2  # loud stretches from all over the reference
FAINTEST_PROBE = 0.01  # of the loudest one's energy
WIDE_SEARCHES, SEARCH_S = 4, 60  # so many probes are looked for everywhere, a stretch at a time
NEAR_S = 0.5
MOST_SKEW = 1e-3
CLEAR_PEAK = 10  # times the correlation's RMS
PHAT_FLOOR = 1e-3  # of the mean cross-power, so that empty bands get no weight
FEWEST_FOR_DRIFT, CLEAR_DRIFT = 4, 8  # probes, and times their scatter


class Lag(NamedTuple):
    """The reference's second t is the clock's second t + offset_s + drift * t."""

    offset_s: float
    drift: float = 0.0


def _probes(reference: Tape, rate: int) -> list[int]:
    """Their first samples, the loudest first."""
    starts = range(0, max(len(reference) - PROBE_S * rate, 0) + 1, rate)
    energy = np.array([np.sum(reference.read(start, start + PROBE_S * rate) ** 2) for start in starts])
    chosen = [part[energy[part].argmax()] for part in np.array_split(np.arange(len(starts)), min(PROBES, len(starts)))]
    return [starts[i] for i in sorted(chosen, key=lambda i: -energy[i]) if energy[i] > FAINTEST_PROBE * energy.max()]


def _peak(probe: Array, recording: Tape, first: int, last: int) -> tuple[float, float]:
    """By GCC-PHAT: how clear the best match is that starts from sample `first` to `last`, and where it starts."""
    sound = recording.read(first, last + len(probe))
    size = fft_size(len(sound))
    cross = np.fft.rfft(sound, size) * np.fft.rfft(probe * np.hanning(len(probe)), size).conj()
    if not cross.any():
        return 0.0, first
    values = np.fft.irfft(cross / (np.abs(cross) + PHAT_FLOOR * np.abs(cross).mean()), size)
    top = int(np.abs(values[: last - first]).argmax())
    near = top + np.linspace(-1, 1, 201)
    between = interpolate(lambda start, stop: values[np.arange(start, stop) % size, None], near)
    return abs(values[top]) / values.std(), first + near[np.abs(between).argmax()]


def find_lag(reference: Tape, recording: Tape, clock: TimeMap, rate: int) -> Lag | None:
    """`clock` leads to the recording's seconds. None if the reference is not in it."""
    starts = _probes(reference, rate)

    def probe(start: int, drift: float = 0) -> Array:
        positions = start + np.arange(PROBE_S * rate) / (1 + drift)
        return interpolate(lambda *span: reference.read(*span)[:, None], positions)[:, 0]

    def lags_near(guess: Lag, anchor: int = 0) -> dict[float, float]:
        """By each probe's second. The guess is best at the sample `anchor`."""
        lags_s = {}
        for start in starts:
            due = rate * float(clock.to_reference(start / rate * (1 + guess.drift) + guess.offset_s))
            reach = NEAR_S * rate + MOST_SKEW * abs(start - anchor)
            clarity, at = _peak(probe(start, guess.drift), recording, round(due - reach), round(due + reach))
            if clarity > CLEAR_PEAK:
                lags_s[start / rate] = float(clock.to_node(at / rate)) - start / rate
        return lags_s

    best = lags_near(Lag(0))
    for start in starts[:WIDE_SEARCHES]:
        if 2 * len(best) > len(starts):
            break
        sound = probe(start)
        clarity, at = max(_peak(sound, recording, *span) for span in spans(-rate, len(recording), SEARCH_S * rate))
        if clarity > CLEAR_PEAK:
            best = max(best, lags_near(Lag(float(clock.to_node(at / rate)) - start / rate), start), key=len)
    if not best or len(best) < min(2, len(starts)):
        return None
    lag = _line(best, rate)
    return _line(lags_near(lag) or best, rate) if lag.drift else lag  # drift had smeared each peak


def _line(lags_by_time: dict[float, float], rate: int) -> Lag:
    from scipy.stats import siegelslopes

    times_s, lags_s = np.array(list(lags_by_time.items())).T
    if len(times_s) >= FEWEST_FOR_DRIFT:
        drift, offset_s = siegelslopes(lags_s, times_s)
        scatter_s = np.median(np.abs(lags_s - offset_s - drift * times_s))
        if abs(drift) * np.ptp(times_s) > max(1 / rate, CLEAR_DRIFT * scatter_s):
            return Lag(float(offset_s), float(drift))
    return Lag(float(np.quantile(lags_s, 0.5, method="lower")))
