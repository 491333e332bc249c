"""What a run comes to, in words."""

from typing import Any

from wasn.drivers import Report
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.job import Job
from wasn.protocol.faults import FUSION_CENTER, Bandwidth, Battery, Drop, Fault, Kill, LinkFault, SkewStep, assign
from wasn.report.figures import Node, counted, length, ran_empty

MOST_NAMED = 5


def _trouble(node: Node) -> str:
    if ran_empty(node):
        return "ran out of battery"
    behind = [f"fell {length(node['behind_s'])} behind"] if node.get("behind_s") else []
    if node["state"] in ("unlocked", "lost"):
        return " and ".join([*behind, f"is {node['state']}"])
    if behind:
        return behind[0]
    if node["shared_key"] or any(part["cause"] == "overlap" for part in node["unplaced"]):
        return "was recorded twice"
    return "arrived only in part" if node["missing_s"] and not node["unmatched"] else "matches only in part"


def _beside_the_reference(report: Report) -> str:
    """Gains at other nodes start from other mixtures, so then it is the results that are compared."""
    scores, reference = report["scores"], report["nodes"][0]["name"]
    if (alone := scores.get("reference_alone", {})).get("sdr_improvement_db") is None:
        return ""
    if all(talker["node"] == reference for talker in report["talkers"]):
        return f" ({alone['sdr_improvement_db']:+.1f} for the reference alone)"
    return f", to {scores['after']['sdr_db']:.1f} (the reference alone reaches {alone['after']['sdr_db']:.1f})"


def verdict(report: Report) -> str:
    nodes, names = report["nodes"], {*report["troubled"]}
    troubled = [f"{node['name']} {_trouble(node)}" for node in nodes if node["name"] in names]
    more = [f"and {len(troubled) - MOST_NAMED:,} more of the {len(nodes):,} nodes"] * (len(troubled) > MOST_NAMED)
    parts = ["; ".join(troubled[:MOST_NAMED] + more)] if troubled else []
    if not troubled and len(nodes) > 1:
        parts.append(f"all {len(nodes):,} nodes are aligned")
    if report["talkers"]:
        parts.append(f"{counted(len(report['talkers']), 'talker')} separated")
    if "not_separated" in report:
        parts.append("nothing separated")
    if (gain_db := report.get("scores", {}).get("sdr_improvement_db")) is not None:
        parts.append(f"SDR {gain_db:+.1f} dB{_beside_the_reference(report)}")
    if report["budget"] and report["budget"]["overspent"]:
        parts.insert(0, "over the budget")
    return f"{'Degraded' if report['status'] == 'degraded' else 'Done'}: {', '.join(parts)}."


def radio_line(report: Report) -> str:
    """What goes with the radio's table."""
    radio = report.get("radio") or {}
    if radio.get("name", "ideal") == "ideal":
        return "The radio is ideal: it adds no delay, and costs no energy."
    if radio["airtime_share"] is None:
        return f"The {radio['name']} radio's airtime and energy are not known, since the fusion center was restarted."
    outcome = "kept up" if radio["kept_up"] else f"fell {length(radio['behind_s'])} behind"
    share = f"{100 * radio['airtime_share']:.3g}%"
    return f"The {radio['name']} radio was on the air for {share} of the time. The network {outcome}."


def rest_line(report: Report) -> str:
    level_db = report["rest"]["level_db"]
    level = "silence" if level_db is None else f"{level_db:+.0f} dB against the recording"
    return f"{report['rest']['file']}, what no talker's file holds: {level}"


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
    senders = report["nodes"][1:]
    facts = [f"{counted(sum(node['frames']['lost'] for node in senders), 'frame')} lost for good"]
    if delays_s := [node["delay_s"]["worst"] for node in senders if node.get("delay_s")]:
        facts.append(f"the longest delay was {length(max(delays_s))}")
    if lost := sum(node["state"] == "lost" for node in senders):
        facts.append(f"{counted(lost, 'node')} ended lost")
    return "; ".join(facts)


def _response(fault: Fault, node: Node, report: Report) -> str:
    facts, frames = [], node["frames"]
    time_map = TimeMap.from_knots(node["time_map"]) if node["time_map"] else None
    if isinstance(fault, Battery):
        facts.append(f"it ran out after {length(node['emptied_s'])}" if ran_empty(node) else "it lasted")
    elif isinstance(fault, Bandwidth) and "behind_s" in node:
        facts.append(f"it fell {length(node['behind_s'])} behind" if node["behind_s"] else "it kept up")
    elif isinstance(fault, LinkFault):
        facts.append(f"{counted(frames['resent'], 'frame')} sent again, {frames['lost']} lost for good")
        facts += [f"{count} dropped as {reason}" for reason, count in node["rejected"].items()]
    elif isinstance(fault, Drop) and time_map:
        facts.append(f"its time map has {counted(len(time_map.pieces()) - 1, 'jump')}")
    elif isinstance(fault, SkewStep) and node["skew_ppm"] is not None:
        facts.append(f"its mean skew is {node['skew_ppm']:+.1f} ppm")
    elif (count := len(takes := node["takes"]) + node.get("empty_takes", 0)) > 1:
        facts.append(f"{sum(take['start_s'] is not None for take in takes)} of its {count} takes were placed")
    facts.append(f"{node['seconds']:.1f} s received, and the node ended {node['state']}")
    if node is report["nodes"][0] and node["state"] == "lost":
        anchors = {take["through"] for other in report["nodes"] for take in other["takes"]} | {
            report["time_axis"]["node"]
        }
        heard = {other["name"] for other in report["nodes"][1:] if other["audio_s"]}
        facts += [f"{name} took over" for name in sorted(anchors & heard)]
    return "; ".join(facts)
