"""Separates talkers who take turns, with a spatial model for each turn.

The turns say which classes a cACGMM may use in each frame, as in guided source separation. Its covariances then
make a multichannel Wiener filter that differs from point to point. Only the few who speak at a moment need telling
apart, so there may be more talkers than microphones, and heads may move from one turn to the next.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wasn.dsp import Array
from wasn.dsp.hermitian import invert, loaded, outer_products, pack, trace, unpack
from wasn.dsp.stft import frame_starts, istft, power, smoothed, stft
from wasn.methods.separators.auto.activity import Activity
from wasn.methods.separators.auto.frames import bands, frame, middle_hz, principal_axes

FRAME_S = 0.28
MOST_DIMENSIONS = 6
ITERATIONS = ((2000, 3, 1), (4000, 2, 1), (8000, 2, 0))  # below so many Hz: of the mixture, and of the variances
LEAST_PRIOR, ANCHOR = 0.02, 0.5  # the part of each prior that stays as the activity gave it
POOLED_POINTS = 5  # what a place's other turns count as, in each bin
LOADING, LEAST_VARIANCE = 1e-3, 1e-4
SMOOTHING_HZ = 24


@dataclass(frozen=True)
class _Class:
    """A turn, or last of all the noise."""

    place: int
    frames: slice
    prior: Array


def separated(signal: Array, rate: int, activity: Activity, targets: Array) -> Array:
    """Each place as its target channel hears it: (samples, places)."""
    size, hop = frame(FRAME_S, rate)
    spectra, shares = stft(signal, size, hop), activity.at(len(signal), size, hop)
    centres = frame_starts(len(signal), size, hop) + size / 2
    spans = [(place, slice(*np.searchsorted(centres, span))) for place, span in activity.turns(rate)]
    classes = [
        _Class(place, frames, shares[place, frames] + LEAST_PRIOR)
        for place, frames in [*spans, (len(targets), slice(0, len(centres)))]
        if frames.stop > frames.start
    ]
    talkers = spectra[..., targets] * shares[:-1].T  # between its turns, only the odds that a place speaks are known
    for band in bands(size, rate):
        if iterations := next((counts for hz, *counts in ITERATIONS if middle_hz(band, size, rate) < hz), None):
            width = int(np.clip(SMOOTHING_HZ * size / rate / 2, 1, band.stop - band.start - 1))
            estimates = _estimates(spectra[band], classes, targets, width, *iterations)
            for turn, estimate in zip(classes[:-1], estimates, strict=True):
                talkers[band, turn.frames, turn.place] = estimate
    return istft(talkers, hop, len(signal))


def _estimates(
    spectra: Array, classes: list[_Class], targets: Array, width: int, fits: int, updates: int
) -> list[Array]:
    """Each turn at its target, as (bins, frames)."""
    scale = np.sqrt(power(spectra).mean(axis=(1, 2), keepdims=True)) + 1e-12  # so that single precision is enough
    axes = principal_axes(spectra, MOST_DIMENSIONS, MOST_DIMENSIONS)
    mixture = spectra @ axes / scale
    outer = outer_products(mixture)
    energy = outer[:, : mixture.shape[-1]].sum(axis=1) + 1e-9
    shapes, posteriors = _fitted(outer, energy, classes, fits)
    variances = _smoothed([own * energy[:, each.frames] for own, each in zip(posteriors, classes, strict=True)], width)
    for update in range(updates + 1):
        precision = _precision(classes, shapes, variances)
        whitened = (precision * mixture.mT[:, None]).sum(axis=2)
        if update < updates:
            heard, expected = outer_products(whitened.mT), precision.reshape(len(mixture), -1, mixture.shape[1])
            ratios = (
                (pack(shape)[:, None] @ heard[..., each.frames])[:, 0].clip(0)
                / (shape.conj().reshape(len(shape), 1, -1) @ expected[..., each.frames])[:, 0].real.clip(1e-9)
                for each, shape in zip(classes, shapes, strict=True)
            )
            variances = _smoothed([own * ratio for own, ratio in zip(variances, ratios, strict=True)], width)
    return [
        own * (scale * axes[:, targets[turn.place], None].conj() @ shape @ whitened[..., turn.frames])[:, 0]
        for turn, shape, own in zip(classes[:-1], shapes, variances, strict=False)
    ]


def _fitted(outer: Array, energy: Array, classes: list[_Class], iterations: int) -> tuple[list[Array], list[Array]]:
    """EM for each class's shape (bins, M, M), of trace 1, and its posteriors (bins, its frames)."""
    priors = [each.prior for each in classes]
    posteriors = [np.broadcast_to(prior**3, (len(outer), len(prior))) for prior in priors]
    forms = [energy[:, each.frames] for each in classes]
    for _ in range(iterations):
        shapes, size = _shapes(outer, classes, posteriors, forms), round(outer.shape[1] ** 0.5)
        total, likelihoods = np.full_like(energy, 1e-30), []
        for number, (each, shape, prior) in enumerate(zip(classes, shapes, priors, strict=True)):
            own, volume = energy[:, each.frames], np.exp(np.linalg.slogdet(shape)[1] / size)[:, None]
            forms[number] = np.maximum((pack(np.linalg.inv(shape))[:, None] @ outer[..., each.frames])[:, 0], own / 2)
            likelihoods.append(prior * (own / (forms[number] * volume)) ** size)
            total[:, each.frames] += likelihoods[-1]
        posteriors = [own / total[:, each.frames] for own, each in zip(likelihoods, classes, strict=True)]
        priors = [
            ANCHOR * each.prior + (1 - ANCHOR) * own.mean(axis=0) for own, each in zip(posteriors, classes, strict=True)
        ]
    return shapes, posteriors


