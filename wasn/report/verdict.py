"""What a run comes to, in words."""

from typing import Any

from wasn.drivers import Report
from wasn.dsp.time_map import TimeMap
from wasn.protocol.faults import FUSION_CENTER, Drop, Fault, Kill, LinkFault, SkewStep, assign
from wasn.protocol.job import Job


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _trouble(node: dict[str, Any]) -> str:
    if node["state"] in ("unlocked", "lost"):
        return f"is {node['state']}"
    if node["shared_key"] or any(part["cause"] == "overlap" for part in node["unplaced"]):
        return "was recorded twice"
    return "arrived only in part" if node["missing_s"] and not node["unmatched"] else "matches only in part"


def verdict(report: Report) -> str:
    nodes = report["nodes"]
    troubled = [f"{node['name']} {_trouble(node)}" for node in nodes if node["name"] in report["troubled"]]
    parts = ["; ".join(troubled[:5]) + "; and more" * (len(troubled) > 5)] if troubled else []
    if not troubled and len(nodes) > 1:
        parts.append(f"all {len(nodes)} nodes are aligned")
    if report["talkers"]:
        parts.append(f"{counted(len(report['talkers']), 'talker')} separated")
    if "not_separated" in report:
        parts.append("nothing separated")
    if (gain_db := report.get("scores", {}).get("sdr_improvement_db")) is not None:
        parts.append(f"SDR {gain_db:+.1f} dB")
    return f"{'Degraded' if troubled else 'Done'}: {', '.join(parts)}."


def fault_log(job: Job, report: Report) -> list[dict[str, Any]]:
    """Each injected fault, and what the network did."""
    nodes = {node["name"]: node for node in report["nodes"]}
    return [
        {
            "fault": str(fault),
            "kind": fault.name,
            "node": name,
            "at_s": fault.at,
            "duration_s": getattr(fault, "duration", getattr(fault, "after", 0)),
            "response": _center_response(fault, report)
            if name == FUSION_CENTER
            else _response(fault, nodes[name], report),
        }
        for name, faults in assign(job.faults, job.nodes).items()
        for fault in faults
    ]


def _center_response(fault: Fault, report: Report) -> str:
    if fault.at > max(node["seconds"] for node in report["nodes"]) and fault.name != "late":
        return "the run ended first"
    if isinstance(fault, Kill):
        return "resumed from its spool" if report["fusion_center"]["resumed"] else "the run ended first"
    return "no frame was lost to it: nodes wait for the fusion center"


def _response(fault: Fault, node: dict[str, Any], report: Report) -> str:
    facts, frames = [], node["frames"]
    time_map = TimeMap.from_knots(node["time_map"]) if node["time_map"] else None
    if isinstance(fault, LinkFault):
        facts.append(f"{counted(frames['resent'], 'frame')} sent again, {frames['lost']} lost for good")
        facts += [f"{count} dropped as {reason}" for reason, count in node["rejected"].items()]
    elif isinstance(fault, Drop) and time_map:
        facts.append(f"its time map has {counted(len(time_map.pieces()) - 1, 'jump')}")
    elif isinstance(fault, SkewStep) and node["skew_ppm"] is not None:
        facts.append(f"its mean skew is {node['skew_ppm']:+.1f} ppm")
    elif len(takes := node["takes"]) > 1:
        facts.append(f"{sum(take['start_s'] is not None for take in takes)} of its {len(takes)} takes were placed")
    facts.append(f"{node['seconds']:.1f} s received, and the node ended {node['state']}")
    if node is report["nodes"][0] and node["state"] == "lost":
        anchors = {take["through"] for other in report["nodes"] for take in other["takes"]} | {
            report["time_axis"]["node"]
        }
        facts += [f"{name} took over" for name in sorted(anchors - {None, node["name"]})]
    return "; ".join(facts)
