"""What a worker does. Everything that it needs comes as arguments, so it needs no shared disk."""

from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from wasn.drivers import Report, drive
from wasn.protocol.child import describe_crash
from wasn.protocol.errors import WasnError
from wasn.protocol.plugins import Plugins
from wasn.scenarios.scene import Materials
from wasn.scenarios.schema import Scenario
from wasn.scenarios.scoring import METRICS
from wasn.staging import Stage, job_for

Row = dict[str, Any]

ERRORS = ("timing_error_ms", "timing_error_before_ms", "drift_error_samples", "skew_error_ppm")
TIMINGS = ("node_cpu_percent", "alignment_cpu_s", "separation_cpu_s")
MEASURES = (
    "locked_share",
    *ERRORS,
    "within_one_sample",
    *("alignment_bps", "alignment_wire_bps", "audio_bps", "separation_bps", "wire_bps", "bps_to_align"),
    *("talkers_found", "talker_count_right", "sdr_improvement_db"),
    *METRICS,
    *(f"{metric}_before" for metric in METRICS),
    *TIMINGS,
)


def failure(error: BaseException | str) -> Row:
    message = str(error) if isinstance(error, WasnError | str) else describe_crash(error)
    return {"status": "failed", "error": message}


def run_cell(scenario: Scenario, materials: Materials, plugins: Plugins, stoi: bool) -> Row:
    with TemporaryDirectory(prefix="wasn-") as scratch:
        (out := Path(scratch, "out")).mkdir()
        try:
            stage = Stage(scenario, materials, job_for(scenario, plugins))
            report = drive("memory", stage.plan(Path(scratch), plugins), out, lambda _: None)
            return measure(stage.score(report, out, stoi=stoi), stage)
        except Exception as error:
            return failure(error)


def measure(report: Report, stage: Stage) -> Row:
    """Bits and node CPU are means over the nodes that send, which leaves out the reference."""
    scores, senders, cpu_s = report["scores"], report["nodes"][1:], report["fusion_center"]["cpu_s"]

    def per_node(channel: str, kind: str) -> float:
        return report["network_bits_per_s"][channel][kind] / max(len(senders), 1)

    found = len(report["talkers"]) or None
    row = scores | scores.get("after", {}) | {f"{key}_before": value for key, value in scores.get("before", {}).items()}
    row |= {
        "locked_share": fmean([node["state"] == "locked" for node in senders] or [1]),
        "alignment_bps": per_node("alignment", "payload"),
        "alignment_wire_bps": per_node("alignment", "wire"),
        "audio_bps": per_node("audio", "payload"),
        "separation_bps": per_node("separation", "payload"),
        "wire_bps": sum(per_node(channel, "wire") for channel in report["network_bits_per_s"]),
        "bps_to_align": per_node("audio" if stage.job.aligner.needs == "audio" else "alignment", "payload"),
        "talkers_found": found,
        "talker_count_right": found and float(found == stage.scene.scenario.talkers.count),
        "node_cpu_percent": fmean([node["cpu_percent"] or 0 for node in senders] or [0]),
        "alignment_cpu_s": cpu_s["alignment"] / max(len(senders), 1),
        "separation_cpu_s": cpu_s["separation"] if found else None,
    }
    return {"status": report["status"], "error": ""} | {key: row.get(key) for key in MEASURES}
