"""Who is there: counts the talkers and learns how each sounds across the microphones.

Frames are clustered into too many classes; classes that point the same way merge, and diffuse ones go.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from wasn.dsp import Array
from wasn.dsp.angular_mixture import AngularMixture, refine
from wasn.dsp.hermitian import outer_products
from wasn.dsp.stft import HANN_POWER, frame_starts, power, stft
from wasn.protocol.limits import MAX_TALKERS

BAND_HZ = (150, 3800)
SEEDS = 8
LOADING = 1e-2
SAME_TALKER = (0.055, 0.25)  # the range of the likeness above which two classes are one talker
# Few microphones hear all talkers more alike, given enough sound to tell: two, and two with a coded third.
SAME_TALKER_AT_A_PAIR, SAME_TALKER_AT_THREE = 0.36, 0.26
SAME_TALKER_IF_TOLD = 0.17
LEAST_SPEECH_S = 0.9
SHORT_S = 10


@dataclass(frozen=True)
class Framing:
    size: int
    hop: int
    band: slice

    @classmethod
    def choose(cls, rate: int, samples: int) -> "Framing":
        frame_s, overlap = (0.128, 2) if samples > SHORT_S * rate else (0.064, 4)  # a short clip needs more frames
        size = 4 * round(frame_s * rate / 4)
        low, high = (round(hz * size / rate) for hz in BAND_HZ)
        return cls(size, size // overlap, slice(low, high))

    def spectra(self, signal: Array) -> Array:
        return stft(signal, self.size, self.hop)[self.band].copy()


@dataclass(frozen=True)
class Activity:
    """The share of each talker, and last of the noise, over time."""

    centres: Array  # in samples
    shares: Array  # (talkers + 1, frames)

    def at(self, samples: int, size: int, hop: int) -> Array:
        """The shares for the frames of another STFT."""
        centres = frame_starts(samples, size, hop) + size / 2
        reads = [
            [np.interp(centres + part * size, self.centres, row) for row in self.shares] for part in (-0.2, 0, 0.2)
        ]
        return np.array(reads, np.float32).mean(axis=0)

    def heard(self) -> Array:
        """Which talkers lead in at least a few frames."""
        leads = self.shares[:-1] > np.maximum(0.3, 0.8 * self.shares.max(axis=0))
        return np.flatnonzero(leads.sum(axis=1) >= 3)

    def of(self, talkers: Array) -> "Activity":
        kept = self.shares[talkers]
        return Activity(self.centres, np.r_[kept, np.maximum(1 - kept.sum(axis=0, keepdims=True), 0)])


@dataclass(frozen=True)
class Census:
    framing: Framing
    model: AngularMixture  # a class for each talker, and last the noise
    posteriors: Array  # of the signal that it was taken on

    @property
    def talkers(self) -> int:
        return self.posteriors.shape[1] - 1

    def activity(self, signal: Array, channels: Array) -> Activity:
        """Who speaks when in a signal that has some of the census's channels."""
        model = AngularMixture(self.model.shapes[:, :, channels[:, None], channels])
        posteriors = model.classify(outer_products(_normalized(self.framing.spectra(signal))))
        centres = frame_starts(len(signal), self.framing.size, self.framing.hop) + self.framing.size / 2
        return Activity(centres, posteriors.mean(axis=0))


