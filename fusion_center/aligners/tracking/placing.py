"""Where, to within a frame, a jump of known size happened."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.fusion_center.aligners.tracking.track import Track, normalized

EXAMPLE_BLOCKS = 32


def add_jump(track: Track, low: float, high: float, size: float) -> None:
    """Puts a jump where, between two positions, the frames stop fitting the lag before it."""
    evidence, span = track.evidence, EXAMPLE_BLOCKS * track.block_frames
    # Both sides keep at least a block as their example, or the side without one would always lose.
    inner = track.frames.start + track.block_frames, track.frames.stop - track.block_frames
    first, last = np.clip((np.array([low, high]) - evidence.size / 2) // evidence.hop, *inner).astype(int)
    jumped = float(track.jumped(np.array((low + high) / 2)))
    examples = (
        track.fingerprints(range(max(first - span, track.frames.start), first), jumped),
        track.fingerprints(range(last, min(last + span, track.frames.stop)), jumped + size),
    )
    fits = [
        frame_fits(track, range(first, last), lag, prints)
        for lag, prints in zip((jumped, jumped + size), examples, strict=True)
    ]
    orphans = max(0, round(-size / evidence.hop))  # frames that the reference dropped fit neither
    early, late = np.r_[0, np.cumsum(fits[0])], np.r_[np.cumsum(fits[1][::-1])[::-1], np.zeros(orphans + 1)]
    frame = first + int((early + late[orphans:]).argmax())
    place = float(np.clip(evidence.centres(np.array(frame - 0.5)), 1, evidence.samples - 1))
    track.jumps[place] = track.jumps.get(place, 0) + size


def frame_fits(track: Track, frames: range, jumped: float, examples: Array) -> Array:
    """How well each frame fits at this lag: with an example block, and with its neighbours."""
    fits, apart = [np.zeros(0)], track.evidence.size // track.evidence.hop
    for first, last in spans(frames.start, frames.stop, 256):
        cross = normalized(track.cross(np.arange(first, last), jumped))
        pairs = (cross[apart:] * cross[:-apart].conj()).sum(axis=1).real
        own = np.pad(pairs, (apart, 0))[: len(cross)] + np.pad(pairs, (0, apart))[: len(cross)]
        fits.append(own / 2 + (cross @ examples.conj().T).real.max(axis=1, initial=0))
    return np.concatenate(fits)
