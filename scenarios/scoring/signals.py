"""Measures of an estimated signal against its reference."""

import warnings

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power

METRICS = ("sdr_db", "sir_db", "sar_db", "si_sdr_db", "mask_sir_db", "stoi", "words_percent")
LEAST_SHARE = 1e-8  # of an estimate's energy, which keeps every ratio within ±80 dB
TAPS = 512  # of the filter that BSS Eval forgives
BLOCK = 4096
LOADING = 1e-9


def _ratio_db(share: Array) -> Array:
    share = np.clip(share, LEAST_SHARE, 1 - LEAST_SHARE)
    return 10 * np.log10(share / (1 - share))


def _correlations(images: Array, signals: Array) -> Array:
    """Σ_n image[n]·signal[n + lag], for lags below TAPS: (images, signals, lags). Short FFTs are the quickest."""
    step = BLOCK - TAPS
    padded = np.pad(signals, [(0, 0), (0, -signals.shape[1] % step + TAPS)])
    wide = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, BLOCK, axis=1)[:, ::step])
    narrow = np.pad(images, [(0, 0), (0, -images.shape[1] % step)]).reshape(len(images), -1, step)
    products = np.fft.rfft(narrow, BLOCK).conj().transpose(2, 0, 1) @ wide.T
    return np.fft.irfft(products.transpose(1, 2, 0))[..., :TAPS]


def _projected_energy(gram: Array, correlations: Array) -> Array:
    """Of each estimate's projection on the delayed images, from (delayed images, estimates). Spoils `gram`."""
    from scipy.linalg import cholesky, solve_triangular

    factor = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    return (solve_triangular(factor, correlations, lower=True, check_finite=False) ** 2).sum(axis=0)


def bss_eval(images: Array, estimates: Array) -> Array:
    """SDR, SIR and SAR in dB (Vincent et al. 2006): (3, images, estimates), for signals (count, samples)."""
    from scipy.linalg import toeplitz

    dither = 1e-9 * np.random.default_rng(0).standard_normal(estimates.shape[1])  # silence has no direction
    signals, count = np.r_[images, estimates + dither], len(images)
    signals /= np.maximum(np.linalg.norm(signals, axis=1, keepdims=True), 1e-6)
    auto, cross = np.split(_correlations(signals[:count], signals), [count], axis=1)
    auto[range(count), range(count), 0] += LOADING
    blocks = [[toeplitz(auto[row, column], auto[column, row]) for column in range(count)] for row in range(count)]
    every = _projected_energy(np.block(blocks), np.vstack([*cross.mT]))
    target = np.array([_projected_energy(blocks[image][image], cross[image].T) for image in range(count)])
    return _ratio_db(np.array([target, target / every, np.broadcast_to(every, target.shape)]))


def si_sdr(image: Array, estimate: Array) -> float:
    """Scale-invariant SDR in dB (Le Roux et al. 2019): it forgives a gain, but no filter and no delay."""
    image, estimate = image.astype(float), estimate.astype(float)
    return float(_ratio_db((image @ estimate) ** 2 / ((image @ image) * (estimate @ estimate) or 1)))


def correct_words(stoi: float) -> float:
    """The percentage of words that listeners are predicted to get right (thesis eq. 2.75)."""
    return float(100 / (1 + np.exp(-17.4906 * stoi + 9.6921)))


def intelligibility(image: Array, estimate: Array, rate: int) -> float:
    import pystoi
    import soxr

    with warnings.catch_warnings(action="ignore"):  # of too little speech, for which it gives 0
        return float(pystoi.stoi(*soxr.resample(np.c_[image, estimate], rate, 10000).T, 10000))


def mask_sir(images: Array, talker: int, mask: Array | float) -> float:
    """Thesis eq. 2.74 in dB, from spectra (bins, frames, talkers)."""
    own, others = (
        float((power(part) * mask).sum()) + 1e-20
        for part in (images[..., talker], images.sum(axis=-1) - images[..., talker])
    )
    return float(np.clip(10 * np.log10(own / others), -80, 80))
