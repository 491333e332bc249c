"""What each node computes from its own microphones, the first node included.

Labels are (bins, frames): the likeliest talker of each point in the band that is exchanged.
"""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.line_mixture import POSTERIOR_FLOOR, LineMixture, directions, softmax
from wasn.dsp.stft import istft, power
from wasn.methods.separators.global_em import aligned_posteriors

START_ITERATIONS = 10
UPPER_ITERATIONS = 4
ACTIVITY_FLOOR = 0.003  # so that a talker who seems silent can still win a point


def one_hot(labels: Array, talkers: int) -> Array:
    """Labels as posteriors, (bins, talkers, frames). The label `talkers` stands for none of them."""
    return (labels[:, None] == np.arange(talkers)[:, None]).astype(np.float32)


def activity(posteriors: Array) -> Array:
    """Each talker's share of each frame: (talkers, frames)."""
    return posteriors.mean(axis=0) + ACTIVITY_FLOOR


def guess(activity: Array, bins: int) -> Array:
    """Posteriors from which EM can start in any bin, so that a class means the same talker in all."""
    return np.broadcast_to(activity**2 / (activity**2).sum(axis=0), (bins, *activity.shape))


class LocalModel:
    """One block of one node's spectra, (bins, frames, microphones), whose lowest `bins` are exchanged."""

    def __init__(self, spectra: Array, bins: int, talkers: int) -> None:
        self._spectra, self._band, self._talkers = spectra, spectra[:bins], talkers
        # A frame says nothing of direction if the node has one microphone, or was not recording.
        self._telling = spectra.any(axis=0).sum(axis=1) > 1

    def own_labels(self, seed: int) -> Array:
        """By clustering alone, so in an order of its own."""
        labels = np.full(self._band.shape[:2], self._talkers)
        if self._telling.any():
            posteriors = aligned_posteriors(self._band[:, self._telling], self._talkers, START_ITERATIONS, seed)
            labels[:, self._telling] = posteriors.argmax(axis=1)
        return labels

    def log_likelihoods(self, posteriors: Array) -> Array:
        """Uezu's M-step, and the first E-step less its prior. Both are (bins, talkers, frames)."""
        return self._fitted(directions(self._band), posteriors)

    def shares(self, posteriors: Array) -> Array:
        """Each talker's share of the energy at the first microphone, as a mean over bins.

        Summed energy would let a few bins decide, and those of rumble or hum are loud and have arbitrary labels.
        """
        energies = np.einsum("fkt,ft->fk", posteriors, power(self._band[..., 0]))
        return (energies / (energies.sum(axis=1, keepdims=True) + 1e-30)).mean(axis=0)

    def masked(self, labels: Array, wanted: list[int], samples: int) -> Array:
        """The wanted talkers as the first microphone hears them: (samples, wanted)."""
        if len(upper := self._spectra[len(labels) :]):
            labels = np.concatenate([labels, self._upper_labels(upper, activity(one_hot(labels, self._talkers)))])
        return istft(self._spectra[..., :1] * (labels[..., None] == wanted), len(labels) - 1, samples)

    def _upper_labels(self, spectra: Array, prior: Array) -> Array:
        """Above the band it clusters alone, guided by who speaks when below."""
        outer, posteriors = directions(spectra), guess(prior, len(spectra))
        for _ in range(UPPER_ITERATIONS):
            posteriors = softmax(np.log(prior) + self._fitted(outer, posteriors))
        return posteriors.argmax(axis=1)

    def _fitted(self, outer: Array, posteriors: Array) -> Array:
        return LineMixture.fit(outer, posteriors * self._telling + POSTERIOR_FLOOR).log_likelihood * self._telling
