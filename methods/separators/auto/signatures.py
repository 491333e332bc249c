"""A place's spatial signature, and whether two signatures are of one place."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from wasn.dsp import Array
from wasn.dsp.hermitian import pack, trace
from wasn.dsp.stft import power, smoothed

WHITENING_FLOOR = 0.03  # of the largest eigenvalue
LOW_SHARE = 0.25  # of the bins; above them, a move of the head changes the signature as much as another seat
HALF_RELIABLE = 3  # points in a bin, from which a signature is half noise
SAME_PLACE = 0.35
COMPACT = 0.7  # the resolution of the low bins below which microphones need all bins to tell places apart
COMPACT_LIKENESS = 0.15  # by which they even then hear places more alike


@dataclass(frozen=True)
class Signature:
    """Sums over a class's points, so that signatures on the same channels add up."""

    channels: tuple[int, ...]
    scatter: Array  # (bins, M, M): the weighted outer products of its observations
    background: Array  # the same of all loud sound at the time
    weight: Array  # (bins,)
    squared_weight: Array

    def __add__(self, other: "Signature") -> "Signature":
        return Signature(
            self.channels,
            self.scatter + other.scatter,
            self.background + other.background,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
        )

    def on(self, channels: tuple[int, ...]) -> "Signature":
        """As some of its channels have it."""
        rows = np.searchsorted(self.channels, channels)
        scatter, background = (each[:, rows[:, None], rows] for each in (self.scatter, self.background))
        return Signature(channels, scatter, background, self.weight, self.squared_weight)

    @property
    def reliability(self) -> float:
        """A small class fits its own few points, and so looks less like others of its place than a large one."""
        points = (self.weight**3 / (self.squared_weight + 1e-20)).sum() / (self.weight.sum() + 1e-20)
        return float((points + 1) / (points + 1 + HALF_RELIABLE))


def whitener(background: Array) -> Array:
    """W, such that Wᴴ·y spreads out the directions, which close microphones bunch together at low frequencies."""
    values, vectors = np.linalg.eigh(background)
    return vectors / np.sqrt(np.abs(values) + WHITENING_FLOOR * values[:, -1:] + 1e-12)[:, None]


def likeness(signatures: list[Signature], *, heads_move: bool = True) -> Array:
    """Of each pair on the same channels: near 1 for one place, and near 0 or below for two. The diagonal is -inf."""
    background = reduce(add, (each.background for each in signatures))
    resolution, size = _resolution(background), background.shape[-1]
    low, bins = LOW_SHARE * len(resolution), slice(None)
    is_compact = resolution[: round(low)].mean() < COMPACT
    if heads_move and not is_compact:
        bins = slice(int(np.searchsorted(resolution.cumsum(), low)) + 1)
    background, white = background[bins], whitener(background[bins])[:, None]
    scatters = np.stack([_levelled(each.scatter[bins], background) for each in signatures], axis=1)
    scatters = white.conj().mT @ scatters @ white
    shapes = pack(scatters / (trace(scatters)[..., None, None] + 1e-20))
    shapes[..., :size] -= 1 / size  # what is left is how it differs from diffuse sound
    weights = np.sqrt(np.stack([each.weight[bins] for each in signatures], axis=1) * resolution[bins, None])
    shapes *= (weights / (np.linalg.norm(shapes, axis=-1) + 1e-9))[..., None]
    reliabilities = np.array([each.reliability for each in signatures])
    alike = (shapes @ shapes.mT).sum(axis=0) / (weights.T @ weights + 1e-20) / np.outer(reliabilities, reliabilities)
    np.fill_diagonal(alike, -np.inf)
    return alike - COMPACT_LIKENESS * is_compact


def _levelled(scatter: Array, background: Array) -> Array:
    """With each channel as loud as usual. A device that is moved or turned down makes all places look alike."""
    own, usual = (
        np.einsum("fmm->m", each / (trace(each)[:, None, None] + 1e-20)).real for each in (scatter, background)
    )
    gains = np.sqrt(usual / (own + 1e-9))
    return scatter * np.outer(gains, gains)


def _resolution(background: Array) -> Array:
    """How well each bin can tell directions apart: near 0 where all microphones hear the same."""
    powers = np.einsum("fmm->fm", background).real + 1e-20
    coherence = power(background) / powers[:, :, None] / powers[:, None]
    return smoothed(1 - coherence, 10).max(axis=(1, 2)) + 1e-3
