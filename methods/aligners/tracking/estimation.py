"""From a pair of takes to a time map that follows skew, wander and dropped samples."""

from dataclasses import replace

import numpy as np

from wasn.dsp.correlation import local_maxima, parabolic_peak
from wasn.dsp.framing import spans
from wasn.dsp.levels import weighted_median
from wasn.methods.aligners.base import Aligner, Pair, Placement
from wasn.methods.aligners.tracking import SparsePhase
from wasn.methods.aligners.tracking.audit import audit
from wasn.methods.aligners.tracking.coarse import Search, searches
from wasn.methods.aligners.tracking.evidence import Evidence, from_audio, from_features
from wasn.methods.aligners.tracking.fingerprints import Fingerprints, correlations
from wasn.methods.aligners.tracking.jumps import absorb_small_jumps, find_jumps
from wasn.methods.aligners.tracking.placing import best_place
from wasn.methods.aligners.tracking.probe import Match
from wasn.methods.aligners.tracking.seams import Seams
from wasn.methods.aligners.tracking.sizing import correct_sizes
from wasn.methods.aligners.tracking.smoothing import settle, smooth
from wasn.methods.aligners.tracking.strays import place_strays
from wasn.methods.aligners.tracking.talkers import talker_delays
from wasn.methods.aligners.tracking.track import Track

LEAST_FOR_SKEW_S = 3
WORST_SKEW_ERROR = 5e-6
SURE_SURPRISE = 100  # below this, or beside a jump, a stretch takes its skew from its neighbours as well
SETTLED_SAMPLES = 0.01
KNOT_TOLERANCE_SAMPLES = 0.002
CLEAR_POLARITY = 2  # times the energy of the highest peak of the other sign
CLEAR_PEAK = 40  # times the mean energy over all lags
LEAST_PATH_ENERGY = 0.25  # of the highest peak's
PATH_BLOCKS, PATH_SUMS = 8, 32  # direct paths are looked for in at most so many sums of so many blocks
BLOCK_FRAMES = 4  # that do not overlap
MARGIN_STRETCHES = 1.5  # by which the track reaches past the centres of the outer matches
ENVELOPE_MATCHES, ENVELOPE_REACH_STEPS = 16, 6
JUMP_ROUNDS, JUMP_REACH_BLOCKS = 3, 48
FINAL_ROUNDS, FINAL_REACH_BLOCKS = 6, 128
FINAL_THIN_WEIGHT = 0.3  # once the cycle is known, low bins only hide which tiles are alike


def estimate(settings: Aligner, pair: Pair) -> Placement:
    evidence = from_features(settings, pair) if isinstance(settings, SparsePhase) else from_audio(pair)
    if evidence.frames < 2:
        return Placement()
    rivalled = False
    for search in searches(evidence, pair.max_offset_s):
        if (pieces := search.run()) or search.ambiguous:
            break
        rivalled |= search.rivalled
    if not pieces:
        return Placement(ambiguous=search.ambiguous or rivalled)
    track = _first_track(evidence, search, pieces)
    prints = Fingerprints(track)
    settle(track, prints)
    for _ in range(JUMP_ROUNDS):
        if not find_jumps(track, prints):
            break
        smooth(track, prints, JUMP_REACH_BLOCKS)
    correct_sizes(track, prints)
    absorb_small_jumps(track)
    place_strays(track, prints)
    prints.weigh_thin(FINAL_THIN_WEIGHT)
    for _ in range(FINAL_ROUNDS):
        if (step := smooth(track, prints, FINAL_REACH_BLOCKS)).moved < SETTLED_SAMPLES:
            break
    track.lags = track.lags + _envelope_lag(track)
    lag, inverted = _direct_paths(track, prints)
    track.lags = track.lags + lag
    share, unmatched_s, matched_s = audit(track, prints)
    time_map = track.time_map(pair.node.seconds).thinned(KNOT_TOLERANCE_SAMPLES / evidence.rate)
    overlap_s = min(time_map.end_s, pair.reference.seconds) - max(time_map.start_s, 0)
    skew_known = overlap_s >= LEAST_FOR_SKEW_S and step.skew_error < WORST_SKEW_ERROR
    found = Placement(time_map, True, search.confidence * share, skew_known, share, unmatched_s, inverted, matched_s)
    return replace(found, talker_delays=talker_delays(evidence, prints, inverted=inverted))


