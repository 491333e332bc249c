"""Places every take on the reference's time axis: directly, or through a take that is placed already."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.aligners import Pair, Placement, estimator
from wasn.fusion_center.network import Network
from wasn.fusion_center.take import Take
from wasn.protocol.errors import WasnError
from wasn.protocol.job import Job

USEFUL_OVERLAP_S = 3


@dataclass(frozen=True)
class Alignment:
    axis: Take  # its clock is the time axis: the reference's first take, if that sent anything
    placements: dict[Take, Placement]
    anchors: dict[Take, Take]  # what each take was compared with


def _overlap_s(first: TimeMap, second: TimeMap) -> float:
    return max(0.0, min(first.end_s, second.end_s) - max(first.start_s, second.start_s))


def align(job: Job, network: Network, progress: Callable[[float], None]) -> Alignment:
    members = list(network.center.members.values())
    takes = [take for member in members for take in member.takes]

    def has_audio(take: Take) -> bool:
        if not take.audio_entries:
            network.ask("audio", {take: {}}, lambda *_: None)  # the frames join the take as they come
        return bool(take.audio_entries)

    axis = next(filter(has_audio, takes), None)
    if axis is None:
        raise WasnError("no node delivered any audio")
    result = Alignment(axis, dict.fromkeys(takes, Placement()), {})
    placements = result.placements
    placements[axis] = Placement(TimeMap.linear(0, 0, axis.seconds), True, None, True)
    if job.aligner.needs == "truth":
        for take in takes:
            given = TimeMap.from_knots(job.given_maps[take.name][take.incarnation]).cut(0, take.seconds)
            placements[take] = Placement(given, True, None, True)
        return result

    estimate = estimator(job.aligner)
    others = [take for take in takes if take is not axis]
    for done, take in enumerate(others):
        progress(done / len(others))
        bound_s = None if take.incarnation else job.max_offset_s
        placements[take], result.anchors[take] = estimate(Pair(axis, take, bound_s, network)), axis

    def locked_map(take: Take) -> TimeMap | None:
        return placements[take].time_map if placements[take].locked else None

    # Fetching a second node's audio costs bits, so it takes a lost reference or an unplaced take.
    reference_lost = not members[0].complete or len(members[0].inboxes) > 1
    anchors = [axis]
    while True:
        spans = [time_map for anchor in anchors if (time_map := locked_map(anchor))]
        start_s, end_s = min(span.start_s for span in spans), max(span.end_s for span in spans)
        beyond_s = {
            take: max(start_s - time_map.start_s, time_map.end_s - end_s)
            for take in others
            if take not in anchors and (time_map := locked_map(take))
        }
        bridge = max(beyond_s, key=lambda take: beyond_s[take], default=None)
        if bridge is None or beyond_s[bridge] < USEFUL_OVERLAP_S:
            return result
        onward = locked_map(bridge)
        assert onward
        wanting = []
        for take in others:
            own, anchor = locked_map(take), locked_map(result.anchors[take])
            if take is bridge or take in anchors or take.name == bridge.name:
                continue
            if not (own and anchor) or (
                (reference_lost or bridge.audio_entries)
                and _overlap_s(own, onward) > 1.1 * _overlap_s(own, anchor) + USEFUL_OVERLAP_S
            ):
                wanting.append(take)
        if wanting and not has_audio(bridge):
            others.remove(bridge)
            continue
        anchors.append(bridge)
        for take in wanting:
            found = estimate(Pair(bridge, take, None, network))
            if found.locked and found.time_map:
                skew_known = found.skew_known and placements[bridge].skew_known
                placements[take] = replace(found, time_map=found.time_map.then(onward), skew_known=skew_known)
                result.anchors[take] = bridge
