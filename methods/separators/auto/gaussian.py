"""Refines the talkers under a local Gaussian model, which knows how noisy each microphone is at each point.

Each talker has one steering vector in a bin, and a variance at each point (Ozerov and Févotte 2010). The Wiener
filter then differs from point to point: it leans on the clean microphones wherever few enough talkers are loud.
Spectra are (channels or talkers, bins, frames), and steering vectors (bins, talkers, channels).
"""

from functools import reduce

import numpy as np

from wasn.dsp import Array
from wasn.dsp.hermitian import invert, loaded
from wasn.dsp.stft import HANN_POWER, frame_starts, istft, power, smoothed, stft
from wasn.methods.separators.auto.cells import cell_size
from wasn.methods.separators.auto.frames import bands, frame, middle_hz

MISFIT, HISS = 0.003, 0.001  # what one direction per talker cannot explain, of the power at a point and in its bin
LEAST_VARIANCE = 1e-3  # of a talker's mean in its bin
DAMPING, LONGEST_STEP = 10, 0.3  # of Fisher scoring: frames that speak against any step, and its size between equals
COUPLING = 0.9  # of the information that two talkers' steps share; below 1, their equations stay solvable
SMOOTHING_HZ = 40
FRAME_S, LEAST_FRAMES = 0.64, 25
ITERATIONS = ((4000, 8), (8000, 5))  # below so many Hz
QUIET_SHARE, STEADY_SHARE = 0.03, 0.1  # of frames; and of their power, the part that is taken for steady noise


def refined(signal: Array, first: Array, rate: int, seconds: float, targets: Array, noise: Array) -> Array:
    """From a `first` estimate, each talker as its target channel hears it. Both are (samples, talkers).

    `noise` is the power that coding has added, (cells, channels), and infinite where a channel is missing.
    """
    size, hop = frame(min(FRAME_S, seconds / LEAST_FRAMES), rate)
    spectra, talkers = (np.moveaxis(stft(each, size, hop), -1, 0) for each in (signal, first))
    starts = frame_starts(len(signal), size, hop)
    cells = ((starts + size * np.linspace(0.15, 0.85, 8)[:, None]) / cell_size(rate)).astype(int)
    noise = noise.take(cells, axis=0, mode="clip")
    # A channel that is missing for part of a frame does not count there, unless that holds for all of them.
    is_cut = np.all(np.isinf(noise).sum(axis=0) > 0, axis=1, keepdims=True)
    noise = HANN_POWER * np.where(is_cut & np.isfinite(noise).any(axis=0), np.nan_to_num(noise, posinf=0), noise)
    noise = noise.mean(axis=0, dtype=np.float32).T[:, None]
    steady = _steady_noise(signal, rate, size)
    for band in bands(size, rate):
        if iterations := next((count for hz, count in ITERATIONS if middle_hz(band, size, rate) < hz), 0):
            parts = spectra[:, band], noise + steady[:, band], talkers[:, band]
            means, steering = _refined_band(*parts, size / rate, iterations)
            talkers[:, band] = means * steering[:, np.arange(len(targets)), targets].T[..., None]
    return istft(np.moveaxis(talkers, 0, -1), hop, len(signal))


