"""What the report says of each node: where it lies, what is missing, and whether that spoils the run."""

from statistics import fmean
from typing import Any

import numpy as np

from wasn.dsp.intervals import Span, at_least, common, complement, without
from wasn.dsp.levels import LEVELS_PER_S, has_sound
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center import pieces
from wasn.fusion_center.doubts import LEAST_MATCHED_SHARE
from wasn.fusion_center.job import Job
from wasn.fusion_center.lane import Lane
from wasn.fusion_center.snapshot import Stream
from wasn.methods.take import Take

NEGLIGIBLE_TAKE_S = 4  # a restarted node's take this short may fail to lock
SHORTEST_LOCK_S = 1
LEAST_ARRIVED = 0.5  # of a node's sound, or it is lost
BEARABLE_LOSS = 0.1  # of its audio, where the user chose best-effort delivery
SHORTEST_SILENCE_S, MOST_SILENCES = 0.1, 10  # more are a noise gate's
KNOT_TOLERANCE_S, KNOT_DECIMALS = 1e-9, 10


def unplaced(lane: Lane) -> list[tuple[Span, str]]:
    """The parts of a take that are in no synchronized file, each with its cause."""
    if not (lane.placed or lane.cut):
        return [((0.0, lane.take.seconds), "overlap" if lane.overlaid else "unlocked")]
    return [(span, "unmatched") for span in lane.unanchored]


def describe(
    stream: Stream, lanes: list[Lane], axis: Lane, files: dict[tuple[Lane, Span], str], job: Job
) -> dict[str, Any]:
    """`files` names those that hold unplaced sound."""
    counted = [
        lane
        for lane in lanes
        if lane.locked or lane.placed or (not lane.pieces and lane.take.seconds > NEGLIGIBLE_TAKE_S)
    ]
    failed = [lane for lane in counted or lanes if not lane.locked]
    state = "unlocked" if failed else "reference" if axis in lanes else "locked"
    span_s, missing_s = sum(_labelled_s(lane) for lane in lanes), sum(lane.take.missing_s for lane in lanes)
    channels = [lane.take.channels for lane in lanes if lane.placed]
    return {
        "name": stream.name,
        "rate": stream.hello and stream.hello.rate,
        "microphones": max(channels, default=stream.hello and stream.hello.channels),
        "state": state if stream.ended and missing_s <= (1 - LEAST_ARRIVED) * span_s else "lost",
        "cause": _cause(max(failed, key=_labelled_s), axis) if failed else None,
        "seconds": span_s - missing_s,
        "missing_s": missing_s,
        "audio_s": sum(entry.samples / lane.take.rate for lane in lanes for entry in lane.take.audio_entries),
        "shared_key": stream.shared_key,
        "empty_takes": stream.empty_takes,
        **_match(counted or lanes),
        **_timing(lanes, files, job),
    }


def _labelled_s(lane: Lane) -> float:
    return lane.take.samples / lane.take.rate


def _cause(lane: Lane, axis: Lane) -> str:
    if lane.take.seconds < SHORTEST_LOCK_S:
        return "short"
    if lane.placement.ambiguous:
        return "ambiguous"
    if lane.take.audio_entries and not has_sound(lane.take.powers).any():
        return "silent"
    if axis.take.seconds < SHORTEST_LOCK_S or not has_sound(axis.take.powers).any():
        return "reference"
    return "weak" if lane.pieces or not lane.take.audio_entries else "unrelated"


def _match(lanes: list[Lane]) -> dict[str, Any]:
    """How well, and read in what way, a node's takes matched."""
    shares = {lane: share for lane in lanes if (share := lane.matched_share) is not None}
    longest = max(lanes, key=_labelled_s, default=None)
    take = longest and longest.take
    return {
        "confidence": min((lane.confidence for lane in lanes if lane.confidence is not None), default=None),
        "matched_share": fmean(shares.values(), [*map(_labelled_s, shares)]) if shares else None,
        "inverted": bool(longest and longest.inverted),
        "true_rate": take.rate * take.speed if take and take.speed != 1 else None,
        "matched_microphone": take.microphone + 1 if take and take.microphone is not None else None,
        "talker_delays": [each._asdict() for each in longest.talker_delays] if longest else [],
        "talker_delays_against": longest and longest.delays_against and longest.delays_against.take.name,
        "fell_back": any(lane.by_audio for lane in lanes),
    }


