"""Audio for arrays: the waveform with the least error that the bits allow, where Opus keeps what the ear hears."""

from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.methods.codecs.base import Codec
from wasn.methods.codecs.flac import Flac
from wasn.methods.codecs.mdct.frames import Grid, noise
from wasn.methods.codecs.mdct.rate_control import RateControl, affordable
from wasn.protocol.limits import MAX_MICROPHONES
from wasn.protocol.method import Device, Message, NodeHalf
from wasn.protocol.settings import setting

MOST_SAVED_S = 4  # of bytes


@dataclass(frozen=True)
class Mdct(Codec):
    """Lossy, and keeps the phase: for separating from few bits."""

    name = "mdct"

    kbps: float = setting(16, "kbit/s for all of a node's microphones", 0.5, 2000)
    frame_ms: int = setting(1000, "the sound in one frame, and so the delay", 8, 1000)
    microphones: int = setting(MAX_MICROPHONES, "the most that are sent", 1, MAX_MICROPHONES)

    def channels(self, microphones: int) -> int:
        return min(microphones, self.microphones)

    def node_half(self, device: Device) -> NodeHalf:
        return MdctEncoder(self, device)

    def encode(self, block: Array, rate: int) -> bytes:
        """One frame by itself, of no more than its share of the bits."""
        grid, bytes_per_s = Grid(rate, *block.shape), 125 * self.kbps
        return RateControl().coded(grid, grid.analysed(block), bytes_per_s, bytes_per_s * len(block) / rate)

    def decode(self, data: bytes, rate: int, samples: int, channels: int) -> Array:
        return Grid(rate, samples, channels).decoded(data)

    def noise(self, data: bytes) -> float:
        return noise(data)

    def for_reference(self) -> Codec:
        return Flac()


class MdctEncoder(NodeHalf):
    """At no moment has it sent more than its rate allows."""

    def __init__(self, codec: Mdct, device: Device) -> None:
        self._rate, self._bytes_per_s = round(device.rate), 125 * codec.kbps
        self._size = round(codec.frame_ms * self._rate / 1000)
        self._held = np.zeros((0, codec.channels(device.microphones)), np.float32)
        self._control, self._first, self._credit = RateControl(), 0, 0.0

    def hear(self, block: Array) -> list[Message]:
        self._held = np.concatenate([self._held, block[:, : self._held.shape[1]]])
        return [self._frame() for _ in range(len(self._held) // self._size)]

    def end(self) -> list[Message]:
        return [self._frame()] if len(self._held) else []

    def _frame(self) -> Message:
        block, self._held, first = self._held[: self._size], self._held[self._size :], self._first
        grid, self._first = Grid(self._rate, *block.shape), first + len(block)
        seconds, usual = len(block) / self._rate, self._bytes_per_s
        self._credit = min(self._credit + usual * seconds, MOST_SAVED_S * usual)
        data = self._control.coded(grid, grid.analysed(block), affordable(usual, self._credit, seconds), self._credit)
        self._credit -= len(data)
        return Message(data, first, len(block))