def _steady_noise(signal: Array, rate: int, size: int) -> Array:
    """Its power in the bins of a frame of this size, from the quietest short frames: (channels, bins, 1)."""
    short = frame(0.064, rate)[0]
    powers = smoothed(power(stft(signal, short, short)), 4)
    floors = np.quantile(powers[:, powers[1].any(axis=-1)], QUIET_SHARE, axis=1)
    return STEADY_SHARE * floors.T[:, np.arange(size // 2 + 1) * short // size, None]


def _refined_band(mixture: Array, noise: Array, talkers: Array, frame_s: float, iterations: int) -> tuple[Array, Array]:
    """The talkers and their steering vectors, from a first estimate. Frames overlap by three quarters.

    `noise` is the power of what is known to be no talker, and infinite where a channel is missing.
    """
    heard = np.maximum(np.isfinite(noise).sum(axis=0, dtype=np.float32), 1)
    level = smoothed(power(mixture).sum(axis=0) / heard, 2)
    usual = smoothed(level.mean(axis=-1, keepdims=True), min(20, len(level) - 1)) + 1e-12
    scale = 1 / np.sqrt(usual)  # so that single precision is enough
    mixture, precision = mixture * scale, 1 / ((noise + MISFIT * level) / usual + HISS)
    width = int(np.clip(SMOOTHING_HZ * frame_s / 2, 1, len(level) - 1))

    # Every other frame is enough to learn from.
    some = np.ascontiguousarray(mixture[..., ::2]), np.ascontiguousarray(precision[..., ::2])
    means = talkers[..., ::2] * scale
    steering, prior = _regression(*some, means, np.zeros(1)), _variances(power(means), width)
    for iteration in range(iterations):
        means, covariances = _posterior(*some, steering, prior)
        prior = _variances(power(means) + _diagonal(covariances), width)
        if iteration < iterations - 1:
            steering = _regression(*some, means, covariances)
            steering += _scoring_step(means, covariances, prior).mT @ steering
    frames = np.arange(mixture.shape[-1])
    prior = (prior[..., frames // 2] + prior.take((frames + 1) // 2, axis=-1, mode="clip")) / 2
    means, covariances = _posterior(mixture, precision, steering, prior)
    prior = _variances(power(means) + _diagonal(covariances), width)
    return _posterior(mixture, precision, steering, prior)[0] / scale, steering


def _variances(powers: Array, width: int) -> Array:
    """Neighbouring bins rise and fall together, each about its own mean."""
    mean = powers.mean(axis=-1, keepdims=True) + LEAST_VARIANCE
    return (smoothed(powers / mean, width, axis=1) + LEAST_VARIANCE) * mean


def _diagonal(covariances: Array) -> Array:
    return np.einsum("kkft->kft", covariances).real


def _posterior(mixture: Array, precision: Array, steering: Array, prior: Array) -> tuple[Array, Array]:
    """The talkers' means, and their covariances (talkers, talkers, bins, frames)."""
    (bins, count, channels), frames = steering.shape, mixture.shape[-1]
    pairs = (steering.conj()[:, :, None] * steering[:, None]).reshape(bins, -1, channels)
    matrix = np.empty((count * count, bins, frames), np.complex64)
    np.matmul(pairs, precision.swapaxes(0, 1).astype(np.complex64), out=matrix.swapaxes(0, 1))
    matrix = matrix.reshape(count, count, bins, frames)
    invert(matrix, 1 / prior)
    heard = (steering.conj() @ (mixture * precision).swapaxes(0, 1)).swapaxes(0, 1)
    return reduce(np.add, (matrix[:, k] * heard[k] for k in range(count))), matrix


def _regression(mixture: Array, precision: Array, means: Array, covariances: Array) -> Array:
    """EM's update of the steering vectors, for each channel by its own precision."""
    count, bins, frames = means.shape
    moments = means.conj()[:, None] * means
    moments += covariances.conj()
    weights = precision.swapaxes(0, 1).astype(np.complex64)
    normal = (weights @ moments.reshape(-1, bins, frames).transpose(1, 2, 0)).reshape(bins, -1, count, count)
    right = (mixture * precision).swapaxes(0, 1) @ means.conj().transpose(1, 2, 0)
    return np.linalg.solve(loaded(normal, 1e-5), right[..., None])[..., 0].mT


def _scoring_step(means: Array, covariances: Array, prior: Array) -> Array:
    """How much of each talker's steering vector to add to each other's: (bins, talkers, talkers).

    EM hardly moves where there is little noise. This is Fisher scoring on each pair of talkers (Pham 2001).
    """
    by_bin = 1, 0, 2
    gradient = (means / prior).transpose(by_bin) @ means.conj().transpose(1, 2, 0)
    gradient += np.moveaxis(np.vecdot(1 / prior[:, None], covariances), -1, 0)
    seen, mean = np.clip(1 - _diagonal(covariances) / prior, 0, 1), prior.mean(axis=-1).T
    ratios = mean[:, None] / mean[:, :, None]
    own = (seen / prior).transpose(by_bin) @ (seen * prior).transpose(1, 2, 0) + DAMPING * ratios
    shared = COUPLING * seen.transpose(by_bin) @ seen.transpose(1, 2, 0)
    step = (own.mT * gradient - shared * gradient.conj().mT) / (own * own.mT - shared**2)
    step *= 1 - np.eye(len(means), dtype=np.float32)
    return step / np.maximum(1, np.abs(step) * np.sqrt(ratios) / LONGEST_STEP)
