"""The fusion center's part in distributed EM (Uezu 3.2): it fuses posteriors and feeds them back.

The nodes' part is `node.services`.
"""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from wasn.dsp import Array
from wasn.dsp.line_mixture import LineMixture, directions, softmax
from wasn.dsp.stft import istft, power, stft
from wasn.fusion_center.separators.blocks import OVERLAP_S, Talkers, in_blocks, nearest, started, talker_count
from wasn.fusion_center.separators.global_em import aligned_posteriors, hop_of
from wasn.fusion_center.separators.permutation import align_classes, best_orders, reordered
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job
from wasn.protocol.messages import Frame
from wasn.protocol.quantizers import decode_posteriors, encode_posteriors
from wasn.protocol.separators import DistributedEm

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
        fused = aligned_posteriors(spectra, self._talkers, START_ITERATIONS, self._job.seed)  # shared labels
        for _ in range(self._settings.exchanges):
            fused, energies = self._exchange(spectra, fused, start, stop)
        if self._tail is not None:
            fused = fused[:, _matching(self._tail, fused.mean(axis=0)[:, : self._tail.shape[1]])]
        else:
            self.tracks += nearest(energies if self._job.render_at == "nearest" else energies[:1]).tolist()
        self._tail = fused.mean(axis=0)[:, -(OVERLAP_S * self._timeline.rate // self._hop + 1) :]
        return self._collect(spectra, fused, start, stop)

    def _exchange(self, spectra: Array, fused: Array, start: int, stop: int) -> tuple[Array, Array]:
        """The next fused posteriors, and each talker's energy at each node."""
        bits, energies = self._settings.bits, np.zeros((len(self._timeline.tracks), self._talkers))
        sent = encode_posteriors(fused, bits)
        given = decode_posteriors(sent, bits, fused.shape)  # as the nodes see them

        def read(track: int, frames: list[Frame]) -> Array:
            data, energies[track] = msgpack.unpackb(frames[0].data)
            return decode_posteriors(data, bits, fused.shape)

        bodies = dict.fromkeys(range(1, len(energies)), {"bits": bits, "posteriors": sent})
        local = [LineMixture.fit(directions(spectra), given).posteriors(), *self._ask("em", bodies, start, stop, read)]
        energies[0] = np.einsum("fkt,ft->k", given, power(spectra[..., 0]))
        joint = fuse(local, given.mean(axis=-1, keepdims=True))
        joint = reordered(joint, align_classes(joint))
        return joint[:, _matching(given.mean(axis=0), joint.mean(axis=0))], energies

    def _collect(self, spectra: Array, fused: Array, start: int, stop: int) -> Array:
        """Each node masks its own signal. The first stands in for any that does not answer."""
        masks = fused.argmax(axis=1)[..., None] == np.arange(self._talkers)
        talkers = istft(spectra[..., :1] * masks, self._hop, stop - start)
        wanted = {track: np.flatnonzero(np.equal(self.tracks, track)).tolist() for track in set(self.tracks) - {0}}

        def read(track: int, frames: list[Frame]) -> None:
            for frame in frames:
                samples = min(frame.samples, self._timeline.rate)
                block = self._job.audio_codec.decode(frame.data, self._timeline.rate, samples, len(wanted[track]))
                talkers[frame.first : frame.first + samples, wanted[track]] = block

        hard = {"bits": 1, "posteriors": encode_posteriors(np.maximum(masks.mT, 1e-9, dtype=np.float32), 1)}
        self._ask("mask", {track: hard | {"wanted": own} for track, own in wanted.items()}, start, stop, read)
        return talkers

    def _ask(
        self,
        verb: str,
        bodies: dict[int, dict[str, Any]],
        start: int,
        stop: int,
        read: Callable[[int, list[Frame]], Any],
    ) -> list[Any]:
        """Adds to each track's request where the block lies in that node's own time."""
        timeline, requests, tracks = self._timeline, {}, {}
        span = {"start": start + timeline.first, "stop": stop + timeline.first, "rate": timeline.rate, "hop": self._hop}
        for track, body in bodies.items():
            take, time_map = timeline.tracks[track].takes[-1]  # only the latest process can answer
            around_s = time_map.to_node(np.array([span["start"], span["stop"]]) / timeline.rate) + [-1, 1]
            first_s, last_s = np.clip(around_s, 0, take.seconds)
            if first_s < last_s:
                knots = time_map.cut(first_s, last_s).knots
                requests[take], tracks[take] = body | {"talkers": self._talkers, "span": span | {"knots": knots}}, track
        return list(timeline.network.ask(verb, requests, lambda take, frames: read(tracks[take], frames)).values())


def _matching(wanted: Array, given: Array) -> Array:
    """The order of the given activities (classes, frames) that follows the wanted ones."""
    wanted, given = (values - values.mean(axis=1, keepdims=True) for values in (wanted, given))
    return best_orders((wanted @ given.T)[None])[0]


def separate(settings: DistributedEm, timeline: Timeline, job: Job) -> Talkers:
    conductor = Conductor(settings, timeline, job)
    return started(conductor.tracks, in_blocks(timeline, conductor))
