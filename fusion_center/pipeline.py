"""From a finished spool to results: align, synchronize, separate, report."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

from wasn.dsp.time_map import TimeMap
from wasn.fusion_center import ledger, outputs
from wasn.fusion_center.aligners import Placement, estimator
from wasn.fusion_center.alignment import Alignment, align
from wasn.fusion_center.machine import Member
from wasn.fusion_center.network import Network
from wasn.fusion_center.separators import separate
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job
from wasn.protocol.meter import Stopwatch

Progress = Callable[[str, float], None]
"""Hears a stage's name and the share of it that is done."""

STAGES = ("startup", "network", "live", "alignment", "synchronization", "separation")
NEGLIGIBLE_TAKE_S = 4


def load_methods(job: Job) -> None:
    """Imports are start-up, not the cost of a method."""
    if job.aligner.needs != "truth":
        estimator(job.aligner)
    if job.task == "separate" and job.separation.part:
        import_module(f"wasn.fusion_center.separators.{job.separation.part}")


def process(job: Job, network: Network, out: Path, watch: Stopwatch, progress: Progress) -> dict[str, Any]:
    """Writes the audio, and returns what the report says about it."""
    with watch.stage("alignment"):
        alignment = align(job, network, partial(progress, "aligning"))
    placed = {take: found.time_map for take, found in alignment.placements.items() if found.time_map}
    if job.mixtures_needed:
        placed = {take: time_map for take, time_map in placed.items() if take.audio_entries}
    placed = {alignment.axis: placed[alignment.axis]} | placed
    timeline = Timeline.covering(placed, alignment.axis.rate, network)
    result: dict[str, Any] = {"timeline_start_s": timeline.first / timeline.rate, "rate": timeline.rate, "talkers": []}
    result["time_axis"] = {"node": alignment.axis.name, "incarnation": alignment.axis.incarnation}
    synced: dict[str, str] = {}
    if job.task != "align":
        with watch.stage("synchronization"):
            if job.mixtures_needed:
                synced = outputs.write_synced(
                    timeline, out, partial(progress, "synchronizing"), keep=job.task == "separate"
                )
            result["excerpt"] = outputs.write_before(timeline, out, mixed=job.task == "sync")
    if job.task == "separate":
        progress("separating", 0)
        with watch.stage("separation"):
            talkers = separate(timeline, job)
            files = outputs.write_talkers(
                talkers.blocks, len(talkers.tracks), timeline, out, partial(progress, "separating")
            )
        result["talkers"] = [
            {"file": file, "node": timeline.tracks[track].name}
            for file, track in zip(files, talkers.tracks, strict=True)
        ]
        result["talker_count"] = {"value": len(files), "estimated": job.talkers is None}
    members = network.center.members.values()
    return result | {"nodes": [_describe(member, alignment) | {"file": synced.get(member.name)} for member in members]}


def _describe(member: Member, alignment: Alignment) -> dict[str, Any]:
    """A node's time runs on through its takes, so a restart shows as dropped samples."""
    pieces, steady, takes, node_s = [], [], [], 0.0
    found = [alignment.placements.get(take, Placement()) for take in member.takes]
    for take, placement in zip(member.takes, found, strict=True):
        through = alignment.anchors.get(take) if placement.time_map else None
        start_s = node_s if placement.time_map else None
        takes.append(
            {
                "incarnation": take.incarnation,
                "seconds": take.seconds,
                "start_s": start_s,
                "through": through and through.name,
            }
        )
        if placement.time_map:
            pieces.append(placement.time_map.shifted(node_s=node_s))
            steady += pieces[-1:] * placement.skew_known
            node_s += take.seconds
    time_map = TimeMap.joined(pieces) if pieces else None
    counted = [
        each
        for take, each in zip(member.takes, found, strict=True)
        if each.time_map or take.seconds > NEGLIGIBLE_TAKE_S
    ]
    locked = bool(counted) and all(each.locked for each in counted)
    state = "reference" if member.name == alignment.axis.name and locked else "locked" if locked else "unlocked"
    confidences = [each.confidence for each in counted or found if each.confidence is not None]
    hello = member.inboxes[-1].hello if member.inboxes else None
    return {
        "name": member.name,
        "pid": hello and hello.pid,
        "state": state if member.complete and member.inboxes[-1].take.samples else "lost",
        "offset_s": time_map and time_map.start_s,
        "skew_ppm": _mean_skew_ppm(steady),
        "confidence": min(confidences, default=None),
        "time_map": time_map and time_map.knots,
        "rate": hello and hello.rate,
        "microphones": hello and hello.channels,
        "takes": takes,
    }


def _mean_skew_ppm(maps: list[TimeMap]) -> float | None:
    seconds = [each.node_s[-1] - each.node_s[0] for each in maps]
    return fmean([each.skew_ppm for each in maps], seconds) if maps else None


def conclude(result: dict[str, Any], network: Network, out: Path, watch: Stopwatch, pid: int) -> dict[str, Any]:
    """Adds the ledger, once the nodes have sent their last counts."""
    center = network.center
    ledger.write_log(center.spool, out / "ledger.csv")
    nodes = [node | ledger.account(center.members[node["name"]]) for node in result["nodes"]]
    return result | {
        "status": "ok" if all(node["state"] in ("reference", "locked") for node in nodes) else "degraded",
        "nodes": nodes,
        "network_bits_per_s": ledger.network_total(nodes),
        "fusion_center": {
            "pid": pid,
            "cpu_s": {stage: watch.seconds[stage] for stage in STAGES},
            "resumed": center.resumed and bool(network.exchange),
        },
    }
