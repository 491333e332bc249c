"""Reading whatever a recorder, an editor or a camera saved."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from wasn.dsp import Array
from wasn.protocol.errors import BadInput
from wasn.protocol.limits import MAX_DURATION_S, check_format


@contextmanager
def _opened(path: Path) -> Iterator[av.AudioStream]:
    if not path.is_file():
        raise BadInput(f"{path}: " + ("not a regular file" if path.exists() else "no such file"))
    try:
        with av.open(str(path.resolve()), metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise BadInput(f"{path}: holds no audio")
            yield container.streams.audio[0]
    except av.FFmpegError as error:
        raise BadInput(f"{path}: cannot be read as audio ({error.strerror})") from None


def _frames(stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    assert isinstance(stream.container, av.container.InputContainer)
    for packet in stream.container.demux(stream):
        with suppress(av.FFmpegError):  # to the time map, a damaged packet is dropped samples
            yield from packet.decode()


@dataclass(frozen=True)
class AudioFile:
    path: Path
    rate: int
    channels: int

    @classmethod
    def open(cls, path: Path) -> "AudioFile":
        with _opened(path) as stream:
            first = next(_frames(stream), None)
            if first is None:
                raise BadInput(f"{path}: holds no samples")
            hours = float((stream.duration or 0) * (stream.time_base or 0)) / 3600
            if hours > MAX_DURATION_S / 3600:
                raise BadInput(f"{path}: lasts {hours:.1f} hours; the limit is {MAX_DURATION_S // 3600}")
            check_format(str(path), first.rate, first.layout.nb_channels)
            return cls(path, first.rate, first.layout.nb_channels)

    def holds(self, samples: int) -> bool:
        """Whether reading that far will not block."""
        return True

    def blocks(self) -> Iterator[Array]:
        """The samples in order, about a second at a time."""
        to_float = av.AudioResampler("flt", frame_size=self.rate)
        with _opened(self.path) as stream:
            for frame in _frames(stream):
                if (frame.rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise BadInput(f"{self.path}: the rate or channel count changes partway through")
                frame.pts = None  # only the sample count matters
                yield from map(self._samples, to_float.resample(frame))
            yield from map(self._samples, to_float.resample(None))

    def _samples(self, frame: av.AudioFrame) -> Array:
        samples = frame.to_ndarray().reshape(-1, self.channels)
        return samples if np.isfinite(samples).all() else np.where(np.isfinite(samples), samples, 0)