def _first_track(evidence: Evidence, search: Search, pieces: list[list[Match]]) -> Track:
    """Integrates the stretches' skews, and gives each piece the lag that its envelopes agree on."""
    matches = [match for piece in pieces for match in piece]
    cut = np.array([len(pieces) > 1 and match in (piece[0], piece[-1]) for piece in pieces for match in piece])
    pieces = Seams(evidence, pieces).mended()
    first = (pieces[0][0].centre - MARGIN_STRETCHES * search.length) // evidence.hop
    last = (pieces[-1][-1].centre + MARGIN_STRETCHES * search.length) // evidence.hop
    frames_per_block = BLOCK_FRAMES * evidence.size // evidence.hop * evidence.scarcity
    frames = range(max(0, int(first)), min(evidence.frames, int(last)))
    track = Track(evidence, frames, max(1, min(frames_per_block, len(frames) // 4)))

    slopes, weights = np.array([(match.slope, match.surprise) for match in matches]).T
    steady = slopes.copy()
    for index in np.flatnonzero(cut | (weights < SURE_SURPRISE)):
        near = slice(max(0, index - 2), index + 3)
        steady[index] = weighted_median(slopes[near], weights[near])
    track.lags = (
        np.cumsum(np.interp(track.centres - track.spacing / 2, [match.centre for match in matches], steady))
        * track.spacing
    )

    offsets = []
    for piece in pieces:
        some = sorted(piece, key=lambda match: -match.surprise)[:ENVELOPE_MATCHES]
        lags = [search.envelope_lag(match) - track.smooth_lag(np.array(match.centre)) for match in some]
        offsets.append(weighted_median(np.array(lags), np.array([match.surprise for match in some])))
    track.lags += offsets[0]
    for early, late, size in zip(pieces, pieces[1:], np.diff(offsets), strict=False):
        low = max(early[-1].centre - early[-1].length / 2, max(track.jumps, default=0) + evidence.hop)
        place = best_place(track, low, late[0].centre + late[0].length / 2, sum(track.jumps.values()), size)
        track.jumps[place] = track.jumps.get(place, 0) + size
    return track


def _envelope_lag(track: Track) -> float:
    """The constant that the phases leave open: the shift at which the envelopes agree best over the whole track."""
    evidence, step = track.evidence, track.evidence.envelope_hop
    positions = np.arange(len(evidence.node_envelope)) * step
    places = (positions + track.smooth_lag(positions) + track.jumped(positions)) / step
    shifts, steps = (
        np.arange(-ENVELOPE_REACH_STEPS, ENVELOPE_REACH_STEPS + 1),
        np.arange(len(evidence.reference_envelope)),
    )
    bands = zip(evidence.node_envelope.T, evidence.reference_envelope.T, strict=True)
    scores = np.sum(
        [[own @ np.interp(places + shift, steps, other, 0, 0) for shift in shifts] for own, other in bands], axis=0
    )
    return (parabolic_peak(scores, int(scores.argmax())) + shifts[0]) * step


def _direct_paths(track: Track, prints: Fingerprints) -> tuple[float, bool]:
    """What the envelopes missed: the mean lag of the talkers' direct paths (thesis eq. 4.10), where they stand out.
    And whether their peaks clearly point down, as they do if one device inverts its signal.
    """
    oversampling, groups = 4, list(spans(0, len(track.lags), PATH_BLOCKS))
    sums = np.array([prints.blocks.read(*group).sum(axis=0) for group in groups[:: -(-len(groups) // PATH_SUMS)]])
    values = correlations(track.evidence, sums, oversampling)
    middle, reach = values.shape[1] // 2, round(track.evidence.path_reach * oversampling)
    energies = [(np.maximum(sign * values, 0) ** 2).sum(axis=0) for sign in (1, -1)]
    up, down = (energy[middle - reach : middle + reach + 1] for energy in energies)
    floor = CLEAR_PEAK * float(np.mean(energies))
    inverted = bool(down.max() > max(CLEAR_POLARITY * up.max(), floor))
    near = down if down.max() > np.sqrt(CLEAR_POLARITY) * up.max() else up
    peaks = local_maxima(near)
    peaks = peaks[near[peaks] > max(LEAST_PATH_ENERGY * near.max(), floor)]
    if not len(peaks):
        return 0.0, False
    lags = [parabolic_peak(near, peak) - reach for peak in peaks]
    return float(np.average(lags, weights=np.sqrt(near[peaks]))) / oversampling, inverted
