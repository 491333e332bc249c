"""From who speaks when to the talkers' signals, on one fixed set of microphones.

A mixture model and a Wiener filter give a first estimate, whatever the number of microphones. With enough of
them, long beamformers then refine it in the bands where one direction per talker explains the sound. With too
few, or with coarsely coded ones, a local Gaussian model does.
"""

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.dsp.angular_mixture import AngularMixture, refine
from wasn.dsp.hermitian import loaded, outer_products, weighted_sums
from wasn.dsp.stft import HANN_POWER, istft, power, smoothed, stft
from wasn.methods.separators.auto import gaussian
from wasn.methods.separators.auto.cells import CELL_S, samples_of
from wasn.methods.separators.auto.census import Activity
from wasn.methods.separators.auto.frames import bands, frame

BEAM_FRAMES_S = (0.32, 0.64, 1.28)
BEAM_ITERATIONS = 4
TRIAL_RATE = 4000
HISS_FROM_HZ = 2500
SMOOTHING_HZ = 40
POOR_FIT = 0.06  # the unexplained share of the energy at which both estimates count equally
CLEAR_SNR = 5  # in a band, for a coded channel to shape the masks there
LOWEST_VOICE_HZ = 62  # below it there is only rumble, which few or coarse microphones give to the wrong talker


def _least_squares(inputs: Array, outputs: Array) -> Array:
    """In each bin, the matrix A that brings inputs·A closest to the outputs."""
    return np.linalg.solve(loaded(inputs.conj().mT @ inputs, 1e-5), inputs.conj().mT @ outputs)


def _wiener(spectra: Array, posteriors: Array, targets: Array) -> Array:
    """Each class's multichannel Wiener filter, then a gentle mask."""
    masks = posteriors[:, : len(targets)].mT
    return spectra @ _least_squares(spectra, masks * spectra[..., targets]) * np.sqrt(masks)


def _mask_frame(seconds: float, channels: int, rate: int) -> tuple[int, int]:
    """The longest frame that leaves enough frames to fit a covariance to."""
    return frame(min(seconds / (13 * max(channels, 3)), 0.512), rate)


