"""The labels that all nodes start from.

One node alone confuses the talkers that it hears from like directions, or faintly, and the rounds only refine what they
are given. So each node's labels count as a noisy view of the true ones, with a confusion matrix in each bin, and all
bins share who speaks when.
"""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.line_mixture import POSTERIOR_FLOOR
from wasn.methods.separators.distributed_em.local import activity, guess, one_hot

VOICED_HZ = 2500  # above, a talker is active at other times, and its classes would part from those below
ITERATIONS = 8
MOST_STARTS = 6
PSEUDO_COUNT = 0.3  # in each cell of a confusion matrix


def consensus(labels: list[Array], talkers: int, voiced: int) -> Array:
    """Posteriors (bins, talkers, frames) from each node's labels. A fit starts from each, and the likeliest wins.

    Only the lowest `voiced` bins say who speaks when.
    """
    votes = np.stack([one_hot(own, talkers) for own in labels], axis=1)
    fullest = np.argsort(-votes.sum(axis=(0, 2, 3)), kind="stable")[:MOST_STARTS]
    fits = (_fit(votes, guess(activity(votes[:voiced, node]), len(votes)), voiced) for node in fullest)
    return max(fits, key=lambda fit: fit[0])[1]


def _fit(votes: Array, posteriors: Array, voiced: int) -> tuple[float, Array]:
    """EM on votes (bins, nodes, classes, frames). Returns the log-likelihood too."""
    bins, nodes, talkers, frames = votes.shape
    votes = votes.reshape(bins, -1, frames)
    for _ in range(ITERATIONS):
        counts = (posteriors @ votes.mT).reshape(bins, talkers, nodes, talkers) + PSEUDO_COUNT
        confusion = (counts / counts.sum(axis=-1, keepdims=True)).reshape(bins, talkers, -1)
        joint = np.log(confusion) @ votes + np.log(activity(posteriors[:voiced]))
        peak = joint.max(axis=1, keepdims=True)
        shares = np.exp(joint - peak)
        total = shares.sum(axis=1, keepdims=True)
        posteriors = np.maximum(shares / total, POSTERIOR_FLOOR)
    return float((peak + np.log(total))[:voiced].sum(dtype=float)), posteriors
