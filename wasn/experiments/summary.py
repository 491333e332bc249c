"""From rows to means with confidence intervals."""

from dataclasses import dataclass
from math import isclose
from typing import Any

import numpy as np

from wasn.experiments.grid import Cell
from wasn.experiments.measures import HIGHER, MEASURES, NEITHER, Measure
from wasn.experiments.measuring import Row
from wasn.scenarios.draws import draw_duration
from wasn.scenarios.truth import unplaced_errors

QUANTILE = 0.975  # of the upper end of a 95% interval
ZERO_ON_FAILURE = ["locked_share", "placed_share", "within_one_sample", "kept_up_share"]
ZERO_ON_FAILURE += ["talker_count_right", "sdr_improvement_db", "worst_sdr_improvement_db"]
ALL_ON_FAILURE = ["der_percent", "missed_percent", "cpwer_percent"]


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
    baseline: bool = False
    behind: int = 0  # runs whose load the radio did not carry

    @property
    def label(self) -> str:
        return ", ".join(map(str, self.parameters.values()))


def estimate(values: list[float], measure: Measure) -> Estimate:
    from scipy.special import ndtri, stdtrit

    samples = np.square(values) if measure.pooling == "rms" else np.array(values, float)
    mean, count, sides = float(samples.mean()), len(samples), np.array([-1, 1])
    value = float(np.sqrt(mean)) if measure.pooling == "rms" else mean
    if count < 2:
        return Estimate(value, None, None, min(values), max(values))
    margin = stdtrit(count - 1, QUANTILE) * samples.std(ddof=1) / np.sqrt(count)
    if measure.pooling == "rms":  # squares are skewed and cannot be negative, so this is in the log domain
        ends = np.sqrt(mean * np.exp(sides * margin / (mean or 1)))
    elif measure.pooling == "successes":  # Wilson's: a few runs that all succeed do not prove that all will
        weight = ndtri(QUANTILE) ** 2 / count
        ends = (mean + weight / 2 + sides * np.sqrt(weight * (mean * (1 - mean) + weight / 4))) / (1 + weight)
    else:
        ends = mean + sides * margin
    low, high = np.clip(ends, *measure.span).tolist()
    return Estimate(value, min(low, value), max(high, value), min(values), max(values))


def _with_failures(name: str, rows: list[Row], doing_nothing: dict[str, float]) -> list[float]:
    """A measure in each run. One that gave no value counts as the worst of the others, or as doing nothing if worse."""
    measure, values = MEASURES[name], [row[name] for row in rows if row.get(name) is not None]
    if not values or measure.better == NEITHER:
        return values
    known = values + [row[measure.before] for row in rows if measure.before and row.get(measure.before) is not None]
    known += [doing_nothing[name]] if name in doing_nothing else []
    return values + [(min if measure.better == HIGHER else max)(known)] * (len(rows) - len(values))


def summarize(cells: list[Cell], rows: list[Row], keys: list[str]) -> list[Group]:
    grouped: dict[tuple[Any, ...], tuple[Cell, list[Row]]] = {}
    for cell, row in zip(cells, rows, strict=True):
        grouped.setdefault(tuple(row[key] for key in keys), (cell, []))[1].append(row)
    groups = []
    for point, (cell, own) in grouped.items():
        doing_nothing = dict.fromkeys(ZERO_ON_FAILURE, 0.0) | dict.fromkeys(ALL_ON_FAILURE, 100.0)
        doing_nothing |= unplaced_errors(draw_duration(cell.scenario), cell.scenario.rate) if cell.scenario else {}
        columns = {name: _with_failures(name, own, doing_nothing) for name in MEASURES}
        measures = {name: estimate(values, MEASURES[name]) for name, values in columns.items() if values}
        failed = sum(row["status"] == "failed" for row in own)
        behind = sum(row.get("kept_up_share") == 0 for row in own)
        groups.append(Group(dict(zip(keys, point, strict=True)), len(own), failed, measures, cell.baseline, behind))
    return groups


def number(value: float, digits: int = 3) -> str:
    if abs(value) < 0.0001:
        return "0"
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def with_interval(found: Estimate | None) -> str:
    """`value ±margin` where the interval is symmetric, else `value (low–high)`."""
    if found is None:
        return "-"
    if found.low is None or found.high is None or number(found.low) == number(found.high):
        return number(found.value)
    if isclose(found.value - found.low, margin := found.high - found.value, rel_tol=0.01):
        return f"{number(found.value)} ±{number(margin, 2)}"
    return f"{number(found.value)} ({number(found.low)}–{number(found.high)})"
