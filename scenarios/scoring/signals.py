"""Measures of an estimated signal against its reference."""

import warnings

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power

METRICS = ("sdr_db", "sir_db", "sar_db", "si_sdr_db", "mask_sir_db", "stoi", "words_percent")
LEAST_SHARE = 1e-8  # of an estimate's energy, which keeps every ratio within ±80 dB


def _ratio_db(share: Array) -> Array:
    share = np.clip(share, LEAST_SHARE, 1 - LEAST_SHARE)
    return 10 * np.log10(share / (1 - share))


def bss_eval(images: Array, estimates: Array) -> Array:
    """SDR, SIR and SAR in dB with 512-tap filters: (3, images, estimates), for signals (count, samples)."""
    from fast_bss_eval.numpy.metrics import square_cosine_metrics

    dither = 1e-9 * np.random.default_rng(0).standard_normal(estimates.shape[1])  # silence has no direction
    target, every = square_cosine_metrics(images.astype(float), estimates + dither, load_diag=1e-9)
    return _ratio_db(np.array([target, target / every, every]))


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
