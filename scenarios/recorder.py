"""The file of a device that records at a rate of its own, or in AAC."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import soundfile

from wasn.dsp import Array
from wasn.dsp.framing import convert_rate, excerpt, spans
from wasn.dsp.resample import warp
from wasn.dsp.time_map import TimeMap
from wasn.scenarios.devices import Device
from wasn.storage.wav import open_wav

FULL_SCALE = 2**15


def record(sound: Path, clock: TimeMap, device: Device, stem: Path) -> Path:
    """From a file of the sound in true time. The codec comes after the clock, as it does in a device."""
    with soundfile.SoundFile(sound) as file:

        def read(start: int, stop: int) -> Array:
            first = file.seek(min(max(start, 0), file.frames))
            return excerpt(file.read(max(stop - first, 0), "float32", always_2d=True), start - first, stop - first)

        rate, channels, seconds = file.samplerate, file.channels, clock.node_s[-1]
        clocked = (
            warp(read, clock.inverse(), *span, rate=rate, channels=channels)
            for span in spans(0, int(seconds * rate + 1e-6), rate)
        )
        blocks = (
            np.clip(np.rint(block * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
            for block in convert_rate(clocked, rate, device.rate, channels=channels)
            if len(block)
        )
        path = stem.with_suffix(".m4a" if device.aac_kbps else ".wav")
        if device.aac_kbps:
            _write_aac(path, blocks, device, channels)
        else:
            with open_wav(path, device.rate, channels, round((seconds + 1) * device.rate), 16) as write:
                for block in blocks:
                    write(block)
    return path


def _write_aac(path: Path, blocks: Iterator[Array], device: Device, channels: int) -> None:
    """The encoder's delay goes into the file's edit list, by which a reader skips it."""
    layout, written = "mono" if channels == 1 else "stereo", 0
    with path.open("wb") as file, av.open(file, "w", format="ipod") as container:
        stream = container.add_stream("aac", device.rate, layout=layout, bit_rate=round(1000 * device.aac_kbps))
        for block in blocks:
            frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), "s16", layout)
            frame.sample_rate, frame.pts = device.rate, written
            written += len(block)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
