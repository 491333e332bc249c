"""The multichannel Wiener filter for one talker, from a generalized eigenvalue decomposition (GEVD) in each bin."""

from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power

LOADING = 1e-4
QUIETEST_SHARE = 0.1  # of the frames, which all count fully as noise


def filtered(spectra: Array, weights: Array) -> Array:
    """wᴴ·y for weights (bins, channels): (bins, frames)."""
    return (spectra @ weights.conj().astype(np.complex64)[..., None])[..., 0]


def _covariance(spectra: Array, weights: Array) -> Array:
    return ((spectra * (weights / weights.sum()).astype(np.float32)[:, None]).mT @ spectra.conj()).astype(complex)


@dataclass(frozen=True)
class Gevd:
    """Of the covariances of all frames and of the talker's pauses. Rank 1: it keeps the largest eigenvalue."""

    vector: Array  # (bins, channels), which passes noise at unit power
    value: Array  # (bins,): one more than the talker's power over the noise's, behind that vector
    noise: Array  # (bins, channels, channels)

    @classmethod
    def fit(cls, spectra: Array, activity: Array, contrast: float) -> "Gevd":
        """A frame counts as a pause by the talker's power in it, to the power of minus `contrast`."""
        pauses = np.maximum(activity, np.quantile(activity, QUIETEST_SHARE)) ** -contrast
        noisy, noise = _covariance(spectra, np.ones(len(pauses))), _covariance(spectra, pauses)
        floor = (LOADING * noisy.real + 1e-24) * np.eye(spectra.shape[-1])
        whiten = np.linalg.inv(np.linalg.cholesky(noise + floor))
        values, vectors = np.linalg.eigh(whiten @ (noisy + floor) @ whiten.conj().mT)
        return cls((whiten.conj().mT @ vectors[..., -1:])[..., 0], np.maximum(values[:, -1], 1), noise + floor)

    def wiener(self, spectra: Array, microphone: Array) -> Array:
        """The weights that give the talker as a microphone heard it, in the frames that were fitted."""
        response = (microphone * filtered(spectra, self.vector).conj()).mean(axis=1) / self.value
        return self.vector * ((1 - 1 / self.value) * response.conj())[:, None]

    def activity(self, spectra: Array) -> Array:
        """The talker's power in each frame, with every bin given the same say."""
        return (power(filtered(spectra, self.vector)) / self.value[:, None]).mean(axis=0)
