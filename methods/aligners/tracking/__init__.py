"""`sparse-phase` and `waveform`: one tracker, fed with a comb of phases or with the audio."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import ClassVar

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import log_energy
from wasn.dsp.stft import spectra_at
from wasn.methods import quantizers
from wasn.methods.aligners.base import Pair, Placement, Tracker
from wasn.methods.aligners.tracking.steering import Steering, TileChooser
from wasn.methods.aligners.tracking.tiles import Tiling, comb
from wasn.methods.take import Take
from wasn.protocol.method import CenterHalf, Device, Message, NodeHalf, feature_rate
from wasn.protocol.settings import setting

_comb, _tiling = cache(comb), cache(Tiling)


class Tracking(Tracker):
    """The estimator is imported late: it brings SciPy, which a node does not need."""

    def load(self) -> None:
        import_module(f"{__package__}.estimation")

    def estimate(self, pair: Pair) -> Placement:
        from wasn.methods.aligners.tracking.estimation import estimate

        return estimate(self, pair)


@dataclass(frozen=True)
class SparsePhase(Tracking):
    """Offset, skew and drops from 2-bit phases of a comb of bins, plus log-energy."""

    name = "sparse-phase"
    FRAME_S: ClassVar = 0.256
    FRAMES_PER_BLOCK: ClassVar = 4
    BITS: ClassVar = 2

    bps: float = setting(1000, "payload budget in bit/s", 100, 6000)
    # Off is None, which is not spelt, so that nodes that know no feedback can still read their welcome.
    feedback: bool | None = setting(None, "spend the phases where both the node and the reference hear clearly")

    def __post_init__(self) -> None:
        object.__setattr__(self, "feedback", self.feedback or None)

    def frame_size(self, rate: int) -> int:
        return round(self.FRAME_S * rate)

    def energy_window(self, rate: int) -> int:
        return self.frame_size(rate) // (8 if self.bps >= 200 else 4)

    def block_size(self, rate: int) -> int:
        return self.FRAMES_PER_BLOCK * self.frame_size(rate)

    def _phase_bytes(self, rate: int) -> int:
        block = self.block_size(rate)
        energy = quantizers.level_bytes(block // self.energy_window(rate), self.BITS)
        spare = 2 if self.feedback else 1  # one pays for the padding of the last block, and one for the feedback
        return int(self.bps * block / rate / 8) - energy - spare

    def tiling(self, rate: int) -> Tiling:
        return _tiling(self._phase_bytes(rate), self.frame_size(rate))

    def bins(self, rate: int) -> Array:
        if self.feedback:
            return self.tiling(rate).bins.ravel()
        return _comb(self._phase_bytes(rate), self.frame_size(rate))

    def node_half(self, device: Device) -> NodeHalf:
        return TileChooser(self, device) if self.feedback and device.number else super().node_half(device)

    def center_half(self) -> CenterHalf:
        return Steering(self) if self.feedback else CenterHalf()

    def spectra(self, samples: Array, rate: int) -> Array:
        """Of the whole frames: (frames, all bins)."""
        size = self.frame_size(rate)
        return spectra_at(samples, slice(None, None, size), size) if len(samples) >= size else np.zeros((0, size))

    def encode_levels(self, samples: Array, rate: int) -> bytes:
        window = self.energy_window(rate)
        return quantizers.encode_levels(log_energy(samples, window=window, hop=window), self.BITS)

    def encode(self, samples: Array, rate: int) -> bytes:
        phases = quantizers.encode_phases(self.spectra(samples, rate)[:, self.bins(rate)], self.BITS)
        return self.encode_levels(samples, rate) + phases

    def decode(self, block: Message, rate: int) -> tuple[Array, Array]:
        """Levels in dB, and unit phasors (frames, bins), which are zero if not sent."""
        levels, frames = block.samples // self.energy_window(rate), block.samples // self.frame_size(rate)
        split, bins = quantizers.level_bytes(levels, self.BITS), len(self.bins(rate))
        levels_db, phases = quantizers.decode_levels(block.data[:split], self.BITS, levels), block.data[split:]
        if self.feedback:
            return levels_db, self.tiling(rate).decode(phases, frames)
        return levels_db, quantizers.decode_phases(phases, self.BITS, frames * bins).reshape(frames, bins)

    def fallback(self) -> "Waveform":
        return Waveform()

    def levels(self, take: Take) -> tuple[Array, Array]:
        rate = feature_rate(take.rate)
        window, node_s, levels_db = self.energy_window(rate), [np.zeros(0)], [np.zeros(0)]
        for block in take.features(self, rate):
            levels_db.append(self.decode(block, rate)[0])
            node_s.append((block.first + window * (np.arange(len(levels_db[-1])) + 0.5)) / rate)
        return np.concatenate(node_s), np.concatenate(levels_db)


class Waveform(Tracking):
    """Offset, skew and drops from the audio channel: the most exact method."""

    name = "waveform"
