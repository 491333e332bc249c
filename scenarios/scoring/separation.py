"""Gives each true talker the output that serves it best, and scores it beside the mixture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.stft import power, stft
from wasn.scenarios.scoring.measure import Measure, checked_score
from wasn.scenarios.scoring.signals import METRICS, bss_eval, correct_words, intelligibility, mask_sir, si_sdr

WINDOW_S = 30
MOST_WINDOWS = 4
MASK_HOP_S = 0.032
SPEAKING = 1e-3  # of the loudest talker's energy in a window

Scores = dict[str, Any]
Hear = Callable[[int, int, int], tuple[Array, Array]]
"""At a node, from one sample of the timeline to another: the talkers' images (talkers, samples), and the mixture."""


@dataclass(frozen=True)
class Output:
    read: Reader  # mono, by reference sample
    node: int


def _windows(first: int, last: int, rate: int) -> list[tuple[int, int]]:
    size = WINDOW_S * rate
    if last - first <= 1.5 * size:
        return [(first, last)]
    starts = np.linspace(first, last - size, min(MOST_WINDOWS, (last - first) // size))
    return [(int(start), int(start) + size) for start in starts]


def score_talkers(
    hear: Hear,
    talkers: int,
    outputs: list[Output],
    span: tuple[int, int],
    rate: int,
    *,
    node: int,
    stoi: bool = True,
    measures: Sequence[Measure] = (),
) -> list[Scores]:
    """For each true talker who speaks in a span of samples: its output, and the scores before and after.

    A talker left without an output is scored on the mixture: at the first output's node, or with none at `node`.
    """
    from scipy.optimize import linear_sum_assignment

    hop = round(MASK_HOP_S * rate)
    given, outputs = len(outputs), outputs or [Output(lambda start, stop: np.zeros(stop - start), node)]
    windows = []
    for start, stop in _windows(*span, rate):
        estimates = np.array([output.read(start, stop) for output in outputs])
        estimates[~np.isfinite(estimates)] = 0  # or its talker would have no score, and drop out of the mean
        ratios = np.full((2, 3, talkers, len(outputs)), np.nan)
        heard = {node: hear(node, start, stop) for node in {output.node for output in outputs}}
        for node, (images, mixture) in heard.items():
            energy, here = (images**2).sum(axis=1), [i for i, output in enumerate(outputs) if output.node == node]
            if len(speaking := np.flatnonzero(energy > SPEAKING * energy.max())):
                values = bss_eval(images[speaking], np.r_[mixture[None], estimates[here]])
                ratios[0][:, speaking[:, None], here] = values[..., :1]
                ratios[1][:, speaking[:, None], here] = values[..., 1:]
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
                        si_sdr(images[talker], signal),
                        mask_sir(spectra[node], talker, kept),
                        clarity,
                        correct_words(clarity),
                        *(checked_score(measure, images[talker], signal, rate) for measure in measures),
                    ]
                )
            rows[talker].append(np.array([stages[0], stages[-1]]))

    def table(values: Array) -> dict[str, float | None]:
        names = [*METRICS, *(measure.name for measure in measures)]
        return {name: None if np.isnan(value) else float(value) for name, value in zip(names, values, strict=True)}

    means = {talker: np.mean(row, axis=0) for talker, row in enumerate(rows) if row}
    return [
        {"talker": talker + 1, "output": chosen.get(talker), "before": table(mean[0]), "after": table(mean[1])}
        for talker, mean in means.items()
    ]


def mean_scores(talkers: list[Scores], surplus: int, measures: Sequence[Measure] = ()) -> Scores:
    """Means over the talkers. A surplus output counts as one more, as bad as the mixture or the worst of them."""
    worst = dict.fromkeys(METRICS, min) | {each.name: min if each.better == "higher" else max for each in measures}
    before: dict[str, float | None] = dict.fromkeys(worst)
    after = before.copy()
    for key in worst:
        if values := [talker["after"][key] for talker in talkers if talker["after"][key] is not None]:
            before[key] = mixture = fmean(talker["before"][key] for talker in talkers)
            after[key] = fmean(values + [worst[key](mixture, *values)] * surplus)
    gain_db = None if after["sdr_db"] is None or before["sdr_db"] is None else after["sdr_db"] - before["sdr_db"]
    gains_db = [talker["after"]["sdr_db"] - talker["before"]["sdr_db"] for talker in talkers]
    return {
        "before": before,
        "after": after,
        "sdr_improvement_db": gain_db,
        "worst_sdr_improvement_db": min(gains_db + [0.0] * surplus) if talkers else None,
        "surplus_files": surplus,
    }
