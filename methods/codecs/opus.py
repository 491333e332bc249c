"""Audio for the ear."""

from dataclasses import dataclass
from typing import ClassVar

import msgpack
import numpy as np
import soxr

from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.methods.codecs.base import BlockEncoder, Codec
from wasn.methods.codecs.flac import Flac
from wasn.methods.codecs.gain import GAIN, read_gain
from wasn.protocol.limits import MAX_MICROPHONES
from wasn.protocol.method import Device
from wasn.protocol.settings import setting


@dataclass(frozen=True)
class Opus(Codec):
    """Lossy, one stream per microphone."""

    name = "opus"
    RATE: ClassVar = 48000
    PACKET: ClassVar = 960
    DELAY: ClassVar = 312  # the encoder's look-ahead
    RUN_UP: ClassVar = 2 * PACKET - DELAY  # samples of the previous block that let the codec settle

    kbps: float = setting(24, "kbit/s per microphone", 6, 256)
    microphones: int = setting(MAX_MICROPHONES, "the most that are sent", 1, MAX_MICROPHONES)

    def channels(self, microphones: int) -> int:
        return min(microphones, self.microphones)

    def for_reference(self) -> Codec:
        return Flac()

    def node_half(self, device: Device) -> "OpusEncoder":
        return OpusEncoder(self, device)

    def encode(self, block: Array, rate: int, before: Array | None = None) -> bytes:
        """`before` is the sound just before the block, for the run-up."""
        import av

        before = block[:0] if before is None else before
        signal = soxr.resample(np.concatenate([before, block]), rate, self.RATE)
        start = round(len(before) * self.RATE / rate)
        signal = excerpt(signal, start - self.RUN_UP, len(signal))
        gain = max(4 * float(np.abs(block).max()), 1e-9)
        streams = []
        for channel in signal.T / gain:
            encoder = av.CodecContext.create("libopus", "w")
            assert isinstance(encoder, av.AudioCodecContext)
            encoder.sample_rate, encoder.layout, encoder.format = self.RATE, "mono", "flt"
            encoder.bit_rate, encoder.options = round(1000 * self.kbps), {"vbr": "constrained"}
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(channel[None]), "flt", "mono")
            frame.sample_rate = self.RATE
            streams.append([bytes(packet) for packet in encoder.encode(frame) + encoder.encode(None)])
        return GAIN.pack(gain) + msgpack.packb(streams)

    def decode(self, data: bytes, rate: int, samples: int, channels: int) -> Array:
        import av

        gain, start = read_gain(data), self.RUN_UP + self.DELAY
        length = round(samples * self.RATE / rate)
        signal = np.zeros((start + length + self.PACKET, channels), np.float32)
        try:
            for channel, packets in zip(signal.T, msgpack.unpackb(data[GAIN.size :]), strict=True):
                decoder = av.CodecContext.create("opus", "r")
                assert isinstance(decoder, av.AudioCodecContext)
                decoder.sample_rate, decoder.layout = self.RATE, "mono"
                packets = map(av.Packet, packets[: len(signal) // self.PACKET + 1])
                frames = [frame.to_ndarray()[0] for packet in packets for frame in decoder.decode(packet)]
                channel[:] = excerpt(np.concatenate(frames), 0, len(signal))
        except (av.FFmpegError, TypeError, KeyError) as error:
            raise ValueError(f"not Opus packets: {error}") from None
        first = round(start * rate / self.RATE)
        return gain * excerpt(soxr.resample(signal, self.RATE, rate), first, first + samples)


class OpusEncoder(BlockEncoder):
    KEPT_S = 0.1

    def __init__(self, codec: Opus, device: Device) -> None:
        super().__init__(codec, device)
        self._opus, self._before = codec, np.zeros((0, codec.channels(device.microphones)), np.float32)

    def _encode(self, block: Array) -> bytes:
        block = block[:, : self._before.shape[1]]
        before, self._before = self._before, np.concatenate([self._before, block])[-round(self.KEPT_S * self._rate) :]
        return self._opus.encode(block, self._rate, before)
