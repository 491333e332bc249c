"""Entropy coding with asymmetric numeral systems (rANS: Duda 2013), as docs/protocol.md describes it.

It is wasn's own because spools must decode in every later release, and on nodes written in other languages.
"""

from functools import cached_property

import numpy as np

from wasn.dsp import Array

PRECISION = 15
TOTAL = 1 << PRECISION
LOWEST = 1 << 22  # of the state, which then stays within one digit of a Python integer


class Model:
    """For each context, the share of TOTAL that each of up to 256 symbols has."""

    def __init__(self, weights: Array) -> None:
        """`weights` is (contexts, symbols). Those above 0 get at least 1, and the likeliest what rounding leaves."""
        whole = np.ceil(weights * 2.0**40).astype(np.int64)  # so that the sums are the same on every machine
        self.shares = (whole > 0) + whole * float(TOTAL - whole.shape[1]) // whole.sum(axis=1, keepdims=True)
        self.shares = self.shares.astype(np.int32)
        self.shares[np.arange(len(whole)), whole.argmax(axis=1)] += TOTAL - self.shares.sum(axis=1)
        self.starts = np.cumsum(self.shares, axis=1, dtype=np.int32) - self.shares

    @cached_property
    def bits(self) -> Array:
        """What each symbol costs: (contexts, symbols)."""
        return PRECISION - np.log2(np.maximum(self.shares, 1), dtype=np.float32)

    @cached_property
    def tables(self) -> list[tuple[bytes, list[int], list[int]]]:
        """For each context: the symbol of each slot, and each symbol's share and start."""
        symbols = np.arange(self.shares.shape[1], dtype=np.uint8)
        rows = zip(self.shares, self.starts, strict=True)
        return [(symbols.repeat(shares).tobytes(), shares.tolist(), starts.tolist()) for shares, starts in rows]


def encode(model: Model, contexts: Array, symbols: Array) -> bytes:
    """Both are flat, and in the order in which they will be read."""
    places = (contexts.astype(np.intp) * model.shares.shape[1] + symbols)[::-1]
    state, out = 0, bytearray()
    for share, start in zip(model.shares.take(places).tolist(), model.starts.take(places).tolist(), strict=True):
        while state >= share << PRECISION:  # 256 times LOWEST, over TOTAL
            out.append(state & 255)
            state >>= 8
        state += state // share * (TOTAL - share) + start
    return state.to_bytes((state.bit_length() + 7) // 8) + out[::-1]


class Decoder:
    """Reads symbols in runs, so that the contexts of one run can depend on those before."""

    def __init__(self, model: Model, data: bytes) -> None:
        self._tables, self._bytes, self._state = model.tables, list(data[::-1]), 0

    def read(self, contexts: Array) -> Array:
        state, left, symbols = self._state, self._bytes, bytearray()
        for slots, shares, starts in map(self._tables.__getitem__, contexts.tolist()):
            while state < LOWEST and left:
                state = state << 8 | left.pop()
            symbols.append(symbol := slots[slot := state & (TOTAL - 1)])
            state = shares[symbol] * (state >> PRECISION) + slot - starts[symbol]
        self._state = state
        return np.frombuffer(symbols, np.uint8)

    def finish(self) -> None:
        """Raises ValueError unless the data held exactly what was read."""
        if self._state or self._bytes:
            raise ValueError("the coded symbols do not end where they should")
