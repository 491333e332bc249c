"""`sparse-phase:feedback=true`: its frames, its two halves, and whole runs."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt
from support import RATE, heard, simulate, voice
from test_tracking import Recording, assert_same_jumps, cut_pair, microphone, place, without

import wasn
from wasn.methods.aligners.base import ALIGNERS
from wasn.methods.aligners.tracking import SparsePhase
from wasn.protocol.method import Device, Message, NodeHalf, Status

NAME = "sparse-phase:bps=500,feedback=true"
METHOD = ALIGNERS.parse(NAME)
REFERENCE, NODE = (Device(number, 2, RATE, 1, RATE) for number in (0, 1))
FRAME = METHOD.frame_size(RATE)
ONE_MICROPHONE = {"nodes.microphones": 1, "duration_s": 16}


def hiss(frames, low_hz, high_hz):
    """One block, loud in these frames and between these frequencies."""
    random, hz = np.random.default_rng(low_hz), np.fft.rfftfreq(FRAME, 1 / RATE)
    sound = np.zeros((4, FRAME))
    sound[frames] = np.fft.irfft(
        np.fft.rfft(random.normal(0, 0.1, sound[frames].shape)) * (hz > low_hz) * (hz < high_hz)
    )
    return heard(sound.ravel(), seed=low_hz)


def tiles(half, sound):
    """The frame and the middle frequency of each tile that the half sends."""
    (message,) = half.hear(sound[:, None])
    bins = METHOD.tiling(RATE).bins
    frames, bands = np.nonzero(METHOD.decode(message, RATE)[1].reshape(4, *bins.shape).all(axis=2))
    return frames, bins[bands].mean(axis=1) * RATE / FRAME


def review(center, reference, second):
    def audio(seconds):
        return Recording(reference[(second - seconds) * RATE : second * RATE]), second - seconds

    return center.review([Status(device, second, 0, False, 0, 1, 0, 0, audio, None) for device in (REFERENCE, NODE)])


def test_without_feedback_nothing_shows_that_there_is_any():
    assert str(SparsePhase()) == str(ALIGNERS.parse("sparse-phase:feedback=false")) == "sparse-phase:bps=1000"
    assert type(SparsePhase().node_half(NODE)).receive is NodeHalf.receive


@given(st.integers(100, 6000), st.sampled_from([8000, 16000]), st.floats(2, 5))
def test_frames_keep_the_budget_the_levels_and_the_phases(bps, rate, seconds):
    method, sound = SparsePhase(bps=bps, feedback=True), heard(voice()[: round(seconds * rate)])
    half = method.node_half(Device(1, 2, rate, 1, rate))
    messages = [*half.hear(sound[:, None]), *half.end()]
    assert 0.55 * bps <= 8 * sum(len(message.data) for message in messages) / seconds <= bps
    for message in messages:
        block, plain = sound[message.first :][: message.samples], SparsePhase(bps=bps)
        levels, phasors = method.decode(message, rate)
        assert np.array_equal(levels, plain.decode(Message(plain.encode(block, rate), 0, len(block)), rate)[0])
        errors = np.angle(phasors * method.spectra(block, rate)[:, method.bins(rate)].conj())
        assert np.abs(errors[phasors != 0]).max(initial=0) < np.pi / 4 + 1e-3


@given(st.binary(min_size=59, max_size=63) | st.binary(max_size=80), st.just(4 * FRAME) | st.integers(0, 10 * RATE))
def test_any_bytes_decode_or_are_refused(data, samples):
    with suppress(ValueError):
        levels, phasors = METHOD.decode(Message(data, 0, samples), RATE)
        assert np.isfinite(levels).all() and len(phasors) == samples // FRAME and np.abs(phasors).max(initial=0) < 1.01


def test_a_frame_that_names_a_tile_twice_is_refused():
    (message,) = METHOD.node_half(NODE).hear(hiss([1], 0, 8000)[:, None])
    with pytest.raises(ValueError, match="out of order"):
        METHOD.decode(Message(bytes(len(message.data)), 0, message.samples), RATE)


@given(st.binary(max_size=6))
def test_any_feedback_leaves_frames_that_decode(data):
    half = METHOD.node_half(NODE)
    assert not half.receive(Message(data)) and len(tiles(half, hiss([1], 0, 8000))[0]) == 4


def test_a_node_sends_its_loud_tiles_and_of_those_the_highest():
    frames, hz = tiles(METHOD.node_half(NODE), hiss([2], 0, 6000))
    assert (frames == 2).all() and hz.min() > 4000 and hz.max() < 6200


def test_feedback_moves_the_tiles_to_where_the_reference_hears():
    (message,) = review(METHOD.center_half(), np.tile(hiss([1, 2], 0, 3500), 2), 2)
    half = METHOD.node_half(NODE)
    assert tiles(half, hiss([2], 0, 8000))[1].min() > 5000
    half.receive(message)
    assert message.to == 1 and tiles(half, hiss([2], 0, 8000))[1].max() < 3900


def test_a_node_is_told_once_and_again_after_a_change_or_a_restart():
    center, sound = METHOD.center_half(), np.r_[np.tile(hiss([1], 0, 3500), 12), np.tile(hiss([1], 0, 8000), 12)]
    assert [second for second in range(21) if review(center, sound, second)] == [2, 14]
    center.join(NODE)
    assert review(center, sound, 22)


def test_a_silent_reference_steers_nowhere():
    assert [message.data for message in review(METHOD.center_half(), np.zeros(2 * RATE), 2)] == [bytes(4)]


def test_drops_are_found():
    assert_same_jumps(*cut_pair("node", without([(8.3, 0.023), (21.6, 0.15)], 30), method=METHOD), place_s=0.4)


def test_unrelated_sounds_do_not_lock():
    low = sosfilt(butter(8, 3500, fs=RATE, output="sos"), microphone(1)[30 * RATE : 45 * RATE])
    for other in (microphone(1)[30 * RATE : 45 * RATE], low):
        assert not place(microphone(0)[: 15 * RATE], other, METHOD).locked


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"faults": ["loss:rate=0.3"], "delivery": "best-effort"},
        {"faults": ["partition:node=b,at=1,duration=5"]},
        {"faults": ["restart:node=b,at=7"]},
        {"faults": ["kill:node=fusion-center,at=7"]},
    ],
    ids=["loss", "late feedback", "node", "center"],
)
def test_it_outlasts_faults_and_replays(options, tmp_path):
    result = simulate(changes=ONE_MICROPHONE, separator="none", align=NAME, fallback=False, out=tmp_path, **options)
    assert all(node.time_map for node in result.nodes) and result.scores["skew_error_ppm"] < 1
    assert [node.skew_ppm for node in wasn.replay(tmp_path).nodes] == [node.skew_ppm for node in result.nodes]


@pytest.mark.slow
def test_it_is_more_exact_from_the_same_bits(real_speech):
    def error_ppm(align):
        options = {"separator": "none", "align": align, "speech": real_speech}
        runs = [simulate(changes=ONE_MICROPHONE, seed=seed, **options) for seed in range(5)]
        return np.sqrt(np.mean([run.scores["skew_error_ppm"] ** 2 for run in runs]))

    assert error_ppm(NAME) < 0.75 * error_ppm("sparse-phase:bps=500")
