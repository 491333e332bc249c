"""Sound at a lag of its own that is too short to make a group: at either end of the overlap, and beside a drop.

The fingerprints around it are known by now, so single frames can be tested against them, at every lag.
"""

from typing import NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.dsp.correlation import parabolic_peak
from wasn.dsp.framing import spans
from wasn.dsp.stft import phasor
from wasn.methods.aligners.tracking.audit import DROP_S
from wasn.methods.aligners.tracking.evidence import Evidence
from wasn.methods.aligners.tracking.fingerprints import Fingerprints, correlations, likeness, normalized
from wasn.methods.aligners.tracking.groups import OVERSAMPLING, PEAK_WIDTH_S, RIVAL_PEAK
from wasn.methods.aligners.tracking.placing import best_place
from wasn.methods.aligners.tracking.probe import NEARBY_S
from wasn.methods.aligners.tracking.seats import BEYOND_SEATS_S, FARTHEST_MOVE_S
from wasn.methods.aligners.tracking.track import Track

ZONES_S = (4, 2, 1)  # on each side of an edge; a narrow one has examples of a seat that speaks only there
WIDEST_ZONE = 0.4  # of the overlap
EXAMPLE_BLOCKS, EXAMPLE_REACH_BLOCKS = 4, 24
FIT_SIGMAS, FIT_SHARE, GOOD_QUANTILE = 2.5, 0.4, 0.75  # a frame fits from these, and this share of a good frame's
READINGS_PER_FRAME = 4  # of the reference; the lags between them are turns of the phases
LEAST_NATS = 15  # of phases and envelopes together; chance reaches about 9 at the best of all lags and examples
LEAST_SIGMAS, LEAST_DENSE_SIGMAS = 4.2, 7.5  # of the phases alone; a vowel matches another in many of the audio's bins
UNLIKELY_NATS = 4  # lags whose envelopes agree that much worse than the best are not tried
DEPENDENT_STEPS = 6  # of an envelope, that count as one
MOST_CORRELATION = 0.95
LEAST_ECHOES = 0.7  # of the likeness; with less, a small shift may be another seat's delay
MOST_STRAYS = 2  # at one end
SLACK_FRAMES = 2  # beyond a run, in which its lag may begin


class Edge(NamedTuple):
    position: float
    side: int  # -1 at the start of the overlap, 1 at its end, and 0 at a drop


def place_strays(track: Track, prints: Fingerprints) -> None:
    """Adds the jumps that lead to such sound and back."""
    centres = track.evidence.centres(np.array(track.frames))
    places = centres + track.lag(centres)
    shared = centres[(places > 0) & (places < len(track.evidence.reference))]
    if not len(shared):
        return
    zones = np.minimum(np.multiply(ZONES_S, track.evidence.rate), WIDEST_ZONE * np.ptp(shared))
    drops = [Edge(place, 0) for place, size in track.jumps.items() if abs(size) < DROP_S * track.evidence.rate]
    for edge in [Edge(shared[0], -1), Edge(shared[-1], 1), *drops]:
        for _ in range(MOST_STRAYS):
            if not ((edge.side or edge.position in track.jumps) and _mend(track, prints, edge, zones)):
                break


def _mend(track: Track, prints: Fingerprints, edge: Edge, zones: Array) -> bool:
    """Whether a stray was found at this edge, and placed."""
    evidence, tried = track.evidence, 0
    least_frames = 2 if edge.side else 1 + evidence.size // evidence.hop  # those that hold a jump fit neither side
    for zone in zones:
        if not len(examples := _examples(prints, edge, zone)):
            continue
        run = _misfits(track, prints, edge, zone, examples)
        if len(run) < least_frames or len(run) == tried:
            break
        if np.abs(evidence.centres(run) - edge.position).max() + evidence.hop >= zone:
            continue  # it has no end in sight, so it is a seat without examples
        if (jumped := _search(track, prints, run, examples)) is not None:
            _insert(track, edge, run, jumped, examples)
            prints.refresh()
            return True
        tried = len(run)
    return False


