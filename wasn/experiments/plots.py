"""A sweep's pictures."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from wasn.experiments.choosing import best_trade_offs
from wasn.experiments.measures import MEASURES, NEITHER
from wasn.experiments.summary import Estimate, Group

NO_ERROR = 1e-6  # what an oracle is left with, which a logarithmic axis cannot show
LOG_FROM_RATIO = 3  # costs that lie closer together get a linear axis


def plot_measure(groups: list[Group], x: str, y: str, path: Path, *, starred: bool) -> None:
    """Against a cost, `starred` circles the best trade-offs."""
    groups = [group for group in groups if y in group.measures and (x not in MEASURES or x in group.measures)]
    is_error = MEASURES[y].pooling == "rms"
    if x in MEASURES and is_error:
        groups = [group for group in groups if group.measures[y].value > NO_ERROR or not _is_level(group, x)]
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure((8.5, 4.8), layout="constrained")
        axes = figure.subplots()
        (_against_cost if x in MEASURES else _against_setting)(axes, groups, x, y)
        if starred and x in MEASURES and MEASURES[y].better != NEITHER and (best := best_trade_offs(groups, x, y)):
            points = [[group.measures[name].value for group in best] for name in (x, y)]
            axes.plot(*points, "k--o", linewidth=1, markersize=13, fillstyle="none", label="best trade-offs")
        axes.set(xlabel=MEASURES[x].label if x in MEASURES else x, ylabel=MEASURES[y].label)
        if is_error and groups and all(group.measures[y].value > NO_ERROR for group in groups):
            axes.set_yscale("log")
            low, high = axes.get_ylim()
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        else:
            (low, high), (least, most) = axes.get_ylim(), MEASURES[y].span
            margin = 0.02 * (high - low)  # so that a point on the limit shows whole
            axes.set_ylim(max(low, least - margin), min(high, most + margin))
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
                axis.set_minor_formatter(lambda *_: "")
        axes.grid(alpha=0.3, which="both")
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside right upper", fontsize=8, frameon=False)
        figure.savefig(path, dpi=110)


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
    numeric = all(isinstance(group.parameters.get(x), int | float) for group in groups)
    for label in dict.fromkeys(_label(group, x) for group in groups):
        line = [group for group in groups if _label(group, x) == label]
        places = [group.parameters[x] if numeric else str(group.parameters.get(x, "")) for group in line]
        found = [group.measures[y] for group in line]
        axes.errorbar(places, [each.value for each in found], _bars(found), marker="o", capsize=3, label=label or None)
    if not numeric:
        axes.tick_params("x", labelrotation=20, labelsize=8)


def _against_cost(axes: Axes, groups: list[Group], x: str, y: str) -> None:
    """Baselines, and what costs nothing, are level lines."""
    for number, group in enumerate(groups):
        found, colour = group.measures[y], f"C{number % 10}"
        label = group.label + f" ({group.failed}/{group.runs} failed)" * bool(group.failed)
        if _is_level(group, x):
            axes.axhline(found.value, color=colour, linestyle=":", label=label)
        else:
            cost, marker = group.measures[x].value, "osD^"[number // 10 % 4]
            axes.errorbar([cost], [found.value], _bars([found]), fmt=marker, color=colour, capsize=2, label=label)
    costs = [group.measures[x].value for group in groups if not _is_level(group, x)]
    if costs and max(costs) > LOG_FROM_RATIO * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(costs) < 100 * min(costs) else (1,)))
    else:
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
