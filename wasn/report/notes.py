"""What happened to each recording, in plain words, for the terminal and the page alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf, log10

from wasn.drivers import Report
from wasn.dsp.intervals import at_least, total
from wasn.fusion_center.job import Job
from wasn.protocol.faults import Fault, Partition, assign, only
from wasn.report.figures import Node, bit_rate, counted, length, ran_empty

SHORTEST_PAUSE_S = 1  # a shorter gap is called a drop
NOTABLE_SHARE = 0.8
NOTABLE_UNCHECKED_S = 5
MOST_UNCOUNTED = 3
VIDEO_SKEW_PPM = (900, 1100)  # 23.976 frames a second against 24 is 1,001 ppm
ADVICE = {
    "short": "it lasts under a second, which is too short to match",
    "silent": "it holds only silence or steady noise; check that its microphone was on",
    "ambiguous": "its sound fits in several places, as a loop does; bound the search with --max-offset",
    "reference": "the reference has too little sound to match it with; name another file first",
    "weak": "the method found no clear match; try --align waveform",
    "unrelated": "it matches no recording that was placed; if it is from the same event, add one that overlaps both",
}


def clock(time_s: float) -> str:
    minutes, tenths = divmod(round(10 * abs(time_s)), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{'-' * (time_s <= -0.05)}{hours}:{tenths / 10:04.1f}"


def _between(start_s: float, end_s: float) -> str:
    return f"from {clock(start_s)} to {clock(end_s)} of its own time"


def _parts(spans: Sequence[Sequence[float]]) -> str:
    return ", ".join(f"{length(end_s - start_s)} at {clock(start_s)}" for start_s, end_s in spans)


def notes(report: Report, job: Job) -> list[str]:
    faults, found = assign(job.faults, job.nodes), list[str]()
    load_bps = sum(map(_load_bps, report["nodes"][1:]))
    for node in report["nodes"]:
        if node.get("behind_s"):
            cause = _why_behind(node, faults[node["name"]], load_bps)
            found.append(f"{node['name']} fell {length(node['behind_s'])} behind: {cause}.")
        found += _node_notes(node, report, job)
    found += _budget_notes(report, job)
    found += [f"{path} has no sound, and is left out." for path in report.get("soundless", [])]
    if "multichannel" in report:
        counts = Counter(report["multichannel"]["channels"])
        found.append(
            f"multichannel.wav holds, in this order: {', '.join(f'{n} of {name}' for name, n in counts.items())}."
        )
    if (axis := report["time_axis"]["node"]) != job.nodes[0]:
        found.append(f"The outputs follow the clock of {axis}, in place of {job.nodes[0]}'s.")
    if damaged := report["fusion_center"]["damaged_bytes"]:
        found.append(f"The spool is damaged: {damaged:,} bytes were skipped.")
    if "not_separated" in report:
        found.append(f"No talkers were separated: {report['not_separated']}.")
    if (gain := report.get("gain", 1)) < 1:
        found.append(
            f"All files are turned down by {-20 * log10(gain):.2g} dB, so that none clips at {job.bit_depth} bits."
        )
    return found


def _budget_notes(report: Report, job: Job) -> Iterator[str]:
    if not (budget := report["budget"]) or len(report["nodes"]) < 2:
        return
    senders = [node["name"] for node in report["nodes"][1:] if node["audio_s"]]
    used = f"Of a budget of {budget['kbps']:g} kbit/s per node, {budget['used_kbps']:.3g} were used"
    if len(senders) == len(report["nodes"]) - 1 or not job.mixtures_needed:
        yield f"{used}."
    else:
        yield f"{used}; {', '.join(senders) or 'no node'} sent audio, and the others only features."
    if job.budget and 0 < job.budget.radio_kbps < budget["kbps"] * (len(report["nodes"]) - 1):
        yield "The radio carries less than that budget."
    if budget["overspent"]:
        yield "The budget cannot cover the features and the protocol, or the frames that had to be sent again."


def _load_bps(node: Node) -> float:
    """What a full queue turned away never reached the wire."""
    return sum(max(channel.values()) for channel in node["bits_per_s"].values())


def _why_behind(node: Node, faults: list[Fault], load_bps: float) -> str:
    """`load_bps` is that of all the nodes that send."""
    own = bit_rate(_load_bps(node))
    if (limit_bps := node["limit_bits_per_s"] or inf) < _load_bps(node):
        return f"its link of {bit_rate(limit_bps)} cannot carry its {own}"
    if only(Partition, faults):
        return "it was cut off"
    if not node.get("energy_j"):
        return f"its link did not carry its {own} in time"
    return f"the radio cannot carry its {own}" + f", of {bit_rate(load_bps)} in all" * (bit_rate(load_bps) != own)


def _node_notes(node: Node, report: Report, job: Job) -> Iterator[str]:
    name = node["name"]
    if ran_empty(node):
        yield f"{name}'s battery ran out after {length(node['emptied_s'])}."
    elif node["state"] == "lost" and not node["missing_s"] > node["seconds"]:
        what = f"its sound breaks off after {length(node['seconds'])}" if node["seconds"] else "it sent nothing"
        cut_off = bool(node.get("energy_j")) and node["hops"] is None
        yield f"{name} is lost: {what}{', and it had no route to the fusion center' * cut_off}."
    if node["missing_s"]:
        yield f"Of {name}'s {length(node['seconds'] + node['missing_s'])}, {length(node['missing_s'])} did not arrive."
    if refused := node["missing_s"] and node["rejected"].get("malformed"):
        yield f"Of what {name} sent, {counted(refused, 'message')} could not be decoded."
    if node.get("empty_takes") and node["takes"]:
        yield f"{name} was restarted before it had sent anything, so that sound is not placed; --gather 0 sends sooner."
    if node["cause"] and node["state"] == "unlocked":
        yield f"{name} is unlocked: {ADVICE[node['cause']]}."
    if node["shared_key"]:
        yield f"Two devices sent as {name} at once; give each its own key."
    if node["fell_back"] and not job.streams_audio(name):
        yield f"{name}'s features were not enough to place it, so it was asked for its audio."
    elif node["bytes"]["audio"]["payload"] and not job.streams_audio(name):
        yield f"{name} sent its audio as well, to place others by."
    if node["true_rate"]:
        yield f"{name} is labelled {node['rate']:,} Hz, but runs at {node['true_rate']:,.0f} Hz; that is corrected."
    elif VIDEO_SKEW_PPM[0] < abs(node["skew_ppm"] or 0) < VIDEO_SKEW_PPM[1] and "scores" not in report:
        yield f"{name}'s speed is off by 0.1%, as between film and video; that is corrected."
    if node["matched_microphone"]:
        yield f"{name} was matched by its channel {node['matched_microphone']}."
    if node["inverted"]:
        yield f"{name} has inverted polarity, and is written as it is: flip it before you mix it with the others."
    yield from _gaps(node, report["timeline_start_s"])
    if node["silent"]:
        yield f"{name} is blank, as from a gap in its file or a mute, for {_parts(node['silent'])} of its own time."
    if node["cut"]:
        yield f"To follow the reference, these parts of {name} are cut: {_parts(node['cut'])} of its own time."
    if node["matched_share"] is not None and node["matched_share"] < NOTABLE_SHARE:
        yield f"Where both have sound, {name} matches the others for only {node['matched_share']:.0%} of the time."
    for span in node["unmatched"]:
        yield f"{name} has sound that matches no other's {_between(*span)}; it is placed by the sound around it."
    if unchecked := at_least(NOTABLE_UNCHECKED_S, node["unchecked"]):
        yield f"Nothing confirms {name}'s place for {_parts(unchecked)} of its own time; a drop there would not show."
    for part in node["unplaced"]:
        why = {
            "unmatched": "has sound that matches no other's",
            "overlap": "has a second take, as from two devices with one key,",
            "unlocked": "could not be matched",
        }[part["cause"]]
        kept = f", and is kept in {part['file']}" if part["file"] else ""
        if part["cause"] != "unlocked" or node["time_map"]:
            yield f"{name} {why} {_between(part['start_s'], part['end_s'])}; that is not placed{kept}."


def _gaps(node: Node, timeline_start_s: float) -> Iterator[str]:
    left_out = {part["end_s"] for part in node["unplaced"]}
    gaps = [
        (before_s - timeline_start_s, after_s - timeline_start_s)
        for (start_s, before_s), (end_s, after_s) in pairwise(node["time_map"] or [])
        if start_s == end_s and after_s > before_s and not any(abs(start_s - each) < 1e-6 for each in left_out)
    ]
    for verb, is_pause in (("paused for", True), ("dropped", False)):
        if own := [gap for gap in gaps if (gap[1] - gap[0] >= SHORTEST_PAUSE_S) == is_pause]:
            summary = f"{length(total(own))} in {len(own)} places: " * (len(own) > MOST_UNCOUNTED)
            yield f"{node['name']} {verb} {summary}{_parts(own)} on the outputs' time."
