"""Clustering at each node alone (Uezu 4.1.1). Every node's talkers come out; staging keeps the best."""

from functools import partial

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import stft
from wasn.fusion_center.separators.blocks import Talkers, blockwise, talker_count
from wasn.fusion_center.separators.global_em import aligned_posteriors, hop_of, masked
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job
from wasn.protocol.separators import BestLocal


def separate(settings: BestLocal, timeline: Timeline, job: Job) -> Talkers:
    talkers, hop = talker_count(timeline, job), hop_of(settings, timeline.rate)

    def at_node(node: int, mixture: Array, rate: int, _: int) -> Array:
        spectra = stft(mixture[:, timeline.owners == node], 2 * hop, hop)
        posteriors = aligned_posteriors(spectra, talkers, settings.iterations, job.seed)
        return masked(spectra[..., :1], posteriors, hop, len(mixture))

    nodes = range(len(timeline.tracks))
    streams = [blockwise(timeline, job, partial(at_node, node)).blocks for node in nodes]
    return Talkers(np.repeat(nodes, talkers).tolist(), (np.hstack(blocks) for blocks in zip(*streams, strict=True)))
