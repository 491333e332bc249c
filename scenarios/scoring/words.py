"""Who said what: the concatenated minimum-permutation word error rate (cpWER; Watanabe et al. 2020)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.framing import spans
from wasn.dsp.intervals import Span, union
from wasn.scenarios.scoring.whisper import Whisper

MARGIN_S = 0.2  # around a turn, for the weak sounds at its ends
SEAM_S = 0.2  # of silence between turns
SHORTEST_S, LONGEST_S = 15, 30  # of what the recognizer hears at once
WORDS = ("cpwer_percent", "substitution_percent", "deletion_percent", "insertion_percent")


def passages(read: Reader, turns: list[Span], rate: int) -> Iterator[Array]:
    """A signal's turns joined, and cut where it is quietest. A recognizer makes up words for silence, so gets none."""
    held, seam, least, most = np.zeros(0), round(SEAM_S * rate), SHORTEST_S * rate, LONGEST_S * rate
    for start_s, stop_s in union((start_s - MARGIN_S, stop_s + MARGIN_S) for start_s, stop_s in turns):
        held = np.r_[held, np.zeros(seam if len(held) else 0)]
        for span in spans(round(start_s * rate), round(stop_s * rate), most):
            held = np.r_[held, np.nan_to_num(read(*span), posinf=0, neginf=0)]
            while len(held) > most:
                energy = np.cumsum(held[least:most] ** 2)
                cut = least + int(np.argmin(energy[seam:] - energy[:-seam])) + seam // 2
                yield held[:cut]
                held = held[cut:]
    if len(held):
        yield held


def transcript(recognizer: Whisper, read: Reader, turns: list[Span], rate: int) -> str:
    return " ".join(recognizer.transcribe(passage, rate) for passage in passages(read, turns, rate))


def word_errors(
    recognizer: Whisper, true: Mapping[str, str], found: Mapping[str, str], model_labelled: list[str]
) -> dict[str, Any]:
    """The cpWER and its parts, in percent of the true words. Every word of an unpaired talker or file counts."""
    from meeteval.wer import cp_word_error_rate

    texts = {"recognizer": str(recognizer), "model_labelled": model_labelled, "true": dict(true), "found": dict(found)}
    due, given = ({name: recognizer.normalized(text) for name, text in side.items()} for side in (true, found))
    if not any(due.values()):
        return dict.fromkeys(WORDS) | {"transcripts": texts}
    errors = cp_word_error_rate(due, given or {"nobody": ""}, reference_sort=False, hypothesis_sort=False)
    counts = errors.errors, errors.substitutions, errors.deletions, errors.insertions
    return {key: 100 * count / errors.length for key, count in zip(WORDS, counts, strict=True)} | {"transcripts": texts}