def _examples(prints: Fingerprints, edge: Edge, zone: float) -> Array:
    """Fingerprints from outside the zone, of a few blocks each and of them all: (examples, bins)."""
    blocks, reach = prints.blocks, zone + prints.blocks.spacing / 2
    early, late = np.searchsorted(blocks.centres, [edge.position - reach, edge.position + reach]).tolist()
    sides = (max(early - EXAMPLE_REACH_BLOCKS, 0), early), (late, min(late + EXAMPLE_REACH_BLOCKS, len(blocks.centres)))
    sums = [blocks.read(*part).sum(axis=0) for low, high in sides for part in spans(low, high, EXAMPLE_BLOCKS)]
    return normalized(np.array([*sums, sum(sums)])) if sums else np.zeros(0)


def _misfits(track: Track, prints: Fingerprints, edge: Edge, zone: float, examples: Array) -> Array:
    """The run of frames around the edge that fit no example. At another lag the overlap may be longer, so it runs
    past an end.
    """
    frames = np.array(track.frames)
    offsets = track.evidence.centres(frames) - edge.position
    inside = (np.abs(offsets) < zone) & (edge.side * offsets < NEARBY_S * track.evidence.rate)
    if not inside.any():
        return frames[:0]
    frames, offsets = frames[inside], offsets[inside]
    cross = normalized(track.cross(frames) * prints.blocks.weights)
    sigmas, heard = likeness(cross, examples).max(axis=1) / prints.chance, np.count_nonzero(cross, axis=1) > 0
    least = max(FIT_SIGMAS, FIT_SHARE * np.quantile(np.r_[0, sigmas[heard]], GOOD_QUANTILE))
    lack = np.r_[0, np.cumsum((least - sigmas) * heard)]
    start = 0 if edge.side < 0 else len(frames) if edge.side > 0 else int(np.searchsorted(offsets, 0))
    run = slice(start - int(lack[start::-1].argmin()), start + int(lack[start:].argmax()))
    return frames[run] if edge.side else frames[run][heard[run]]  # what the reference missed can only match by chance


def _bounds(track: Track, run: Array) -> Array:
    """The positions between which the lag of these frames begins and ends."""
    return track.evidence.centres(run[[0, -1]]) + np.array([-1, 1]) * SLACK_FRAMES * track.evidence.size


