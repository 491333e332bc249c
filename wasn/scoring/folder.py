"""What a truth folder holds."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from wasn.dsp.intervals import Span, union
from wasn.dsp.time_map import TimeMap
from wasn.protocol.errors import BadInput
from wasn.protocol.keys import file_names
from wasn.recordings import MEDIA_SUFFIXES
from wasn.scenarios.scoring.annotations import as_turns, read_rttm, read_stm, read_text, read_transcript, read_uem
from wasn.scenarios.scoring.diarization import Turns
from wasn.scenarios.scoring.exporting import AT, CLOCK, MIXTURE
from wasn.storage.audio_files import AudioFile

NOT_A_TALKER = re.compile(r"mix(ture)?|rest|noise[ _-]?\d*|readme|licen[cs]e|notes", re.IGNORECASE)
ANNOTATIONS = {".rttm", ".stm", ".uem", ".txt"}
EXPORT = "truth.json"
T = TypeVar("T")


def _files(folder: Path) -> list[Path]:
    """In natural order, so that talker_10 follows talker_9."""
    paths = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def audio_in(folder: Path) -> dict[str, Path]:
    """By name, the mixture among them."""
    found: dict[str, Path] = {}
    for path in _files(folder) if folder.is_dir() else []:
        name = MIXTURE if path.stem.lower() in ("mix", MIXTURE) else path.stem
        if path.suffix.lower() in MEDIA_SUFFIXES and found.setdefault(name, path) != path:
            raise BadInput(f"{found[name]} and {path.name} stand for the same talker; keep one")
    return found


def _from_json(path: Path, read: Callable[[Any], T]) -> T:
    try:
        return read(json.loads(read_text(path)))
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadInput(f"{path}: not as `wasn run --export` writes it") from None


def _time_map(knots: list[list[float]]) -> TimeMap:
    values = np.array(knots, float)
    if values.shape[1:] != (2,) or len(values) < 2 or not np.isfinite(values).all() or np.diff(values.T).min() < 0:
        raise ValueError
    return TimeMap(*values.T)


@dataclass(frozen=True)
class TruthFolder:
    path: Path
    audio: dict[str, AudioFile]  # by talker
    time_maps: dict[str, TimeMap]  # of an export, by node; the first is the reference
    notes: list[str]

    @classmethod
    def open(cls, path: Path) -> "TruthFolder":
        if not path.is_dir():
            raise BadInput(f"the truth {path} is no folder; put the references in one")
        for inner in (path / "truth", path / "recordings" / "truth"):  # the recordings beside it are no talkers
            path = inner if (inner / EXPORT).exists() else path
        sounds, time_maps = audio_in(path), {}
        audio = {name: AudioFile.open(file) for name, file in sounds.items() if not NOT_A_TALKER.fullmatch(name)}
        if (path / EXPORT).exists():
            time_maps = _from_json(
                path / EXPORT, lambda truth: {str(node["name"]): _time_map(node["time_map"]) for node in truth["nodes"]}
            )
        others = [file for file in _files(path) if file not in sounds.values() and file.name != EXPORT]
        unused = [file.name for file in others if file.suffix.lower() not in ANNOTATIONS]
        notes = [f"Not used: {', '.join(unused)}."] * bool(unused)
        notes += [
            f"Only one of the channels of {file.path.name} is used." for file in audio.values() if file.channels > 1
        ]
        folder = cls(path, audio, time_maps, notes)
        if not (audio or any(map(folder._named, (".rttm", ".stm", ".txt")))):
            raise BadInput(f"{path} holds no references: audio or a .txt for each talker, an .rttm or an .stm")
        return folder

    def heard_at(self, node: str) -> tuple[dict[str, Path], TimeMap | None]:
        """The audio as one device heard it, and the map from that device's seconds to these files', if they differ."""
        folder = self.path / AT / file_names([node])[0]
        if (audio := audio_in(folder)) and (missing := self.audio.keys() - audio.keys()):
            raise BadInput(f"{folder} has no audio for {min(missing)}")
        return audio, _from_json(folder / CLOCK, _time_map) if (folder / CLOCK).exists() else None

    def annotations(self, recording: str) -> tuple[Turns, dict[str, str]]:
        """Each talker's turns and text. An STM gives both, where there is no RTTM or no .txt to give them."""
        said = sorted(self._of(recording, ".stm", read_stm))
        texts: dict[str, str] = {}
        scored = self.scored(recording)
        for start_s, stop_s, talker, text in said:
            if not scored or any(low_s <= (start_s + stop_s) / 2 < high_s for low_s, high_s in scored):
                texts[talker] = f"{texts.get(talker, '')} {text}".strip()
        for path in self._named(".txt"):
            texts[path.stem] = read_transcript(path)
        return as_turns(self._of(recording, ".rttm", read_rttm) or said), texts

    def scored(self, recording: str) -> list[Span]:
        return union(self._of(recording, ".uem", read_uem))

    def _named(self, suffix: str) -> list[Path]:
        paths = (path for path in _files(self.path) if path.suffix.lower() == suffix)
        return [path for path in paths if not (suffix == ".txt" and NOT_A_TALKER.fullmatch(path.stem))]

    def _of(self, recording: str, suffix: str, read: Callable[[Path], dict[str, list[T]]]) -> list[T]:
        """The lines of all such files that are about one recording: the only one, or else that of this name."""
        lines: dict[str, list[T]] = {}
        for path in self._named(suffix):
            if not (found := read(path)):
                raise BadInput(f"{path}: has no line with a time")
            for name, own in found.items():
                lines.setdefault(name, []).extend(own)
        field = "_".join(recording.split())
        if len(lines) > 1 and field not in lines:
            names = ", ".join(list(lines)[:3])
            raise BadInput(f"{self.path}: its {suffix} lines are of several recordings ({names}), and none is {field}")
        return lines.get(field) or next(iter(lines.values()), [])
