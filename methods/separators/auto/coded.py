"""Channels from a lossy codec.

`noise` is the power that it has added, (cells, channels), and is infinite where it sent nothing.
"""

from typing import NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.auto.cells import cell_centres, samples_of
from wasn.methods.timeline import Timeline

FILL = 0.1  # of the coding noise
STARVED = 10  # times the usual noise, in a frame that had too few bits to guide
GUIDE_SNR = 3.5  # a coded channel's power over that of its noise below 8 kHz
GUIDE_PRESENCE = 0.8  # of the time


class Coded(NamedTuple):
    """What a lossy codec adds to a fit."""

    others: Array  # (samples, channels) that are too coarse or too seldom there to guide the first estimate
    centres: Array  # in samples
    noise: Array  # (centres, channels), of the guides and then those others


def filled(timeline: Timeline, start: int, stop: int, channels: Array) -> Array:
    """These channels, with a little hiss where they were coded, since exact zeros would look like a talker."""
    signal = timeline.read(start, stop, channels)
    for column, node in enumerate(timeline.owners[channels]):
        if timeline.nodes[node].is_lossy:
            noise = timeline.nodes[node].noise(start + cell_centres(stop - start, timeline.rate))
            sent = np.isfinite(noise)
            hiss = np.random.default_rng([start, column]).standard_normal(stop - start, np.float32)
            signal[:, column] += np.sqrt(FILL * usual_noise(sent[:, None], noise[:, None])) * hiss
            signal[:, column] *= samples_of(sent, timeline.rate, stop - start)
    return signal


def usual_noise(present: Array, noise: Array) -> Array:
    """Each channel's median, over the cells in which it is there."""
    return np.array(
        [np.median(own[there]) if there.any() else 0 for own, there in zip(noise.T, present.T, strict=True)]
    )


def guiding(present: Array, powers: Array, noise: Array, rate: int) -> Array:
    """`present`, less the coarse or seldom sent channels wherever two better ones are there."""
    usual = usual_noise(present, noise)
    shares = (steady := present & (noise <= STARVED * usual)).mean(axis=0) / max(present.any(axis=1).mean(), 1e-9)
    is_fine = (powers >= GUIDE_SNR * usual * shares * 16000 / rate) & (shares >= GUIDE_PRESENCE)
    good = steady & (is_fine | ~noise.any(axis=0))
    return np.where(good.sum(axis=1, keepdims=True) < 2, present, good)


def coded_part(signal: Array, noise: Array, guides: Array, rate: int) -> Coded | None:
    """For a fit on the `guides`, out of all channels of a stretch. None if none of them is coded."""
    lossy = np.flatnonzero(((noise > 0) & np.isfinite(noise)).any(axis=0))
    if not len(lossy):
        return None
    others = np.setdiff1d(lossy, guides)
    return Coded(signal[:, others], cell_centres(len(signal), rate), noise[:, np.r_[guides, others]])
