"""The phases of `sparse-phase:feedback=true`: a thin comb in every frame, and a dense one in a few tiles.

A tile is one band of one frame. In a loud tile one talker stands above the noise and the others, so its phases agree
with those of the next tile in which that talker does. The best is a hiss, high up, where skew shows most.
The thin comb is low, and repeats often enough to lock on.
"""

from collections import deque

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import phasor, power
from wasn.methods import quantizers

FRAMES, BANDS = 4, 16
THIN_BITS, TILE_BITS = 2, 3  # a clear tile is worth finer phases
PLACE_CODES = 2  # of TILE_BITS each, which name a tile's frame and band
THIN_SHARE, THIN_BANDS = 0.17, 4  # of the bits; the lowest bands, in which it lies
TILE_SHAPE = 6  # about how many times as many bins a tile has as a block has tiles
WIDEST_TILE = 48  # bins; more would not fit a band at 8 kHz
CLEAR_SNR = 10  # times the noise floor
FLOOR_BLOCKS = 12  # whose quietest frame is the noise floor
FLOOR_RANGE = 1e-7  # below the mean power, there is only leakage


def comb(count: int, size: int) -> Array:
    """One bin in each of `count` bands, which narrow towards the top, where a bin says more about skew.

    The place within a band varies, because an even comb would repeat its correlation peak.
    """
    low, high = size // 64, size * 59 // 128
    edges = low + ((high - low) * (np.arange(count + 1) / count) ** 0.85).astype(int)
    return edges[:-1] + (np.arange(count) ** 2 * 618 % 1009) * np.diff(edges) // 1009


class Tiling:
    """How the bytes of a block's phases are spent, with frames of `size` samples."""

    def __init__(self, budget: int, size: int) -> None:
        thin = round(THIN_SHARE * budget)  # a bin of every frame is one byte
        codes = 8 * (budget - thin) // TILE_BITS
        width = min(codes // round((codes / TILE_SHAPE) ** 0.5) - PLACE_CODES, WIDEST_TILE)
        self._tiles = codes // (PLACE_CODES + width)
        self.bins = comb(BANDS * width, size).reshape(BANDS, width)
        span = max(THIN_BANDS * width, thin)
        self.thin = np.arange(thin) * span // thin  # which of all those bins

    def _count(self, frames: int) -> int:
        return self._tiles * frames // FRAMES

    def encode(self, spectra: Array, worth: Array) -> bytes:
        """From (frames, all bins), and what each tile is worth: (frames, bands)."""
        places = np.sort(np.argsort(-worth, axis=None, kind="stable")[: self._count(len(spectra))])
        values = spectra[:, self.bins.ravel()]
        phases = quantizers.phase_codes(values.reshape(-1, self.bins.shape[1])[places], TILE_BITS)
        tiles = quantizers.pack_bits(np.c_[*divmod(places, 2**TILE_BITS), phases], TILE_BITS)
        return quantizers.encode_phases(values[:, self.thin], THIN_BITS) + tiles

    def decode(self, data: bytes, frames: int) -> Array:
        """Unit phasors, and zero for those not sent: (frames, bins)."""
        count, width, thin = self._count(frames), self.bins.shape[1], len(self.thin)
        split, length = quantizers.packed_bytes(frames * thin, THIN_BITS), PLACE_CODES + width
        tiles = quantizers.unpack_bits(data[split:], TILE_BITS, count * length).reshape(count, length)
        places = tiles[:, 0] << TILE_BITS | tiles[:, 1]
        if (np.diff(places, append=frames * BANDS) <= 0).any():
            raise ValueError("the tiles are out of order, or outside the block")
        phasors = np.zeros((frames, self.bins.size), np.complex64)
        phasors[:, self.thin] = quantizers.decode_phases(data[:split], THIN_BITS, frames * thin).reshape(frames, thin)
        phasors.reshape(-1, width)[places] = phasor(tiles[:, PLACE_CODES:] * (2 * np.pi / 2**TILE_BITS))
        return phasors


class Clarity:
    """How far each tile of one microphone stands above its noise, from 0 to 1."""

    def __init__(self, bins: Array) -> None:
        self._bins, self._edges = bins, np.r_[bins[:, 0], bins[-1, -1] + 1]
        self._floors: deque[Array] = deque(maxlen=FLOOR_BLOCKS)

    def of(self, spectra: Array) -> Array:
        """The next (frames, all bins), as (frames, bands)."""
        energy = power(spectra)
        bands = np.add.reduceat(energy, self._edges, axis=1)[:, :-1] / np.diff(self._edges)
        self._floors.append(np.where(bands > 0, bands, np.inf).min(axis=0))
        floor = np.maximum(np.min(self._floors, axis=0), FLOOR_RANGE * bands.mean())
        own = energy[:, self._bins]
        return ((own / (own + CLEAR_SNR * floor[:, None])) ** 2).mean(axis=2)
