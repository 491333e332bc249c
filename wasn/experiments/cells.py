"""What a worker does. Everything that it needs comes as arguments, so it needs no shared disk."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from wasn.drivers import Report, drive
from wasn.experiments.measures import MEASURES
from wasn.protocol.errors import describe
from wasn.protocol.job import Job
from wasn.protocol.plugins import Plugins
from wasn.scenarios.scene import Materials
from wasn.scenarios.schema import Scenario
from wasn.staging import Stage, job_for

Row = dict[str, Any]
Node = dict[str, Any]


def failure(error: BaseException | str) -> Row:
    message = error if isinstance(error, str) else describe(error)
    return {"status": "failed", "error": message}


def run_cell(scenario: Scenario, materials: Materials, plugins: Plugins, stoi: bool) -> Row:
    with TemporaryDirectory(prefix="wasn-") as scratch:
        (out := Path(scratch, "out")).mkdir()
        try:
            stage = Stage(scenario, materials, job_for(scenario, plugins))
            report = drive("memory", stage.plan(Path(scratch), plugins), out, lambda _: None)
            return measure(stage.score(report, out, stoi=stoi), stage.job, scenario.talkers.count)
        except Exception as error:
            return failure(error)


def _recorded_s(node: Node) -> float:
    return sum(take["seconds"] for take in node["takes"])


def _bps(node: Node, kind: str, *channels: str) -> float:
    return 8 * sum(node["bytes"][channel][kind] for channel in channels) / _recorded_s(node)


def _per_node(senders: list[Node], cost: Callable[[Node], float]) -> float | None:
    """The mean over nodes. One that was lost saves nothing: it is charged at least what the others cost."""
    heard = [node for node in senders if _recorded_s(node)]
    if not heard:
        return None if senders else 0.0
    usual = fmean(map(cost, [node for node in heard if node["state"] != "lost"] or heard))
    return fmean(max(cost(node), usual) if node["state"] == "lost" else cost(node) for node in heard)


def measure(report: Report, job: Job, talkers: int) -> Row:
    """Bits and node CPU are means over the nodes that send, which leaves out the reference."""
    scores, senders, cpu_s = report["scores"], report["nodes"][1:], report["fusion_center"]["cpu_s"]

    def bps(kind: str, *channels: str) -> float | None:
        return _per_node(senders, lambda node: _bps(node, kind, *channels))

    def bps_to_align(node: Node) -> float:
        # Audio that no separator asked for was fetched to align.
        on_audio = job.aligner.needs == "audio" or node["fell_back"] or not job.mixtures_needed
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
        "alignment_cpu_s": cpu_s["alignment"] / max(sum(_recorded_s(node) > 0 for node in senders), 1),
    }
    if job.task == "separate":
        found = len(report["talkers"])
        row |= {"talkers_found": found, "talker_count_right": float(found == talkers)}
        row["separation_cpu_s"] = cpu_s["separation"] if found else None
    return {"status": report["status"], "error": ""} | {key: row.get(key) for key in MEASURES}
