"""The fusion center's half of each separator. A module's `separate(settings, timeline, job)` gives `Talkers`."""

from dataclasses import replace
from importlib import import_module

from wasn.fusion_center.separators.blocks import Talkers, blockwise
from wasn.fusion_center.separators.microphones import with_distinct_microphones
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job


def separate(timeline: Timeline, job: Job) -> Talkers:
    settings = job.separation
    if own := getattr(settings, "separate", None):  # a plug-in brings its own, which may need only one microphone
        used = with_distinct_microphones(timeline, strict=False)
        talkers = blockwise(used, job, own)
    else:
        if settings.needs_audio:
            used = with_distinct_microphones(timeline, strict=True)
        else:  # it starts from the first node's microphones, and the others look after their own
            first = with_distinct_microphones(timeline.only(0), strict=True)
            used = replace(timeline, tracks=first.tracks + timeline.tracks[1:])
        talkers = import_module(f"{__name__}.{settings.part}").separate(settings, used, job)
    names = [track.name for track in timeline.tracks]
    return replace(talkers, tracks=[names.index(used.tracks[track].name) for track in talkers.tracks])
