"""What the fusion center tells a node under a budget, and what both expect the protocol to cost."""

import math
import struct
from dataclasses import astuple, dataclass

BAND_EDGES_HZ = (0, 60, 120, 200, 300, 450, 700, 1000, 1500, 2200, 3200, 4500, 6000, 8000, 12000, 16000)
ALL_BANDS, VOICE_BANDS = 0xFFFF, 0xFFFE
MEMORY_S = 10  # of its latest sound, that a node can still send when it is called on
STEADY_SHARE = 0.75  # of the peak rate; the rest is for loud moments and for catching up

# On the wire, beside features and audio.
OPENING_BYTES, CLOSING_BYTES = 1300, 330  # handshake and welcome; the last packets and the farewell
FIXED_BYTES = OPENING_BYTES + CLOSING_BYTES
IDLE_BYTES_PER_S, SENDING_BYTES_PER_S = 20, 65

LAYOUT = struct.Struct("<IdffH")


@dataclass(frozen=True)
class Order:
    """By second t of its sound, a node may have sent `base + bytes_per_s * t` bytes of audio in all."""

    since_s: int = 0  # it sends nothing older
    base: float = 0
    bytes_per_s: float = 0  # 0 ends its audio
    peak: float = math.inf  # bytes in any second
    bands: int = ALL_BANDS  # bit b for the band from edge b up

    def allowance(self, time_s: float) -> float:
        return self.base + self.bytes_per_s * time_s

    def packed(self) -> bytes:
        return LAYOUT.pack(*astuple(self))

    @classmethod
    def unpacked(cls, data: bytes) -> "Order":
        return cls(*LAYOUT.unpack(data))
