"""What a codec implements."""

from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.methods.plugins import load_installed_plugins
from wasn.protocol.errors import MethodError
from wasn.protocol.method import Device, Message, Method, NodeHalf
from wasn.protocol.settings import Registry

CODECS: Registry["Codec"] = Registry("codec", load_installed_plugins)


@dataclass(frozen=True)
class Codec(Method):
    """Brings `decode`, and for the nodes `encode` or a whole `node_half`."""

    def __init_subclass__(cls) -> None:
        CODECS.add(cls)

    def node_half(self, device: Device) -> NodeHalf:
        return BlockEncoder(self, device)

    def channels(self, microphones: int) -> int:
        """How many channels a node with this many microphones sends."""
        return microphones

    def encode(self, block: Array, rate: int) -> bytes:
        """One frame, from (samples, microphones)."""
        raise MethodError(f"the codec {self.name} has neither an encode nor a node_half")

    def decode(self, data: bytes, rate: int, samples: int, channels: int) -> Array:
        """(samples, channels). Raises ValueError for bytes that are no such frame."""
        raise MethodError(f"the codec {self.name} has no decode")

    def noise(self, data: bytes) -> float:
        """The power of the white error in a frame's samples, if it is known. `auto` trusts the frame accordingly."""
        return 0.0

    def for_reference(self) -> "Codec":
        """The reference's audio crosses no radio, so a lossy codec may name a better one for it."""
        return self


class BlockEncoder(NodeHalf):
    """A frame for each block."""

    def __init__(self, codec: Codec, device: Device) -> None:
        self._codec, self._rate, self._heard = codec, round(device.rate), 0

    def hear(self, block: Array) -> list[Message]:
        first, self._heard = self._heard, self._heard + len(block)
        return [Message(self._encode(block), first, len(block))]

    def _encode(self, block: Array) -> bytes:
        return self._codec.encode(block, self._rate)


def decoded(codec: Codec, data: bytes, rate: int, samples: int, channels: int) -> Array:
    """What `decode` returns, checked."""
    block = np.asarray(codec.decode(data, rate, samples, channels))
    if block.dtype.kind != "f" or block.shape != (samples, channels):
        raise MethodError(
            f"the decode of {codec.name} returned {block.dtype} of shape {block.shape}, "
            f"not floats of shape {(samples, channels)}"
        )
    if not np.isfinite(block).all():
        raise ValueError("an audio frame holds NaN or infinity")
    return block.astype(np.float32, copy=False)


def coding_noise(codec: Codec, data: bytes) -> float:
    """What `noise` returns, checked."""
    noise = np.asarray(codec.noise(data))
    if noise.ndim or noise.dtype.kind not in "fiu" or not noise >= 0:
        raise MethodError(f"the noise of {codec.name} returned {noise!r:.40}, not a power of 0 or more")
    return float(noise)
