"""The thesis's microphone models, and a voice in the same terms."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wasn.dsp import Array

SPEED_OF_SOUND_M_PER_S = 343.0


@dataclass(frozen=True)
class Pattern:
    """s, R and G of eq. 2.78 at a few frequencies; gains in between are interpolated."""

    frequency_hz: tuple[float, ...]
    shape: tuple[float, ...]
    range_db: tuple[float, ...]
    gain_db: tuple[float, ...]

    def gains(self, cosine: Array) -> Array:
        """Amplitude by the cosine of the angle off axis: (table rows, angles). G is the level on axis."""
        shape, range_db, gain_db = np.array([self.shape, self.range_db, self.gain_db])[:, :, None]
        return 10 ** ((range_db * (np.abs(shape * cosine + 1 - shape) - 1) + gain_db) / 20)  # eq. 2.78

    def blend(self, frequency_hz: Array) -> Array:
        """The share of each table row at these frequencies: (frequencies, table rows)."""
        return blend(self.frequency_hz, frequency_hz)


def blend(rows_hz: Array | tuple[float, ...], frequency_hz: Array) -> Array:
    """The weights that interpolate between rows: (frequencies, rows)."""
    return np.stack([np.interp(frequency_hz, rows_hz, row) for row in np.eye(len(rows_hz))], axis=1)


PatternName = Literal["omni", "c10", "c20", "mems"]

VoiceName = Literal["omni", "voice"]

PATTERNS: dict[PatternName, Pattern] = {
    "omni": Pattern((0,), (0,), (0,), (0,)),
    "c10": Pattern((0,), (0.5,), (10,), (0,)),
    "c20": Pattern((0,), (0.5,), (20,), (0,)),
    # An approximation: the thesis's curves are a picture, and its text says only "hypercardioid at 2 kHz".
    "mems": Pattern((250, 1000, 2000, 4000), (0.25, 0.5, 0.7, 0.65), (4, 8, 14, 18), (-2, 0, 1, 2)),
}
VOICES: dict[VoiceName, Pattern] = {
    "omni": PATTERNS["omni"],
    # An approximation of a head's shadow, which deepens with frequency: R is the loss straight behind.
    "voice": Pattern((125, 500, 2000, 8000), (0.5, 0.5, 0.5, 0.5), (2, 5, 12, 22), (0, 0, 0, 0)),
}
