"""NIST's text formats, as people and their tools save them."""

import codecs
import math
from collections.abc import Iterator
from pathlib import Path

from wasn.dsp.intervals import union
from wasn.protocol.errors import BadInput
from wasn.scenarios.scoring.diarization import Turns

LATEST_S = 1e7
OTHER_RTTM_TYPES = {"SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT", "IP"}
OTHER_RTTM_TYPES |= {"SU", "CB", "A/P", "SPKR-INFO"}


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its mark, as Windows tools write it."""
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise BadInput(f"{path}: not text in UTF-8; save it as that")
    return text.replace("\ufeff", "")  # files that were joined have a mark at each seam


def _records(path: Path, form: str) -> Iterator[tuple[str, list[str]]]:
    """Each line that is no comment: where it is, and at least as many fields as `form` has."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if (fields := line.split()) and not fields[0].startswith((";", "#")):
            if len(fields) < len(form.split()):
                raise BadInput(f"{path}, line {number}: expected {form}")
            yield f"{path}, line {number}", fields


def _seconds(text: str, place: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < LATEST_S:
        raise BadInput(f"{place}: {text[:20]!r} is not a time in seconds, such as 12.5")
    return value


def read_rttm(path: Path) -> dict[str, Turns]:
    """The turns of each recording that the file names."""
    recordings: dict[str, Turns] = {}
    for place, fields in _records(path, "SPEAKER recording channel start duration <NA> <NA> talker"):
        if (kind := fields[0].upper()) == "SPEAKER":
            start_s, duration_s = (_seconds(text, place) for text in fields[3:5])
            recordings.setdefault(fields[1], {}).setdefault(_talker(fields), []).append((start_s, start_s + duration_s))
        elif kind not in OTHER_RTTM_TYPES:
            raise BadInput(f"{place}: expected SPEAKER, not {fields[0][:20]!r}")
    return {name: {talker: union(own) for talker, own in turns.items()} for name, turns in recordings.items()}


def _talker(fields: list[str]) -> str:
    """A name with spaces, which the format forbids and people write, runs on to the <NA> that follows it."""
    rest = fields[7:]
    return (
        " ".join(rest[: rest.index("<NA>")]) if len(rest) > 3 and "<NA>" in rest[1:] and rest[0] != "<NA>" else rest[0]
    )
