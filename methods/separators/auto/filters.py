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
from wasn.methods.separators.auto.activity import Activity
from wasn.methods.separators.auto.cells import CELL_S, samples_of
from wasn.methods.separators.auto.frames import bands, frame, principal_axes

MOST_DIMENSIONS = 8  # more channels than this are combined, since filters with more inputs fit their noise
SPARE_DIMENSIONS = 3  # beyond the talkers, for the masks; the beamformers get one
BEAM_FRAMES_S = (0.4, 0.64, 0.9)
OVERFIT = 0.23  # the misfit that filters hide by being fitted to few frames: per talker, times their number
BEAM_ITERATIONS = 4
TRIAL_RATE = 4000
HARMONICS, HARMONIC_SHARE = (2, 3), 0.8
HISS_FROM_HZ = 2500
SMOOTHING_HZ = 40
POOR_FIT = 0.06  # the unexplained share of the energy at which both estimates count equally
MOST_GAIN = 2  # for a talker at a stand-in microphone; more would raise its crosstalk as well
CLEAR_SNR = 5  # in a band, for a coded channel to shape the masks there
LOWEST_VOICE_HZ = 62  # below it there is only rumble, which few or coarse microphones give to the wrong talker


def _least_squares(inputs: Array, outputs: Array) -> Array:
    """In each bin, the matrix A that brings inputs·A closest to the outputs."""
    return np.linalg.solve(loaded(inputs.conj().mT @ inputs, 1e-5), inputs.conj().mT @ outputs)


def _combined(spectra: Array, count: int) -> Array:
    is_few = spectra.shape[-1] <= MOST_DIMENSIONS
    return spectra if is_few else spectra @ principal_axes(spectra, MOST_DIMENSIONS, count)


def _wiener(spectra: Array, posteriors: Array, heard: Array) -> Array:
    """Each class's multichannel Wiener filter towards what its target has `heard`, then a gentle mask."""
    masks = posteriors[:, : heard.shape[-1]].mT
    return spectra @ _least_squares(spectra, masks * heard) * np.sqrt(masks)


def _mask_frame(seconds: float, channels: int, rate: int) -> tuple[int, int]:
    """The longest frame that leaves enough frames to fit a covariance to."""
    return frame(min(seconds / (13 * max(channels, 3)), 0.512), rate)


def _by_harmonics(posteriors: Array, energy: Array, bins: int, width: int) -> Array:
    """Priors for the lowest bins, where microphones tell voices apart least: a pitch is whose its harmonics are."""
    own = smoothed(posteriors * (energy / (energy.mean(axis=1, keepdims=True) + 1e-20))[:, None], 1 + width)
    votes = np.sum([own[::harmonic][:bins] for harmonic in HARMONICS], axis=0) + 1e-3
    return votes / votes.sum(axis=1, keepdims=True)


def _masked(signal: Array, rate: int, seconds: float, activity: Activity, targets: Array, noise: Array | None) -> Array:
    """`noise` is the power that coding has added to each channel."""
    dimensions = signal.shape[1] if signal.shape[1] <= MOST_DIMENSIONS else len(targets) + SPARE_DIMENSIONS
    size, hop = _mask_frame(seconds, dimensions, rate)
    spectra, priors = stft(signal, size, hop), activity.at(len(signal), size, hop)
    talkers, below = [], priors
    for band in bands(size, rate):
        clear = spectra[band]
        if noise is not None and (keep := power(clear).mean(axis=(0, 1)) >= CLEAR_SNR * HANN_POWER * noise).sum() > 1:
            clear = clear[..., keep]
        clear = _combined(clear, dimensions)
        iterations = (2 if noise is None else 4) if clear.shape[-1] > len(targets) and seconds > 10 else 8
        # Up here a talker is loudest between its vowels, so each band starts from the one below it.
        start, anchor = (below, 0.1) if band.start > HISS_FROM_HZ * size / rate else (priors, 0.4)
        posteriors = refine(outer_products(clear), start, iterations, loading=1e-3, anchor=anchor)
        if not band.start:
            low = len(clear) // max(HARMONICS)
            harmonic = _by_harmonics(posteriors, power(clear).sum(axis=-1), low, round(2 * size / rate))
            start = HARMONIC_SHARE * harmonic + (1 - HARMONIC_SHARE) * priors
            posteriors[:low] = refine(outer_products(clear[:low]), start, 2, loading=1e-3, anchor=1)
        below = posteriors[len(posteriors) // 2 :].mean(axis=0)
        talkers.append(_wiener(_combined(spectra[band], dimensions), posteriors, spectra[band][..., targets]))
    return istft(np.concatenate(talkers), hop, len(signal))


def _beamform(spectra: Array, talkers: Array, targets: Array, width: int, iterations: int) -> tuple[Array, Array]:
    """Distortionless beamformers that listen hardest while their talker is quiet, and each bin's misfit."""
    heard, spectra = spectra[..., targets], _combined(spectra, len(targets) + 1)
    outer, each = outer_products(spectra), np.arange(len(targets))
    for _ in range(iterations):
        variance = power(talkers)
        variance = smoothed(variance / (variance.mean(axis=1, keepdims=True) + 1e-20), width) + 1e-4
        steering, at_targets = np.split(_least_squares(talkers, np.c_[spectra, heard]), [spectra.shape[-1]], axis=-1)
        filters = np.linalg.solve(loaded(weighted_sums(outer, 1 / variance.mT), 2e-6), steering[..., None])[..., 0]
        gains = at_targets[:, each, each] / (np.abs((filters.conj() * steering).sum(axis=-1)) + 1e-30)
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
        seen = _beamform(spectra, talkers, targets, round(SMOOTHING_HZ * length_s / 2), 3)[1].mean()
        return float(seen) + OVERFIT * len(targets) * length_s / seconds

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
    spectra = _combined(spectra, MOST_DIMENSIONS)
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


def first_estimate(
    signal: Array, rate: int, seconds: float, activity: Activity, targets: Array, noise: Array | None
) -> Array:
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
    gains = ((answers * lesson.conj()).sum(axis=1, keepdims=True) + prior) / (energy + prior)
    return istft(spectra * gains / np.maximum(np.abs(gains) / MOST_GAIN, 1), hop, len(talkers))
