"""A sweep's pictures."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from wasn.experiments.cells import ERRORS, MEASURES
from wasn.experiments.summary import Estimate, Group, best_trade_offs

LABELS = {
    "timing_error_ms": "timing error (ms RMS)",
    "skew_error_ppm": "skew error (ppm RMS)",
    "drift_error_samples": "timing error less a constant (samples RMS)",
    "sdr_improvement_db": "SDR improvement (dB)",
    "bps_to_align": "payload that alignment needs (bit/s per node)",
    "alignment_bps": "alignment payload (bit/s per node)",
    "audio_bps": "audio payload (bit/s per node)",
}


def plot_measure(groups: list[Group], x: str, y: str, path: Path) -> None:
    groups = [group for group in groups if y in group.measures]
    with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        figure = Figure((8.5, 4.8), layout="constrained")
        axes = figure.subplots()
        (_against_cost if x in MEASURES else _against_setting)(axes, groups, x, y)
        axes.set(xlabel=LABELS.get(x, x), ylabel=LABELS.get(y, y))
        if y in ERRORS and all(
            group.measures[y].value > 1e-6 for group in groups if x not in MEASURES or group.measures[x].value
        ):
            axes.set_yscale("log")
            low, high = axes.get_ylim()
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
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
    """Baselines that cost nothing are level lines."""
    for number, group in enumerate(groups):
        found, cost, colour = group.measures[y], group.measures[x].value, f"C{number % 10}"
        if cost > 0:
            axes.errorbar(
                [cost],
                [found.value],
                _bars([found]),
                fmt="osD^"[number // 10 % 4],
                color=colour,
                capsize=2,
                label=_label(group),
            )
        elif y not in ERRORS or found.value > 1e-6:
            axes.axhline(found.value, color=colour, linestyle=":", label=_label(group))
    if best := best_trade_offs(groups, x, y):
        points = [[group.measures[name].value for group in best] for name in (x, y)]
        axes.plot(*points, "k--o", linewidth=1, markersize=13, fillstyle="none", label="best trade-offs")
        axes.set_xscale("log")
