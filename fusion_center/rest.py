"""rest.wav: what was heard, and is in no talker's file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.correlation import fft_size
from wasn.dsp.framing import spans
from wasn.dsp.levels import has_sound, powers
from wasn.dsp.stft import frame_starts, istft, power, spectra_at, stft
from wasn.storage.wav import open_wav, read_wav

FILE = "rest.wav"
HOP_S = 0.256  # frames of twice this hold most of the response between two microphones
FEWEST_FRAMES = 40  # or a fit explains too much by chance
BLOCK_S = 20  # for so long, that response is taken to stay as it is
FADE_S = 0.5
SHORTEST_GAP_S = 0.01  # of zeros, in which a microphone did not record
FAINT = 0.01  # of the sound at its node. What leaks into a file below this must not explain that sound away
MARGIN = 4  # in power, by which a sound stands out
LOCAL_FRAMES, LOCAL_SHARE = 5, 0.45  # on either side; and the share of their power that is more than chance
RISE_FRAMES = 2  # kept on either side of it


@dataclass(frozen=True)
class Microphone:
    node: str
    channel: int
    is_first: bool  # of its node's live ones, which is where that node's talkers are heard


def write_rest(
    nodes: Mapping[str, Reader], talkers: Sequence[Mapping[str, str]], samples: int, rate: int, out: Path
) -> dict[str, Any]:
    """From each node's (samples, channels), the reference's first, and the report's talkers. Returns its entry."""
    files = [(talker["node"], partial(read_wav, out / talker["file"], 0)) for talker in talkers]
    energies = np.zeros(2)
    with open_wav(out / FILE, rate, 1, samples) as write:
        for block in Remainder(nodes, files, samples, rate):
            write(block[:, 0])
            energies += (block.astype(float) ** 2).sum(axis=0)
    return {"file": FILE, "level_db": float(10 * np.log10(energies[0] / energies[1])) if energies.all() else None}


