"""The fusion center's half of each separator. A module's `separate(settings, timeline, job)` gives `Talkers`."""

from importlib import import_module

from wasn.fusion_center.separators.blocks import Talkers, blockwise
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.job import Job


def separate(timeline: Timeline, job: Job) -> Talkers:
    settings = job.separation
    if own := getattr(settings, "separate", None):  # a plug-in brings its own
        return blockwise(timeline, job, own)
    return import_module(f"{__name__}.{settings.part}").separate(settings, timeline, job)
