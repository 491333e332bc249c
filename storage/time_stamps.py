"""Telling a gap in a sound track from the noise in its time stamps.

A frame's lag is its time stamp less the length of the sound before it. Rounding and jitter scatter the lag, and a
drifting clock tilts it; only a gap makes it step up and stay up.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple, TypeVar

T = TypeVar("T")

CONTEXT_S = 1.5  # of sound on either side of a step
MIN_GAP_S = 0.005  # above Matroska's rounding
# A gap is at least this share of a frame, as Vorbis's stamps wander by less; no more is asked of long frames.
MIN_GAP_FRAMES, LONG_FRAME_S = 0.6, 0.03
MAX_JITTER_S = 0.1


class Stamped(NamedTuple):
    time_s: float | None
    length_s: float


def with_gaps(frames: Iterable[tuple[Stamped, T]]) -> Iterator[tuple[float, T]]:
    """Each frame, after the seconds of sound that are missing before it."""
    past: deque[tuple[float, float]] = deque()  # each frame's place in the sound, and its lag
    ahead: deque[tuple[float, float, T]] = deque()

    def release() -> tuple[float, T]:
        place_s, lag_s, frame = ahead[0]
        gap_s = 0.0
        if past and lag_s - past[-1][1] > MIN_GAP_S:
            frame_s = max(b - a for a, b in pairwise([each[0] for each in past] + [each[0] for each in ahead]))
            gap_s = _step([each[1] for each in past], [each[1] for each in ahead], frame_s)
        while past and past[0][0] < place_s - CONTEXT_S:
            past.popleft()
        past.append(ahead.popleft()[:2])
        return gap_s, frame

    sound_s = lag_s = 0.0
    for (time_s, length_s), frame in frames:
        lag_s = lag_s if time_s is None else time_s - sound_s
        ahead.append((sound_s, lag_s, frame))
        while ahead[0][0] < sound_s - CONTEXT_S:
            yield release()
        sound_s += length_s
    while ahead:
        yield release()


def _step(before: list[float], after: list[float], frame_s: float) -> float:
    """How far the lags step up between two runs of frames, or 0 if noise explains it."""
    least = max(MIN_GAP_S, MIN_GAP_FRAMES * min(frame_s, LONG_FRAME_S))
    if (rise := min(after) - max(before)) < least:
        return 0.0
    noise = least + 2 * min(median(abs(b - a) for a, b in pairwise(before + after)), MAX_JITTER_S)
    if rise < noise:
        return 0.0
    # Medians see through jitter; lags beyond the noise belong to other gaps.
    high = median(lag for lag in after if lag - after[0] < noise)
    return high - median(lag for lag in before if before[-1] - lag < noise)