class Remainder:
    """Blocks of (samples, 2): the rest, and the recording that the talkers were taken out of."""

    def __init__(
        self, nodes: Mapping[str, Reader], talkers: Sequence[tuple[str, Reader]], samples: int, rate: int
    ) -> None:
        self._nodes, self._samples, self._rate = nodes, samples, rate
        self._hop = fft_size(min(round(HOP_S * rate), samples // FEWEST_FRAMES))
        self._heard_at, self._talkers = np.array([node for node, _ in talkers]), [read for _, read in talkers]
        self._edges = np.linspace(0, samples, max(1, round(samples / (BLOCK_S * rate))) + 1).astype(int).tolist()
        found = (microphone for node in nodes for microphone in self._live_microphones(node))
        self._microphones = sorted(found, key=lambda microphone: not microphone.is_first)
        usual = {each.node: self._usual_spectrum(each) for each in self._microphones if each.is_first}
        self._faint = FAINT * np.stack([usual.get(node, np.zeros(self._hop + 1)) for node in self._heard_at], axis=1)

    def __iter__(self) -> Iterator[Array]:
        tail = np.zeros((0, 2), np.float32)
        for start, stop in pairwise(self._edges):
            block = self._block(start, min(stop + round(FADE_S * self._rate), self._samples))
            block[: len(tail)] += np.linspace(1, 0, len(tail))[:, None] * (tail - block[: len(tail)])
            tail = block[stop - start :]
            yield block[: stop - start]

    def _live_microphones(self, node: str) -> list[Microphone]:
        seconds = (self._nodes[node](*span) for span in spans(0, self._samples, self._rate))
        levels = powers(seconds, self._rate)
        live = np.flatnonzero(sound if (sound := has_sound(levels)).any() else levels.any(axis=0)).tolist()
        return [Microphone(node, channel, channel == live[0]) for channel in live]

    def _usual_spectrum(self, microphone: Microphone) -> Array:
        """The mean power in each bin over the whole recording, if a talker is heard there."""
        total, read = np.zeros(self._hop + 1), self._nodes[microphone.node]
        size = 2 * self._hop
        for start, stop in pairwise(self._edges) if microphone.node in self._heard_at else ():
            sound = np.pad(read(start, stop)[:, microphone.channel], (0, (start - stop) % size))
            total += power(spectra_at(sound, slice(None, None, size), size)).sum(axis=0)
        return total * size / self._samples

    def _spectra(self, signals: Array) -> Array:
        return stft(signals, 2 * self._hop, self._hop)

    def _signal(self, spectra: Array, samples: int) -> Array:
        return istft(spectra, self._hop, samples)[:, 0]

    def _block(self, start: int, stop: int) -> Array:
        """Each moment comes from the first microphone that recorded it. The others add what only they heard."""
        talkers, count = np.stack([read(start, stop) for read in self._talkers]).T, stop - start
        centres = np.clip(frame_starts(count, 2 * self._hop, self._hop) + self._hop, 0, count - 1)
        everyone = Projection(self._spectra(talkers), self._faint)
        (rest, recording), covered = np.zeros((2, count), np.float32), np.zeros(count, bool)
        known = None  # the spectra of the rest so far
        for microphone in self._microphones:
            sound = np.ascontiguousarray(self._nodes[microphone.node](start, stop)[:, microphone.channel])
            if not (present := recorded(sound, round(SHORTEST_GAP_S * self._rate))).any():
                continue
            heard = talkers if present.all() else talkers * present[:, None]
            projection = everyone if present.all() else Projection(self._spectra(heard), self._faint)
            if (new := present & ~covered).any():
                here = (self._heard_at == microphone.node) & microphone.is_first
                left = sound - heard[:, here].sum(axis=1)
                if not here.all():
                    left -= self._signal(projection.of(self._spectra(left[:, None]), ~here), count)
                rest[new], recording[new], known = left[new], sound[new], None
            if (covered & present).any():
                spectra = self._spectra(sound[:, None])
                explained = projection.of(spectra)
                if _outweighs(spectra - explained, explained).any():  # or the talkers alone account for it
                    known = self._spectra(rest[:, None]) if known is None else known
                    gain = float(np.sqrt(np.mean(sound[present] ** 2) / (np.mean(recording[covered] ** 2) + 1e-30)))
                    own = unheard(spectra, explained, gain * known, present[centres])
                    if own.any() and (own := own * ~projection.explains_locally(spectra)[:, None]).any():
                        rest += self._signal(own, count) * (covered & present)
                        known = None
            covered |= present
        return np.stack([rest, recording]).T


class Projection:
    """Least squares in each bin, onto sources of (bins, frames, sources). One below `faint` explains little."""

    def __init__(self, sources: Array, faint: Array) -> None:
        self._sources, self._adjoint, self._faint = sources, sources.conj().mT, faint
        gram = (self._adjoint @ sources).astype(complex)
        loading = faint * sources.shape[1] + 1e-4 * np.diagonal(gram, axis1=1, axis2=2).real + 1e-30
        self._gram = gram + loading[..., None] * np.eye(sources.shape[2])

    def of(self, target: Array, used: Array | slice = slice(None)) -> Array:
        """The part of (bins, frames, 1) that these sources explain."""
        cross = self._adjoint @ target
        weights = np.zeros_like(cross)
        weights[:, used] = np.linalg.solve(self._gram[:, used][:, :, used], cross[:, used])
        return self._sources @ weights

    def explains_locally(self, target: Array) -> Array:
        """The frames around which one source explains much, though maybe not by the block's response: people move."""

        def around(values: Array) -> Array:
            padded = np.pad(values, [(0, 0), (LOCAL_FRAMES, LOCAL_FRAMES), (0, 0)])
            return np.lib.stride_tricks.sliding_window_view(padded, 2 * LOCAL_FRAMES + 1, axis=1).mean(axis=-1)

        sources = around(power(self._sources)) + self._faint[:, None] + 1e-30
        explained = (power(around(self._sources.conj() * target)) / sources).sum(axis=0).max(axis=-1)
        return explained > LOCAL_SHARE * around(power(target)).sum(axis=(0, 2))


def unheard(spectra: Array, talkers: Array, rest: Array, present: Array) -> Array:
    """Of a microphone's (bins, frames, 1), the frames that neither the talkers nor the rest account for.

    No fit is exact, so what is left counts only where it is as loud as what was explained, and well above both the
    steady noise and what the rest holds already. `rest` is scaled to this microphone's gain.
    """
    left = spectra - talkers
    left -= Projection(rest, FAINT * power(left).mean(axis=1)).of(left)
    own, held = _energies(left), _energies(rest)
    own_floor, held_floor = np.quantile([own[present], held[present]], 0.1, axis=1) if present.any() else (np.inf, 0)
    stands_out = own > MARGIN * (own_floor + _nearby(held - held_floor, 1).clip(0))
    return left * _nearby(stands_out & _outweighs(left, spectra - left), RISE_FRAMES)[:, None]


def _energies(spectra: Array) -> Array:
    return power(spectra).sum(axis=(0, 2))


def _outweighs(left: Array, explained: Array) -> Array:
    """For each frame. Its neighbours count too, since a fit errs most where a sound dies away."""
    return _energies(left) > _nearby(_energies(explained), 1)


def _nearby(values: Array, reach: int) -> Array:
    """The greatest within reach."""
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, reach), 2 * reach + 1).max(axis=1)


def recorded(sound: Array, shortest_gap: int) -> Array:
    """False in each run of so many zeros."""
    present, changes = np.ones(len(sound), bool), np.flatnonzero(np.diff(sound == 0, prepend=False, append=False))
    gaps = changes.reshape(-1, 2)
    for start, stop in gaps[np.diff(gaps)[:, 0] >= shortest_gap]:
        present[start:stop] = False
    return present
