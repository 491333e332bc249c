"""Which channels are microphones to separate with: those that hear sound, and do not repeat others."""

from dataclasses import replace

import numpy as np

from wasn.dsp import Array
from wasn.dsp.copies import distinct_channels, independent
from wasn.dsp.framing import spans
from wasn.dsp.levels import LEVELS_PER_S, has_sound, powers
from wasn.fusion_center.timeline import Timeline, Track
from wasn.protocol.errors import BadInput

SAMPLED_SECONDS = 20
SHORTEST_S = 0.5


class OneMicrophone(BadInput):
    """There is sound, but no second place to hear it from."""


def with_distinct_microphones(timeline: Timeline, *, strict: bool) -> Timeline:
    """`strict` refuses what no spatial method can separate. Otherwise only copies are left out."""
    rate, seconds = timeline.rate, list(spans(0, timeline.samples, timeline.rate))
    if timeline.samples < SHORTEST_S * rate:
        if strict:
            raise BadInput(
                f"{timeline.samples / rate:.2g} s of sound is too short to separate; it takes {SHORTEST_S} s"
            )
        return timeline
    tracks, telling = [], set(np.linspace(0, len(seconds) - 1, SAMPLED_SECONDS).astype(int).tolist())
    for track in timeline.tracks:
        power = powers((track.read(*span) for span in seconds), rate)
        usable = np.flatnonzero(has_sound(power) if strict else power.any(axis=0))
        own = telling | set((power[:, usable].argmax(axis=0) // LEVELS_PER_S).tolist())  # one may be on only briefly
        if len(usable) > 1:
            sample = np.concatenate([track.read(*seconds[second])[:, usable] for second in sorted(own)])
            usable = usable[distinct_channels(sample, rate)]
        tracks.append((_using(track, usable), own))
    live = replace(timeline, tracks=[track for track, _ in tracks if track.channels])
    if not live.tracks:
        if strict:
            raise BadInput("there is nothing to separate: the recordings hold only silence or steady noise")
        return timeline
    covariance = np.zeros((len(live.owners),) * 2)
    for second in set().union(*(own for _, own in tracks)):
        block = live.read(*seconds[second]).astype(float)
        block -= block.mean(axis=0)
        covariance += block.T @ block
    kept = np.array(independent(covariance))
    if strict and len(kept) < 2:
        others = "; the other channels are silent, steady, or copies of it" * (len(timeline.owners) > 1)
        raise OneMicrophone(
            f"separation needs two microphones, and there is only one, of {live.tracks[0].name}{others}"
        )
    owners = live.owners[kept]
    return replace(
        live, tracks=[_using(live.tracks[own], kept[owners == own] - live.firsts[own]) for own in np.unique(owners)]
    )


def _using(track: Track, channels: Array) -> Track:
    return replace(track, microphones=[track.microphones[channel] for channel in channels])
