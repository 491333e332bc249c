"""Separates one block with whichever microphones have sound at each moment."""

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.auto import filters, guided
from wasn.methods.separators.auto.activity import Activity
from wasn.methods.separators.auto.cells import CELL_S, best_array, cell_size, samples_of
from wasn.methods.separators.auto.survey import Block, Survey

FADE_CELLS = 5
LEAST_TO_FIT_S = 4
LEAST_TO_IMITATE_S = 1
LESSON_S = 8


class BlockSeparator:
    """`targets` gives the channel at which each place is heard."""

    def __init__(self, survey: Survey, targets: Array, *, all_speak: bool, takes_turns: bool) -> None:
        self._survey, self._rate, self._targets = survey, survey.rate, targets
        self._all_speak, self._takes_turns = all_speak, takes_turns

    def __call__(self, block: Block, activity: Activity) -> Array:
        """(samples, places)."""
        rate, signal, heard = self._rate, block.signal, np.isfinite(block.noise)
        if not len(self._targets):
            return signal[:, :0]
        is_coded = bool(heard[:, block.usual_noise > 0].any())
        talkers, array, share = self._by_arrays(block, activity, is_coded=is_coded)
        speaking = np.flatnonzero(talkers.any(axis=0))
        if is_coded and len(speaking) > 1:
            targets, cells = self._targets[speaking], heard.sum(axis=0)
            targets = np.where(cells[targets] >= min(LEAST_TO_FIT_S / CELL_S, cells.max()), targets, array[0])
            inside, sent = samples_of(heard, rate, len(signal)), np.flatnonzero(cells)
            signal = (signal - signal.sum(axis=0) / np.maximum(inside.sum(axis=0, dtype=np.float32), 1)) * inside
            targets, array = np.searchsorted(sent, targets), np.searchsorted(sent, array)
            talkers[:, speaking] = filters.polished_through_noise(
                signal[:, sent], talkers[:, speaking], rate, targets, block.noise[:, sent], array, share
            )
        return talkers

    def _by_arrays(self, block: Block, activity: Activity, *, is_coded: bool) -> tuple[Array, Array, Array]:
        """The talkers, from one set of channels after another; the first set; and its share of each sample.

        Where some channels are coded, they are only first estimates.
        """
        rate, signal, present = self._rate, block.signal, block.present
        talkers = np.zeros((len(signal), len(self._targets)), np.float32)
        weight = np.zeros((len(signal), 1), np.float32)
        first_array, first_share, done = np.zeros(0, int), weight, np.zeros(len(present), bool)
        targets_present = np.all(present[:, self._targets], axis=1)
        while (wanted := present.any(axis=1) & ~done).any():
            # The targets' own stretch goes first, as the example of how each talker should sound.
            first = not done.any() and targets_present.sum() * CELL_S > LEAST_TO_FIT_S
            most = present.shape[1] if wanted.sum() * CELL_S > LEAST_TO_FIT_S else filters.MOST_DIMENSIONS
            channels = best_array(present, targets_present if first else wanted, most=most, time_weight=0.7)
            region = np.all(present[:, channels], axis=1)
            new_s, done_s = ((region & cells).sum() * CELL_S for cells in (wanted, done))
            if imitating := new_s < LEAST_TO_FIT_S and done_s > LEAST_TO_IMITATE_S:
                channels = self._survey.best(channels, filters.MOST_DIMENSIONS)
            cells = np.flatnonzero(region & wanted if imitating else region)[[0, -1]]
            margin, cell = round(LESSON_S * rate) * imitating, cell_size(rate)
            crop = slice(max(cells[0] * cell - margin, 0), (cells[1] + 1) * cell + margin)
            inside, taught = (samples_of(mask, rate, len(signal))[crop, None] for mask in (region, region & done))
            part = signal[crop, channels]
            part = (part - part[inside[:, 0]].mean(axis=0)) * inside
            examples = talkers[crop] / (weight[crop] + 1e-12)
            if imitating and not (len(channels) == 1 and self._takes_turns):
                estimate = filters.imitate(part, rate, taught, examples)
            else:
                noise = block.usual_noise[channels] if is_coded else None
                estimate = self._fit(part, channels, activity.within(inside[:, 0], crop.start), inside, noise)
                elsewhere = np.flatnonzero(estimate.any(axis=0) & ~np.isin(self._targets, channels))
                if len(elsewhere) and taught.sum() > LEAST_TO_IMITATE_S * rate:
                    parts = estimate[:, elsewhere], rate, taught, examples[:, elsewhere]
                    estimate[:, elsewhere] = filters.recoloured(*parts)
            share = self._faded(region, len(signal))[crop] * inside * (1 - weight[crop])
            talkers[crop] += share * estimate
            weight[crop] += share
            if not done.any():
                first_array, first_share = channels, weight.copy()
            done |= region & (wanted | (not imitating))
        return talkers / (weight + 1e-12), first_array, first_share

    def _faded(self, region: Array, length: int) -> Array:
        """Rises from nearly 0 at the edges of a region, so that the next array takes over without a click."""
        padded = np.pad(region, FADE_CELLS, "edge")
        depth = 2 * np.convolve(padded, np.full(2 * FADE_CELLS + 1, 1 / (2 * FADE_CELLS + 1)), "valid") - 1
        cells = np.arange(length) / cell_size(self._rate) - 0.5
        ramp = np.interp(cells, np.arange(len(depth)), 1.25 * depth - 0.25).astype(np.float32)
        return np.clip(ramp, 1e-3, 1)[:, None]

    def _fit(self, signal: Array, channels: Array, activity: Activity, inside: Array, noise: Array | None) -> Array:
        """With each channel's usual coding `noise`, only first estimates."""
        if len(channels) == 1 and self._takes_turns:
            return signal * activity.by_sample(len(signal))
        if self._takes_turns and noise is None and len(self._targets) > 1:
            return guided.separated(signal, self._rate, activity, (self._targets[:, None] == channels).argmax(axis=1))
        rate, seconds, out = self._rate, inside.sum() / self._rate, np.zeros((len(signal), len(self._targets)), "f")
        is_open = len(channels) < 2 or (self._all_speak and not self._takes_turns)
        speaking = np.arange(len(self._targets)) if is_open else activity.heard()
        if not len(speaking):
            return out
        targets = (self._targets[speaking, None] == channels).argmax(axis=1)  # a missing one falls to the first channel
        first = filters.first_estimate(signal, rate, seconds, activity.of(speaking), targets, noise)
        out[:, speaking] = filters.polished(signal, first, rate, seconds, targets) if noise is None else first
        return out
