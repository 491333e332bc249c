"""Clustering with all microphones at once (Uezu 3.1 and 3.3)."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.line_mixture import cluster, directions
from wasn.dsp.stft import istft, stft, unit
from wasn.fusion_center.separators.blocks import Talkers, blockwise
from wasn.fusion_center.separators.permutation import align_classes, reordered
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job
from wasn.protocol.separators import Clustering, GlobalEm

FEATURES = {"full": lambda spectra: spectra, "amplitude": lambda spectra: np.abs(spectra) + 0j, "phase": unit}


def hop_of(settings: Clustering, rate: int) -> int:
    return round(settings.frame_ms * rate / 2000)


def aligned_posteriors(features: Array, talkers: int, iterations: int, seed: int) -> Array:
    """EM in each bin from a random start, and again from the labels that the bins then agree on."""
    outer, (bins, frames, _) = directions(features), features.shape
    posteriors = np.random.default_rng(seed).dirichlet(np.ones(talkers), (bins, frames)).mT.astype(np.float32)
    posteriors = cluster(outer, posteriors, iterations - iterations // 2)
    posteriors = reordered(posteriors, align_classes(posteriors))
    if iterations > 1:
        agreed = posteriors.mean(axis=0) ** 4
        posteriors = cluster(outer, np.broadcast_to(agreed / agreed.sum(axis=0), posteriors.shape), iterations // 2)
    return reordered(posteriors, align_classes(posteriors))


def masked(spectra: Array, posteriors: Array, hop: int, samples: int) -> Array:
    """Each point goes to its likeliest class: (samples, talkers, channels)."""
    winner = posteriors.argmax(axis=1)[..., None]
    return np.stack([istft(spectra * (winner == k), hop, samples) for k in range(posteriors.shape[1])], axis=1)


def separate(settings: GlobalEm, timeline: Timeline, job: Job) -> Talkers:
    def method(mixture: Array, rate: int, talkers: int) -> Array:
        hop = hop_of(settings, rate)
        spectra = stft(mixture, 2 * hop, hop)
        posteriors = aligned_posteriors(FEATURES[settings.feature](spectra), talkers, settings.iterations, job.seed)
        return masked(spectra, posteriors, hop, len(mixture))

    return blockwise(timeline, job, method)
