"""The messages between the center and one node, each coded given the ones before (docs/protocol.md).

Every `unpack` raises ValueError for bytes that are no such message.
"""

import zlib

import numpy as np

from wasn.dsp import Array
from wasn.methods.entropy import Decoder, Model, encode

RANGE_NATS = 9  # that the codes span, if they have many bits
CONTEXT_BITS = 2  # of a point's last code


class Link:
    """What both ends remember of a block. They stay alike as long as each message that one packs, the other unpacks."""

    def __init__(self, bins: int, talkers: int, frames: int, bits: int) -> None:
        self._talkers, self._bits, self._levels = talkers, bits, 2**bits
        self._step_nats = np.float32(RANGE_NATS * bits / (bits + 1) / (self._levels - 1))
        self._labels = np.zeros((bins, frames), np.uint8)  # the latest, either way
        self._codes = np.zeros((talkers, bins, frames), np.uint8)  # steps below the likeliest talker

    def pack_own_labels(self, labels: Array) -> bytes:
        """A node's opening message, each bin given the one below."""
        self._labels, size = labels, self._talkers + 1
        return _pack(np.pad(labels[:-1], ((1, 0), (0, 0))), labels, (size, size))

    def unpack_own_labels(self, data: bytes) -> Array:
        decoder, rows = _decoder(data, (self._talkers + 1,) * 2), [np.zeros_like(self._labels[0])]
        for _ in self._labels:
            rows.append(decoder.read(rows[-1]))
        decoder.finish()
        self._labels = np.array(rows[1:])
        return self._labels

    def pack_labels(self, labels: Array) -> bytes:
        """The fused labels, given the last ones and what the node said of them."""
        contexts, self._labels = self._label_contexts(), labels
        return _pack(contexts, labels, self._label_table)

    def unpack_labels(self, data: bytes) -> Array:
        decoder = _decoder(data, self._label_table)
        labels = decoder.read(self._label_contexts().ravel())
        decoder.finish()
        self._labels = labels.reshape(self._labels.shape)
        return self._labels

    def pack_likelihoods(self, log_likelihoods: Array) -> bytes:
        """From (bins, talkers, frames). A code stays until it is a whole step off, since changes cost the bits."""
        below = (log_likelihoods.max(axis=1, keepdims=True) - log_likelihoods).swapaxes(0, 1)
        steps = np.minimum(below / self._step_nats, self._levels - 1)
        stays = (np.abs(steps - self._codes) < 1) & self._codes.any()
        codes = np.where(stays, self._codes, np.rint(steps)).astype(np.uint8)
        contexts = np.array([self._code_contexts(codes[:talker]) for talker in range(self._talkers)])
        changes, self._codes = (codes - self._codes) & (self._levels - 1), codes
        return _pack(contexts, changes, self._code_table)

    def unpack_likelihoods(self, data: bytes) -> Array:
        decoder, codes = _decoder(data, self._code_table), self._codes.copy()
        for talker in range(self._talkers):
            changes = decoder.read(self._code_contexts(codes[:talker]).ravel())
            codes[talker] = (codes[talker] + changes.reshape(self._labels.shape)) & (self._levels - 1)
        decoder.finish()
        self._codes = codes
        return -self._step_nats * codes.swapaxes(0, 1)

    @property
    def _label_table(self) -> tuple[int, int]:
        return (self._talkers + 1) * self._talkers, self._talkers

    def _label_contexts(self) -> Array:
        return self._talkers * self._labels + self._codes.argmin(axis=0)

    @property
    def _code_table(self) -> tuple[int, int]:
        return 8 << CONTEXT_BITS, self._levels

    def _code_contexts(self, earlier: Array) -> Array:
        """For the talker after those whose new codes are `earlier`. One of all has code 0, and mostly the label's."""
        talker = len(earlier)
        last = self._codes[talker] >> max(self._bits - CONTEXT_BITS, 0)
        return 8 * last + 4 * (self._labels == talker) + 2 * (earlier == 0).any(axis=0) + (talker == self._talkers - 1)


def _model(table: Array) -> Model:
    """From the roots of the symbols' frequencies, a byte each: (contexts, symbols)."""
    weights = (table / 256) ** 2
    weights[~table.any(axis=1), 0] = 1  # a context that is not used
    return Model(weights)


def _pack(contexts: Array, symbols: Array, shape: tuple[int, int]) -> bytes:
    """How often each symbol comes in each context, and then the symbols."""
    contexts, symbols = contexts.ravel(), symbols.ravel()
    counts = np.bincount(np.ravel_multi_index((contexts, symbols), shape), minlength=shape[0] * shape[1]).reshape(shape)
    table = np.ceil(255 * np.sqrt(counts / counts.max(axis=1, keepdims=True, initial=1))).astype(np.uint8)
    return zlib.compress(table.tobytes()) + encode(_model(table), contexts, symbols)


def _decoder(data: bytes, shape: tuple[int, int]) -> Decoder:
    inflater = zlib.decompressobj()
    try:
        table = inflater.decompress(data, shape[0] * shape[1] + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not inflater.eof:
        raise ValueError("the table of frequencies does not end")
    return Decoder(_model(np.frombuffer(table, np.uint8).reshape(shape)), inflater.unused_data)