def _silences(take: Take) -> list[Span]:
    """Where its audio is all zeros and then goes on, as after a gap in a file's time stamps."""
    if take.missing_s or not take.audio_entries:
        return []
    edges = np.flatnonzero(np.diff(np.r_[False, ~take.powers.any(axis=1)])) / LEVELS_PER_S / take.speed
    found = at_least(SHORTEST_SILENCE_S, zip(edges[::2], edges[1::2], strict=False))
    return found if len(found) <= MOST_SILENCES else []


def _timing(lanes: list[Lane], files: dict[tuple[Lane, Span], str], job: Job) -> dict[str, Any]:
    """A node's time, at its labelled rate, runs on through its takes, so a restart shows as dropped samples."""
    placed: pieces.Pieces = []
    steady: pieces.Pieces = []
    parts: dict[str, list[Any]] = {key: [] for key in ("takes", "unmatched", "unchecked", "unplaced", "cut", "silent")}
    start_s = 0.0
    for lane in lanes:
        take, own, seconds = lane.take, lane.placed, _labelled_s(lane)
        in_node_time = TimeMap.from_knots([[0, start_s], [take.seconds, start_s + seconds]]).to_reference
        through = lane.through.take.name if own and lane.through else None
        parts["takes"].append(
            {
                "incarnation": take.incarnation,
                "seconds": seconds,
                "start_s": start_s if own else None,
                "through": through,
            }
        )
        for span, cause in unplaced(lane):
            first_s, last_s = in_node_time(np.array(span)).tolist()
            parts["unplaced"].append(
                {"start_s": first_s, "end_s": last_s, "cause": cause, "file": files.get((lane, span))}
            )
        parts["cut"] += in_node_time(np.array(lane.cut)).tolist()
        if not own:
            continue
        unmatched = at_least(1, without(lane.doubts, lane.unanchored))
        parts["unmatched"] += in_node_time(np.array(unmatched)).tolist()
        if lane.locked:
            unchecked = common(without(lane.unchecked, lane.doubts), pieces.node_spans(own))
            parts["unchecked"] += in_node_time(np.array(unchecked)).tolist()
        parts["silent"] += in_node_time(
            np.array(_silences(take) if job.mixtures_needed and not take.is_lossy else [])
        ).tolist()
        placed += [TimeMap(in_node_time(piece.node_s), piece.reference_s) for piece in own]
        if lane.placement.skew_known:  # a bridge also takes up the error in the length of its gap
            unbridged = pieces.within(own, complement(lane.bridged))
            steady += [TimeMap(in_node_time(piece.node_s), piece.reference_s) for piece in unbridged]
        start_s += seconds
    time_map = pieces.as_map(placed).thinned(KNOT_TOLERANCE_S) if placed else None
    return {
        "offset_s": time_map and float(time_map.to_reference(0.0)),
        "skew_ppm": fmean([each.skew_ppm for each in steady], [np.ptp(each.node_s) for each in steady])
        if steady
        else None,
        "time_map": time_map and np.round(time_map.knots, KNOT_DECIMALS).tolist(),
        **parts,
    }


def is_troubled(node: dict[str, Any], job: Job) -> bool:
    """Whether "Done" would be untrue of this node."""
    bearable = BEARABLE_LOSS if job.delivery == "best-effort" else 0
    bearable = bearable if job.mixtures_needed or not bearable else 1  # features have done their job once it locks
    left_out = [part for part in node["unplaced"] if part["cause"] != "unlocked"]
    return (
        node["state"] in ("unlocked", "lost")
        or bool(node["behind_s"] or node["emptied_s"] is not None)
        or bool(left_out or node["unmatched"] or node["shared_key"])
        or (node["matched_share"] is not None and node["matched_share"] < LEAST_MATCHED_SHARE)
        or node["missing_s"] > bearable * (node["seconds"] + node["missing_s"]) + 1e-6
    )
