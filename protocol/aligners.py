"""Alignment methods: their settings and the format of their feature frames.

`node.senders` calls `encode`; the module of `fusion_center.aligners` that `part` names estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import Delay, Trace, find_delay
from wasn.dsp.framing import log_energy
from wasn.dsp.stft import hann, overlap_add, spectra_at
from wasn.protocol import quantizers
from wasn.protocol.settings import Registry, Settings, setting
from wasn.protocol.tape import Tape

ALIGNERS: Registry["Aligner"] = Registry("alignment method")


class Block(NamedTuple):
    """The features of samples `first` to `first + samples`, counted at the feature rate."""

    first: int
    samples: int
    data: bytes


def feature_rate(rate: float) -> int:
    return 16000 if rate >= 16000 else 8000


@dataclass(frozen=True)
class Aligner(Settings):
    part: ClassVar[str] = ""
    needs: ClassVar[Literal["nothing", "truth", "features", "audio"]] = "features"

    def __init_subclass__(cls) -> None:
        ALIGNERS.add(cls)

    @property
    def at_node(self) -> bool:
        """Whether nodes keep their features and receive the reference's."""
        return False

    def block_size(self, rate: int) -> int:
        """The samples that one frame covers."""
        return rate

    def lookahead(self, rate: int) -> int:
        """The samples past its block that `encode` needs as well."""
        return 0

    def encode(self, samples: Array, rate: int) -> bytes:
        """The node's half: one block of one microphone to bytes."""
        raise NotImplementedError

    def decode(self, block: Block, rate: int) -> object:
        """Raises ValueError if `encode` cannot have made these bytes."""
        return block.data


