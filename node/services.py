"""What the fusion center can ask of a node once its sound has ended."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgpack
import numpy as np

from wasn.dsp import Array
from wasn.dsp.copies import distinct_channels
from wasn.dsp.framing import convert_rate, spans
from wasn.dsp.line_mixture import LineMixture, directions
from wasn.dsp.resample import warp
from wasn.dsp.stft import istft, power, stft
from wasn.dsp.time_map import TimeMap
from wasn.node.capture import Capture
from wasn.node.senders import AudioSender, Payload
from wasn.protocol.aligners import Aligner, Block, FeatureCorrelation, feature_rate
from wasn.protocol.codecs import Codec
from wasn.protocol.features import FeatureEncoder
from wasn.protocol.meter import Channel
from wasn.protocol.quantizers import decode_posteriors, encode_posteriors
from wasn.protocol.tape import Tape

STAGES = {"audio": "audio", "delay": "features", "em": "separation", "mask": "separation"}


class Services:
    """One method for each verb. Each yields the frames of its answer."""

    def __init__(self, capture: Capture, aligner: Aligner, codec: Codec) -> None:
        self._capture, self._aligner, self._codec = capture, aligner, codec
        self._broadcast: list[Block] = []
        self._tapes: dict[int, Tape] = {}

    def serve(self, verb: str, body: bytes) -> Iterator[Payload]:
        return getattr(self, verb)(**msgpack.unpackb(body))

    def audio(self) -> Iterator[Payload]:
        sender = AudioSender(self._codec, self._capture.rate)
        for block in self._capture.blocks():
            yield from sender.push(block)

    def delay(self, blocks: list[list[Any]], last: bool, max_offset_s: float | None) -> Iterator[Payload]:
        """Correlates the reference's features, which may come in several requests, with this node's."""
        assert isinstance(self._aligner, FeatureCorrelation)
        self._broadcast += [Block(*block) for block in blocks]
        if last:
            rate = feature_rate(self._capture.rate)
            traces = [self._aligner.trace(blocks, rate) for blocks in (self._broadcast, self._own_features)]
            delay, self._broadcast = self._aligner.delay(traces[0], traces[1], max_offset_s), []
            yield Payload(Channel.ALIGNMENT, 0, 0, msgpack.packb(delay and [delay.offset_s, delay.contrast]))

    @cached_property
    def _own_features(self) -> list[Block]:
        return list(FeatureEncoder(self._aligner, self._capture.rate).all(self._capture.blocks()))

    def em(self, span: dict[str, Any], talkers: int, bits: int, posteriors: bytes) -> Iterator[Payload]:
        """Uezu's M-step and first E-step, on this node's microphones alone."""
        spectra = self._spectra(**span)
        fused = decode_posteriors(posteriors, bits, (len(spectra), talkers, spectra.shape[1]))
        local = LineMixture.fit(directions(spectra), fused).posteriors()
        energy = np.einsum("fkt,ft->k", fused, power(spectra[..., 0]))
        yield Payload(Channel.SEPARATION, 0, 0, msgpack.packb([encode_posteriors(local, bits), energy.tolist()]))

    def mask(
        self, span: dict[str, Any], talkers: int, bits: int, posteriors: bytes, wanted: list[int]
    ) -> Iterator[Payload]:
        """The wanted talkers as this node's first microphone hears them, as audio."""
        spectra = self._spectra(**span)
        fused = decode_posteriors(posteriors, bits, (len(spectra), talkers, spectra.shape[1]))
        masks = fused.argmax(axis=1)[..., None] == wanted
        masked = istft(spectra[..., :1] * masks, span["hop"], span["stop"] - span["start"])
        for first, last in spans(0, len(masked), span["rate"]):
            data = self._codec.encode(_as_16_bit(masked[first:last]), span["rate"])
            yield Payload(Channel.SEPARATION, first, last - first, data)

    def _spectra(self, knots: list[list[float]], start: int, stop: int, rate: int, hop: int) -> Array:
        """This node's sound on the reference's time axis, as far as alignment knows it."""
        channels = self._capture.channels
        if rate not in self._tapes:
            blocks = convert_rate(self._capture.blocks(), self._capture.rate, rate, channels=channels)
            self._tapes[rate] = Tape.of(blocks, channels)
        signal = warp(self._tapes[rate].read, TimeMap.from_knots(knots), start, stop, rate=rate, channels=channels)
        return stft(signal[:, distinct_channels(signal, rate) or [0]], 2 * hop, hop)


def _as_16_bit(signal: Array) -> Array:
    """Masking leaves errors far above 16 bits, so more would only cost bandwidth."""
    return np.rint(signal * 2**15) / 2**15
