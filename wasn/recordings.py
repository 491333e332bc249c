"""Users' recordings, as files or arrays, as named sources for nodes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import soundfile

from wasn.dsp import Array
from wasn.dsp.framing import as_float
from wasn.protocol.errors import BadInput
from wasn.protocol.keys import distinct
from wasn.protocol.limits import MAX_NODES, check_format
from wasn.storage.audio_files import AudioFile

Recording = str | Path | Array | tuple[Array, int]
Recordings = Iterable[Recording] | Mapping[str, Recording]


def as_sources(recordings: Recordings, rate: int | None, scratch: Path) -> dict[str, Path]:
    """Files by node name. Arrays are written to `scratch`, so that both take the same way from here."""
    if isinstance(recordings, str | Path | np.ndarray):
        raise BadInput("give a list of recordings, one for each node")
    given = list(recordings.items()) if isinstance(recordings, Mapping) else [("", each) for each in recordings]
    if len(given) > MAX_NODES:
        raise BadInput(f"{len(given)} recordings; the limit is {MAX_NODES}")
    names, paths = [], []
    for number, (name, recording) in enumerate(given, 1):
        if isinstance(recording, str | os.PathLike):
            paths.append(AudioFile.open(Path(recording)).path)
            names.append(os.fsencode(str(name) or paths[-1].stem).decode(errors="replace"))
        else:
            names.append(str(name) or f"node{number}")
            samples, own_rate = recording if isinstance(recording, tuple) else (recording, rate)
            paths.append(_save(names[-1], np.asarray(samples), own_rate, scratch / f"{number}.wav"))
    return dict(zip(distinct(names), paths, strict=True))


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
    soundfile.write(path, as_float(samples), int(rate), "FLOAT", format="RF64")
    return path
