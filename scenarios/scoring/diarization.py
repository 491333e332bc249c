"""Who spoke when: the turns in a clean signal, and the diarization error rate (DER)."""

import numpy as np

from wasn.dsp import Reader
from wasn.dsp.framing import spans
from wasn.dsp.intervals import Span, at_least, common, total, union
from wasn.dsp.time_map import TimeMap

FRAME_S = 0.01
BLOCK_FRAMES = 3000
SPEECH_RANGE_DB = 25  # below the talker's mean power
BRIDGED_PAUSE_S = 0.3  # as in the references of NIST's Rich Transcription evaluations
SHORTEST_TURN_S = 0.1
DIARIZATION = ("der_percent", "missed_percent", "false_alarm_percent", "confusion_percent")

Turns = dict[str, list[Span]]
"""For each talker, the seconds in which it speaks."""


def speech_in(read: Reader, samples: int, rate: int) -> list[Span]:
    """The turns in a signal that holds one talker and nothing else."""
    frame = round(FRAME_S * rate)
    blocks = (read(first * frame, last * frame) for first, last in spans(0, samples // frame, BLOCK_FRAMES))
    power = np.concatenate([[], *((block.reshape(-1, frame) ** 2).mean(axis=1) for block in blocks)])
    if not power.any():
        return []
    loud = np.flatnonzero(power > power[power > 0].mean() * 10 ** (-SPEECH_RANGE_DB / 10))
    runs = np.split(loud, np.flatnonzero(np.diff(loud) - 1 >= round(BRIDGED_PAUSE_S / FRAME_S)) + 1)
    whole = at_least(round(SHORTEST_TURN_S / FRAME_S), [(int(run[0]), int(run[-1]) + 1) for run in runs])
    return [(first * frame / rate, last * frame / rate) for first, last in whole]


def moved(turns: Turns, time_map: TimeMap) -> Turns:
    """From a map's node time to its reference time."""
    return {talker: union(map(tuple, time_map.to_reference(np.array(own)).tolist())) for talker, own in turns.items()}


def within(turns: Turns, scored: list[Span]) -> Turns:
    return {talker: common(own, scored) for talker, own in turns.items()}


def diarization_errors(true: Turns, found: Turns, scored: list[Span]) -> dict[str, float | None]:
    """The DER and its parts, in percent of all talkers' time: no collar, overlap scored, labels paired at best."""
    from scipy.optimize import linear_sum_assignment

    sides = [[own for own in within(turns, scored).values() if own] for turns in (true, found)]
    if not (spoken_s := sum(map(total, sides[0]))):
        return dict.fromkeys(DIARIZATION)
    # Between two edges nobody starts or stops, and whoever has passed an odd number of their own is speaking.
    edges = np.unique([edge for side in sides for own in side for span in own for edge in span])
    lengths_s = np.diff(edges)
    speaks, is_said_to = (
        np.reshape([np.searchsorted(np.ravel(own), edges[:-1], "right") % 2 for own in side], (-1, len(lengths_s)))
        for side in sides
    )
    right = sum(
        speaks[talker] * is_said_to[label]
        for talker, label in zip(*linear_sum_assignment(speaks * lengths_s @ is_said_to.T, maximize=True), strict=True)
    )
    due, given = speaks.sum(axis=0), is_said_to.sum(axis=0)
    counts = [np.maximum(due - given, 0), np.maximum(given - due, 0), np.minimum(due, given) - right]
    parts = [float(100 * count @ lengths_s / spoken_s) for count in counts]
    return dict(zip(DIARIZATION, [sum(parts), *parts], strict=True))
