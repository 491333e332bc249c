"""NIST's text formats, as people and their tools save them."""

import codecs
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from wasn.dsp.intervals import Span, union
from wasn.protocol.errors import BadInput
from wasn.scenarios.scoring.diarization import Turns

COMMENT = re.compile(r"^\s*[;#].*|\s(;;|#\s).*")
TIMED_LINE = re.compile(r"[\d.,]+\t[\d.,]+\t|\[?[\d:.,]+ *-+> *\d")
LATEST_S = 1e7
OTHER_RTTM_TYPES = {"SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT", "IP"}
OTHER_RTTM_TYPES |= {"SU", "CB", "A/P", "SPKR-INFO"}
STM_GAPS = {"inter_segment_gap", "ignore_time_segment_in_scoring"}


class Utterance(NamedTuple):
    start_s: float
    stop_s: float
    talker: str
    text: str = ""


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
        if fields := COMMENT.sub("", line).split():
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


def read_rttm(path: Path) -> dict[str, list[Utterance]]:
    """By recording."""
    recordings: dict[str, list[Utterance]] = {}
    for place, fields in _records(path, "SPEAKER recording channel start duration <NA> <NA> talker"):
        if (kind := fields[0].upper()) == "SPEAKER":
            start_s, duration_s = (_seconds(text, place) for text in fields[3:5])
            recordings.setdefault(fields[1], []).append(Utterance(start_s, start_s + duration_s, _talker(fields[7:])))
        elif kind not in OTHER_RTTM_TYPES:
            raise BadInput(f"{place}: expected SPEAKER, not {fields[0][:20]!r}")
    return recordings


def _talker(fields: list[str]) -> str:
    """From the name on. One with spaces, which the format forbids and people write, runs up to the two last fields."""
    return " ".join(fields[:-2]) if len(fields) > 3 and fields[-2:] == ["<NA>", "<NA>"] else fields[0]


def read_stm(path: Path) -> dict[str, list[Utterance]]:
    """By recording."""
    recordings: dict[str, list[Utterance]] = {}
    for place, fields in _records(path, "recording channel talker start end"):
        span, text = _span(fields[3:5], place), re.sub(r"^<\S*>", "", " ".join(fields[5:])).strip()  # less its labels
        if not {fields[2].lower(), text.lower()} & STM_GAPS:
            recordings.setdefault(fields[0], []).append(Utterance(*span, fields[2], text))
    return recordings


def read_uem(path: Path) -> dict[str, list[Span]]:
    """The time to score, by recording."""
    recordings: dict[str, list[Span]] = {}
    for place, fields in _records(path, "recording channel start end"):
        recordings.setdefault(fields[0], []).append(_span(fields[2:4], place))
    return recordings


def read_transcript(path: Path) -> str:
    """One talker's words. Times would count as words, so a file of labels or subtitles is refused."""
    lines = [COMMENT.sub("", line) for line in read_text(path).splitlines()]
    if any(map(TIMED_LINE.match, lines)):
        raise BadInput(f"{path}: has times in it; a .txt holds only one talker's words, and an .stm may have times")
    return " ".join(lines)


def _span(fields: list[str], place: str) -> Span:
    start_s, stop_s = (_seconds(text, place) for text in fields)
    if stop_s < start_s:
        raise BadInput(f"{place}: it ends before it starts")
    return start_s, stop_s


def as_turns(utterances: Iterable[Utterance]) -> Turns:
    turns: Turns = {}
    for each in utterances:
        turns.setdefault(each.talker, []).append((each.start_s, each.stop_s))
    return {talker: union(own) for talker, own in turns.items()}


def rttm(recording: str, turns: Turns) -> str:
    return "".join(
        f"SPEAKER {'_'.join(recording.split())} 1 {start_s:.4f} {stop_s - start_s:.4f} <NA> <NA> {talker} <NA> <NA>\n"
        for start_s, stop_s, talker in sorted((*span, talker) for talker, own in turns.items() for span in own)
    )
