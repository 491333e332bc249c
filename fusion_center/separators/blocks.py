"""What separators share: going through a long recording block by block, and choosing where to listen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from wasn.dsp import Array
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.errors import BadInput, WasnError
from wasn.protocol.job import Job

BLOCK_S = 30
OVERLAP_S = 2
MOST_BASELINE_CHANNELS = 16


@dataclass(frozen=True)
class Talkers:
    tracks: list[int]  # where each talker is heard
    blocks: Iterator[Array]  # (samples, talkers)


def in_blocks(timeline: Timeline, process: Callable[[int, int], Array]) -> Iterator[Array]:
    """Calls `process` on overlapping spans and cross-fades the results."""
    overlap = OVERLAP_S * timeline.rate
    count = max(1, round(timeline.samples / (BLOCK_S * timeline.rate)))
    edges = np.linspace(0, timeline.samples, count + 1).astype(int).tolist()
    fade = np.clip(np.linspace(-0.5, 1.5, overlap, dtype=np.float32), 0, 1)[:, None]  # a block's ends are its worst
    tail = None
    for start, stop in zip(edges[:-1], edges[1:], strict=True):
        block = process(start, min(stop + overlap, timeline.samples))
        block = np.nan_to_num(block.astype(np.float32), posinf=0, neginf=0)
        if tail is not None:
            block[:overlap] = fade * block[:overlap] + (1 - fade) * tail
        tail = block[stop - start :]
        yield block[: stop - start]


def nearest(energies: Array, preference: Array | float = 1.0) -> Array:
    """From energies (places, talkers), the place where each talker has the largest share. Gain cancels out."""
    shares = energies / (energies.sum(axis=1, keepdims=True) + 1e-30)
    return (shares.T * preference).argmax(axis=1)


def order_like(earlier: Array, talkers: Array) -> Array:
    """The order of `talkers` that best continues the `earlier` signals, which they overlap."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(-np.abs(earlier.T @ talkers[: len(earlier)]))[1]


def talker_count(timeline: Timeline, job: Job) -> int:
    from wasn.fusion_center.separators.auto import count_talkers

    return job.talkers or count_talkers(timeline)


def blockwise(timeline: Timeline, job: Job, method: Callable[[Array, int, int], Array]) -> Talkers:
    """Runs a batch method: `method(mixture, rate, talkers)` gives the talkers at the first microphone,
    (samples, talkers), or at all of them, (samples, talkers, channels).
    """
    if len(timeline.owners) > MOST_BASELINE_CHANNELS:
        raise BadInput(
            f"{job.separation.name} takes at most {MOST_BASELINE_CHANNELS} microphones; auto takes any number"
        )
    count, tracks, tail = talker_count(timeline, job), list[int](), list[Array]()

    def process(start: int, stop: int) -> Array:
        mixture = timeline.read(start, stop)
        images = _checked(method(mixture, timeline.rate, count), mixture, count, job.separation.name)
        images = images[..., timeline.firsts] if images.shape[2] > 1 else images
        if tail:
            images = images[:, order_like(tail.pop(), images[..., 0])]
        else:
            places = images if job.render_at == "nearest" else images[..., :1]
            tracks.extend(nearest((places**2).sum(axis=0).T).tolist())
        tail.append(images[-OVERLAP_S * timeline.rate :, :, 0])
        return images[:, np.arange(len(tracks)), tracks]

    return started(tracks, in_blocks(timeline, process))


def _checked(returned: object, mixture: Array, talkers: int, name: str) -> Array:
    """What a separator returned, as (samples, talkers, 1 or channels)."""
    images, (samples, channels) = np.asarray(returned), mixture.shape
    if images.dtype.kind not in "fiu" or np.atleast_3d(images[:, None] if images.ndim == 1 else images).shape not in (
        (samples, talkers, 1),
        (samples, talkers, channels),
    ):
        raise WasnError(
            f"separator {name} returned {images.dtype} of shape {images.shape}; it must return real samples of shape "
            f"{(samples, talkers)} or {(samples, talkers, channels)}"
        )
    if not (np.abs(images) < np.finfo(np.float32).max).all():
        raise WasnError(f"separator {name} returned NaN or infinity")
    return images.reshape(samples, talkers, -1)


def started(tracks: list[int], blocks: Iterator[Array]) -> Talkers:
    """For separators that choose `tracks` while they make their first block."""
    return Talkers(tracks, chain([next(blocks)], blocks))