def _envelope_nats(track: Track, run: Array, jumped: Array) -> Array:
    """How much better than by chance the envelopes of these frames agree, at each of these sums of jumps."""
    evidence, hop = track.evidence, track.evidence.envelope_hop
    steps = np.arange(run[0] * evidence.hop // hop, (run[-1] * evidence.hop + evidence.size) // hop)
    places = np.rint(steps + (track.smooth_lag(steps * hop) + jumped[..., None]) / hop).astype(int)
    inside = (places >= 0) & (places < len(evidence.reference_envelope))
    own = evidence.node_envelope.take(steps, axis=0, mode="clip")
    other = evidence.reference_envelope.take(places, axis=0, mode="clip")
    product, *powers = (np.vecdot(np.vecdot(*pair), inside) for pair in ((own, other), (own, own), (other, other)))
    correlation = np.clip(product / np.sqrt(powers[0] * powers[1] + 1e-9), 0, MOST_CORRELATION)
    return -inside.sum(axis=-1) / DEPENDENT_STEPS * np.log1p(-(correlation**2)) / 2


def _readings(track: Track, run: Array, known: Array, shifts: Array) -> tuple[Array, Array]:
    """Sums of jumps near the known ones that are worth a reading of the reference. And at these shifts from each,
    the nats by which the envelopes agree better than at the known ones: (readings, shifts).
    """
    evidence = track.evidence
    step = evidence.size // READINGS_PER_FRAME
    reach = round(NEARBY_S * evidence.rate / step)
    readings = known[0] + step * np.unique(np.rint((known - known[0]) / step)[:, None] + np.arange(-reach, reach + 1))
    coarse = np.arange(-step // 2, step // 2 + 1, evidence.envelope_hop)
    nats = _envelope_nats(track, run, readings[:, None] + coarse) - _envelope_nats(track, run, known).max()
    likely = nats.max(axis=1) > nats.max() - UNLIKELY_NATS
    return readings[likely], np.array([np.interp(shifts, coarse, each) for each in nats[likely]])


def _search(track: Track, prints: Fingerprints, run: Array, examples: Array) -> float | None:
    """What the jumps must add up to for these frames to fit an example, if one new value stands out."""
    evidence, rate, known = track.evidence, track.evidence.rate, track.jumped(_bounds(track, run))
    middle, half = OVERSAMPLING * evidence.size // 2, OVERSAMPLING * evidence.size // READINGS_PER_FRAME // 2
    shifts = np.arange(-half, half) / OVERSAMPLING
    readings, envelope_nats = _readings(track, run, known, shifts)
    cross = track.cross(run.repeat(len(readings)), np.tile(readings, len(run)))
    cross = normalized(cross.reshape(len(run), len(readings), -1).sum(axis=0) * prints.blocks.weights)
    values = correlations(evidence, cross * examples[:, None].conj(), OVERSAMPLING)
    sigmas = values[..., middle - half : middle + half] / (values.std(axis=-1, keepdims=True) + 1e-20)
    nats = np.maximum(sigmas, 0) ** 2 / 2 + envelope_nats
    best = example, reading, top = np.unravel_index(nats.argmax(), nats.shape)
    if nats[best] < LEAST_NATS or sigmas[best] < (LEAST_DENSE_SIGMAS if evidence.dense else LEAST_SIGMAS):
        return None

    shift = (parabolic_peak(values[example, reading], middle - half + int(top)) - middle) / OVERSAMPLING
    jumped = float(readings[reading] + shift)
    size_s = np.abs(jumped - known).min() / rate
    rival = nats[example][np.abs(readings[:, None] + shifts - jumped) > PEAK_WIDTH_S * rate].max()
    if size_s < BEYOND_SEATS_S or nats[best] - rival < (1 - RIVAL_PEAK**2) * sigmas[best] ** 2 / 2:
        return None
    pair = np.array([cross[reading] * phasor(-shift * evidence.omega), examples[example]], np.complex64)
    return jumped if size_s > FARTHEST_MOVE_S or _echo_share(evidence, pair) > LEAST_ECHOES else None


def _echo_share(evidence: Evidence, pair: Array) -> float:
    """What is left of two fingerprints' likeness without their strongest common path, which any two seats have."""
    common = correlations(evidence, pair, OVERSAMPLING).prod(axis=0)
    lag = (parabolic_peak(common, int(common.argmax())) - len(common) // 2) / OVERSAMPLING
    path = normalized(np.abs(pair) * phasor(lag * evidence.omega))
    echoes = pair - np.vecdot(path, pair)[:, None] * path
    return float(np.vecdot(*echoes).real / np.vecdot(*pair).real)


def _insert(track: Track, edge: Edge, run: Array, jumped: float, examples: Array) -> None:
    """Gives these frames that sum of jumps, and at an end, all that lies beyond them too."""
    low, high = _bounds(track, run)
    before, after = track.jumped(np.array([low, high]))
    jumps = {place: size for place, size in track.jumps.items() if not low < place <= high}
    lag = float(track.smooth_lag(np.array(edge.position))) + jumped
    low, high = np.clip([low, high], -lag, len(track.evidence.reference) - lag)  # the reference heard them
    if edge.side >= 0:
        place = best_place(track, low, high, before, jumped - before, examples)
        jumps[place], low = jumped - before, place + max(before - jumped, 0) + track.evidence.hop
    if edge.side <= 0:
        jumps[best_place(track, low, high, jumped, after - jumped, examples)] = after - jumped
    track.jumps = jumps
    if edge.side < 0:
        track.lags = track.lags + jumped - before
