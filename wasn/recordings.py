"""Users' recordings, as files or arrays, as named sources for nodes."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import as_float
from wasn.protocol.errors import BadInput
from wasn.protocol.keys import distinct
from wasn.protocol.limits import MAX_NODES, check_format
from wasn.storage.audio_files import AudioFile
from wasn.storage.tracks import has_audio
from wasn.storage.wav import open_wav

Recording = str | Path | Array | tuple[Array, int]
Recordings = Iterable[Recording] | Mapping[str, Recording] | str | Path

# What counts as a recording in a folder. A file that is named by itself may be called anything.
MEDIA_SUFFIXES = {
    *(".wav", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".au", ".flac", ".wv", ".ape", ".mp2", ".mp3"),
    *(".aac", ".m4a", ".m4b", ".ogg", ".oga", ".opus", ".wma", ".amr", ".ac3", ".mka", ".weba", ".3gp", ".3ga", ".qta"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mxf", ".mpg", ".wmv", ".flv"),
}


def as_sources(recordings: Recordings, rate: int | None, scratch: Path) -> tuple[dict[str, Path], list[Path]]:
    """Files by node name, and a folder's videos that have no sound.

    Arrays are written to `scratch`, so that they take the same way as files from here.
    """
    if isinstance(recordings, str | os.PathLike) and Path(recordings).is_dir():
        recordings = [recordings]
    if isinstance(recordings, str | Path | np.ndarray):
        raise BadInput("give a folder, or a list of recordings, one for each node")
    soundless: list[Path] = []
    if isinstance(recordings, Mapping):
        given = list(recordings.items())
    else:
        given = [("", each) for each in _unfolded(recordings, soundless)]
    if len(given) > MAX_NODES:
        raise BadInput(f"{len(given)} recordings; the limit is {MAX_NODES}")
    names, paths = [], []
    for number, (name, recording) in enumerate(given, 1):
        if isinstance(recording, str | os.PathLike):
            paths.append(AudioFile.open_recording(Path(recording)).path)
            names.append(os.fsencode(str(name) or paths[-1].stem).decode(errors="replace"))
        else:
            names.append(str(name) or f"node{number}")
            samples, own_rate = recording if isinstance(recording, tuple) else (recording, rate)
            paths.append(_save(names[-1], np.asarray(samples), own_rate, scratch / f"{number}.wav"))
    return dict(zip(distinct(names), paths, strict=True)), soundless


def _unfolded(recordings: Iterable[Recording], soundless: list[Path]) -> list[Recording]:
    """A folder stands for its recordings in the order of their names, less those that are named by themselves."""
    recordings = list(recordings)
    named = {Path(each).resolve() for each in recordings if isinstance(each, str | os.PathLike)}
    unfolded: list[Recording] = []
    for recording in recordings:
        if not (isinstance(recording, str | os.PathLike) and (folder := Path(recording)).is_dir()):
            unfolded.append(recording)
            continue
        files = [
            path
            for path in folder.iterdir()
            if path.suffix.lower() in MEDIA_SUFFIXES and path.name[0] != "." and not path.is_dir()
        ]
        soundless += sorted(path for path in files if not has_audio(path))
        if not (files := [path for path in files if path not in soundless]):
            raise BadInput(f"{folder}: holds no recordings; its subfolders are not searched")
        unfolded += sorted((path for path in files if path.resolve() not in named), key=_as_people_sort)
    return unfolded


def _as_people_sort(path: Path) -> list[str | int]:
    """take2 before take10"""
    return [
        int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", path.name.casefold()))
    ]


def _save(name: str, samples: Array, rate: int | None, path: Path) -> Path:
    if rate is None or rate != int(rate):
        raise BadInput(f"{name}: an array needs a whole sample rate; pass rate=..., or (array, rate)")
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
        raise BadInput(f"{name}: samples must be float, int16 or int32, not {samples.dtype}")
    if samples.ndim not in (1, 2) or not samples.size or samples.shape[-1] > len(samples):
        raise BadInput(f"{name}: an array must be (samples,) or (samples, channels), not {samples.shape}")
    if not np.isfinite(samples).all():
        raise BadInput(f"{name}: the array holds NaN or infinity")
    check_format(name, int(rate), samples[0].size)
    with open_wav(path, int(rate), samples[0].size, len(samples)) as write:
        write(as_float(samples))
    return path