def _masked(signal: Array, rate: int, seconds: float, activity: Activity, targets: Array, noise: Array) -> Array:
    """`noise` is the power that coding has added to each channel."""
    size, hop = _mask_frame(seconds, signal.shape[1], rate)
    spectra, priors = stft(signal, size, hop), activity.at(len(signal), size, hop)
    talkers, below = [], priors
    for band in bands(size, rate):
        clear = spectra[band]
        if noise.any() and (keep := power(clear).mean(axis=(0, 1)) >= CLEAR_SNR * HANN_POWER * noise).sum() > 1:
            clear = clear[..., keep]
        iterations = 2 if clear.shape[-1] > len(targets) and seconds > 10 else 8
        # Up here a talker is loudest between its vowels, so each band starts from the one below it.
        start, anchor = (below, 0.1) if band.start > HISS_FROM_HZ * size / rate else (priors, 0.4)
        posteriors = refine(outer_products(clear), start, iterations, loading=1e-3, anchor=anchor)
        below = posteriors[len(posteriors) // 2 :].mean(axis=0)
        talkers.append(_wiener(spectra[band], posteriors, targets))
    return istft(np.concatenate(talkers), hop, len(signal))


def _beamform(spectra: Array, talkers: Array, targets: Array, width: int, iterations: int) -> tuple[Array, Array]:
    """Distortionless beamformers that listen hardest while their talker is quiet, and each bin's misfit."""
    outer, each = outer_products(spectra), np.arange(len(targets))
    for _ in range(iterations):
        variance = power(talkers)
        variance = smoothed(variance / (variance.mean(axis=1, keepdims=True) + 1e-20), width) + 1e-4
        steering = _least_squares(talkers, spectra)
        filters = np.linalg.solve(loaded(weighted_sums(outer, 1 / variance.mT), 2e-6), steering[..., None])[..., 0]
        gains = steering[:, each, targets] / (np.abs((filters.conj() * steering).sum(axis=-1)) + 1e-30)
        talkers = spectra @ (filters.conj() * gains[..., None]).mT
    left = power(spectra - talkers @ _least_squares(talkers, spectra)).sum(axis=(1, 2))
    return talkers, left / (power(spectra).sum(axis=(1, 2)) + 1e-20)


def _beam_frame_s(signal: Array, first: Array, rate: int, seconds: float, targets: Array) -> float:
    """Tries each length on the low band. Too short misses the reverberation; too long, the talkers' movement."""
    candidates = [length for length in BEAM_FRAMES_S if seconds / length >= 10]
    if signal.shape[1] == len(targets) or len(candidates) < 2:  # as many talkers as microphones always fit
        return min(seconds / 20, BEAM_FRAMES_S[1])
    low = soxr.resample(np.c_[signal, first], rate, TRIAL_RATE, "LQ")

    def misfit(length_s: float) -> float:
        size, hop = frame(length_s, TRIAL_RATE)
        spectra, talkers = np.split(stft(low, size, hop)[size // 8 : size // 4], [signal.shape[1]], axis=-1)
        return float(_beamform(spectra, talkers, targets, round(SMOOTHING_HZ * length_s / 2), 3)[1].mean())

    return min(candidates, key=misfit)


def _with_remainder(signal: Array, talkers: Array, rate: int, targets: Array, lowest_hz: float) -> Array:
    """Shares out what the beamformers left, mostly late reverberation, and mutes what they let through."""
    size, hop = frame(0.128, rate)
    spectra = stft(talkers, size, hop)
    variance = power(spectra)
    lingering = variance + 0.7 * np.roll(variance, 2, axis=1) + 0.4 * np.roll(variance, 4, axis=1) + 1e-20
    heard = stft(signal[:, np.unique(targets)], size, hop)
    explained = spectra @ _least_squares(spectra, heard)
    remainder = (heard - explained)[..., np.unique(targets, return_inverse=True)[1]]
    everyone = np.ones((len(targets), 1), np.float32)
    kept = variance / (variance + 0.01 * (variance @ everyone - variance) + 1e-20)
    spectra = kept * spectra + 0.6 * remainder * (lingering / (lingering @ everyone))
    spectra[: round(lowest_hz * size / rate)] = 0
    return istft(spectra, hop, len(signal))


def _denoised(signal: Array, rate: int, targets: Array) -> Array:
    """One talker alone: a Wiener filter against the noise of the quietest frames."""
    size, hop = frame(0.064, rate)
    spectra = stft(signal, size, hop)
    energy = power(spectra).sum(axis=(0, 2))
    quiet = (energy > 0) & (energy <= np.quantile(energy[energy > 0], 0.05))
    noise_share = np.float32((energy > 0).sum() / quiet.sum()) * quiet[:, None]
    speech = spectra[..., targets] * (1 - noise_share)
    return istft(spectra @ _least_squares(spectra, speech), hop, len(signal))


def _beamformed(signal: Array, first: Array, rate: int, seconds: float, targets: Array, *, is_good: bool) -> Array:
    """A first estimate that `is_good` needs only what the longest beamformers add, and keeps half of the say."""
    frame_s = min(BEAM_FRAMES_S[-1], seconds / 14) if is_good else _beam_frame_s(signal, first, rate, seconds, targets)
    size, hop = frame(frame_s, rate)
    say, iterations = (0.5, BEAM_ITERATIONS // 2) if is_good else (1, BEAM_ITERATIONS)
    spectra, talkers = stft(signal, size, hop), stft(first, size, hop)
    for band in bands(size, rate):
        width = int(np.clip(SMOOTHING_HZ * size / rate / 2, 1, band.stop - band.start - 1))
        beams, misfit = _beamform(spectra[band], talkers[band], targets, width, iterations)
        if signal.shape[1] == len(targets):
            misfit = np.full_like(misfit, POOR_FIT * np.sqrt(10 / seconds))
        trust = say / (1 + (smoothed(misfit, width) / (say * POOR_FIT)) ** 2)
        talkers[band] += trust[:, None, None] * (beams - talkers[band])
    return istft(talkers, hop, len(signal))


def first_estimate(signal: Array, rate: int, seconds: float, activity: Activity, targets: Array, noise: Array) -> Array:
    """Each talker as its target channel hears it: (samples, talkers). `seconds` of the signal hold sound."""
    if len(targets) == 1:
        return _denoised(signal, rate, targets)
    return _masked(signal, rate, seconds, activity, targets, noise)


def polished(signal: Array, first: Array, rate: int, seconds: float, targets: Array) -> Array:
    """A first estimate from exact channels, refined."""
    if len(targets) == 1 or signal.shape[1] == 1:
        return first
    if signal.shape[1] < len(targets):
        talkers = gaussian.refined(signal, first, rate, seconds, targets, np.zeros((1, signal.shape[1])))
        return _with_remainder(signal, talkers, rate, targets, LOWEST_VOICE_HZ)
    return _with_remainder(signal, _beamformed(signal, first, rate, seconds, targets, is_good=False), rate, targets, 0)


def polished_through_noise(
    signal: Array, first: Array, rate: int, targets: Array, noise: Array, array: Array, share: Array
) -> Array:
    """The same for a whole block with coded channels, whose `noise` in each cell is infinite where they are missing.

    Beamformers need a fixed `array` of channels, and `share` (samples, 1) says when that is there.
    """
    heard = np.isfinite(noise)
    talkers = gaussian.refined(signal, first, rate, CELL_S * heard.any(axis=1).sum(), targets, noise)
    if len(array) > len(targets) and np.isin(targets, array).all():
        inside, seconds = share > 0, np.count_nonzero(share) / rate
        parts = signal[:, array] * inside, talkers * inside
        talkers += share * (_beamformed(*parts, rate, seconds, np.searchsorted(array, targets), is_good=True) - talkers)
    whole = samples_of(heard[:, targets], rate, len(signal))  # only where the target is there is anything left over
    return np.where(whole, _with_remainder(signal, talkers, rate, targets, LOWEST_VOICE_HZ), talkers)


def imitate(signal: Array, rate: int, taught: Array, talkers: Array) -> Array:
    """Separates a stretch too short to learn from, as a better array did on the `taught` samples nearby."""
    size, hop = frame(min(0.512, taught.sum() / rate / 12), rate)
    spectra, lesson, answers = (stft(part, size, hop) for part in (signal, signal * taught, talkers * taught))
    estimate = spectra @ _least_squares(lesson, answers)
    if 1 < signal.shape[1] <= talkers.shape[1]:
        weights = (power(answers) + 1e-20) / (power(answers) + 1e-20).sum(axis=-1, keepdims=True)
        model = AngularMixture.fit(outer_products(lesson), weights.mT**3, 1e-2)
        estimate *= np.sqrt(model.classify(outer_products(spectra)).mT)
    return istft(estimate, hop, len(signal))


def recoloured(talkers: Array, rate: int, taught: Array, examples: Array) -> Array:
    """Each talker filtered to sound as its example does, which another microphone heard."""
    size, hop = frame(0.512, rate)
    spectra, lesson, answers = (stft(part, size, hop) for part in (talkers, talkers * taught, examples * taught))
    energy = power(lesson).sum(axis=1, keepdims=True)
    prior = 0.01 * energy.mean(axis=-1, keepdims=True) + 1e-20  # a talker with no example stays as it is
    return istft(
        spectra * ((answers * lesson.conj()).sum(axis=1, keepdims=True) + prior) / (energy + prior), hop, len(talkers)
    )
