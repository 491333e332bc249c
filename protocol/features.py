"""From a stream of samples to an aligner's feature blocks. Nodes do this, and so does a replay."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.protocol.aligners import Aligner, Block, feature_rate
from wasn.protocol.errors import WasnError

DEAD_POWER_RATIO = 100


class Listener:
    """One microphone of a node at the feature rate: the first, until another is far louder."""

    def __init__(self, rate: float, new_rate: int) -> None:
        self._channel = 0
        self._resampler = soxr.ResampleStream(rate, new_rate, 1) if rate != new_rate else None

    def hear(self, block: Array, *, last: bool = False) -> Array:
        if block.shape[1] > 1 and len(block):
            power = np.ascontiguousarray(block[::7].T).var(axis=1)
            if power.max() > DEAD_POWER_RATIO * power[self._channel]:
                self._channel = int(power.argmax())
        samples = np.ascontiguousarray(block[:, self._channel])
        return self._resampler.resample_chunk(samples, last=last) if self._resampler else samples

    def rest(self) -> Array:
        """What the resampler still holds when the sound has ended."""
        return self.hear(np.zeros((0, self._channel + 1), np.float32), last=True)


class FeatureEncoder:
    def __init__(self, method: Aligner, rate: float, at_rate: int | None = None) -> None:
        self._method, self._rate = method, at_rate or feature_rate(rate)
        self._listener = Listener(rate, self._rate)
        self._held = np.zeros(0, np.float32)
        self._first = 0

    def push(self, block: Array, *, last: bool = False) -> list[Block]:
        size, lookahead = self._method.block_size(self._rate), self._method.lookahead(self._rate)
        held = np.concatenate([self._held, self._listener.hear(block, last=last)])
        if last and len(held):
            held = np.pad(held, (0, lookahead), "reflect")
        blocks = []
        while len(held) >= (1 if last else size) + lookahead:
            samples = held[: size + lookahead]
            data = self._method.encode(samples, self._rate)
            if not isinstance(data, bytes | bytearray | memoryview):
                raise WasnError(f"the encode of {self._method.name} returned {type(data).__name__}, not bytes")
            blocks.append(Block(self._first, len(samples) - lookahead, bytes(data)))
            held, self._first = held[size:], self._first + size
        self._held = held
        return blocks

    def all(self, blocks: Iterable[Array]) -> Iterator[Block]:
        block = np.zeros((0, 1), np.float32)
        for block in blocks:
            yield from self.push(block)
        yield from self.push(block[:0], last=True)
