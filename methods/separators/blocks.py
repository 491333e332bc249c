"""What separators share: going through a long recording block by block, and choosing where to listen."""

from collections.abc import Callable, Iterator

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.base import Goal, Talkers
from wasn.methods.timeline import Timeline
from wasn.protocol.errors import BadInput, WasnError

BLOCK_S = 30
OVERLAP_S = 2
MOST_BASELINE_CHANNELS = 16


class Blocks:
    """Overlapping spans of a timeline, whose results are cross-faded."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._overlap = timeline, OVERLAP_S * timeline.rate
        count = max(1, round(timeline.samples / (BLOCK_S * timeline.rate)))
        self._edges = np.linspace(0, timeline.samples, count + 1).astype(int).tolist()
        self._tail: Array | None = None
        self._length = 0

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __iter__(self) -> Iterator[tuple[int, int]]:
        for start, stop in zip(self._edges[:-1], self._edges[1:], strict=True):
            self._length = stop - start
            yield start, min(stop + self._overlap, self._timeline.samples)

    def faded(self, block: Array, nodes: list[int]) -> Talkers:
        """What is final, now that the latest span gave these (samples, talkers), heard at these nodes."""
        block = np.nan_to_num(block.astype(np.float32), posinf=0, neginf=0)
        if self._tail is not None:
            fade = np.clip(np.linspace(-0.5, 1.5, self._overlap, dtype=np.float32), 0, 1)[:, None]  # ends are worst
            block[: self._overlap] = fade * block[: self._overlap] + (1 - fade) * self._tail
        self._tail = block[self._length :]
        return Talkers(block[: self._length], [self._timeline.nodes[node].name for node in nodes])


def nearest(energies: Array, preference: Array | float = 1.0) -> Array:
    """From energies (places, talkers), the place where each talker has the largest share. Gain cancels out."""
    shares = energies / (energies.sum(axis=1, keepdims=True) + 1e-30)
    return (shares.T * preference).argmax(axis=1)


def order_like(earlier: Array, talkers: Array) -> Array:
    """The order of `talkers` that best continues the `earlier` signals, which they overlap."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(-np.abs(earlier.T @ talkers[: len(earlier)]))[1]


def talker_count(timeline: Timeline, goal: Goal) -> int:
    from wasn.methods.separators.auto.diarization import count_talkers

    return goal.talkers or count_talkers(timeline)


def blockwise(
    name: str, timeline: Timeline, goal: Goal, method: Callable[[Array, int, int], Array]
) -> Iterator[Talkers]:
    """Runs a batch method that is like `Separator.separate`, and keeps its talkers in order."""
    if len(timeline.owners) > MOST_BASELINE_CHANNELS:
        raise BadInput(f"{name} takes at most {MOST_BASELINE_CHANNELS} microphones; auto takes any number")
    count, blocks, tail = talker_count(timeline, goal), Blocks(timeline), None
    for start, stop in blocks:
        mixture = timeline.read(start, stop)
        images = _checked(method(mixture, timeline.rate, count), mixture, count, name)
        images = images[..., timeline.firsts] if images.shape[2] > 1 else images
        if tail is None:
            places = images if goal.render_at == "nearest" else images[..., :1]
            nodes = nearest((places**2).sum(axis=0).T).tolist()
        else:
            images = images[:, order_like(tail, images[..., 0])]
        tail = images[-OVERLAP_S * timeline.rate :, :, 0]
        yield blocks.faded(images[:, np.arange(count), nodes], nodes)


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
