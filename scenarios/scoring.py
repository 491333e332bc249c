"""Separation quality, against each talker's image at the microphone where the output was rendered."""

import warnings
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.framing import excerpt
from wasn.dsp.resample import warp
from wasn.dsp.stft import power, stft
from wasn.dsp.time_map import TimeMap
from wasn.scenarios.scene import Scene

WINDOW_S = 30
MOST_WINDOWS = 4
METRICS = ("sdr_db", "sir_db", "sar_db", "mask_sir_db", "stoi", "words_percent")


@dataclass(frozen=True)
class Output:
    read: Reader  # mono, by reference sample
    node: int


def bss_eval(images: Array, estimates: Array) -> Array:
    """SDR, SIR and SAR in dB with 512-tap filters: (3, images, estimates), for signals (count, samples)."""
    from fast_bss_eval.numpy.metrics import square_cosine_metrics

    dither = 1e-9 * np.random.default_rng(0).standard_normal(estimates.shape[1])  # silence has no direction
    target, every = square_cosine_metrics(images.astype(float), estimates + dither, load_diag=1e-9)
    cosines = np.clip([target, target / every, every], 1e-8, 1 - 1e-8)
    return 10 * np.log10(cosines / (1 - cosines))


def correct_words(stoi: float) -> float:
    return float(100 / (1 + np.exp(-17.4906 * stoi + 9.6921)))  # thesis eq. 2.75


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


def images_on_timeline(
    scene: Scene, node: int, to_reference: TimeMap, start: int, stop: int, *, noises: bool = False
) -> Array:
    """Each talker, or each noise source, at a node's first microphone, moved as its sound was: (count, samples)."""
    rate, render = scene.rate, scene.noise_images if noises else scene.images
    low_s, high_s = to_reference.to_node(np.array([start, stop]) / rate) + [-0.1, 0.1]
    first = int(low_s * rate)
    images = render(first, int(high_s * rate), [scene.first_microphones[node]])[..., 0].T
    part = to_reference.cut(low_s, high_s)
    return warp(
        lambda a, b: excerpt(images, a - first, b - first), part, start, stop, rate=rate, channels=images.shape[1]
    ).T


def _windows(samples: int, rate: int) -> list[tuple[int, int]]:
    if samples <= 1.5 * WINDOW_S * rate:
        return [(0, samples)]
    count = min(MOST_WINDOWS, samples // (WINDOW_S * rate))
    return [(int(start), int(start) + WINDOW_S * rate) for start in np.linspace(0, samples - WINDOW_S * rate, count)]


def score_separation(
    scene: Scene, outputs: list[Output], maps: dict[int, TimeMap], seconds: float, *, stoi: bool = True
) -> list[dict[str, Any]]:
    """For each true talker: the output that serves it best, and the scores before and after.

    `maps` lead from true time to the timeline for each node in use. A talker left without an output is scored on
    the mixture: at the first output's node, or with no outputs at all at the first node of `maps`.
    """
    from scipy.optimize import linear_sum_assignment

    rate, talkers, hop = scene.rate, scene.scenario.talkers.count, round(0.032 * scene.rate)
    given, outputs = len(outputs), outputs or [Output(lambda start, stop: np.zeros(stop - start), next(iter(maps)))]
    windows = []
    for start, stop in _windows(round(seconds * rate), rate):
        estimates = np.array([output.read(start, stop) for output in outputs])
        estimates[~np.isfinite(estimates)] = 0  # or its talker would have no score, and drop out of the mean
        noise = scene.noise_rms * np.random.default_rng(0).standard_normal(stop - start)
        ratios, heard = np.full((2, 3, talkers, len(outputs)), np.nan), {}
        for node, to_reference in maps.items():
            images = images_on_timeline(scene, node, to_reference, start, stop)
            energy, here = (images**2).sum(axis=1), [i for i, output in enumerate(outputs) if output.node == node]
            noises = images_on_timeline(scene, node, to_reference, start, stop, noises=True)
            heard[node] = images, images.sum(axis=0) + noises.sum(axis=0) + noise
            if len(speaking := np.flatnonzero(energy > 1e-3 * energy.max())):
                values = bss_eval(images[speaking], np.r_[heard[node][1][None], estimates[here]])
                ratios[0][:, speaking[:, None], here], ratios[1][:, speaking[:, None], here] = (
                    values[..., :1],
                    values[..., 1:],
                )
        windows.append((estimates, heard, ratios))

    sdr_db = np.nansum([ratios[1, 0] for *_, ratios in windows], axis=0)[:, :given]
    chosen = dict(zip(*(part.tolist() for part in linear_sum_assignment(-sdr_db)), strict=True))
    rows: list[list[Array]] = [[] for _ in range(talkers)]
    for estimates, heard, ratios in windows:
        loudness = power(stft(estimates.T, 2 * hop, hop))
        spectra = {node: stft(images.T, 2 * hop, hop) for node, (images, _) in heard.items()}
        for talker in range(talkers):
            output = chosen.get(talker, 0)
            if np.isnan(ratios[0, 0, talker, output]):
                continue
            node = outputs[output].node
            images, mixture = heard[node]
            # The mask that the outputs imply: each point belongs to the loudest.
            mask = loudness[..., output] >= loudness[..., list(chosen.values())].max(axis=-1, initial=0)
            stages = []
            for side, signal, kept in ((0, mixture, 1.0), (1, estimates[output], mask))[: 1 + (talker in chosen)]:
                clarity = intelligibility(images[talker], signal, rate) if stoi else np.nan
                stages.append(
                    [
                        *ratios[side, :, talker, output],
                        mask_sir(spectra[node], talker, kept),
                        clarity,
                        correct_words(clarity),
                    ]
                )
            rows[talker].append(np.array([stages[0], stages[-1]]))

    def table(values: Array) -> dict[str, float | None]:
        return {name: None if np.isnan(value) else float(value) for name, value in zip(METRICS, values, strict=True)}

    means = {talker: np.mean(row, axis=0) for talker, row in enumerate(rows) if row}
    return [
        {"talker": talker + 1, "output": chosen.get(talker), "before": table(mean[0]), "after": table(mean[1])}
        for talker, mean in means.items()
    ]


def mean_scores(talkers: list[dict[str, Any]], surplus: int) -> dict[str, Any]:
    """Means over the talkers. A surplus output counts as one more, as bad as the mixture or the worst of them."""
    before: dict[str, float | None] = dict.fromkeys(METRICS)
    after = before.copy()
    for key in METRICS:
        if values := [talker["after"][key] for talker in talkers if talker["after"][key] is not None]:
            before[key] = mixture = fmean(talker["before"][key] for talker in talkers)
            after[key] = fmean(values + [min(mixture, *values)] * surplus)
    gain_db = None if after["sdr_db"] is None or before["sdr_db"] is None else after["sdr_db"] - before["sdr_db"]
    return {"before": before, "after": after, "sdr_improvement_db": gain_db, "surplus_files": surplus}


def summed_up(scene: Scene, talkers: list[dict[str, Any]], outputs: int) -> dict[str, Any]:
    """The means, for a run with so many outputs."""
    return mean_scores(talkers, max(outputs - len({turn.talker for turn in scene.turns}), 0))
