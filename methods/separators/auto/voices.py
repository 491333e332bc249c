"""How a place sounds at single microphones: the voice, and the ripple that the room puts on its spectrum."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power
from wasn.methods.separators.auto.clustering import BAND_HZ

MEL_BANDS, CEPSTRA = 28, 18
RIPPLE_BINS = 2  # the step over which the log spectrum is differenced
STEEPEST_RIPPLE = 3.0


@dataclass(frozen=True)
class Voice:
    """Sums over a class's frames, so that voices add up."""

    frames: float
    cepstra: Array  # mel-frequency cepstral coefficients, without the level
    products: Array  # their outer products
    ripples: Array  # (channels, bins)
    ripple_frames: Array  # (channels,): 0 for those that did not hear it

    @classmethod
    def of(cls, spectra: Array, weights: Array, channels: Array, all_channels: int) -> "Voice":
        """From (bins, frames, channels) in `BAND_HZ`, and a weight for each frame."""
        powers, weights = power(spectra[:, weights > 0]), weights[weights > 0]
        gains = 1 / (powers.sum(axis=(0, 1)) + 1e-20)
        bands = _mel_bank(len(spectra)) @ (powers @ gains)
        cepstra = _cosines() @ np.log(bands + 1e-6 * bands.mean(axis=0) + 1e-20)
        ripples, frames = np.zeros((all_channels, len(spectra) - RIPPLE_BINS), np.float32), np.zeros(all_channels)
        ripples[channels], frames[channels] = (weights @ ripple(powers)).T, weights.sum()
        return cls(float(weights.sum()), cepstra @ weights, (cepstra * weights) @ cepstra.T, ripples, frames)

    def __add__(self, other: "Voice") -> "Voice":
        return Voice(*(own + vars(other)[name] for name, own in vars(self).items()))

    @property
    def mean(self) -> Array:
        return self.cepstra / (self.frames + 1e-9)

    @property
    def scatter(self) -> Array:
        return self.products - np.outer(self.cepstra, self.mean)

    def mean_ripple(self, channel: int) -> Array:
        """It depends on where the mouth and this one microphone are, and on no other device."""
        own = self.ripples[channel] / (self.ripple_frames[channel] + 1e-9)
        return own - own.mean()


def ripple(powers: Array) -> Array:
    """The fine structure of spectra (bins, ...), which a device's gain and colour do not change."""
    levels = np.log(powers + 1e-20)
    return np.clip(levels[RIPPLE_BINS:] - levels[:-RIPPLE_BINS], -STEEPEST_RIPPLE, STEEPEST_RIPPLE)


def distances(voices: list[Voice]) -> Array:
    """Squared Mahalanobis distances between their mean cepstra, by how a voice varies from frame to frame."""
    within = np.sum([each.scatter for each in voices], axis=0) / (sum(each.frames for each in voices) + 1e-9)
    means = np.array([each.mean for each in voices])
    apart = means[:, None] - means
    return np.vecdot(apart @ np.linalg.inv(within + 1e-4 * np.eye(CEPSTRA)), apart)


def ripple_likenesses(first: Voice, second: Voice) -> Array:
    """Their correlation at each microphone: near 0 unless that heard both from one spot."""
    a, b = (np.array([*map(each.mean_ripple, range(len(each.ripples)))]) for each in (first, second))
    return np.vecdot(a, b) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1) + 1e-20)


@cache
def _mel_bank(bins: int) -> Array:
    mels = np.log(700 + np.linspace(*BAND_HZ, bins))
    centres, step = np.linspace(mels[0], mels[-1], MEL_BANDS + 2, retstep=True)
    return np.maximum(1 - np.abs(mels - centres[1:-1, None]) / step, 0).astype(np.float32)


@cache
def _cosines() -> Array:
    angles = np.pi * np.outer(np.arange(1, CEPSTRA + 1), np.arange(MEL_BANDS) + 0.5) / MEL_BANDS
    return np.sqrt(2 / MEL_BANDS) * np.cos(angles)
