"""The true timing of a scene, and how far a report is from it."""

from typing import Any

import numpy as np

from wasn.dsp import Array
from wasn.dsp.time_map import TimeMap
from wasn.protocol.faults import Fault, faulty_clock, lives
from wasn.scenarios.scene import Scene

STEP_S = 0.05
AROUND_DROP_S = 0.5


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


class Truth:
    """Nodes are numbers here. A restarted node has one life for each process."""

    def __init__(self, scene: Scene, faults: list[list[Fault]]) -> None:
        self.scene = scene
        self._clocks = [
            faulty_clock(own, clock.node_s[-1]).then(clock) for own, clock in zip(faults, scene.clocks, strict=True)
        ]
        self._lives = [lives(own) for own in faults]

    def clock(self, node: int, life: int = 0) -> TimeMap:
        """From a process's seconds to true seconds."""
        return self._clocks[node].shifted(node_s=-self._lives[node][life].start_s)

    def time_map(self, node: int, life: int = 0, axis: tuple[int, int] = (0, 0), *, with_delay: bool = True) -> TimeMap:
        delays_s = self.scene.acoustics.delays_s[:, self.scene.first_microphones].mean(axis=0)
        extra_s = delays_s[axis[0]] - delays_s[node] if with_delay else 0.0  # thesis eq. 4.10
        return self.clock(node, life).shifted(reference_s=extra_s).then(self.clock(*axis).inverse())

    def all_maps(self, *, with_delay: bool) -> list[list[TimeMap]]:
        return [
            [self.time_map(node, life, with_delay=with_delay) for life in range(len(own))]
            for node, own in enumerate(self._lives)
        ]

    def along(self, node: int, entry: dict[str, Any], axis: tuple[int, int] | None = None) -> TimeMap:
        """The true map of a node's placed takes, in the report's node time: to the axis, or else to true time."""
        pieces = []
        for take in entry["takes"]:
            if take["start_s"] is not None:
                life = min(take["incarnation"], len(self._lives[node]) - 1)
                whole = self.time_map(node, life, axis) if axis else self.clock(node, life)
                pieces.append(whole.cut(0, take["seconds"]).shifted(node_s=take["start_s"]))
        return TimeMap.joined(pieces)

    def timing_scores(self, node: int, entry: dict[str, Any], axis: tuple[int, int]) -> dict[str, Any] | None:
        if not entry["time_map"]:
            return None
        found, true = TimeMap.from_knots(entry["time_map"]), self.along(node, entry, axis)
        times_s = np.arange(STEP_S / 2, true.node_s[-1], STEP_S) if true.node_s[-1] > STEP_S else np.zeros(1)
        error_s = found.to_reference(times_s) - true.to_reference(times_s)
        drift = (error_s - np.median(error_s)) * self.scene.rate
        settled = np.ones(len(times_s), bool)
        for early, late in zip(true.pieces(), true.pieces()[1:], strict=False):
            settled &= (times_s < early.node_s[-1] - AROUND_DROP_S) | (times_s > late.node_s[0] + AROUND_DROP_S)
        return {
            "time_map": true.thinned(1e-7).knots,
            "offset_s": true.start_s,
            "skew_ppm": true.skew_ppm,
            "timing_error_ms": 1000 * _rms(error_s),
            "timing_error_before_ms": 1000 * _rms(times_s - true.to_reference(times_s)),
            "drift_error_samples": float(drift.std()),
            "within_one_sample": float(np.mean(np.abs(drift[settled]) <= 1)) if settled.any() else None,
            "skew_error_ppm": None if entry["skew_ppm"] is None else entry["skew_ppm"] - true.skew_ppm,
        }

    def frame_bounds_ms(self) -> dict[str, float]:
        """The least frame lengths of thesis eq. 4.3 and 4.4. A response's effective length holds 99% of its energy."""
        acoustics, lengths = self.scene.acoustics, []
        for responses in acoustics.responses:
            energy = np.cumsum(responses[len(responses) // 2].astype(float) ** 2, axis=0)
            lengths.append((energy < 0.995 * energy[-1]).sum(axis=0) - (energy < 0.005 * energy[-1]).sum(axis=0))
        effective_ms, delays_ms = 1000 * float(np.mean(lengths)) / self.scene.rate, 1000 * acoustics.delays_s
        return {
            "effective_length": effective_ms,
            "unaligned": effective_ms + float(np.ptp(delays_ms)),
            "aligned": effective_ms + float(np.ptp(delays_ms, axis=0).max()),
        }


def pooled(scores: list[dict[str, Any]]) -> dict[str, float | None]:
    """Over nodes: the RMS of each error, and the mean share of time within one sample."""
    totals: dict[str, float | None] = {}
    for key in (
        "timing_error_ms",
        "timing_error_before_ms",
        "drift_error_samples",
        "skew_error_ppm",
        "within_one_sample",
    ):
        values = np.array([score[key] for score in scores if score[key] is not None])
        totals[key] = None if not len(values) else float(values.mean()) if key == "within_one_sample" else _rms(values)
    return totals
