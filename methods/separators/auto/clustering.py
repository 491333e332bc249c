"""Finds the places that sound comes from, in a stretch on one set of microphones.

A complex angular central Gaussian mixture (Ito, Araki and Nakatani 2016) starts with too many classes. Those that
point the same way merge, and diffuse ones go.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from wasn.dsp import Array
from wasn.dsp.angular_mixture import refine
from wasn.dsp.hermitian import outer_products, trace, unpack
from wasn.dsp.stft import HANN_POWER, frame_starts, power, stft
from wasn.methods.separators.auto.activity import Activity
from wasn.methods.separators.auto.floor import Floor
from wasn.methods.separators.auto.signatures import SAME_PLACE, Signature, likeness, whitener

BAND_HZ = (150, 3800)
SHORT_S = 10
SEEDS, SPARE_SEEDS = 8, 4
LOADING = 1e-2
FIRST_ITERATIONS, LATER_ITERATIONS, RECOGNIZING_ITERATIONS = 6, 7, 4
LEAST_FOCUS = 0.6  # of the mean; below it a class is reverberation or noise
LEAST_SHARE = 0.004  # of the onsets
LEAST_NOISE_SHARE, UNEXPECTED = 0.02, 0.05  # of a frame, to start from
KNOWN_POINTS = 10  # what a place's scatter from elsewhere counts as, in each bin


@dataclass(frozen=True)
class Framing:
    rate: int
    size: int
    hop: int
    band: slice

    @classmethod
    def choose(cls, rate: int, samples: int) -> "Framing":
        frame_s, overlap = (0.128, 2) if samples > SHORT_S * rate else (0.064, 4)  # a short clip needs more frames
        size = 4 * round(frame_s * rate / 4)
        low, high = (round(hz * size / rate) for hz in BAND_HZ)
        return cls(rate, size, size // overlap, slice(low, high))

    @property
    def step_s(self) -> float:
        return self.hop / self.rate

    def centres(self, samples: int) -> Array:
        return frame_starts(samples, self.size, self.hop) + self.size // 2

    def spectra(self, signal: Array) -> Array:
        return stft(signal, self.size, self.hop)[self.band].copy()


@dataclass(frozen=True)
class Clusters:
    channels: Array
    signatures: list[Signature]
    posteriors: Array  # (bins, classes, frames); the last class is the noise
    onsets: Array  # (bins, frames): how far each point is direct sound


def cluster(spectra: Array, channels: Array, framing: Framing, fewest: int | None, noise: float) -> Clusters:
    """Spectra are (bins, frames, channels), and `noise` is the power that coding has added."""
    overlap = framing.size // framing.hop
    energy = power(spectra).sum(axis=-1) + 1e-20
    floor, (loud, onsets) = Floor(energy), _salience(energy, overlap // 2)
    onsets *= energy / (energy + len(channels) * HANN_POWER * noise)  # a coded channel's zeros look like a talker
    if floor.is_measured:
        onsets *= floor.clearness
    directions = _normalized(spectra)
    background = (directions * loud[..., None]).mT @ directions.conj()
    white = directions @ whitener(background).conj()
    outer, plain = outer_products(_normalized(white)), outer_products(directions)
    stretch = power(white).sum(axis=-1)[:, None] + 1e-20

    def signatures_of(posteriors: Array) -> list[Signature]:
        weights = posteriors * onsets[:, None] ** 2
        parts = unpack((weights / stretch) @ plain.mT), weights.sum(axis=-1), (weights**2).sum(axis=-1)
        return [
            Signature(tuple(channels.tolist()), scatter, background, weight, squared)
            for scatter, weight, squared in zip(*(part.swapaxes(0, 1) for part in parts), strict=True)
        ]

    def refined(priors: Array, iterations: int) -> Array:
        """Talkers are first fitted to the onsets, and the noise to what is near the floor."""
        trust = np.repeat(onsets[:, None], len(priors), axis=1)
        if floor.is_measured:
            trust[:, -1] = 1 - floor.clearness
        return refine(outer, priors, iterations, loading=LOADING, trust=trust)

    priors = _seed(outer, onsets, max(SEEDS, (fewest or 0) + SPARE_SEEDS), overlap + 1)
    posteriors = refined(priors, FIRST_ITERATIONS)
    # At first a class may be one talker below and another above, so all bins are compared.
    # In the second round, a talker that the seeds missed turns up in the noise class.
    for heads_move in False, True:
        is_steady = floor.is_noise(posteriors, onsets)
        posteriors = posteriors[:, _directional(outer, onsets, posteriors, is_steady, fewest or 1)]
        signatures, shares = signatures_of(posteriors), posteriors.mean(axis=0)
        members = _merging(signatures, fewest or 1, heads_move=heads_move)
        activity = Activity(framing.hop * np.arange(shares.shape[1]), members @ shares)
        if fewest and heads_move and not activity.takes_turns(framing.rate):  # nobody is at two places at once
            members = members[np.argsort(-members @ [each.weight.sum() for each in signatures])[:fewest]]
        posteriors = refined(_with_noise(members @ shares), LATER_ITERATIONS)
    return Clusters(channels, signatures_of(posteriors[:, :-1]), posteriors, onsets)


def continued(spectra: Array, shares: Array, is_known: Array) -> Array:
    """The shares (classes, frames) of all frames, from those of the frames that other microphones have labelled."""
    priors = _with_noise(shares)
    priors[:, ~is_known] = 1 / len(priors)
    outer = outer_products(_normalized(spectra))
    return refine(outer, priors, LATER_ITERATIONS, loading=1e-3, trust=is_known)[:, :-1].mean(axis=0)


def recognized(spectra: Array, shares: Array, scatters: Array) -> Array:
    """The shares again, given each place's scatter (bins, places, M, M) in the whole recording.

    That finds a short turn beside a louder one, which was too little to make a class.
    """
    known = KNOWN_POINTS * scatters / (trace(scatters)[..., None, None] + 1e-20)
    priors = _with_noise(shares) + UNEXPECTED * np.r_[scatters.any(axis=(0, 2, 3)), False][:, None].astype(np.float32)
    known = np.concatenate([known, np.zeros_like(known[:, :1])], axis=1)
    outer = outer_products(_normalized(spectra))
    return refine(outer, priors, RECOGNIZING_ITERATIONS, loading=1e-3, known=known)[:, :-1].mean(axis=0)


def _with_noise(shares: Array) -> Array:
    return np.r_[shares, np.maximum(1 - shares.sum(axis=0, keepdims=True), LEAST_NOISE_SHARE)]


def _normalized(spectra: Array) -> Array:
    return spectra * (1 / np.sqrt(power(spectra).sum(axis=-1, keepdims=True) + 1e-20))


def _salience(energy: Array, step: int) -> tuple[Array, Array]:
    """How far each point stands out in its bin, and how far it is an onset as well: direct sound, not a tail."""
    loud = energy / (energy + 0.5 * energy.mean(axis=1, keepdims=True))
    return loud, loud * energy / (energy + np.roll(energy, step, 1) + np.roll(energy, 2 * step, 1))


def _seed(outer: Array, weights: Array, count: int, apart: int) -> Array:
    """Priors from the frames that are most like many others, and unlike those picked before."""
    frames = outer.shape[-1]
    flat, shared = (outer * weights[:, None]).reshape(-1, frames), weights.T @ weights
    alike = (flat.T @ flat - shared / isqrt(outer.shape[1])) / (shared + 0.3 * shared.mean() + 1e-20)
    neighbours = np.abs(np.subtract.outer(np.arange(frames), np.arange(frames))) < apart
    alike = np.where(neighbours, 0, np.maximum(alike, 0) ** 2)
    covered, rows = np.zeros(frames, np.float32), []
    for _ in range(count):
        frame = np.maximum(alike - covered, 0).sum(axis=1).argmax()
        row = alike[frame].copy()
        row[frame] = best = row.max() + 1e-12
        covered = np.where(neighbours[frame], best, np.maximum(covered, row))
        rows.append((row / best) ** 2 + 1e-3)
    priors = np.array([*rows, np.full(frames, 0.05)], np.float32)
    return priors / priors.sum(axis=0)


def _directional(outer: Array, onsets: Array, posteriors: Array, is_steady: Array, fewest: int) -> Array:
    """Which classes come from one direction, have more than a few points, and are no steady noise."""
    size = isqrt(outer.shape[1])
    weights = posteriors * onsets[:, None] ** 2
    mass = weights.sum(axis=-1) + 1e-9
    shapes = weights @ outer.mT / mass[..., None]
    shapes[..., :size] -= 1 / size
    share, focus = mass.sum(axis=0) / mass.sum(), (mass * (shapes**2).sum(axis=-1)).sum(axis=0) / mass.sum(axis=0)
    keep = (focus > LEAST_FOCUS * (share @ focus)) & (share > LEAST_SHARE) & ~is_steady
    if keep.sum() < fewest:
        keep[np.lexsort((-share * focus, is_steady))[:fewest]] = True
    return keep


def _merging(signatures: list[Signature], fewest: int, *, heads_move: bool) -> Array:
    """The matrix (places, classes) that adds up the classes of each place."""
    signatures, members = list(signatures), np.eye(len(signatures), dtype=np.float32)
    while len(signatures) > fewest and (alike := likeness(signatures, heads_move=heads_move)).max() > SAME_PLACE:
        stays, goes = sorted(np.unravel_index(alike.argmax(), alike.shape))
        signatures[stays] += signatures.pop(goes)
        members[stays] += members[goes]
        members = np.delete(members, goes, axis=0)
    return members
