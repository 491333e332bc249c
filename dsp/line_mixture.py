"""The mixture of complex lines that Uezu et al. fit in each frequency bin (their eq. 3-10).

Posteriors are (bins, classes, frames).
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from wasn.dsp import Array
from wasn.dsp.hermitian import outer_products, quadratic_forms, weighted_sums

SPREAD_FLOOR = 1e-5
POSTERIOR_FLOOR = 1e-10


def softmax(logits: Array) -> Array:
    """Posteriors from log-probabilities with the classes on axis 1."""
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.maximum(shares / shares.sum(axis=1, keepdims=True), POSTERIOR_FLOOR)


def directions(spectra: Array) -> Array:
    """The packed outer products of the normalized observation vectors (eq. 3, 11)."""
    return outer_products(spectra / (np.linalg.norm(spectra, axis=-1, keepdims=True) + 1e-15))


def principal_vectors(matrices: Array) -> Array:
    """The unit eigenvector of each largest eigenvalue."""
    return np.linalg.eigh(matrices)[1][..., -1]


def distances_from_lines(outer: Array, lines: Array) -> Array:
    """‖y - (aᴴy)·a‖² for unit vectors a of (bins, classes, M)."""
    projectors = np.eye(lines.shape[-1]) - lines[..., :, None] * lines[..., None, :].conj()
    return np.maximum(quadratic_forms(outer, projectors), 0)


@dataclass(frozen=True)
class LineMixture:
    log_prior: Array
    log_likelihood: Array

    @classmethod
    def fit(cls, outer: Array, posteriors: Array) -> "LineMixture":
        """One M-step, and the likelihood of each observation under its result."""
        freedom = isqrt(outer.shape[1]) - 1
        mass = posteriors.sum(axis=-1, keepdims=True)
        distance = distances_from_lines(outer, principal_vectors(weighted_sums(outer, posteriors)))  # eq. 8
        spread = (posteriors * distance).sum(axis=-1, keepdims=True) / (max(freedom, 1) * mass)  # eq. 9
        spread = np.maximum(spread, SPREAD_FLOOR)
        log_likelihood = -distance / spread - freedom * np.log(spread)  # eq. 5
        return cls(np.log(mass / outer.shape[-1]), log_likelihood)  # eq. 10

    def posteriors(self) -> Array:
        return softmax(self.log_prior + self.log_likelihood)  # eq. 6


def cluster(outer: Array, posteriors: Array, iterations: int) -> Array:
    for _ in range(iterations):
        posteriors = LineMixture.fit(outer, posteriors).posteriors()
    return posteriors
