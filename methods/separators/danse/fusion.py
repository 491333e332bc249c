"""The filter that fuses a node's microphones into the one signal that it broadcasts."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.hermitian import loaded, trace
from wasn.methods.separators.danse.enhancer import CONTRAST
from wasn.methods.separators.danse.gevd import Gevd
from wasn.methods.separators.danse.view import View

SMOOTHING_BINS = 17
FIRST_LOADING = 0.2  # of the mean noise power
COMMON_SHARE = 0.5  # of the frames, that the channels in use must all have


def updated(fusion: Array | None, view: View, microphones: int, activity: Array) -> Array | None:
    """The node's own part of its Wiener filter, (bins, microphones), which are the view's first channels.

    All nodes update at once, so each goes only half the way from its earlier filter, or they could swing for ever.
    At its first turn it has not heard all the others, who will cancel much of the point noise. To cancel that by itself
    it would raise its microphones' own noise, which nobody can take out again, so it counts more of that.
    """
    channels, frames = view.learnable(np.arange(view.present.shape[1]), COMMON_SHARE)
    own = channels[channels < microphones]
    if not (len(own) and len(frames)):
        return fusion
    spectra = view.part(channels, frames)
    gevd = Gevd.fit(spectra, activity[frames], CONTRAST)
    wiener = gevd.wiener(spectra, spectra[..., 0])[:, : len(own), None]
    unexplained = np.linalg.inv(np.linalg.inv(gevd.noise)[:, : len(own), : len(own)])
    if fusion is None:
        response, unexplained = unexplained @ wiener, loaded(unexplained, FIRST_LOADING)
        filters = np.linalg.solve(unexplained, response)
    else:
        filters = np.concatenate([wiener, fusion[:, own, None]], axis=-1)
    weights = np.zeros((len(spectra), microphones), complex)
    weights[:, own] = _short(filters, unexplained)
    return weights


def _short(filters: Array, noise: Array) -> Array:
    """The filter nearest to these, (bins, microphones, filters), that changes slowly from bin to bin.

    The fused signal travels as a waveform, and a receiver can weight it bin by bin only if the filter is much shorter
    than a frame. Nearness is in the noise that is passed, and leaves out the phase, which the receiver makes up for.
    The first filter sets the level, so that the codec spends its bits where the signal counts.
    """
    root = np.linalg.cholesky(loaded(_smoothed(noise / trace(noise)[:, None, None]), 1e-6)).conj().mT
    whitened = root @ filters
    lengths = np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-30
    whitened *= lengths[..., :1] / lengths
    values, vectors = np.linalg.eigh(_smoothed(whitened @ whitened.conj().mT) / filters.shape[-1])
    vector = vectors[..., -1] * np.sqrt(np.abs(values[:, -1:]))
    turns = np.cumsum(np.r_[0, np.angle((vector[1:] * vector[:-1].conj()).sum(axis=1))])
    return np.linalg.solve(root, (vector * np.exp(-1j * turns)[:, None])[..., None])[..., 0]


def _smoothed(values: Array) -> Array:
    window = np.hanning(SMOOTHING_BINS + 2)[1:-1]
    padded = np.pad(values, [(SMOOTHING_BINS // 2,) * 2, (0, 0), (0, 0)], "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, SMOOTHING_BINS, axis=0) @ (window / window.sum())
