"""Separates one block with whichever microphones have sound at each moment."""

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.auto import filters
from wasn.methods.separators.auto.cells import CELL_S, best_array, presence, samples_of
from wasn.methods.separators.auto.census import Activity, Census, take_census
from wasn.methods.separators.auto.coded import guiding

FADE_CELLS = 5
LEAST_TO_FIT_S = 4
LEAST_TO_IMITATE_S = 1
LESSON_S = 8


class BlockSeparator:
    """`known` gives the census's number for each channel, or -1; `targets` the channel for each talker."""

    def __init__(self, rate: int, census: Census, known: Array, targets: Array, *, all_speak: bool) -> None:
        self._rate, self._census, self._known, self._targets = rate, census, known, targets
        self._all_speak = all_speak

    def __call__(self, signal: Array, noise: Array, usual: Array) -> Array:
        """`noise` is what coding added in each cell, and `usual`ly. Channels past the known ones only ever help."""
        rate, own = self._rate, slice(len(self._known))
        heard = presence(signal, rate) & np.isfinite(noise)
        present = guiding(heard[:, own], (signal[:, own] ** 2).mean(axis=0), noise[:, own], usual[own], rate)
        is_coded = bool(heard[:, usual > 0].any())
        talkers, array, share = self._by_arrays(signal, present, usual if is_coded else None)
        speaking = np.flatnonzero(talkers.any(axis=0))
        if is_coded and len(speaking) > 1:
            targets, cells = self._targets[speaking], heard.sum(axis=0)
            targets = np.where(cells[targets] >= min(LEAST_TO_FIT_S / CELL_S, cells.max()), targets, array[0])
            inside = samples_of(heard, rate, len(signal))
            signal = (signal - signal.sum(axis=0) / np.maximum(inside.sum(axis=0, dtype=np.float32), 1)) * inside
            talkers[:, speaking] = filters.polished_through_noise(
                signal, talkers[:, speaking], rate, targets, np.where(heard, noise, np.inf), array, share
            )
        return talkers

    def _by_arrays(self, signal: Array, present: Array, noise: Array | None) -> tuple[Array, Array, Array]:
        """The talkers, from one set of channels after another; the first set; and its share of each sample.

        With each channel's usual coding `noise`, they are only first estimates.
        """
        rate, main = self._rate, (np.zeros(0, int), np.zeros((len(signal), 1), np.float32))
        talkers = np.zeros((len(signal), len(self._targets)), np.float32)
        weight = np.zeros((len(signal), 1), np.float32)
        done = np.zeros(len(present), bool)
        targets_present = np.all(present[:, self._targets], axis=1)
        while (wanted := present.any(axis=1) & ~done).any():
            # The targets' own stretch goes first, as the example of how each talker should sound.
            first = not done.any() and targets_present.sum() * CELL_S > LEAST_TO_FIT_S
            channels = best_array(present, targets_present if first else wanted, most=present.shape[1], time_weight=0.7)
            region = np.all(present[:, channels], axis=1)
            new_s, done_s = ((region & cells).sum() * CELL_S for cells in (wanted, done))
            imitating = new_s < LEAST_TO_FIT_S and done_s > LEAST_TO_IMITATE_S
            cells = np.flatnonzero(region & wanted if imitating else region)[[0, -1]]
            margin, cell = round(LESSON_S * rate) * imitating, round(CELL_S * rate)
            crop = slice(max(cells[0] * cell - margin, 0), (cells[1] + 1) * cell + margin)
            inside, taught = (samples_of(mask, rate, len(signal))[crop, None] for mask in (region, region & done))
            part = signal[crop, channels]
            part = (part - part[inside[:, 0]].mean(axis=0)) * inside
            examples = talkers[crop] / (weight[crop] + 1e-12)
            if imitating:
                estimate = filters.imitate(part, rate, taught, examples)
            else:
                own = None if noise is None else noise[channels]
                estimate = self._fit(part, channels, region.sum() * CELL_S, taught, examples, own)
            share = self._faded(region, len(signal))[crop] * inside * (1 - weight[crop])
            talkers[crop] += share * estimate
            weight[crop] += share
            main = main if done.any() else (channels, weight.copy())
            done |= region & (wanted | (not imitating))
        return talkers / (weight + 1e-12), *main

    def _faded(self, region: Array, length: int) -> Array:
        """Rises from nearly 0 at the edges of a region, so that the next array takes over without a click."""
        padded = np.pad(region, FADE_CELLS, "edge")
        depth = 2 * np.convolve(padded, np.full(2 * FADE_CELLS + 1, 1 / (2 * FADE_CELLS + 1)), "valid") - 1
        cells = np.arange(length) / round(CELL_S * self._rate) - 0.5
        ramp = np.interp(cells, np.arange(len(depth)), 1.25 * depth - 0.25).astype(np.float32)
        return np.clip(ramp, 1e-3, 1)[:, None]

    def _activity(self, signal: Array, channels: Array) -> Activity:
        known = self._known[channels] >= 0
        if known.sum() < min(2, len(channels)):  # none of these nodes took part in the census
            local = take_census(signal, self._rate, self._census.talkers)
            return local.activity(signal, np.arange(len(channels)))
        return self._census.activity(signal[:, known], self._known[channels[known]])

    def _fit(
        self,
        signal: Array,
        channels: Array,
        seconds: float,
        taught: Array,
        examples: Array,
        noise: Array | None,
    ) -> Array:
        activity, out = self._activity(signal, channels), np.zeros_like(examples)
        speaking = np.arange(len(self._targets)) if self._all_speak or len(channels) < 2 else activity.heard()
        if not len(speaking):
            speaking = activity.shares[:-1].sum(axis=1).argmax(keepdims=True)
        matches = self._targets[speaking, None] == channels  # a missing target falls to the first channel
        targets = matches.argmax(axis=1)
        given = np.zeros(1) if noise is None else noise
        first = filters.first_estimate(signal, self._rate, seconds, activity.of(speaking), targets, given)
        out[:, speaking] = filters.polished(signal, first, self._rate, seconds, targets) if noise is None else first
        elsewhere = speaking[~matches.any(axis=1)]
        if len(elsewhere) and taught.sum() > LEAST_TO_IMITATE_S * self._rate:
            out[:, elsewhere] = filters.recoloured(out[:, elsewhere], self._rate, taught, examples[:, elsewhere])
        return out
