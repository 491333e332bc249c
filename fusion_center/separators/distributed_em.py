"""The fusion center's part in distributed EM (Uezu 3.2): it fuses posteriors and feeds them back.

The nodes' part is `node.services`.
"""

from typing import Any

import msgpack
import numpy as np

from fusion_center.separators.blocks import OVERLAP_S, Talkers, in_blocks, nearest, started, talker_count
from fusion_center.separators.global_em import aligned_posteriors, hop_of
from fusion_center.separators.permutation import align_classes, best_orders, reordered
from fusion_center.timeline import Timeline
from protocol.job import Job
from protocol.quantizers import decode_posteriors, encode_posteriors
from protocol.separators import DistributedEm
from wasn_dsp import Array
from wasn_dsp.line_mixture import LineMixture, directions, softmax
from wasn_dsp.stft import istft, power, stft

START_ITERATIONS = 20


def fuse(local: list[Array], prior: Array) -> Array:
    """Eq. 13 and 14, in the log domain."""
    return softmax((1 - len(local)) * np.log(prior) + sum(np.log(posteriors) for posteriors in local))


class Conductor:
    """Runs one block after another. The first track is at the fusion center, so its steps cost no bits."""

    def __init__(self, settings: DistributedEm, timeline: Timeline, job: Job) -> None:
        self._settings, self._timeline, self._job = settings, timeline, job
        self._hop = hop_of(settings, timeline.rate)
        self._talkers = talker_count(timeline.only(0), job)
        self._tail: Array | None = None
        self.tracks: list[int] = []

    def __call__(self, start: int, stop: int) -> Array:
        spectra = stft(self._timeline.tracks[0].read(start, stop), 2 * self._hop, self._hop)
        outer, bits = directions(spectra), self._settings.bits
        fused = aligned_posteriors(spectra, self._talkers, START_ITERATIONS, self._job.seed)  # shared labels
        energies = np.zeros((len(self._timeline.tracks), self._talkers))
        for _ in range(self._settings.exchanges):
            answers = self._ask("em", dict.fromkeys(range(1, len(energies)), {}), start, stop, fused)
            fused = decode_posteriors(encode_posteriors(fused, bits), bits, fused.shape)  # as the nodes saw it
            local = [LineMixture.fit(outer, fused).posteriors()]
            energies[0] = np.einsum("fkt,ft->k", fused, power(spectra[..., 0]))
            for track, frames in answers.items():
                data, energies[track] = msgpack.unpackb(frames[0].data)
                local.append(decode_posteriors(data, bits, fused.shape))
            before, fused = fused, fuse(local, fused.mean(axis=-1, keepdims=True))
            fused = reordered(fused, align_classes(fused))
            fused = fused[:, _matching(before.mean(axis=0), fused.mean(axis=0))]  # so the energies still apply
        if self._tail is not None:
            order = _matching(self._tail, fused.mean(axis=0)[:, : self._tail.shape[1]])
            fused = fused[:, order]
        else:
            self.tracks += nearest(energies if self._job.render_at == "nearest" else energies[:1]).tolist()
        self._tail = fused.mean(axis=0)[:, -(OVERLAP_S * self._timeline.rate // self._hop + 1) :]
        return self._collect(spectra, fused, start, stop)

    def _collect(self, spectra: Array, fused: Array, start: int, stop: int) -> Array:
        """Each node masks its own signal. The first stands in for any that does not answer."""
        masks = fused.argmax(axis=1)[..., None] == np.arange(self._talkers)
        talkers = istft(spectra[..., :1] * masks, self._hop, stop - start)
        wanted = {track: np.flatnonzero(np.equal(self.tracks, track)).tolist() for track in set(self.tracks) - {0}}
        extras = {track: {"wanted": numbers} for track, numbers in wanted.items()}
        hard = np.maximum(masks.mT, 1e-9, dtype=np.float32)
        for track, frames in self._ask("mask", extras, start, stop, hard, bits=1).items():
            for frame in frames:
                block = self._job.audio_codec.decode(frame.data, self._timeline.rate, frame.samples, len(wanted[track]))
                talkers[frame.first : frame.first + frame.samples, wanted[track]] = block
        return talkers

    def _ask(
        self, verb: str, extras: dict[int, Any], start: int, stop: int, fused: Array, bits: int = 0
    ) -> dict[int, Any]:
        timeline, bits = self._timeline, bits or self._settings.bits
        common = {"talkers": self._talkers, "bits": bits, "posteriors": encode_posteriors(fused, bits)}
        start, stop, bodies = start + timeline.first, stop + timeline.first, {}
        for track, extra in extras.items():
            take, time_map = timeline.tracks[track].takes[-1]  # only the latest process can answer
            around = time_map.to_node(np.array([start, stop]) / timeline.rate) + [-1, 1]
            first_s, last_s = np.clip(around, 0, take.seconds)
            if first_s < last_s:
                span = {"knots": time_map.cut(first_s, last_s).knots, "start": start, "stop": stop}
                bodies[take] = common | extra | {"span": span | {"rate": timeline.rate, "hop": self._hop}}
        answers = timeline.network.ask(verb, bodies)
        takes = {track: timeline.tracks[track].takes[-1][0] for track in extras}
        return {track: answers[take] for track, take in takes.items() if answers.get(take)}


def _matching(wanted: Array, given: Array) -> Array:
    """The order of the given activities (classes, frames) that follows the wanted ones."""
    wanted, given = (values - values.mean(axis=1, keepdims=True) for values in (wanted, given))
    return best_orders((wanted @ given.T)[None])[0]


def separate(settings: DistributedEm, timeline: Timeline, job: Job) -> Talkers:
    conductor = Conductor(settings, timeline, job)
    return started(conductor.tracks, in_blocks(timeline, conductor))
