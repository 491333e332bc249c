"""From a snapshot to results: align, synchronize, separate."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from wasn.dsp.intervals import Span
from wasn.fusion_center import conversion, findings, outputs, pieces, rest
from wasn.fusion_center.alignment import align
from wasn.fusion_center.forks import Forks
from wasn.fusion_center.job import Job
from wasn.fusion_center.lane import Lane
from wasn.fusion_center.network import Network
from wasn.fusion_center.snapshot import Snapshot
from wasn.methods.separators.microphones import OneMicrophone
from wasn.methods.separators.running import separated
from wasn.methods.timeline import Timeline
from wasn.protocol.keys import file_names
from wasn.protocol.meter import Channel, Stopwatch

OnProgress = Callable[[str, float], None]
"""Hears a stage's name and the share of it that is done."""

MULTICHANNEL = "multichannel.wav"


def process(
    job: Job, snapshot: Snapshot, network: Network, out: Path, watch: Stopwatch, progress: OnProgress, cores: int = 1
) -> dict[str, Any]:
    """Writes the audio, and returns what the report says about it."""
    with watch.stage("alignment"):
        layout, lanes = align(job, snapshot, network, Forks(cores, watch), partial(progress, "aligning"))
        layout.settle_overlaps()
        if job.timeline == "reference":
            layout.follow_axis()
    usable = [
        lane for lane in (layout.axis, *lanes) if lane.placed and (lane.take.audio_entries or not job.mixtures_needed)
    ]
    rate = job.output_rate or max(lane.take.rate for lane in usable)
    timeline = Timeline.covering({lane.take: pieces.as_map(lane.placed) for lane in usable}, rate)
    result: dict[str, Any] = {"timeline_start_s": timeline.first / rate, "rate": rate, "talkers": []}
    result["time_axis"] = {"node": layout.axis.take.name, "incarnation": layout.axis.take.incarnation}
    stems = dict(zip(job.nodes, file_names(job.nodes), strict=True))
    synced: dict[str, str] = {}
    set_aside: dict[tuple[Lane, Span], str] = {}
    with watch.stage("synchronization"):
        if job.mixtures_needed:
            synced = outputs.write_synced(
                timeline, out, stems, partial(progress, "synchronizing"), keep=job.task == "separate"
            )
            set_aside = _write_unplaced(lanes, out, stems)
        if job.task != "align":
            result["excerpt"] = outputs.write_before(timeline, out, mixed=job.task == "sync")
    own: dict[str, list[Lane]] = {name: [] for name in job.nodes}
    for lane in lanes:
        own[lane.take.name].append(lane)
    result["nodes"] = [
        findings.describe(stream, own[stream.name], layout.axis, set_aside, job) | {"file": synced.get(stream.name)}
        for stream in snapshot
    ]
    if job.task == "separate":
        progress("separating", 0)
        with watch.stage("separation"):
            try:
                result |= _separate(
                    job, timeline, network, out, stems[layout.axis.take.name], partial(progress, "separating")
                )
            except OneMicrophone as refusal:
                is_whole = all(node["state"] in ("reference", "locked") for node in result["nodes"])
                if is_whole and not (job.budget and len(job.nodes) > 1):
                    raise
                # The input had more, so what there is is worth keeping.
                result["not_separated"] = (
                    "the budget bought too little audio from the nodes" if is_whole else str(refusal)
                )
    with watch.stage("synchronization"):
        others = [*set_aside.values()]
        if job.rest and result["talkers"]:
            sounds = {node.name: node.read for node in timeline.nodes if any(t.audio_entries for t, _ in node.takes)}
            result["rest"] = rest.write_rest(sounds, result["talkers"], timeline.samples, rate, out)
            others.append(rest.FILE)
        result |= _convert(job, result, out, others)
    for node in result["nodes"]:
        node["undecodable"] = sum(len(lane.take.undecodable) for lane in own[node["name"]])
    return result


def _write_unplaced(lanes: list[Lane], out: Path, stems: dict[str, str]) -> dict[tuple[Lane, Span], str]:
    files, counts = {}, Counter[str]()
    for lane in lanes:
        for span, _ in findings.unplaced(lane) if lane.take.audio_entries else []:
            counts[name := lane.take.name] += 1
            files[lane, span] = f"unplaced/{stems[name]}_{counts[name]}.wav"
            outputs.write_unplaced(lane.take, span, out / files[lane, span])
    return files


def _separate(
    job: Job, timeline: Timeline, network: Network, out: Path, recording: str, progress: Callable[[float], None]
) -> dict[str, Any]:
    heard_at, blocks = separated(job.separation, timeline, job.goal, partial(network.ask, Channel.SEPARATION))
    files = outputs.write_talkers(blocks, len(heard_at), timeline, out, recording, progress)
    return {
        "talkers": [{"file": file, "node": node} for file, node in zip(files, heard_at, strict=True)],
        "talker_count": {"value": len(files), "estimated": job.talkers is None},
    }


def _convert(job: Job, result: dict[str, Any], out: Path, others: list[str]) -> dict[str, Any]:
    synced, added = [node for node in result["nodes"] if node["file"]], dict[str, Any]()
    files = [*(each["file"] for each in [*synced, *result["talkers"]]), *others]
    if job.multichannel and synced:
        conversion.write_multichannel([out / node["file"] for node in synced], out / MULTICHANNEL)
        added["multichannel"] = {
            "file": MULTICHANNEL,
            "channels": [node["name"] for node in synced for _ in range(node["microphones"])],
        }
        files.append(MULTICHANNEL)
    if job.bit_depth != 32:
        added["gain"] = conversion.reduce_depth([out / file for file in files], job.bit_depth)
    return added
