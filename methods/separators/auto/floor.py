"""Steady noise, such as a fan's, which would pass for a talker because it comes from one place."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import smoothed

QUIETEST, PAUSES = 0.02, 0.1  # of the frames
LEVEL_DB = 1.5  # between those two quantiles, where both hold nothing but noise
CLEAR = 4  # times the floor
STEADY_SHARE, STEADY_DB = 0.6, 12  # a class with that much of the pauses, and no higher above the floor


class Floor:
    """From energies (bins, frames). Where somebody is always speaking, the floor cannot be measured."""

    def __init__(self, energy: Array) -> None:
        floor = np.quantile(smoothed(smoothed(energy, 2), 1, axis=1), PAUSES, axis=1, keepdims=True) + 1e-20
        self._above = (energy / floor).astype(np.float32).clip(1e-6, 1e9)
        self._levels_db = 10 * np.log10(self._above)
        low_db, high_db = np.quantile(by_frame_db := self._levels_db.mean(axis=0), [QUIETEST, PAUSES])
        self._pauses, self.is_measured = by_frame_db <= high_db, high_db - low_db < LEVEL_DB

    @property
    def clearness(self) -> Array:
        """Of each point: near 0 at the floor, and near 1 well above it."""
        return 1 / (1 + (CLEAR / self._above) ** 2)

    def is_noise(self, posteriors: Array, weights: Array) -> Array:
        """Which classes fill the pauses, if those hold no speech or the class never rises far above them."""
        levels_db, mass = (posteriors @ np.stack([weights * self._levels_db, weights], axis=-1)).sum(axis=0).T
        fills = posteriors[..., self._pauses].mean(axis=(0, 2)) > STEADY_SHARE
        return fills & (self.is_measured | (levels_db < STEADY_DB * mass))
