"""A report's tables as text, for the terminal and the page alike. The first row is the header."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from wasn.drivers import Report
from wasn.report.figures import Node, power_mw, wire_bps

Rows = list[list[str]]

MOST_ROWS = 32  # a table of more nodes is abridged
ABRIDGED_ROWS = 10


def shown(value: Any, style: str) -> str:
    return "-" if value is None else format(value, re.sub(r",?\.", r"z\g<0>", style))  # no negative zero


@dataclass(frozen=True)
class Column:
    heading: str
    style: str  # a format; empty for text
    value: Callable[[Node], Any]


def _at(*path: str) -> Callable[[Node], Any]:
    """Reads a field, which is None where any step is null or missing."""

    def read(value: Any) -> Any:
        for key in path:
            value = value and value.get(key)
        return value

    return read


@dataclass(frozen=True)
class NodeTable:
    nodes: Sequence[Node]
    columns: list[Column]
    corner: str = "node"

    @property
    def is_long(self) -> bool:
        return len(self.nodes) > MOST_ROWS

    def rows(self) -> Rows:
        return [[self.corner, *(column.heading for column in self.columns)]] + [
            [node["name"], *(shown(column.value(node), column.style) for column in self.columns)] for node in self.nodes
        ]

    def abridged(self, troubled: Collection[str] = ()) -> Rows:
        """If it is long: the first node, a few more with the troubled ones first, and the spread of all that send."""
        if not self.is_long:
            return self.rows()
        first, *others = self.nodes
        listed = [first, *sorted(others, key=lambda node: node["name"] not in troubled)][:ABRIDGED_ROWS]
        senders = [node for node in self.nodes if node["state"] != "reference"]
        numbers = [
            [value for node in senders if column.style and (value := column.value(node)) is not None]
            for column in self.columns
        ]
        spread = [
            [
                name,
                *(shown(pick(own), each.style) if own else "" for each, own in zip(self.columns, numbers, strict=True)),
            ]
            for name, pick in (("least", min), ("median", median), ("most", max))
        ]
        more = [f"(+{len(self.nodes) - len(listed)})", *[""] * len(self.columns)]
        return [*NodeTable(listed, self.columns, self.corner).rows(), more, *spread]


def _loss_percent(node: Node) -> float:
    frames = node["frames"]
    return 100 * (frames["resent"] + frames["lost"]) / max(frames["received"] + frames["lost"], 1)


def node_table(nodes: list[Node]) -> NodeTable:
    separating = any(node["bits_per_s"]["separation"]["payload"] for node in nodes)
    payloads = {"align": "alignment", "audio": "audio"} | ({"other": "separation"} if separating else {})
    columns = [
        Column("state", "", _at("state")),
        Column("offset\ns", "+.4f", _at("offset_s")),
        Column("skew\nppm", "+.2f", _at("skew_ppm")),
        Column("match\n%", ".0f", lambda node: node.get("matched_share") and 100 * node["matched_share"]),
        *(Column(f"{name}\nbit/s", ",.0f", _at("bits_per_s", key, "payload")) for name, key in payloads.items()),
        Column("all wire\nbit/s", ",.0f", wire_bps),
        Column("loss\n%", ".0f", _loss_percent),
        Column("CPU\n%", ".2f", _at("cpu_percent")),
    ]
    return NodeTable(nodes, columns)


def radio_table(report: Report) -> NodeTable:
    """Empty if the radio is ideal and nothing held a frame up, and without the columns that no node has."""
    senders = report["nodes"][1:]
    slowed = any(fault["kind"] in ("bandwidth", "delay") for fault in report["faults"])
    columns = [
        Column("delay s\nmedian", ".3f", _at("delay_s", "median")),
        Column("\n95%", ".3f", _at("delay_s", "p95")),
        Column("\nworst", ".3f", _at("delay_s", "worst")),
        Column("airtime\ns", ".3f", _at("airtime_s")),
        Column("radio\nmW", ".2f", lambda node: power_mw(node, "radio")),
        Column("in all\nmW", ".2f", lambda node: power_mw(node, "radio", "processor")),
        Column("battery\nh", ",.5g", _at("battery_h")),
        Column("\nhops", ".0f", lambda node: node.get("energy_j") and node["hops"]),
        Column("behind\ns", ",.1f", lambda node: node.get("behind_s") or None),
    ]
    columns = [column for column in columns if any(column.value(node) is not None for node in senders)]
    telling = slowed or any(node.get("energy_j") or node.get("behind_s") for node in senders)
    return NodeTable(senders if telling and columns else [], columns)


def timing_table(report: Report) -> NodeTable:
    columns = [
        Column("timing error\nbefore, ms", ".2f", _at("truth", "timing_error_before_ms")),
        Column("timing error\nafter, ms", ".2f", _at("truth", "timing_error_ms")),
        Column("less a constant,\nsamples", ".3f", _at("truth", "drift_error_samples")),
        Column("skew error,\nppm", "+.3f", _at("truth", "skew_error_ppm")),
    ]
    scored = [node for node in report["nodes"] if node.get("truth") and node["name"] != report["time_axis"]["node"]]
    return NodeTable(scored, columns)


def bits_table(nodes: list[Node]) -> NodeTable:
    columns = [
        Column(f"{channel}\n{kind}", ",.0f", _at("bits_per_s", channel, kind))
        for channel, kinds in nodes[0]["bits_per_s"].items()
        for kind in kinds
    ]
    return NodeTable(nodes, columns, "bit/s")


def cpu_table(nodes: list[Node]) -> NodeTable:
    return NodeTable(nodes, [Column(stage, ".3f", _at("cpu_s", stage)) for stage in nodes[0]["cpu_s"]], "CPU s")
