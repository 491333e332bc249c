"""One frame: a step, a bandwidth, and the coded coefficients. With no coefficient above it, the step stands alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.dsp.mdct import imdct, mdct
from wasn.methods.codecs.mdct import coefficients
from wasn.methods.codecs.mdct.coefficients import GROUP, LARGEST

CODES, CODES_PER_OCTAVE, UNIT_CODE = 256, 8, 184  # a step's code, and the code of a step of 1
HOP_S = 0.04
# Among small values a zero saves many bits, and is worth its larger error. So rounding goes by their mean size.
LEAST_ROUNDING, ROUNDING_SLOPE, MOST_ROUNDING = 0.2, 0.25, 0.48
ERROR = 1 / 8  # the power of the error, in squared steps: a twelfth, and more where values become zero


def step_of(code: int) -> float:
    return float(2 ** ((code - UNIT_CODE) / CODES_PER_OCTAVE))


def code_of(step: float) -> int:
    """The first code whose step is no smaller."""
    return min(max(math.ceil(UNIT_CODE + CODES_PER_OCTAVE * math.log2(step + 1e-30)), 0), CODES - 1)


def noise(data: bytes) -> float:
    """An empty frame says nothing at all."""
    return ERROR * step_of(data[0]) ** 2 if data else math.inf


@dataclass(frozen=True)
class Grid:
    """How a frame is cut up. Coefficients are (hops * channels, bins), with each hop's channels together."""

    rate: int
    samples: int
    channels: int

    @cached_property
    def hops(self) -> int:
        return max(1, round(self.samples / (HOP_S * self.rate)))

    @cached_property
    def bins(self) -> int:
        return GROUP * -(-self.samples // (GROUP * self.hops))

    @cached_property
    def frequencies_hz(self) -> Array:
        return (np.arange(self.bins, dtype=np.float32) + 0.5) * (self.rate / 2 / self.bins)

    def width(self, top: int) -> int:
        """The bins that a frame with this bandwidth byte holds."""
        return GROUP * -(-self.bins * (top + 1) // (256 * GROUP))

    def analysed(self, block: Array) -> Array:
        padded = excerpt(block, 0, self.hops * self.bins)
        return np.stack([mdct(channel, self.bins) for channel in padded.T], axis=1).reshape(-1, self.bins)

    def coded(self, values: Array, code: int) -> bytes:
        sizes = np.abs(values).reshape(-1, GROUP) / step_of(code)
        sizes += np.minimum(LEAST_ROUNDING + ROUNDING_SLOPE * sizes.mean(axis=1, keepdims=True), MOST_ROUNDING)
        whole = np.copysign(np.minimum(sizes, LARGEST).reshape(values.shape), values).astype(np.int32)
        if not len(used := np.flatnonzero(whole.any(axis=0))):
            return bytes([code])
        top = 256 * used[-1] // self.bins
        top += self.width(top) <= used[-1]
        return bytes([code, top]) + coefficients.pack(whole[:, : self.width(top)])

    def decoded(self, data: bytes) -> Array:
        if len(data) < 2:
            return np.zeros((self.samples, self.channels), np.float32)
        values, width = np.zeros((self.hops * self.channels, self.bins), np.float32), self.width(data[1])
        values[:, :width] = step_of(data[0]) * coefficients.unpack(data[2:], len(values), width)
        channels = [imdct(values[channel :: self.channels]) for channel in range(self.channels)]
        return np.stack(channels, axis=1)[: self.samples]
