"""What the report says of each node: where it lies, what is missing, and whether that spoils the run."""

from statistics import fmean
from typing import Any

import numpy as np

from wasn.dsp.intervals import Span, at_least, complement, total, without
from wasn.dsp.levels import has_sound
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center import pieces
from wasn.fusion_center.layout import LEAST_MATCHED_SHARE, Lane
from wasn.fusion_center.snapshot import Stream
from wasn.protocol.job import Job

NEGLIGIBLE_TAKE_S = 4  # a restarted node's take this short may fail to lock
SHORTEST_LOCK_S = 1
LEAST_ARRIVED = 0.5  # of a node's sound, or it is lost
BEARABLE_LOSS = 0.1  # of its audio, where the user chose best-effort delivery
KNOT_TOLERANCE_S, KNOT_DECIMALS = 1e-9, 10


def unplaced(lane: Lane) -> list[tuple[Span, str]]:
    """The parts of a take that are in no synchronized file, each with its cause."""
    if not lane.placed:
        return [((0.0, lane.take.seconds), "overlap" if lane.overlaid else "unlocked")]
    return [(span, "unmatched") for span in lane.unanchored]


def describe(stream: Stream, lanes: list[Lane], axis: Lane, files: dict[tuple[Lane, Span], str]) -> dict[str, Any]:
    """A node's time, at its labelled rate, runs on through its takes, so a restart shows as dropped samples."""
    placed: pieces.Pieces = []
    steady: list[TimeMap] = []
    entry: dict[str, Any] = {"takes": [], "unmatched": [], "unplaced": [], "cut": []}
    node_s = 0.0
    for lane in lanes:
        take, own = lane.take, lane.placed

        def in_node_time(spans: list[Span], speed: float = take.speed, start_s: float = node_s) -> list[list[float]]:
            return [[start_s + speed * time_s for time_s in span] for span in spans]

        through = lane.through.take.name if own and lane.through else None
        seconds = take.samples / take.rate
        entry["takes"].append(
            {
                "incarnation": take.incarnation,
                "seconds": seconds,
                "start_s": node_s if own else None,
                "through": through,
            }
        )
        for span, cause in unplaced(lane):
            start_s, end_s = in_node_time([span])[0]
            entry["unplaced"].append(
                {"start_s": start_s, "end_s": end_s, "cause": cause, "file": files.get((lane, span))}
            )
        if own:
            entry["unmatched"] += in_node_time(at_least(1, without(lane.doubts, lane.unanchored)))
            entry["cut"] += in_node_time(at_least(1e-4, without([(0, take.seconds)], pieces.node_spans(lane.pieces))))
            placed += _in_node_time(own, take.speed, node_s)
            if lane.placement.skew_known:  # a bridge also takes up the error in the length of its gap
                steady += _in_node_time(pieces.within(own, complement(lane.bridged)), take.speed, node_s)
            node_s += seconds
    time_map = pieces.as_map(placed).thinned(KNOT_TOLERANCE_S) if placed else None
    counted = [lane for lane in lanes if lane.placed or (not lane.pieces and lane.take.seconds > NEGLIGIBLE_TAKE_S)]
    locked = bool(counted) and all(lane.locked for lane in counted)
    span_s, missing_s = (
        sum(lane.take.samples / lane.take.rate for lane in lanes),
        sum(lane.take.missing_s for lane in lanes),
    )
    state = "unlocked" if not locked else "reference" if axis in lanes else "locked"
    judged = [lane for lane in counted or lanes if lane is not axis]
    shares = {lane: share for lane in judged if (share := lane.matched_share) is not None}
    longest = max(counted or lanes, key=lambda lane: lane.take.seconds, default=None)
    return {
        "name": stream.name,
        "pid": stream.hello and stream.hello.pid,
        "state": state if stream.ended and missing_s <= (1 - LEAST_ARRIVED) * span_s else "lost",
        "cause": _cause([lane for lane in counted or lanes if not lane.locked]) if lanes and not locked else None,
        "offset_s": time_map and float(time_map.to_reference(0.0)),
        "skew_ppm": fmean([each.skew_ppm for each in steady], [total(pieces.node_spans([each])) for each in steady])
        if steady
        else None,
        "confidence": min((each for lane in judged if (each := lane.confidence) is not None), default=None),
        "matched_share": fmean(shares.values(), [lane.take.seconds for lane in shares]) if shares else None,
        "time_map": time_map and np.round(time_map.knots, KNOT_DECIMALS).tolist(),
        "inverted": bool(longest and longest.inverted),
        "rate": stream.hello and stream.hello.rate,
        "true_rate": longest.take.rate * longest.take.speed if longest and longest.take.speed != 1 else None,
        "microphones": max(
            (lane.take.channels for lane in [each for each in lanes if each.placed] or lanes),
            default=stream.hello and stream.hello.channels,
        ),
        "matched_microphone": None if not longest or longest.take.microphone is None else longest.take.microphone + 1,
        "fell_back": any(lane.by_audio for lane in lanes),
        "seconds": span_s - missing_s,
        "missing_s": missing_s,
        "shared_key": stream.shared_key,
        **entry,
    }


def _in_node_time(own: pieces.Pieces, speed: float, start_s: float) -> pieces.Pieces:
    return [TimeMap(start_s + speed * piece.node_s, piece.reference_s) for piece in own]


def _cause(failed: list[Lane]) -> str:
    lane = max(failed, key=lambda lane: lane.take.seconds)
    if lane.take.seconds < SHORTEST_LOCK_S:
        return "short"
    if lane.placement.ambiguous:
        return "ambiguous"
    if lane.pieces or not lane.take.audio_entries:
        return "weak"
    return "unrelated" if has_sound(lane.take.powers).any() else "silent"


def is_troubled(node: dict[str, Any], job: Job) -> bool:
    """Whether "Done" would be untrue of this node."""
    bearable = BEARABLE_LOSS if job.delivery == "best-effort" else 0
    bearable = bearable if job.mixtures_needed or not bearable else 1  # features have done their job once it locks
    left_out = [part for part in node["unplaced"] if part["cause"] != "unlocked"]
    return (
        node["state"] in ("unlocked", "lost")
        or bool(left_out or node["unmatched"] or node["shared_key"])
        or (node["matched_share"] is not None and node["matched_share"] < LEAST_MATCHED_SHARE)
        or node["missing_s"] > bearable * (node["seconds"] + node["missing_s"]) + 1e-6
    )
