"""From a run's report to a sweep's row. A node that failed saves nothing."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from wasn.drivers import Report
from wasn.experiments.measures import ALONE, BUILT_IN
from wasn.fusion_center.job import Job
from wasn.report.figures import Node, power_mw, ran_empty, recorded_s

Row = dict[str, Any]


def _bps(node: Node, kind: str, *channels: str) -> float:
    return 8 * sum(node["bytes"][channel][kind] for channel in channels) / recorded_s(node)


def _failed(node: Node) -> bool:
    return node["state"] == "lost" or ran_empty(node)


def _per_node(senders: list[Node], cost: Callable[[Node], float | None]) -> float | None:
    """The mean over nodes. One that failed is charged at least what the others cost."""
    costs = [cost(node) if recorded_s(node) else None for node in senders]
    if not (known := [each for each in costs if each is not None]):
        return None if senders else 0.0
    pairs = [*zip(map(_failed, senders), costs, strict=True)]
    usual = fmean([each for failed, each in pairs if not failed and each is not None] or known)
    return fmean(max(each or 0, usual) if failed or each is None else each for failed, each in pairs)


def _battery_h(senders: list[Node]) -> float | None:
    """Of the shortest-lived. That may have been a node that was lost, so then it is known only if one ran empty."""
    if emptied_s := [node["emptied_s"] for node in senders if ran_empty(node)]:
        return min(emptied_s) / 3600
    lives_h = [None if node["state"] == "lost" else node["battery_h"] for node in senders]
    return None if None in lives_h else min(filter(None, lives_h), default=None)


def _radio_measures(radio: dict[str, Any], senders: list[Node]) -> Row:
    row = {
        "kept_up_share": float(radio["kept_up"]),
        "behind_s": radio["behind_s"],
        "delay_median_s": _per_node(senders, lambda node: node["delay_s"] and node["delay_s"]["median"]),
        "delay_p95_s": _per_node(senders, lambda node: node["delay_s"] and node["delay_s"]["p95"]),
    }
    if radio["airtime_share"] is None or not senders:
        return row
    return row | {
        # A node that failed is off the air, and so is the network while it waits for that node.
        "airtime_share": None if any(map(_failed, senders)) else radio["airtime_share"],
        "power_mw": _per_node(senders, lambda node: power_mw(node, "radio", "processor")),
        "battery_h": _battery_h(senders),
        "hops": _per_node(senders, lambda node: node["hops"]),
    }


def measure(report: Report, job: Job, talkers: int, columns: Sequence[str] = BUILT_IN) -> Row:
    """Bits and node CPU are means over the nodes that send, which leaves out the reference."""
    scores, senders, cpu_s = report["scores"], report["nodes"][1:], report["fusion_center"]["cpu_s"]

    def bps(kind: str, *channels: str) -> float | None:
        return _per_node(senders, lambda node: _bps(node, kind, *channels))

    def bps_to_align(node: Node) -> float:
        # Audio that no separator asked for was fetched to align.
        on_audio = job.aligner.works_on_audio or node["fell_back"] or not job.mixtures_needed
        return _bps(node, "payload", "alignment", *["audio"] * on_audio)

    row = scores | scores.get("after", {}) | {f"{key}_before": value for key, value in scores.get("before", {}).items()}
    row |= {
        "locked_share": fmean([node["state"] == "locked" for node in senders] or [1]),
        "alignment_bps": bps("payload", "alignment"),
        "alignment_wire_bps": bps("wire", "alignment"),
        "audio_bps": bps("payload", "audio"),
        "separation_bps": bps("payload", "separation"),
        "wire_bps": bps("wire", *report["network_bits_per_s"]),
        "bps_to_align": _per_node(senders, bps_to_align),
        "node_cpu_percent": _per_node(senders, lambda node: node["cpu_percent"] or 0),
        "alignment_cpu_s": cpu_s["alignment"] / max(sum(recorded_s(node) > 0 for node in senders), 1),
    }
    row |= _radio_measures(report["radio"], senders)
    if job.task == "separate":
        found = len(report["talkers"])
        row |= {"talkers_found": found, "talker_count_right": float(found == talkers)}
        alone = scores["reference_alone"] | scores["reference_alone"]["after"]
        row |= {column: alone.get(name) for name, column in ALONE.items()}
        row["separation_cpu_s"] = cpu_s["separation"] if found else None
    return {"status": report["status"], "error": ""} | {key: row.get(key) for key in columns}
