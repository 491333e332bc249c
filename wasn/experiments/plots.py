"""A sweep's pictures."""

from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from wasn.experiments.measures import ALONE, MEASURES
from wasn.experiments.summary import Estimate, Group

NO_ERROR = 1e-6  # what an oracle is left with, which a logarithmic axis cannot show
LOG_FROM_RATIO = 20  # costs that lie closer together get a linear axis
COLOURS = [*matplotlib.color_sequences["tab10"], *matplotlib.color_sequences["tab20b"][::2]]
MARKERS = "osD^v"
RING: dict[str, Any] = {
    "color": "black",
    "marker": "o",
    "markersize": 13,
    "fillstyle": "none",
    "linestyle": "",
    "markeredgewidth": 0.8,
}


def plot_measure(groups: list[Group], xs: list[str], y: str, path: Path, best: list[Group]) -> None:
    """`y` against a setting, or in a panel for each of some costs, with the `best` circled."""
    is_error, is_cost = MEASURES[y].pooling == "rms", xs[0] in MEASURES
    groups = [group for group in groups if y in group.measures and (not is_cost or xs[0] in group.measures)]
    if is_cost and is_error:
        groups = [group for group in groups if group.measures[y].value > NO_ERROR or not _is_level(group, xs[0])]
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure((6.5 + 2 * len(xs), 4.8), layout="constrained")
        panels = figure.subplots(1, len(xs), sharey=True, squeeze=False)[0]
        for axes, x in zip(panels, xs, strict=True):
            if is_cost:
                _against_cost(axes, groups, x, y, best)
            else:
                _against_setting(axes, groups, x, y)
            _reference_alone(axes, groups, None if is_cost else x, y)
            axes.set_xlabel(MEASURES[x].label if is_cost else x)
            axes.grid(alpha=0.25, which="both")
        (axes := panels[0]).set_ylabel(MEASURES[y].label)
        if is_error and groups and all(group.measures[y].value > NO_ERROR for group in groups):
            axes.set_yscale("log")
            _label_in_full(axes.yaxis, 1000)
        else:
            (low, high), (least, most) = axes.get_ylim(), MEASURES[y].span
            margin = 0.02 * (high - low)  # so that a point on the limit shows whole
            axes.set_ylim(max(low, least - margin), min(high, most + margin))
        handles, labels = axes.get_legend_handles_labels()
        if handles:
            figure.legend(handles, labels, loc="outside right upper", fontsize=9, frameon=False, labelspacing=0.8)
        figure.savefig(path, dpi=110)


def _reference_alone(axes: Axes, groups: list[Group], x: str | None, y: str) -> None:
    """A level line, or where the scenes differ, a dash at each point."""
    alone = [(group, group.measures[ALONE[y]].value) for group in groups if ALONE.get(y) in group.measures]
    if len({round(value, 6) for _, value in alone}) == 1 or (alone and not x):
        for number, value in enumerate(sorted({round(value, 6) for _, value in alone})):
            axes.axhline(value, color="black", linestyle="--", linewidth=1, label=None if number else "reference alone")
    elif alone and x:
        places = _places([group for group, _ in alone], x)
        axes.plot(places, [value for _, value in alone], "k_", markersize=16, label="reference alone")


def _places(groups: list[Group], x: str) -> list[Any]:
    """Along the axis of a setting: numbers if all are, and else text."""
    values = [group.parameters.get(x, "") for group in groups]
    return values if all(isinstance(value, int | float) for value in values) else [*map(str, values)]


def _label_in_full(axis: Axis, fine_up_to_ratio: float) -> None:
    """Plain numbers on a logarithmic axis, with 2 and 5 as well where there is room."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < fine_up_to_ratio * low else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_formatter(lambda *_: "")


def _label(group: Group, without: str = "") -> str:
    return ", ".join(str(value) for key, value in group.parameters.items() if key != without)


def _is_level(group: Group, cost: str) -> bool:
    return group.baseline or group.measures[cost].value <= 0


def _bars(estimates: list[Estimate]) -> list[list[float]]:
    return [
        [abs((end if end is not None else each.value) - each.value) for each, end in zip(estimates, ends, strict=True)]
        for ends in ([each.low for each in estimates], [each.high for each in estimates])
    ]


def _against_setting(axes: Axes, groups: list[Group], x: str, y: str) -> None:
    places = _places(groups, x)
    for label in dict.fromkeys(_label(group, x) for group in groups):
        line = [
            (place, group.measures[y]) for place, group in zip(places, groups, strict=True) if _label(group, x) == label
        ]
        own, found = map(list, zip(*line, strict=True))
        axes.errorbar(own, [each.value for each in found], _bars(found), marker="o", capsize=3, label=label or None)
    if any(isinstance(place, str) for place in places):
        axes.tick_params("x", labelrotation=20, labelsize=8)


def _families(groups: list[Group], x: str) -> list[list[Group]]:
    """Cases whose labels agree up to a colon are one curve."""
    families: dict[object, list[Group]] = {}
    for number, group in enumerate(groups):
        family, colon, _ = str(group.parameters.get("label", "")).partition(":")
        is_curve = colon and len(group.parameters) == 1 and x in group.measures
        is_curve = is_curve and not (group.failed or group.behind or _is_level(group, x))
        families.setdefault(family if is_curve else number, []).append(group)
    return list(families.values())


def _against_cost(axes: Axes, groups: list[Group], x: str, y: str, best: list[Group]) -> None:
    """Baselines, and what costs nothing, are level lines. What the radio did not carry is hollow."""
    costs = []
    for family, colour, marker in zip(_families(groups, x), cycle(COLOURS), cycle(MARKERS)):
        if x not in (group := family[0]).measures:
            continue
        found = [each.measures[y] for each in family]
        label = group.label.partition(":")[0] if len(family) > 1 else group.label
        label += f" ({group.failed}/{group.runs} failed)" * bool(group.failed) + " (fell behind)" * bool(group.behind)
        if _is_level(group, x):
            axes.axhline(found[0].value, color=colour, linestyle=":", label=label)
        else:
            costs += (own := [each.measures[x].value for each in family])
            style: dict[str, Any] = {
                "color": colour,
                "markerfacecolor": "white" if group.behind else colour,
                "markersize": 7,
            }
            axes.errorbar(
                own, [each.value for each in found], _bars(found), fmt=f"{marker}-", capsize=2, label=label, **style
            )
    if circled := [group for group in best if x in group.measures]:
        points = [[group.measures[name].value for group in circled] for name in (x, y)]
        axes.plot(*points, label="best trade-offs", **RING)
    axes.margins(x=0.08)
    if costs and max(costs) > LOG_FROM_RATIO * min(costs):
        axes.set_xscale("log")
        _label_in_full(axes.xaxis, 50)
    else:
        axes.locator_params("x", nbins=6, steps=[1, 2, 5, 10])  # so that six digits fit
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
