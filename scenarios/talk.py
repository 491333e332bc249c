"""What the talkers say."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.dsp.framing import convert_rate, excerpt
from wasn.protocol.errors import BadInput
from wasn.scenarios.draws import draw_own, random_for
from wasn.scenarios.schema import Scenario
from wasn.scenarios.turns import Turn
from wasn.storage.audio_files import AudioFile

BUNDLED_SPEECH = Path(__file__).with_name("speech")
AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".sph"}
MAX_VOICE_S = 300
FADE_S = 0.02


@lru_cache(4)
def voices_in(folder: Path) -> list[list[Path]]:
    """The files of each talker: one, unless they are named as LibriSpeech's are, talker-chapter-utterance."""
    if not folder.is_dir():
        raise BadInput(f"speech folder {folder}: no such folder")
    voices: dict[object, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith("."):
            parts = path.stem.split("-")
            voices.setdefault(parts[0] if len(parts) == 3 and all(map(str.isdecimal, parts)) else path, []).append(path)
    if not voices:
        raise BadInput(f"speech folder {folder}: holds no audio files")
    return list(voices.values())


def read_mono(paths: list[Path], rate: int) -> Array:
    blocks: list[Array] = []
    for file in map(AudioFile.open, paths):
        for block in convert_rate((block.mean(axis=1) for block in file.blocks()), file.rate, rate):
            blocks.append(block)
            if len(blocks) >= MAX_VOICE_S:
                return np.concatenate(blocks)
    return np.concatenate(blocks)


def files_cast(scenario: Scenario, folder: Path | None) -> list[list[Path]]:
    """The files of the voices that `cast_voices` reads."""
    voices = voices_in((folder or BUNDLED_SPEECH).resolve())
    return [voices[i] for i in random_for(scenario, "voices").permutation(len(voices))[: scenario.talkers.count]]


def cast_voices(scenario: Scenario, folder: Path | None) -> list[Array]:
    """Speech for each talker, of unit power at a level of 0 dB. A voice that must serve twice is pitched down."""
    voices, random = voices_in((folder or BUNDLED_SPEECH).resolve()), random_for(scenario, "voices")
    order, cast = random.permutation(len(voices)), []
    for talker in range(scenario.talkers.count):
        reuse, index = divmod(talker, len(voices))
        speech = read_mono(voices[order[index]], round(scenario.rate * 1.23**reuse))
        if len(speech) < scenario.rate / 2 or not speech.std() > 0:
            raise BadInput(f"{voices[order[index]][0]}: too short or silent to serve as speech")
        gain = 10 ** (draw_own(scenario, scenario.talkers.level_db, "level", talker) / 20)
        cast.append(gain * np.roll(speech - speech.mean(), random.integers(len(speech))) / speech.std())
    return cast


class Script:
    """One talker's dry signal. Speech that runs out starts again at another speed, so it never repeats."""

    def __init__(self, voice: Array, turns: list[Turn], rate: int) -> None:
        self._voice, self._turns, self._fade = voice, turns, FADE_S * rate
        self._reading = lru_cache(2)(self._read_aloud)

    def _read_aloud(self, number: int) -> Array:
        speed = 1 + 0.18 * ((0.5 + number * 0.618034) % 1 - 0.5)
        again = soxr.resample(np.concatenate([self._voice, self._voice]), speed, 1) if number else self._voice
        return again[: len(self._voice)]

    def _speech(self, start: int, stop: int) -> Array:
        length = len(self._voice)
        numbers = range(start // length, (stop - 1) // length + 1)
        return sum(
            (excerpt(self._reading(n), start - n * length, stop - n * length) for n in numbers),
            np.zeros(1, np.float32),
        )

    def read(self, start: int, stop: int) -> Array:
        out = np.zeros(stop - start, np.float32)
        for turn in self._turns:
            first, last = max(start, turn.start), min(stop, turn.stop)
            if first < last:
                position = np.arange(first, last)
                fade = np.minimum(np.minimum(position - turn.start, turn.stop - position) / self._fade, 1)
                shift = turn.said - turn.start
                out[first - start : last - start] += fade * self._speech(first + shift, last + shift)
        return out
