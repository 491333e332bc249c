"""What a node makes of each captured block."""

from typing import NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.protocol.aligners import Aligner
from wasn.protocol.codecs import Codec
from wasn.protocol.features import FeatureEncoder
from wasn.protocol.meter import Channel


class Payload(NamedTuple):
    channel: Channel
    first: int
    samples: int
    data: bytes


class FeatureSender:
    stage = "features"

    def __init__(self, method: Aligner, rate: int, channels: int) -> None:
        self._encoder, self._channels = FeatureEncoder(method, rate), channels

    def push(self, block: Array) -> list[Payload]:
        return [Payload(Channel.ALIGNMENT, *features) for features in self._encoder.push(block)]

    def finish(self) -> list[Payload]:
        nothing = np.zeros((0, self._channels), np.float32)
        return [Payload(Channel.ALIGNMENT, *features) for features in self._encoder.push(nothing, last=True)]


class AudioSender:
    stage = "audio"

    def __init__(self, codec: Codec, rate: int) -> None:
        self._codec, self._rate = codec, rate
        self._first = 0
        self._before: Array | None = None

    def push(self, block: Array) -> list[Payload]:
        payload = Payload(Channel.AUDIO, self._first, len(block), self._codec.encode(block, self._rate, self._before))
        self._first, self._before = self._first + len(block), block
        return [payload]

    def finish(self) -> list[Payload]:
        return []
