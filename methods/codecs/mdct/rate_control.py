"""Chooses each frame's step. One step for all frames gives the least error, so it changes as little as it can."""

import numpy as np

from wasn.dsp import Array
from wasn.methods.codecs.mdct.coefficients import LARGEST
from wasn.methods.codecs.mdct.frames import CODES, CODES_PER_OCTAVE, UNIT_CODE, Grid, code_of

MEMORY_S = 8  # of the sound by which the usual cost of a step is judged
SPENDING_S = 2  # over which saved bytes are spent
RESERVE_S = 0.5  # of bytes, that are kept for a loud frame
LEAST_SHARE = 0.25  # of the usual rate, however much has been overspent
# The bytes that a coefficient costs, by how many codes it lies above the step.
BYTES = np.log2(1 + (4.5 * 2 ** (np.arange(1 - CODES, CODES) / CODES_PER_OCTAVE)) ** 3) / 19


def costs(values: Array) -> Array:
    """Roughly the bytes of these coefficients at each step."""
    codes = UNIT_CODE + 0.5 + CODES_PER_OCTAVE * np.log2(np.abs(values) + np.float32(1e-20))
    counts = np.bincount(np.minimum(codes[codes > 0], CODES - 1).astype(np.intp), minlength=CODES)
    return np.correlate(BYTES, counts, "valid")[::-1]


def finest(costs: Array, size: float) -> int:
    """The first code that costs no more than this."""
    return min(int(np.searchsorted(-costs, -size)), CODES - 1)


def affordable(bytes_per_s: float, credit: float, waiting_s: float) -> float:
    """The rate to aim at, with `credit` bytes earned and not spent, and so much sound not yet coded."""
    saved = credit - bytes_per_s * (waiting_s + RESERVE_S)
    return max(bytes_per_s + saved / (SPENDING_S + waiting_s), LEAST_SHARE * bytes_per_s)


class RateControl:
    def __init__(self) -> None:
        self._costs, self._seconds = np.zeros(CODES), 0.0  # of the recent frames
        self._bias = 1.0  # real bytes over predicted ones

    def coded(self, grid: Grid, values: Array, bytes_per_s: float, most: float) -> bytes:
        """A frame of at most so many bytes, at the step at which recent sound would have had this rate."""
        seconds, own = grid.samples / grid.rate, costs(values)
        fade = np.exp(-seconds / MEMORY_S)
        self._costs, self._seconds = fade * self._costs + own, fade * self._seconds + seconds
        code = finest(self._bias * self._costs / self._seconds, bytes_per_s)
        code = max(code, code_of(float(np.abs(values).max()) / LARGEST))
        while most >= 1 and values.any() and code < CODES:
            code = max(code, finest(self._bias * own, most))
            data = grid.coded(values, code)
            if len(data) > 1:
                self._bias = float(np.clip(len(data) / own[code], 0.5, 4))
            if len(data) <= most:
                return data
            code += 1
        return b""
