"""report.html: one page that needs nothing else."""

import csv
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np

from wasn.drivers import Report
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.ledger import CHANNELS, as_text
from wasn.protocol.meter import NODE_WORK
from wasn.report import tables
from wasn.report.charts import COLOURS, MOST_POINTS, Chart, Series, rates
from wasn.report.clips import clips
from wasn.report.score_tables import score_tables, words_lines
from wasn.report.verdict import radio_line

MOST_CHARTED_NODES = 16


def _time_map_charts(report: Report) -> Iterator[Chart]:
    for number, node in enumerate(report["nodes"][:MOST_CHARTED_NODES]):
        if node["time_map"] and (node["name"] != report["time_axis"]["node"] or len(node["time_map"]) > 2):
            maps = {"estimate": node["time_map"]} | ({"truth": node["truth"]["time_map"]} if node.get("truth") else {})
            series, times_s = [], np.linspace(0, node["time_map"][-1][0] - 1e-6, MOST_POINTS)
            for label, knots in maps.items():
                lag_ms = 1000 * (TimeMap.from_knots(knots).to_reference(times_s) - times_s - node["offset_s"])
                series.append(Series(label, times_s, lag_ms, number, dashed=label == "truth"))
            yield Chart(
                f"{node['name']}: lag beyond its offset of {node['offset_s']:+.4f} s, in ms", "node time (s)", series
            )


def _ledger_charts(report: Report, folder: Path) -> Iterator[Chart]:
    numbers = {as_text(node["name"]): number for number, node in enumerate(report["nodes"][:MOST_CHARTED_NODES])}
    measures = {f"{name}: kbit/s on the wire": ([f"{name}_wire_bits"], 1e-3) for name in CHANNELS}
    measures["Nodes' own work: % of a core"] = [f"{stage}_cpu_s" for stage in NODE_WORK], 100
    logs: dict[int, list[list[float]]] = {}
    with (folder / "ledger.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["node"] in numbers:
                values = [scale * sum(float(row[key]) for key in keys) for keys, scale in measures.values()]
                logs.setdefault(numbers[row["node"]], []).append([float(row["time_s"]), *values])
    columns = {number: np.array(log).T for number, log in sorted(logs.items()) if log[-1][0] > 0}
    for index, title in enumerate(measures, 1):
        series = [
            Series(report["nodes"][number]["name"], *rates(own[0], own[index]), number)
            for number, own in columns.items()
            if own[index].any()
        ]
        if series:
            yield Chart(title, "node time (s)", series, from_zero=True)


def render_page(report: Report, folder: Path) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("page.html").render(
        report=report,
        tables=tables,
        scores=score_tables(report.get("scores", {})),
        words=words_lines(report.get("scores", {})),
        colours=COLOURS,
        network_bits=tables.bits_table([{"name": "network", "bits_per_s": report["network_bits_per_s"]}]).rows()[1:],
        center_cpu=tables.cpu_table([{"name": "fusion center", "cpu_s": report["fusion_center"]["cpu_s"]}]),
        radio=radio_line(report),
        time_maps=list(_time_map_charts(report)),
        ledger=list(_ledger_charts(report, folder)),
        clips=clips(report, folder),
        seconds=max(node["seconds"] for node in report["nodes"]),
    )