@dataclass(frozen=True)
class SparsePhase(Aligner):
    """Offset, skew and drops from 2-bit phases of a comb of bins, plus log-energy."""

    name = "sparse-phase"
    part = "tracking"
    FRAME_S: ClassVar = 0.256
    FRAMES_PER_BLOCK: ClassVar = 4
    BITS: ClassVar = 2

    bps: float = setting(1000, "payload budget in bit/s", 100, 6000)

    def frame_size(self, rate: int) -> int:
        return round(self.FRAME_S * rate)

    def energy_window(self, rate: int) -> int:
        return self.frame_size(rate) // (8 if self.bps >= 200 else 4)

    def block_size(self, rate: int) -> int:
        return self.FRAMES_PER_BLOCK * self.frame_size(rate)

    def bins(self, rate: int) -> Array:
        block = self.block_size(rate)
        energy = quantizers.level_bytes(block // self.energy_window(rate), self.BITS)
        spare = 1  # pays for the padding of the last block
        return _comb(int(self.bps * block / rate / 8) - energy - spare, self.frame_size(rate))

    def encode(self, samples: Array, rate: int) -> bytes:
        size, window = self.frame_size(rate), self.energy_window(rate)
        data = quantizers.encode_levels(log_energy(samples, window=window, hop=window), self.BITS)
        if len(samples) < size:
            return data
        spectra = spectra_at(samples, slice(None, None, size), size)
        return data + quantizers.encode_phases(spectra[:, self.bins(rate)], self.BITS)

    def decode(self, block: Block, rate: int) -> tuple[Array, Array]:
        """Levels in dB, and unit phasors (frames, bins)."""
        levels, frames = block.samples // self.energy_window(rate), block.samples // self.frame_size(rate)
        split, bins = quantizers.level_bytes(levels, self.BITS), len(self.bins(rate))
        return (
            quantizers.decode_levels(block.data[:split], self.BITS, levels),
            quantizers.decode_phases(block.data[split:], self.BITS, frames * bins).reshape(frames, bins),
        )


@cache
def _comb(count: int, size: int) -> Array:
    """One bin in each of `count` bands, which narrow towards the top, where a bin says more about skew.

    The place within a band varies, because an even comb would repeat its correlation peak.
    """
    low, high = size // 64, size * 59 // 128
    edges = low + ((high - low) * (np.arange(count + 1) / count) ** 0.85).astype(int)
    return edges[:-1] + (np.arange(count) ** 2 * 618 % 1009) * np.diff(edges) // 1009


@dataclass(frozen=True)
class Waveform(Aligner):
    """Offset, skew and drops from the audio channel: the most exact method."""

    name = "waveform"
    part = "tracking"
    needs = "audio"


@dataclass(frozen=True)
class FeatureCorrelation(Aligner):
    """The thesis's low-rate methods: either end can turn the frames into a trace and correlate it."""

    part = "feature_correlation"

    bits: int = setting(2, "bits per value", 1, 16)
    place: Literal["center", "node"] = setting("center", "who correlates; nodes get the reference's features")

    @property
    def at_node(self) -> bool:
        return self.place == "node"

    def trace(self, blocks: Sequence[Block], rate: int) -> Trace:
        raise NotImplementedError

    def delay(self, reference: Trace, node: Trace, max_offset_s: float | None) -> Delay | None:
        return find_delay(reference, node, max_offset_s=max_offset_s)


@dataclass(frozen=True)
class GccPhat(FeatureCorrelation):
    """Offset from the P highest GCC-PHAT peaks of quantized low-band phases (thesis 4.5)."""

    name = "gcc-phat"
    OVERSAMPLING: ClassVar = 2
    PEAK_WIDTH_S: ClassVar = 0.002  # takes in the echo from a wall right behind the microphone

    decimation: int = setting(8, "send the lowest 1/D of the band", 1, 64)
    peaks: int = setting(2, "peaks to average", 1, 16)
    frame_ms: float = setting(168, "STFT frame length", 32, 2048)

    def lookahead(self, rate: int) -> int:
        return round(self.frame_ms * rate / 2000)  # one hop

    def block_size(self, rate: int) -> int:
        return self.lookahead(rate) * max(1, round(rate / self.lookahead(rate)))

    def encode(self, samples: Array, rate: int) -> bytes:
        hop = self.lookahead(rate)
        if len(samples) < 2 * hop:
            return b""
        spectra = spectra_at(samples, slice(None, None, hop), 2 * hop)
        return quantizers.encode_phases(spectra[:, 1 : 1 + hop // self.decimation], self.bits)

    def decode(self, block: Block, rate: int) -> Array:
        frames, bins = block.samples // self.lookahead(rate), self.lookahead(rate) // self.decimation
        return quantizers.decode_phases(block.data, self.bits, frames * bins).reshape(frames, bins)

    def trace(self, blocks: Sequence[Block], rate: int) -> Trace:
        """The signal that has these phases and a flat spectrum.

        Correlating two of them is eq. 2.71 summed over all frame lags, so offsets may exceed the frame.
        """
        hop = self.lookahead(rate)
        step, tape = hop // self.decimation * self.OVERSAMPLING, Tape()
        for block in blocks:
            frames = np.fft.irfft(np.pad(self.decode(block, rate), ((0, 0), (1, 0))), 2 * step, norm="ortho")
            whitened, start = overlap_add(frames * hann(2 * step), step), block.first // hop * step
            tape.write(start, whitened + tape.read(start, start + len(whitened)))
        return Trace(tape.read, len(tape), rate * step / hop)

    def delay(self, reference: Trace, node: Trace, max_offset_s: float | None) -> Delay | None:
        # Offsets within half a frame need no other frame lags. That is eq. 2.71 itself, which plays down late echoes.
        frame_s = self.frame_ms / 1000
        taper_s = frame_s if (max_offset_s or np.inf) < 0.55 * frame_s else np.inf
        width = max(self.OVERSAMPLING, round(self.PEAK_WIDTH_S * node.rate))
        return find_delay(
            reference, node, peaks=self.peaks, peak_width=width, max_offset_s=max_offset_s, taper_s=taper_s
        )


@dataclass(frozen=True)
class Stle(FeatureCorrelation):
    """Offset from decimated, quantized short-term log-energy (thesis 4.6.2)."""

    name = "stle"

    window: int = setting(256, "samples per energy window, at the feature rate", 8, 4096)

    @property
    def hop(self) -> int:
        return self.window

    def block_size(self, rate: int) -> int:
        return 8 * self.window * -(-rate // (8 * self.window))

    def lookahead(self, rate: int) -> int:
        return self.window - self.hop

    def encode(self, samples: Array, rate: int) -> bytes:
        return quantizers.encode_levels(log_energy(samples, window=self.window, hop=self.hop), self.bits)

    def decode(self, block: Block, rate: int) -> Array:
        return quantizers.decode_levels(block.data, self.bits, block.samples // self.hop)

    def trace(self, blocks: Sequence[Block], rate: int) -> Trace:
        total = sum(float(self.decode(block, rate).sum()) for block in blocks)
        mean_db, tape = total / max(1, sum(block.samples // self.hop for block in blocks)), Tape()
        for block in blocks:
            tape.write(block.first // self.hop, self.decode(block, rate) - mean_db)
        return Trace(tape.read, len(tape), rate / self.hop)


@dataclass(frozen=True)
class FullStle(Stle):
    """Offset from the log-energy at every sample (thesis 4.6.1)."""

    name = "full-stle"

    bits: int = setting(8, "bits per value", 1, 16)

    @property
    def hop(self) -> int:
        return 1


@dataclass(frozen=True)
class DelayEstimator(Aligner):
    """The classical estimators of thesis 2.4.3, which need the audio."""

    part = "delay_estimators"
    needs = "audio"

    peaks: int = setting(1, "peaks to average", 1, 16)


class Cc(DelayEstimator):
    """Offset from the plain cross-correlation of the audio."""

    name = "cc"


class Phat(DelayEstimator):
    """Offset from the phase transform of the audio's cross-spectrum."""

    name = "phat"


@dataclass(frozen=True)
class PhatBeta(DelayEstimator):
    """Offset from a partly whitened cross-spectrum."""

    name = "phat-beta"

    beta: float = setting(0.7, "0 is cc, 1 is phat", 0, 1)


class MaximumLikelihood(DelayEstimator):
    """Offset from a cross-spectrum weighted by coherence."""

    name = "ml"


class Roth(DelayEstimator):
    """Offset from a cross-spectrum divided by the reference's power."""

    name = "roth"


class Scot(DelayEstimator):
    """Offset from the smoothed coherence transform."""

    name = "scot"


class Asdf(DelayEstimator):
    """Offset from the least average square difference."""

    name = "asdf"


class Unaligned(Aligner):
    """Takes every offset as 0."""

    name = "none"
    part = "unaligned"
    needs = "nothing"


class TrueClock(Aligner):
    """Simulation only: the true clocks, without propagation delays."""

    name = "clock"
    needs = "truth"


class Oracle(Aligner):
    """Simulation only: the true clocks and the mean propagation delay (thesis eq. 4.10)."""

    name = "oracle"
    needs = "truth"
