"""Writing and reading WAV files of any length."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import soundfile

from wasn.dsp import Array
from wasn.dsp.framing import excerpt

WAV_LIMIT_BYTES = 2**32 - 2**16
MAX_CHANNELS = 1024  # libsndfile's
SUBTYPES = {16: "PCM_16", 24: "PCM_24", 32: "FLOAT"}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """libsndfile tells of a full disk as a "system error", and soundfile by an assertion."""
    try:
        yield
    except (soundfile.SoundFileError, AssertionError):
        raise OSError(errno.ENOSPC, "cannot be written; is the disk full?", str(path)) from None


@contextmanager
def open_wav(
    path: Path, rate: int, channels: int, samples: int, bits: Literal[16, 24, 32] = 32
) -> Iterator[Callable[[Array], None]]:
    """A function that appends blocks, of at most `samples` in all. 32 bits are float, and past 4 GB it is RF64."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = "WAV" if bits // 8 * channels * samples < WAV_LIMIT_BYTES else "RF64"
    with writing(path):
        file = soundfile.SoundFile(path, "w", rate, channels, SUBTYPES[bits], format=kind)

    def write(block: Array) -> None:
        with writing(path):
            file.write(block)

    try:
        yield write
    finally:
        with writing(path):
            file.close()


def read_wav(path: Path, first: int, start: int, stop: int) -> Array:
    """Samples `start` to `stop` of a mono file whose own begin at `first`, with zeros outside it."""
    begin = max(start - first, 0)
    samples, _ = soundfile.read(path, start=begin, stop=max(stop - first, begin), dtype="float32")
    return excerpt(samples, start - first - begin, stop - first - begin)


def read_channels(path: Path, start: int, stop: int) -> Array:
    """(samples, channels), from within the file."""
    return soundfile.read(path, start=start, stop=stop, dtype="float32", always_2d=True)[0]
