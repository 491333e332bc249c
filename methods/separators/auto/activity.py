"""Who speaks when."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.intervals import Span, runs, total, union
from wasn.dsp.stft import frame_starts

LEAST_LEAD, NEAR_THE_LEAD, LEAST_FRAMES = 0.3, 0.8, 3
SPEAKS = 0.06  # of a frame's bins
LONGEST_PAUSE_S, MARGIN_S = 1.2, 0.4  # within a turn, and around it
CLEARLY_SPEAKS, MOST_AT_ONCE = 0.1, 1.45  # talkers on average, for them to be taking turns


@dataclass(frozen=True)
class Activity:
    """The share of the bins that each talker has in each frame. The rest is noise."""

    centres: Array  # in samples
    shares: Array  # (talkers, frames)

    @property
    def with_noise(self) -> Array:
        return np.r_[self.shares, np.maximum(1 - self.shares.sum(axis=0, keepdims=True), 0)]

    def at(self, samples: int, size: int, hop: int) -> Array:
        """The shares, and last that of the noise, in the frames of another STFT."""
        centres, rows = frame_starts(samples, size, hop) + size / 2, self.with_noise
        reads = [[np.interp(centres + part * size, self.centres, row) for row in rows] for part in (-0.2, 0, 0.2)]
        return np.array(reads, np.float32).mean(axis=0)

    def by_sample(self, samples: int) -> Array:
        """(samples, talkers)."""
        return np.array([np.interp(np.arange(samples), self.centres, row) for row in self.shares], np.float32).T

    def within(self, inside: Array, start: int = 0) -> "Activity":
        """That of a signal which begins at `start`, and has sound only in the samples `inside`."""
        centres = self.centres - start
        kept = inside.take(centres.astype(int), mode="clip") & (centres >= 0) & (centres < len(inside))
        return Activity(centres, self.shares * kept)

    def heard(self) -> Array:
        """Which talkers lead in at least a few frames."""
        leads = self.shares > np.maximum(LEAST_LEAD, NEAR_THE_LEAD * self.with_noise.max(axis=0))
        return np.flatnonzero(leads.sum(axis=1) >= LEAST_FRAMES)

    def turns(self, rate: int) -> Iterator[tuple[int, Span]]:
        """Each talker, with the samples in which it may be speaking."""
        for talker, shares in enumerate(self.shares):
            for start, stop in runs(self.centres[shares > SPEAKS], LONGEST_PAUSE_S * rate, LEAST_FRAMES):
                yield talker, (start - MARGIN_S * rate, stop + MARGIN_S * rate)

    def takes_turns(self, rate: int) -> bool:
        times = (self.centres[shares > CLEARLY_SPEAKS] for shares in self.shares)
        spoken = [span for own in times for span in runs(own, LONGEST_PAUSE_S / 2 * rate, LEAST_FRAMES)]
        return total(spoken) <= MOST_AT_ONCE * total(union(spoken))

    def of(self, talkers: Array) -> "Activity":
        return Activity(self.centres, self.shares[talkers])
