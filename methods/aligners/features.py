"""The node half of an aligner that only has `encode`: one microphone, at the feature rate, block by block."""

from typing import TYPE_CHECKING

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.protocol.method import Device, Message, NodeHalf

if TYPE_CHECKING:
    from wasn.methods.aligners.base import Aligner

DEAD_POWER_RATIO = 100
JUDGED_S = 0.25  # the least sound by which one microphone is called louder than another


class Listener:
    """One microphone of a node at the feature rate: the first, until another is far louder."""

    def __init__(self, rate: float, new_rate: int) -> None:
        self._channel, self._rate = 0, rate
        self._energy, self._samples = np.zeros(1), 0
        self._resampler = soxr.ResampleStream(rate, new_rate, 1) if rate != new_rate else None

    def hear(self, block: Array, *, last: bool = False) -> Array:
        if block.shape[1] > 1 and len(block):
            self._energy = self._energy + len(block) * np.ascontiguousarray(block[::7].T).var(axis=1)
            self._samples += len(block)
            if self._samples >= JUDGED_S * self._rate:
                if self._energy.max() > DEAD_POWER_RATIO * self._energy[self._channel]:
                    self._channel = int(self._energy.argmax())
                self._energy, self._samples = np.zeros(1), 0
        samples = np.ascontiguousarray(block[:, self._channel])
        return self._resampler.resample_chunk(samples, last=last) if self._resampler else samples

    def rest(self) -> Array:
        """What the resampler still holds when the sound has ended."""
        return self.hear(np.zeros((0, self._channel + 1), np.float32), last=True)


class FeatureEncoder(NodeHalf):
    def __init__(self, aligner: "Aligner", device: Device) -> None:
        self._aligner, self._rate = aligner, device.feature_rate
        self._size, self._lookahead = aligner.block_size(self._rate), aligner.lookahead(self._rate)
        self._listener = Listener(device.rate, self._rate)
        self._held = np.zeros(0, np.float32)
        self._first = 0

    def hear(self, block: Array) -> list[Message]:
        self._held = np.concatenate([self._held, self._listener.hear(block)])
        return self._frames(least=self._size)

    def end(self) -> list[Message]:
        held = np.concatenate([self._held, self._listener.rest()])
        self._held = np.pad(held, (0, self._lookahead), "reflect") if len(held) else held
        return self._frames(least=1)

    def _frames(self, least: int) -> list[Message]:
        frames = []
        while len(self._held) >= least + self._lookahead:
            samples = self._held[: self._size + self._lookahead]
            frames.append(Message(self._encode(samples), self._first, len(samples) - self._lookahead))
            self._held, self._first = self._held[self._size :], self._first + self._size
        return frames

    def _encode(self, samples: Array) -> bytes:
        return self._aligner.encode(samples, self._rate)
