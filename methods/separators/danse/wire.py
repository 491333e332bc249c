"""What the halves of `danse` say to each other."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from wasn.dsp import Array
from wasn.methods.codecs.base import decoded
from wasn.methods.codecs.mdct import Mdct
from wasn.protocol.method import Device, Message, feature_rate

FUSE, LIST, REPEAT, KEEP, ENHANCE = range(5)  # a request's first item


@dataclass(frozen=True)
class Block:
    """Samples of the timeline, and the size of their STFT."""

    start: int
    stop: int
    rate: int
    size: int


def as_frames(signal: Array, first: int, rate: int, kbps: float, to: int) -> list[Message]:
    """A signal (samples, 1) that starts at this sample of the timeline, a second at a time."""
    encoder = Mdct(kbps=kbps, frame_ms=1000).node_half(Device(1, 2, rate, 1, feature_rate(rate)))
    return [replace(frame, first=first + frame.first, to=to) for frame in (*encoder.hear(signal), *encoder.end())]


def from_frames(frames: Iterable[Message], block: Block) -> Array:
    """(samples, 1), and zero where no good frame came."""
    signal = np.zeros((block.stop - block.start, 1), np.float32)
    for frame in frames:
        if block.start <= frame.first < frame.first + frame.samples <= block.stop:
            with suppress(ValueError):
                sound = decoded(Mdct(), frame.data, block.rate, frame.samples, 1)
                signal[frame.first - block.start :][: frame.samples] = sound
    return signal
