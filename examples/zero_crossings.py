"""A plug-in aligner: nodes send how often their signal crosses zero, one byte per 20 ms.

wasn compare hall --plugin examples/zero_crossings.py --align zero-crossings --align stle
"""

from dataclasses import dataclass

import numpy as np

import wasn


@dataclass(frozen=True)
class ZeroCrossings(wasn.Aligner):
    """Offset from the rate of zero crossings, which follows vowels and fricatives."""

    name = "zero-crossings"

    per_s: int = wasn.setting(50, "values per second", 10, 200)

    # The node's half: one second of one microphone becomes the bytes of one frame.
    def encode(self, samples, rate):
        window = rate // self.per_s
        windows = samples[: len(samples) // window * window].reshape(-1, window)
        crossings = np.diff(windows > windows.mean(axis=1, keepdims=True)).mean(axis=1)
        return np.rint(255 * crossings).astype(np.uint8).tobytes()

    # The fusion center's half. The reference sends audio, so `features` encodes that here.
    def estimate(self, pair):
        reference, node = (self.series(take, pair.rate) for take in (pair.reference, pair.node))
        if not (reference.any() and node.any()):
            return wasn.Placement()
        scores = np.correlate(reference, node, "full") / (np.linalg.norm(reference) * np.linalg.norm(node))
        offsets_s = np.arange(1 - len(node), len(reference)) * (pair.rate // self.per_s) / pair.rate
        best = np.where(np.abs(offsets_s) <= (pair.max_offset_s or np.inf), scores, -1).argmax()
        confidence = float(scores[best])
        return pair.placed(float(offsets_s[best]), locked=confidence > 0.4, confidence=confidence)

    def series(self, take, rate):
        """All of a take's values about their mean. A lost frame leaves zeros."""
        window = rate // self.per_s
        values = np.full(round(take.seconds * rate / window) + 1, np.nan)
        for block in take.features(self, rate):
            codes = np.frombuffer(block.data, np.uint8)
            values[block.first // window :][: len(codes)] = codes
        known = ~np.isnan(values)
        return np.where(known, values - (values[known].mean() if known.any() else 0), 0)
