"""What the separators that run in the nodes share."""

from collections.abc import Iterable

from wasn.dsp import Array
from wasn.dsp.framing import convert_rate, spans
from wasn.dsp.resample import warp
from wasn.dsp.time_map import TimeMap
from wasn.protocol.method import Device, Message, NodeHalf
from wasn.storage.tape import Tape


class Recorder(NodeHalf):
    """Keeps its sound, because the rounds begin only when that has been aligned."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._tapes = {device.rate: Tape(device.microphones)}

    def hear(self, block: Array) -> Iterable[Message]:
        self._tapes[self._device.rate].append(block)
        return ()

    def synchronized(self, time_map: TimeMap, start: int, stop: int, rate: int) -> Array:
        """Its microphones at these samples of the map's reference, with offset and skew undone."""
        own, channels = self._tapes[self._device.rate], self._device.microphones
        if rate not in self._tapes:
            blocks = (own.read(*span) for span in spans(0, len(own), round(self._device.rate)))
            self._tapes[rate] = Tape.of(convert_rate(blocks, self._device.rate, rate, channels=channels), channels)
        return warp(self._tapes[rate].read, time_map, start, stop, rate=rate, channels=channels)
