"""The halves of `sparse-phase:feedback=true`. A node knows which tiles it hears clearly, and the fusion center tells
it in which bands the reference does. Frames name their tiles, so they decode whatever became of that feedback.
"""

from typing import TYPE_CHECKING

import numpy as np

from wasn.dsp import Array
from wasn.methods import quantizers
from wasn.methods.aligners.features import FeatureEncoder
from wasn.methods.aligners.tracking.tiles import BANDS, Clarity
from wasn.protocol.method import CenterHalf, Device, Message, Status

if TYPE_CHECKING:
    from wasn.methods.aligners.tracking import SparsePhase

DULLNESS_BITS, DULLNESS_STEP = 2, 5.0  # each step divides a band's worth by this
FEEDBACK_BYTES = quantizers.packed_bytes(BANDS, DULLNESS_BITS)
LISTEN_S = 2
MEMORY = 0.9  # what is left of a band's clearest moment after each listening
LEAST_APART_S = 4.2  # so that feedback takes less than a byte of each block
LEAST_CHANGE = 2  # steps, in some band


class TileChooser(FeatureEncoder):
    def __init__(self, method: "SparsePhase", device: Device) -> None:
        super().__init__(method, device)
        self._method, self._tiling = method, method.tiling(device.feature_rate)
        self._clarity, self._dullness = Clarity(self._tiling.bins), np.zeros(BANDS, int)

    def receive(self, message: Message) -> list[Message]:
        if len(message.data) == FEEDBACK_BYTES:
            self._dullness = quantizers.unpack_bits(message.data, DULLNESS_BITS, BANDS)
        return []

    def _encode(self, samples: Array) -> bytes:
        data, spectra = self._method.encode_levels(samples, self._rate), self._method.spectra(samples, self._rate)
        if not len(spectra):
            return data
        # What a phase says about skew grows with the square of its frequency.
        worth = self._clarity.of(spectra) * self._tiling.bins.mean(axis=1) ** 2 / DULLNESS_STEP**self._dullness
        return data + self._tiling.encode(spectra, worth)


class Steering(CenterHalf):
    def __init__(self, method: "SparsePhase") -> None:
        self._method, self._heard_s = method, 0.0
        self._clarities: dict[int, Clarity] = {}  # of the reference, in the bands of each feature rate
        self._clearest: dict[int, Array] = {}
        self._told: dict[int, tuple[float, Array]] = {}  # when in each node's sound, and what

    def join(self, device: Device) -> list[Message]:
        self._told.pop(device.number, None)
        if device.number == 0:
            self._heard_s = 0.0
        return []

    def review(self, nodes: list[Status]) -> list[Message]:
        if not nodes or nodes[0].device.number or nodes[0].seconds < self._heard_s + LISTEN_S:
            return []
        self._heard_s, take = nodes[0].seconds, nodes[0].audio(LISTEN_S)[0]
        senders = [node for node in nodes[1:] if not node.ended]
        for rate in {node.device.feature_rate for node in senders}:
            sound = take.mono(rate)
            self._listen(sound.read(0, len(sound)), rate)
        return [message for node in senders for message in self._advice(node)]

    def _listen(self, samples: Array, rate: int) -> None:
        if len(spectra := self._method.spectra(samples, rate)):
            clarity = self._clarities.setdefault(rate, Clarity(self._method.tiling(rate).bins))
            self._clearest[rate] = np.maximum(MEMORY * self._clearest.get(rate, 0), clarity.of(spectra).max(axis=0))

    def _advice(self, node: Status) -> list[Message]:
        clearest = self._clearest.get(node.device.feature_rate, np.zeros(BANDS)) + 1e-9
        steps = np.log(clearest.max() / clearest) / np.log(DULLNESS_STEP)
        dullness = np.minimum(steps, 2**DULLNESS_BITS - 1).astype(int)
        told_s, told = self._told.get(node.device.number, (-np.inf, np.inf))
        if node.seconds < told_s + LEAST_APART_S or np.abs(dullness - told).max() < LEAST_CHANGE:
            return []
        self._told[node.device.number] = node.seconds, dullness
        return [Message(quantizers.pack_bits(dullness, DULLNESS_BITS), to=node.device.number)]
