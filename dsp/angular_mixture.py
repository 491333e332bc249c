"""A mixture of complex angular central Gaussians in each bin, with priors that vary over time.

Because all bins share the priors, a class means the same talker in every bin.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from wasn.dsp import Array
from wasn.dsp.hermitian import loaded, quadratic_forms, trace, weighted_sums
from wasn.dsp.line_mixture import softmax

PRIOR_FLOOR = 1e-4


def _energy(outer: Array) -> Array:
    return outer[:, : isqrt(outer.shape[1])].sum(axis=1, keepdims=True) + 1e-20


@dataclass(frozen=True)
class AngularMixture:
    shapes: Array  # (bins, classes, M, M), of trace 1

    @classmethod
    def fit(cls, outer: Array, weights: Array, loading: float, known: Array | float = 0.0) -> "AngularMixture":
        """`known` adds each class's sums from elsewhere."""
        sums = weighted_sums(outer, weights) + known
        return cls(loaded(sums / (trace(sums)[..., None, None] + 1e-20), loading))

    def evaluate(self, outer: Array) -> tuple[Array, Array]:
        """Log-likelihoods, and the quadratic forms that weight the next fit: both (bins, classes, frames)."""
        forms = np.maximum(quadratic_forms(outer, np.linalg.inv(self.shapes)), _energy(outer) / 2)
        return -np.linalg.slogdet(self.shapes)[1][..., None] - self.shapes.shape[-1] * np.log(forms), forms

    def classify(self, outer: Array, rounds: int = 3) -> Array:
        """Posteriors for new frames, with their priors found on the way."""
        log_likelihood, _ = self.evaluate(outer)
        posteriors = softmax(log_likelihood)
        for _ in range(rounds):
            posteriors = softmax(log_likelihood + np.log(posteriors.mean(axis=0) + PRIOR_FLOOR))
        return posteriors


def refine(
    outer: Array,
    priors: Array,
    iterations: int,
    *,
    loading: float,
    trust: Array | float = 1.0,
    anchor: float = 0.0,
    known: Array | float = 0.0,
) -> Array:
    """EM from priors (classes, frames) to posteriors (bins, classes, frames).

    `trust` weights the observations of the first fit; `anchor` is the share that the given priors keep.
    """
    weights, current = priors**2 * trust / _energy(outer), priors
    for _ in range(iterations):
        log_likelihood, forms = AngularMixture.fit(outer, weights, loading, known).evaluate(outer)
        posteriors = softmax(log_likelihood + np.log(current + PRIOR_FLOOR))
        weights, current = posteriors / forms, anchor * priors + (1 - anchor) * posteriors.mean(axis=0)
    return posteriors
