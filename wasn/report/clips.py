"""A few seconds of audio as a spectrogram and a player, small enough to sit inside the page."""

import io
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr
from PIL import Image

from wasn.drivers import Report
from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.dsp.stft import power, stft
from wasn.report.verdict import rest_line

RATE = 16000
RANGE_DB = 65
PALETTE = np.array([[8, 6, 30], [70, 20, 110], [185, 55, 110], [250, 140, 70], [252, 250, 190]])


@dataclass(frozen=True)
class SoundFigure:
    title: str
    picture: str  # data URLs
    sound: str

    @classmethod
    def of(cls, title: str, signal: Array, rate: int) -> "SoundFigure":
        signal = soxr.resample(signal - signal.mean(), rate, RATE)
        signal = excerpt(0.7 * signal / (np.abs(signal).max(initial=0) + 1e-9), 0, max(len(signal), 2048))
        sound, picture = io.BytesIO(), io.BytesIO()
        soundfile.write(sound, signal, RATE, format="MP3")
        level_db = 10 * np.log10(power(stft(signal[:, None], 512, 256))[::-1, :, 0] + 1e-12)
        shade = np.clip((level_db - max(level_db.max(), -20)) / RANGE_DB + 1, 0, 1) * (len(PALETTE) - 1)
        pixels = np.stack([np.interp(shade, np.arange(len(PALETTE)), colour) for colour in PALETTE.T], axis=-1)
        Image.fromarray(pixels.astype(np.uint8)).save(picture, "JPEG", quality=70)
        return cls(title, _data_url("image/jpeg", picture), _data_url("audio/mpeg", sound))


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{b64encode(file.getvalue()).decode()}"


def clips(report: Report, folder: Path) -> list[SoundFigure]:
    if "excerpt" not in report:
        return []
    rate, before = report["rate"], soundfile.read(folder / "before.wav", dtype="float32")[0]

    def read(file: str) -> Array:
        start = round(report["excerpt"]["start_s"] * rate)
        return soundfile.read(folder / file, len(before), start, dtype="float32", always_2d=True, fill_value=0)[0][:, 0]

    if report["talkers"]:
        talkers = [
            SoundFigure.of(f"After: {Path(talker['file']).stem}", read(talker["file"]), rate)
            for talker in report["talkers"]
        ]
        rest = [SoundFigure.of(rest_line(report), read(report["rest"]["file"]), rate)] if "rest" in report else []
        return [SoundFigure.of("Before: the reference's first microphone", before, rate), *talkers, *rest]
    if not (files := [node["file"] for node in report["nodes"] if node["file"]]):
        return []
    after = sum(map(read, files), np.zeros_like(before)) / len(files)
    return [
        SoundFigure.of("Before: all nodes played together", before, rate),
        SoundFigure.of("After: the same, synchronized", after, rate),
    ]
