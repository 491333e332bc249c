"""Turns a job's budget, or what its radio can carry, into the settings of its methods."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from wasn.methods import ALIGNERS
from wasn.methods.aligners.tracking import SparsePhase
from wasn.methods.codecs.budget import LEAST_KBPS, MOST_KBPS, Budget
from wasn.methods.codecs.mdct import Mdct
from wasn.protocol.errors import BadInput

if TYPE_CHECKING:
    from wasn.fusion_center.job import Job

USUAL_LOAD, PEAK_LOAD = 0.6, 0.9  # of what a radio can carry
FEATURE_SHARE, FEATURE_BPS = 1 / 16, (250, 1000)  # of a budget that also has to buy audio; and at least and at most
PROTOCOL_BPS = 1500  # left for it where there are only features, which is enough from 10 s of sound on
LOSSLESS_KBPS = 1500  # a radio with so much for each node needs no budget


def with_budget(job: "Job") -> "Job":
    codec, senders, kbps = job.audio_codec, len(job.nodes) - 1, job.budget_kbps
    if job.budget and kbps in (None, job.budget.kbps):
        return replace(job, align=job.align or _features_for(job, job.budget.kbps))
    if kbps is None:
        kbps = max(round(USUAL_LOAD * job.radio_model.KBPS / max(senders, 1), 1), LEAST_KBPS)
        if job.codec or not (job.mixtures_needed and senders) or kbps >= LOSSLESS_KBPS:
            return job
    _check(job, kbps)
    align = job.align or _features_for(job, kbps)
    aligner, radio_kbps = ALIGNERS.parse(align), PEAK_LOAD * job.radio_model.KBPS
    budget = replace(
        Budget(**vars(codec)) if isinstance(codec, Mdct) else Budget(),
        kbps=float(kbps),
        sync_bps=getattr(aligner, "bps", 0.0),
        radio_kbps=radio_kbps if math.isfinite(radio_kbps) else 0.0,
    )
    if job.task == "separate":
        budget = budget.for_separating(len(job.nodes), every_node=aligner.works_on_audio)
    elif job.task == "align":
        budget = replace(budget, microphones=1, senders=None if aligner.works_on_audio else 0)
    return replace(job, codec=str(budget), align=align)


def _features_for(job: "Job", kbps: float) -> str:
    bps = 1000 * kbps * FEATURE_SHARE if job.mixtures_needed else 1000 * kbps - PROTOCOL_BPS
    return str(SparsePhase(bps=round(min(max(bps, FEATURE_BPS[0]), FEATURE_BPS[1]))))


def _check(job: "Job", kbps: float) -> None:
    if type(kbps) not in (int, float) or not LEAST_KBPS <= kbps <= MOST_KBPS:
        raise BadInput(f"the budget must be {LEAST_KBPS} to {MOST_KBPS:,} kbit/s per node, not {kbps!r}")
    if job.codec and not isinstance(job.audio_codec, Mdct):
        raise BadInput(f"a budget steers the mdct codec, and cannot steer {job.audio_codec.name}; name only one")
    if job.task == "separate" and not job.separation.works_on_audio:
        raise BadInput(f"{job.separation.name} runs in the nodes, so a budget cannot steer it; use its own settings")
