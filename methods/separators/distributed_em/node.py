"""A node's half: it answers the center's requests."""

from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np

from wasn.dsp import Array
from wasn.dsp.copies import distinct_channels
from wasn.dsp.framing import spans
from wasn.dsp.stft import stft
from wasn.dsp.time_map import TimeMap
from wasn.methods.codecs.base import CODECS
from wasn.methods.separators.distributed_em.link import Link
from wasn.methods.separators.distributed_em.local import LocalModel, one_hot
from wasn.methods.separators.in_nodes import Recorder
from wasn.protocol.method import Message


class LocalEm(Recorder):
    def receive(self, message: Message) -> Iterator[Message]:
        request = msgpack.unpackb(message.data)
        if "span" in request:
            self._begin(request["span"], request["bins"], request["talkers"], request["bits"])
        if "labels" not in request:
            yield Message(self._link.pack_own_labels(self._model.own_labels(self._device.number)))
            return
        labels = self._link.unpack_labels(request["labels"])
        if "wanted" in request:
            yield from self._masked(labels, request["wanted"], request["codec"])
        else:
            fused = one_hot(labels, self._talkers)
            likelihoods = self._link.pack_likelihoods(self._model.log_likelihoods(fused))
            yield Message(msgpack.packb([likelihoods, self._model.shares(fused).tolist()]))

    def _begin(self, span: dict[str, Any], bins: int, talkers: int, bits: int) -> None:
        spectra, self._span, self._talkers = self._spectra(**span), span, talkers
        self._model, self._link = LocalModel(spectra, bins, talkers), Link(bins, talkers, spectra.shape[1], bits)

    def _masked(self, labels: Array, wanted: list[int], codec: str) -> Iterator[Message]:
        masked, rate = self._model.masked(labels, wanted, self._span["stop"] - self._span["start"]), self._span["rate"]
        masked, coder = np.rint(masked * 2**15) / 2**15, CODECS.parse(codec)  # masking errs far above 16 bits
        for first, last in spans(0, len(masked), rate):
            yield Message(coder.encode(masked[first:last], rate), first)

    def _spectra(self, knots: list[list[float]], start: int, stop: int, rate: int, hop: int) -> Array:
        """This node's sound on the reference's time axis, as far as alignment knows it."""
        signal = self.synchronized(TimeMap.from_knots(knots), start, stop, rate)
        return stft(signal[:, distinct_channels(signal, rate) or [0]], 2 * hop, hop)
