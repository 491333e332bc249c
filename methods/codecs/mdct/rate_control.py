"""Chooses each frame's step. One step for all frames gives the least error, so it changes as little as it can."""

import numpy as np

from wasn.dsp import Array
from wasn.methods.codecs.mdct.coefficients import LARGEST
from wasn.methods.codecs.mdct.frames import CODES, CODES_PER_OCTAVE, UNIT_CODE, Grid

MEMORY_S = 8  # of the sound by which the usual cost of a step is judged
SPENDING_S = 3  # over which saved bytes are spent
RESERVE_S = 0.5  # of bytes, that are kept for a loud frame
HEADROOM_CODES = int(CODES_PER_OCTAVE * np.log2(LARGEST))
# The bytes that a coefficient costs, by how many codes it lies above the step.
BYTES = np.log2(1 + (1.9 * 2 ** (np.arange(1 - CODES, CODES) / CODES_PER_OCTAVE)) ** 3) / 24


def costs(values: Array) -> Array:
    """Roughly the bytes of these coefficients at each step."""
    codes = UNIT_CODE + 0.5 + CODES_PER_OCTAVE * np.log2(np.abs(values) + np.float32(1e-20))
    counts = np.bincount(np.minimum(codes[codes > 0], CODES - 1).astype(np.intp), minlength=CODES)
    return np.correlate(BYTES, counts, "valid")[::-1]


def finest(costs: Array, size: float) -> int:
    """The first code that costs no more than this."""
    return min(int(np.searchsorted(-costs, -size)), CODES - 1)


class RateControl:
    def __init__(self) -> None:
        self._costs, self._seconds = np.zeros(CODES), 0.0  # of the recent frames
        self._bias = 1.0  # real bytes over predicted ones

    def coded(self, grid: Grid, values: Array, bytes_per_s: float, credit: float, most: float = np.inf) -> bytes:
        """A frame of at most `credit` bytes, which are what has been earned and not spent, and at most `most`."""
        seconds, own = grid.samples / grid.rate, costs(values)
        fade = np.exp(-seconds / MEMORY_S)
        self._costs, self._seconds = fade * self._costs + own, fade * self._seconds + seconds
        saved = credit - bytes_per_s * (seconds + RESERVE_S)
        code = finest(self._bias * self._costs / self._seconds, bytes_per_s + saved / SPENDING_S)
        return self.fitted(grid, values, own, min(credit, most), code)

    def fitted(self, grid: Grid, values: Array, own: Array, size: float, code: int = 0) -> bytes:
        """The frame at this code, or at the first after it that fits the size."""
        peak = float(np.abs(values).max()) + 1e-20
        code = max(code, min(int(UNIT_CODE + 1 + CODES_PER_OCTAVE * np.log2(peak)) - HEADROOM_CODES, CODES - 1))
        while size > 0 and code < CODES:
            code = max(code, finest(self._bias * own, size))
            data = grid.coded(values, code)
            if data:
                self._bias = float(np.clip(len(data) / own[code], 0.5, 4))
            if len(data) <= size:
                return data
            code += 1
        return b""
