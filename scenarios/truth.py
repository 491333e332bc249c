"""The true timing of a scene, and how far a report is from it."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np

from wasn.dsp import Array
from wasn.dsp.time_map import TimeMap
from wasn.protocol.faults import Fault, faulty_clock, lives
from wasn.scenarios.scene import Scene

STEP_S = 0.05
AROUND_DROP_S = 0.5
SAME_DROP_S = 2.0
# Leaving a node where it is costs nothing if its clock happens to be right, so giving up costs at least this.
UNPLACED_OFFSET_S = 0.1
UNPLACED_SKEW_PPM = 100
BEFORE = {
    "timing_error_ms": "timing_error_before_ms",
    "drift_error_samples": "drift_error_before_samples",
    "skew_error_ppm": "skew_error_before_ppm",
}
"""Each timing error, and the name of the same error with no alignment."""


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def map_errors(found: TimeMap, skew_ppm: float, true: TimeMap, rate: int) -> dict[str, Any]:
    """Of a map and its mean skew, over the span of the true map."""
    times_s = np.arange(STEP_S / 2, true.node_s[-1], STEP_S) if true.node_s[-1] > STEP_S else np.zeros(1)
    error_s = found.to_reference(times_s) - true.to_reference(times_s)
    drift = (error_s - np.median(error_s)) * rate
    settled = np.ones(len(times_s), bool)
    for early, late in pairwise(true.pieces()):
        settled &= (times_s < early.node_s[-1] - AROUND_DROP_S) | (times_s > late.node_s[0] + AROUND_DROP_S)
    return {
        "timing_error_ms": 1000 * _rms(error_s),
        "drift_error_samples": float(drift.std()),
        "skew_error_ppm": skew_ppm - true.skew_ppm,
        "within_one_sample": float(np.mean(np.abs(drift[settled]) <= 1)) if settled.any() else None,
    }


def errors_before(true: TimeMap, rate: int) -> dict[str, float]:
    errors = map_errors(TimeMap.linear(0, 0, 1), 0, true, rate)
    return {before: errors[name] for name, before in BEFORE.items()}


def unplaced_errors(seconds: float, rate: int) -> dict[str, float]:
    """The least that a recording of this length is charged for having no place."""
    errors = errors_before(TimeMap.linear(UNPLACED_OFFSET_S, UNPLACED_SKEW_PPM, seconds), rate)
    return {name: abs(errors[before]) for name, before in BEFORE.items()}


class Truth:
    """Nodes are numbers here. A restarted node has one life for each process."""

    def __init__(self, scene: Scene, faults: list[list[Fault]]) -> None:
        self.scene = scene
        self._clocks = [
            faulty_clock(own, clock.node_s[-1]).then(clock) for own, clock in zip(faults, scene.clocks, strict=True)
        ]
        self._lives = [lives(own) for own in faults]
        self._delays_s = scene.acoustics.delays_s[:, scene.first_microphones].mean(axis=0)
        self._opened_s: list[float] = []

    def with_gaps_of(self, axis: dict[str, Any]) -> "Truth":
        """For a report's timeline, which has room for those drops of its axis that the axis's own map shows."""
        truth, time_map = copy.copy(self), TimeMap.from_knots(axis["time_map"])
        truth._opened_s = [piece.node_s[0] for piece in time_map.pieces()[1:]]
        return truth

    def timeline(self, axis: tuple[int, int]) -> TimeMap:
        """From the timeline's seconds to true seconds."""
        clock, killed_s = self.clock(*axis), self._lives[axis[0]][axis[1]].killed_s
        gaps_s = np.where(np.diff(clock.node_s) > 0, 0, np.diff(clock.reference_s))
        found = np.abs(clock.node_s[1:, None] - self._opened_s).min(axis=1, initial=np.inf) < SAME_DROP_S
        too_late = self._clocks[axis[0]].node_s[1:] > killed_s
        too_early = clock.node_s[1:] <= 0  # a process that is not running loses nothing
        opened_s = np.r_[0, np.cumsum(gaps_s * (found | too_late | too_early))] - gaps_s[too_early].sum()
        return TimeMap(clock.node_s + opened_s, clock.reference_s)

    def clock(self, node: int, life: int = 0) -> TimeMap:
        """From a process's seconds to true seconds."""
        return self._clocks[node].shifted(node_s=-self._lives[node][life].start_s)

    def time_map(self, node: int, life: int = 0, axis: tuple[int, int] = (0, 0), *, with_delay: bool = True) -> TimeMap:
        extra_s = self._delays_s[axis[0]] - self._delays_s[node] if with_delay else 0.0  # thesis eq. 4.10
        return self.clock(node, life).shifted(reference_s=extra_s).then(self.timeline(axis).inverse())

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
        """Over what was placed of a node. A method that estimates no skew has taken it to be zero."""
        if not entry["time_map"]:
            return None
        found, true = TimeMap.from_knots(entry["time_map"]), self.along(node, entry, axis)
        return (
            {"time_map": true.thinned(1e-7).knots, "offset_s": true.start_s, "skew_ppm": true.skew_ppm}
            | map_errors(found, entry["skew_ppm"] or 0, true, self.scene.rate)
            | errors_before(true, self.scene.rate)
        )

    def pooled(self, entries: list[dict[str, Any]], axis: tuple[int, int]) -> dict[str, float | None]:
        """Over all nodes but the axis, placed or not: the RMS of each error, and the mean of each share of time."""
        nodes = [self._whole(node, entry, axis) for node, entry in enumerate(entries) if node != axis[0]]
        totals: dict[str, float | None] = {}
        for key in (*BEFORE, *BEFORE.values(), "within_one_sample", "placed_share"):
            values = np.array([scores[key] for scores in nodes if scores[key] is not None])
            is_share = key in ("within_one_sample", "placed_share")
            totals[key] = None if not len(values) else float(values.mean()) if is_share else _rms(values)
        return totals

    def _whole(self, node: int, entry: dict[str, Any], axis: tuple[int, int]) -> dict[str, Any]:
        """A node's scores with its unplaced takes counted, and the rest of its recording if it was lost."""
        duration_s, rate = float(self.scene.clocks[node].node_s[-1]), self.scene.rate
        placed_s = sum(take["seconds"] for take in entry["takes"] if take["start_s"] is not None)
        due_s = duration_s if entry["state"] == "lost" else sum(take["seconds"] for take in entry["takes"])
        share = min(placed_s / due_s, 1.0) if placed_s else 0.0
        if share == 1:
            return entry["truth"] | {"placed_share": share}
        scores: dict[str, Any] = errors_before(self.time_map(node, axis=axis).cut(0, duration_s), rate)
        placed = entry["truth"] or dict.fromkeys((*BEFORE, "within_one_sample"), 0.0)
        # An error in skew drifts less over a shorter span, which must not count in the node's favour.
        placed = placed | {"drift_error_samples": placed["drift_error_samples"] / (share or 1)}
        for name, least in unplaced_errors(duration_s, rate).items():
            unplaced = max(least, abs(scores[BEFORE[name]]), abs(placed[name]))
            scores[name] = float(np.sqrt(share * placed[name] ** 2 + (1 - share) * unplaced**2))
        return scores | {"within_one_sample": share * (placed["within_one_sample"] or 0), "placed_share": share}

    def frame_bounds_ms(self) -> dict[str, float]:
        """The least frame lengths of thesis eq. 4.3 and 4.4. A response's effective length holds 99% of its energy."""
        acoustics, lengths = self.scene.acoustics, []
        for responses in acoustics.responses:
            for response in responses[len(responses) // 2].T:
                energy = np.cumsum(response.astype(float) ** 2)
                lengths.append(np.ptp(np.searchsorted(energy, np.array([0.005, 0.995]) * energy[-1])))
        effective_ms, delays_ms = 1000 * float(np.mean(lengths)) / self.scene.rate, 1000 * acoustics.delays_s
        return {
            "effective_length": effective_ms,
            "unaligned": effective_ms + float(np.ptp(delays_ms)),
            "aligned": effective_ms + float(np.ptp(delays_ms, axis=0).max()),
        }
