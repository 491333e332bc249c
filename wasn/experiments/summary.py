"""From rows to means with confidence intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wasn.experiments.cells import ERRORS, MEASURES, Row


@dataclass(frozen=True)
class Estimate:
    """The mean over seeds, or for an error the RMS, with its 95% interval and the extremes."""

    value: float
    low: float | None
    high: float | None
    least: float
    most: float


@dataclass(frozen=True)
class Group:
    parameters: dict[str, Any]
    runs: int
    failed: int
    measures: dict[str, Estimate]


def estimate(values: list[float], *, rms: bool) -> Estimate:
    from scipy.special import stdtrit

    samples = np.square(values) if rms else np.array(values, float)
    mean, count = float(samples.mean()), len(samples)
    ends: list[float | None] = [None, None]
    if count > 1:
        margin = float(stdtrit(count - 1, 0.975) * samples.std(ddof=1) / np.sqrt(count))
        # Squared errors are skewed and cannot be negative, so their interval is taken in the log domain.
        ends = [
            float(np.sqrt(mean * np.exp(side * margin / (mean or 1)))) if rms else mean + side * margin
            for side in (-1, 1)
        ]
    return Estimate(float(np.sqrt(mean)) if rms else mean, ends[0], ends[1], min(values), max(values))


def summarize(rows: list[Row], keys: list[str]) -> list[Group]:
    grouped: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        grouped.setdefault(tuple(row[key] for key in keys), []).append(row)
    groups = []
    for point, own in grouped.items():
        columns = {name: [row[name] for row in own if row.get(name) is not None] for name in MEASURES}
        measures = {name: estimate(values, rms=name in ERRORS) for name, values in columns.items() if values}
        groups.append(
            Group(
                dict(zip(keys, point, strict=True)), len(own), sum(row["status"] == "failed" for row in own), measures
            )
        )
    return groups


def best_trade_offs(groups: list[Group], cost: str, measure: str) -> list[Group]:
    """Those that no other beats for the same cost or less. Methods that cost nothing are baselines."""
    best, record, sign = [], np.inf, 1 if measure in ERRORS else -1
    priced = [
        group
        for group in groups
        if measure in group.measures and cost in group.measures and group.measures[cost].value > 0
    ]
    for group in sorted(priced, key=lambda group: (group.measures[cost].value, sign * group.measures[measure].value)):
        if (value := sign * group.measures[measure].value) < record:
            best.append(group)
            record = value
    return best


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" if abs(value) >= 0.001 else "0"


def with_interval(found: Estimate | None) -> str:
    if found is None:
        return "-"
    if found.low is None or found.high is None or number(found.low) == number(found.high):
        return number(found.value)
    return f"{number(found.value)} ±{float(f'{(found.high - found.low) / 2:.2g}'):,g}"
