"""How loud each channel is over time, and whether that shows any sound."""

from collections.abc import Iterable

import numpy as np

from wasn.dsp import Array

LEVELS_PER_S = 50
SYLLABLE_LEVELS = 6
LEAST_SWING = 2  # of the power; hiss, hum, a tone and timecode stay below it


def powers(seconds: Iterable[Array], rate: int) -> Array:
    """From blocks of one second, (samples, channels), the power without rumble: (LEVELS_PER_S a second, channels)."""
    window, lag, rows = rate // LEVELS_PER_S, max(1, rate // 8000), []
    for block in seconds:
        count = min(len(block) // window, LEVELS_PER_S)
        windows = np.ascontiguousarray(block[: count * window].T).reshape(block.shape[1], count, window)
        changes = windows[..., lag:] - windows[..., :-lag]
        rows.append(np.einsum("cwn,cwn->wc", changes, changes) / window)
    return np.concatenate(rows)


def has_sound(power: Array) -> Array:
    """For each channel, whether it holds more than silence or something steady."""
    count = len(power) // SYLLABLE_LEVELS
    syllables = power[: count * SYLLABLE_LEVELS].reshape(count, SYLLABLE_LEVELS, power.shape[1])
    live = [own.mean(axis=1)[own.all(axis=1)] for own in np.moveaxis(syllables, -1, 0)]
    return np.array([len(own) > 1 and own.max() > LEAST_SWING * np.quantile(own, 0.1) for own in live])


def weighted_median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