def take_census(signal: Array, rate: int, talkers: int | None, noise: float = 0.0) -> Census:
    """`noise` is the power that coding has added. Points near it count little: their zeros look like a talker."""
    framing = Framing.choose(rate, len(signal))
    spectra, overlap = framing.spectra(signal), framing.size // framing.hop
    loud, onsets = _salience(spectra, overlap // 2, HANN_POWER * noise)
    outer = outer_products(_normalized(_whitened(_normalized(spectra), loud)))
    priors = _seed(outer, onsets, max(SEEDS, (talkers or 0) + 4), overlap + 1)
    posteriors = refine(outer, priors, 6, loading=LOADING, trust=onsets[:, None])
    least_share = float(np.clip(LEAST_SPEECH_S * rate / len(signal), 0.01, 0.05))
    few = {2: SAME_TALKER_AT_A_PAIR, 3: SAME_TALKER_AT_THREE if noise else None}.get(signal.shape[1])
    same = (few, few) if few and len(signal) > SHORT_S * rate else SAME_TALKER
    for _ in range(1 if talkers else 2):  # a talker that the seeds missed turns up in the noise class
        shares = _reduce(outer, onsets, posteriors, talkers, least_share, same).mean(axis=0)
        priors = np.r_[shares, np.maximum(1 - shares.sum(axis=0, keepdims=True), 0.02)]
        posteriors = refine(outer, priors, 5, loading=LOADING, trust=onsets[:, None])

    outer = outer_products(_normalized(spectra))  # unwhitened, so that any channels can be left out
    model = AngularMixture.fit(outer, posteriors, 1e-3)
    return Census(framing, AngularMixture.fit(outer, posteriors / model.evaluate(outer)[1], 1e-3), posteriors)


def _normalized(spectra: Array) -> Array:
    return spectra * (1 / np.sqrt(power(spectra).sum(axis=-1, keepdims=True) + 1e-20))


def _salience(spectra: Array, step: int, noise: float) -> tuple[Array, Array]:
    """How far each point stands out in its bin, and how far it is an onset as well: direct sound, not a tail."""
    energy = power(spectra).sum(axis=-1) + 1e-20
    loud = energy / (energy + 0.5 * energy.mean(axis=1, keepdims=True))
    onsets = loud * energy / (energy + np.roll(energy, step, 1) + np.roll(energy, 2 * step, 1))
    return loud, onsets * (energy / (energy + spectra.shape[-1] * noise))


def _whitened(spectra: Array, weights: Array) -> Array:
    """Spreads out the directions, which close microphones bunch together at low frequencies."""
    values, vectors = np.linalg.eigh((spectra * weights[..., None]).mT @ spectra.conj())
    return spectra @ (vectors.conj() / np.sqrt(np.abs(values) + 0.03 * values[:, -1:] + 1e-12)[:, None])


def _seed(outer: Array, weights: Array, count: int, apart: int) -> Array:
    """Priors from the frames that are most like many others, and unlike those picked before."""
    frames = outer.shape[-1]
    flat, shared = (outer * weights[:, None]).reshape(-1, frames), weights.T @ weights
    likeness = (flat.T @ flat - shared / isqrt(outer.shape[1])) / (shared + 0.3 * shared.mean() + 1e-20)
    neighbours = np.abs(np.subtract.outer(np.arange(frames), np.arange(frames))) < apart
    likeness = np.where(neighbours, 0, np.maximum(likeness, 0) ** 2)
    covered, rows = np.zeros(frames, np.float32), []
    for _ in range(count):
        frame = np.maximum(likeness - covered, 0).sum(axis=1).argmax()
        row = likeness[frame].copy()
        row[frame] = best = row.max() + 1e-12
        covered = np.where(neighbours[frame], best, np.maximum(covered, row))
        rows.append((row / best) ** 2 + 1e-3)
    priors = np.array([*rows, np.full(frames, 0.05)], np.float32)
    return priors / priors.sum(axis=0)


def _describe(outer: Array, weights: Array, posteriors: Array) -> tuple[Array, Array, Array]:
    """Each class's share of the onsets, how directional it is, and the likeness of each pair."""
    size = isqrt(outer.shape[1])
    weighted = posteriors * weights[:, None] ** 2
    mass = weighted.sum(axis=-1) + 1e-9
    shapes = weighted @ outer.mT / mass[..., None]
    shapes[..., :size] -= 1 / size
    strength = np.linalg.norm(shapes, axis=-1)
    shapes *= (np.sqrt(mass) / (strength + 1e-9))[..., None]
    likeness = (shapes @ shapes.mT).sum(axis=0) / (np.sqrt(mass).T @ np.sqrt(mass))
    np.fill_diagonal(likeness, -1)
    return mass.sum(axis=0) / mass.sum(), (mass * strength**2).sum(axis=0) / mass.sum(axis=0), likeness


def _reduce(
    outer: Array, weights: Array, posteriors: Array, talkers: int | None, least_share: float, same: tuple[float, float]
) -> Array:
    share, focus, _ = _describe(outer, weights, posteriors)
    keep = (focus > 0.6 * (share @ focus)) & (share > least_share / 3)
    if keep.sum() < (talkers or 1):
        keep[np.argsort(-share * focus)[: talkers or 1]] = True
    posteriors = posteriors[:, keep]
    while posteriors.shape[1] > (talkers or 1):
        share, focus, likeness = _describe(outer, weights, posteriors)
        # A splinter of a talker is noisy, so a small class needs less likeness; two large ones may be neighbours.
        needed = SAME_TALKER_IF_TOLD if talkers else np.clip(0.9 * np.minimum.outer(share, share), *same)
        stays, goes = np.unravel_index((likeness / needed).argmax(), likeness.shape)
        if (likeness / needed)[stays, goes] > 1:
            posteriors[:, stays] += posteriors[:, goes]
        else:
            goes = (share * focus).argmin()
            if not talkers and share[goes] > least_share and len(share) <= MAX_TALKERS:
                break
        posteriors = np.delete(posteriors, goes, axis=1)
    return posteriors