def _shapes(outer: Array, classes: list[_Class], posteriors: list[Array], forms: list[Array]) -> list[Array]:
    """A short turn leans on the others of its place."""
    parts = zip(classes, posteriors, forms, strict=True)
    sums = np.array([(outer[..., each.frames] @ (own / form)[..., None])[..., 0] for each, own, form in parts])
    points = np.array([own.sum(axis=1) for own in posteriors])
    places = [each.place for each in classes]
    alike = np.equal.outer(places, places).astype(np.float32)
    scatters = unpack(sums + np.tensordot(alike, sums, 1) * (POOLED_POINTS / (alike @ points + 1e-6))[..., None])
    return list(
        loaded(scatters / (trace(scatters)[..., None, None] + 1e-20), LOADING)
        + 1e-7 * np.eye(scatters.shape[-1], dtype="f")
    )


def _smoothed(variances: Iterable[Array], width: int) -> list[Array]:
    """A talker's neighbouring bins rise and fall together, each about its own mean. The noise is steady."""
    *turns, noise = ((own, own.mean(axis=1, keepdims=True) + 1e-9) for own in variances)
    steady = np.broadcast_to(noise[1] + LEAST_VARIANCE, noise[0].shape)
    return [*((smoothed(own / mean, width) + LEAST_VARIANCE) * mean for own, mean in turns), steady]


def _precision(classes: list[_Class], shapes: list[Array], variances: list[Array]) -> Array:
    """The inverse of the mixture's covariance at each point: (bins, M, M, frames)."""
    dense = np.zeros((len(shapes[0]), len(classes), classes[-1].frames.stop), np.float32)
    for number, (each, own) in enumerate(zip(classes, variances, strict=True)):
        dense[:, number, each.frames] = own
    flat = np.stack(shapes, axis=-1).reshape(len(dense), -1, len(classes))
    covariance = (flat @ dense.astype(np.complex64)).reshape(*shapes[0].shape, -1)
    invert(covariance.transpose(1, 2, 0, 3), np.full(covariance.shape[1], 1e-7, np.float32))
    return covariance
