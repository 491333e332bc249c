"""The center's half: it fuses what the nodes say, and collects the talkers."""

from typing import TYPE_CHECKING

import numpy as np

from wasn.dsp import Array
from wasn.dsp.line_mixture import softmax
from wasn.dsp.stft import stft
from wasn.methods.codecs.base import Codec
from wasn.methods.codecs.flac import Flac
from wasn.methods.codecs.mdct import Mdct
from wasn.methods.rounds import Rounds
from wasn.methods.separators.base import Goal
from wasn.methods.separators.blocks import OVERLAP_S, nearest, talker_count
from wasn.methods.separators.distributed_em.consensus import VOICED_HZ, consensus
from wasn.methods.separators.distributed_em.local import LocalModel
from wasn.methods.separators.distributed_em.others import Others
from wasn.methods.separators.global_em import hop_of
from wasn.methods.separators.permutation import align_classes, best_orders, reordered
from wasn.methods.timeline import Timeline

if TYPE_CHECKING:
    from wasn.methods.separators.distributed_em import DistributedEm


def fuse(log_likelihoods: list[Array], prior: Array) -> Array:
    """Eq. 13 and 14, with the prior taken out of each node's posteriors beforehand."""
    return softmax(np.log(prior) + sum(log_likelihoods))


class Fusion:
    """One block after another. The first node is at the center, so its steps cost no bits."""

    def __init__(self, settings: "DistributedEm", timeline: Timeline, goal: Goal) -> None:
        self._settings, self._timeline, self._goal = settings, timeline, goal
        self._hop = hop_of(settings, timeline.rate)
        self._bins, self._voiced = (
            min(2 * self._hop * top_hz // timeline.rate, self._hop) + 1 for top_hz in (settings.band_hz, VOICED_HZ)
        )
        self._talkers = talker_count(timeline.only(0), goal)
        self._tail: Array | None = None
        self.heard_at: list[int] = []

    def separate(self, start: int, stop: int) -> Rounds[Array]:
        """The talkers between these samples: (samples, talkers)."""
        spectra = stft(self._timeline.nodes[0].read(start, stop), 2 * self._hop, self._hop)
        own = LocalModel(spectra, self._bins, self._talkers)
        shape = self._bins, self._talkers, spectra.shape[1]
        others = Others(self._timeline, start, stop, self._hop, shape, self._settings.bits)
        labels = yield from others.own_labels()
        fused = consensus([own.own_labels(self._goal.seed), *labels.values()], self._talkers, self._voiced)
        for _ in range(self._settings.exchanges):
            fused, shares = yield from self._exchange(own, others, fused)
        if self._tail is not None:
            fused = fused[:, _matching(self._tail, fused.mean(axis=0)[:, : self._tail.shape[1]])]
        else:
            self.heard_at = nearest(shares if self._goal.render_at == "nearest" else shares[:1]).tolist()
        self._tail = fused.mean(axis=0)[:, -(OVERLAP_S * self._timeline.rate // self._hop + 1) :]
        return (yield from self._collect(own, others, fused.argmax(axis=1), stop - start))

    def _exchange(self, own: LocalModel, others: Others, fused: Array) -> Rounds[tuple[Array, Array]]:
        """The next fused posteriors, and each talker's share of the energy at each node."""
        local, shares = [own.log_likelihoods(fused)], np.zeros((len(self._timeline.nodes), self._talkers))
        shares[0] = own.shares(fused)
        for node, (likelihoods, share) in (yield from others.likelihoods(fused.argmax(axis=1))).items():
            local.append(likelihoods)
            shares[node] = share
        joint = fuse(local, fused.mean(axis=-1, keepdims=True))
        joint = reordered(joint, align_classes(joint))
        return joint[:, _matching(fused.mean(axis=0), joint.mean(axis=0))], shares

    def _collect(self, own: LocalModel, others: Others, labels: Array, samples: int) -> Rounds[Array]:
        """Each node masks its own signal. The first stands in for any that does not answer."""
        talkers = own.masked(labels, [*range(self._talkers)], samples)
        wanted = {node: np.flatnonzero(np.equal(self.heard_at, node)).tolist() for node in set(self.heard_at) - {0}}
        for node, masked in (yield from others.masked(labels, wanted, self._codec)).items():
            talkers[:, wanted[node]] = masked
        return talkers

    def _codec(self, talkers: int) -> Codec:
        """A mask errs so much that it is a waste to send its result exactly."""
        kbps, codec = self._settings.talker_kbps, self._goal.codec
        return Mdct(kbps=kbps * talkers) if kbps and isinstance(codec, Flac) else codec


def _matching(wanted: Array, given: Array) -> Array:
    """The order of the given activities (classes, frames) that follows the wanted ones."""
    wanted, given = (values - values.mean(axis=1, keepdims=True) for values in (wanted, given))
    return best_orders((wanted @ given.T)[None])[0]
