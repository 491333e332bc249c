"""The audio channel. Every block decodes on its own, so a lost frame costs only its own samples."""

import io
import struct
from dataclasses import dataclass
from typing import ClassVar

import msgpack
import numpy as np
import soundfile
import soxr

from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.protocol.settings import Registry, Settings, setting

CODECS: Registry["Codec"] = Registry("codec")
GAIN = struct.Struct("<f")


@dataclass(frozen=True)
class Codec(Settings):
    def __init_subclass__(cls) -> None:
        CODECS.add(cls)

    def encode(self, block: Array, rate: int, before: Array | None = None) -> bytes:
        """`before` is the previous block, for codecs that need a run-up."""
        raise NotImplementedError

    def decode(self, data: bytes, rate: int, samples: int, channels: int) -> Array:
        """Raises ValueError for bytes that are no such block."""
        raise NotImplementedError


def _to_integers(block: Array, bits: int) -> tuple[bytes, Array]:
    """A gain and whole numbers. The gain is 1 where the samples are whole numbers already."""
    full_scale = 2 ** (bits - 1)
    scaled = block.astype(float) * full_scale
    whole = np.rint(scaled)
    if (whole == scaled).all() and -full_scale <= whole.min() and whole.max() < full_scale:
        return GAIN.pack(1), whole.astype(np.int32)
    gain = max(float(np.abs(scaled).max()) / (full_scale - 2), 1e-30)
    return GAIN.pack(gain), np.rint(scaled / gain).astype(np.int32)


def _gain(data: bytes) -> float:
    if len(data) < GAIN.size or not 0 < (gain := GAIN.unpack_from(data)[0]) < 1e12:
        raise ValueError("an audio block must start with its gain")
    return gain


class Pcm16(Codec):
    """16-bit samples with a gain per block."""

    name = "pcm16"

    def encode(self, block: Array, rate: int, before: Array | None = None) -> bytes:
        gain, whole = _to_integers(block, 16)
        return gain + whole.astype("<i2").tobytes()

    def decode(self, data: bytes, rate: int, samples: int, channels: int) -> Array:
        scale = np.float32(_gain(data) / 2**15)
        return np.frombuffer(data, "<i2", offset=GAIN.size).reshape(samples, channels) * scale


class Flac(Codec):
    """Exact for 16- and 24-bit input; float input gets 24 bits and a gain per block."""

    name = "flac"
    NOMINAL_RATE: ClassVar = 16000

    def encode(self, block: Array, rate: int, before: Array | None = None) -> bytes:
        gain, whole = _to_integers(block, 24)
        file = io.BytesIO()
        # One channel after another, because FLAC itself stops at eight.
        soundfile.write(file, whole.T.ravel() << 8, self.NOMINAL_RATE, "PCM_24", format="FLAC")
        return gain + file.getvalue()

    def decode(self, data: bytes, rate: int, samples: int, channels: int) -> Array:
        gain = np.float32(_gain(data))
        try:
            values, _ = soundfile.read(io.BytesIO(data[GAIN.size :]), samples * channels, dtype="float32")
        except soundfile.SoundFileError as error:
            raise ValueError(str(error)) from None
        return values.reshape(channels, samples).T * gain


@dataclass(frozen=True)
class Opus(Codec):
    """Lossy, one stream per microphone."""

    name = "opus"
    RATE: ClassVar = 48000
    PACKET: ClassVar = 960
    DELAY: ClassVar = 312  # the encoder's look-ahead
    RUN_UP: ClassVar = 2 * PACKET - DELAY  # samples of the previous block that let the codec settle

    kbps: float = setting(24, "kbit/s per microphone", 6, 256)

    def encode(self, block: Array, rate: int, before: Array | None = None) -> bytes:
        import av

        before = block[:0] if before is None else before[-rate // 10 :]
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

        gain, start = _gain(data), self.RUN_UP + self.DELAY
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
