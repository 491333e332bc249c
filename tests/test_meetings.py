"""`auto` on meetings as people hold them: turns, noise, moves, and devices that come late."""

import numpy as np
import pytest
from scipy.signal import oaconvolve
from support import RATE, simulate, voice

import wasn
from wasn.dsp.hermitian import invert
from wasn.dsp.intervals import runs
from wasn.methods.separators.auto.activity import Activity

NAMES = ["john", "cori", "ljspeech"]
THREE = {"talkers.count": 3, "talkers.share": [6, 3, 1], "talkers.turn_s": {"min": 2, "max": 6}}


def turn_takers(seconds, count):
    """Dry tracks, with turns of 4 s."""
    owners = np.arange(seconds * RATE) // (4 * RATE) % count
    tracks = np.zeros((count, seconds * RATE))
    for talker, name in enumerate(NAMES[:count]):
        tracks[talker, owners == talker] = 0.05 * (own := voice(name))[: (owners == talker).sum()] / own.std()
    return tracks


def microphone(tracks, gains, rng):
    sound = rng.normal(0, 3e-4, tracks.shape[1])
    for track, gain in zip(tracks, gains, strict=True):
        echo = rng.normal(0, 0.05, 4000) * np.exp(-np.arange(4000) / 600)
        sound += gain * oaconvolve(track, np.r_[np.zeros(rng.integers(20, 90)), 1, echo])[: len(sound)]
    return sound


def each_has_a_file(tracks, result):
    def loudness(sound):
        return sound[: tracks.shape[1] - RATE].reshape(-1, RATE // 4).std(axis=1)

    files = [loudness(talker[round(-result.timeline_start_s * RATE) :]) for talker in result.talkers]
    alike = np.corrcoef([*map(loudness, tracks), *files])[: len(tracks), len(tracks) :]
    return len(files) == len(tracks) and alike.max(axis=1).min() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("changing_seat", [0, 1])
def test_the_quietest_talker_keeps_a_file_and_neither_a_fan_nor_a_new_seat_gets_one(changing_seat):
    result = wasn.run(
        "natural", set=THREE | {"duration_s": 60, "talkers.changing_seat": changing_seat}, driver="memory"
    )
    assert len(result.talkers) == 3 and result.scores["der_percent"] < 15
    assert result.scores["sdr_improvement_db"] > 17 and result.scores["worst_sdr_improvement_db"] > 10


@pytest.mark.slow
@pytest.mark.parametrize("phones", [2, 3])
def test_far_phones_with_automatic_gain_count_three(phones):
    result = wasn.run("phones", set={"nodes.count": phones}, driver="memory")
    assert len(result.talkers) == 3 and result.scores["worst_sdr_improvement_db"] > 10


@pytest.mark.slow
def test_a_talker_whose_microphone_comes_late_is_kept():
    tracks, rng = turn_takers(48, 3), np.random.default_rng(0)
    tracks[2, : 18 * RATE] = 0
    worn = [microphone(tracks, 0.03 + np.eye(3)[wearer], rng) for wearer in range(3)]
    assert each_has_a_file(tracks, wasn.separate([*worn[:2], worn[2][18 * RATE :]], rate=RATE))


@pytest.mark.slow
def test_a_device_that_is_carried_away_makes_no_new_talkers():
    tracks, rng = turn_takers(48, 2), np.random.default_rng(0)
    still, near, far = (microphone(tracks, [gain, gain], rng) for gain in (1, 1, 0.3))
    away = np.interp(np.arange(len(still)) / RATE, [22, 25], [0, 1])
    assert each_has_a_file(tracks, wasn.separate([still, (1 - away) * near + away * np.roll(far, 300)], rate=RATE))


@pytest.mark.slow
def test_the_opening_that_one_device_heard_goes_to_the_right_files():
    tracks, rng = turn_takers(40, 2), np.random.default_rng(1)
    early, late = (microphone(tracks, [1, 1], rng) for _ in range(2))
    result = wasn.separate([early, late[12 * RATE :]], rate=RATE)
    opening = np.array(result.talkers)[:, : 12 * RATE].reshape(2, 3, -1).var(axis=-1)
    assert each_has_a_file(tracks, result) and (opening.max(axis=0) > 10 * opening.min(axis=0)).all()


@pytest.mark.slow
def test_every_node_counts_however_late_in_the_list():
    """The first eight stand together in a corner, and the last two beside the talkers."""
    corner_m = [[0.3 + 0.02 * node, 0.3, 1] for node in range(8)]
    scene = {"talkers.positions_m": [[4, 4, 1.2], [4.4, 3.2, 1.2]], "nodes.microphones": 1, "noise.snr_db": 20}
    few, more = (
        simulate(changes=scene | {"nodes.positions_m": places_m}, talkers=2, render_at="reference").scores
        for places_m in (corner_m, [*corner_m, [3.8, 4.2, 1], [4.4, 2.9, 1]])
    )
    assert more["sdr_improvement_db"] > few["sdr_improvement_db"] + 2


def test_turns_are_told_from_talking_at_once():
    centres, first_half = np.arange(200) * 1024, np.arange(200) < 100
    in_turn = Activity(centres, 0.6 * np.array([first_half, ~first_half]))
    assert in_turn.takes_turns(RATE) and not Activity(centres, np.full((2, 200), 0.3)).takes_turns(RATE)
    assert list(in_turn.turns(RATE)) == [(0, (-6400, 99 * 1024 + 6400)), (1, (100 * 1024 - 6400, 199 * 1024 + 6400))]


def test_runs_bridge_short_gaps_and_drop_strays():
    assert runs(np.array([1, 2, 4, 9, 20, 21, 22]), 2, 2) == [(1, 4), (20, 22)]
    assert runs(np.zeros(0), 2, 1) == []


@pytest.mark.parametrize("size", [1, 3, 6])
def test_many_matrices_are_inverted_in_place(size):
    rng = np.random.default_rng(size)
    roots, diagonal = rng.normal(size=(50, size, size, 2)) @ [1, 1j], rng.uniform(0.1, 1, (50, size))
    matrices = roots @ roots.conj().mT
    expected = np.linalg.inv(matrices + diagonal[..., None] * np.eye(size))
    invert(matrices.transpose(1, 2, 0), diagonal.T)
    assert np.allclose(matrices, expected)


@pytest.mark.slow
def test_one_close_pair_counts_three_who_speak_at_once():
    assert len(wasn.run(set={"nodes.count": 1, "duration_s": 12}, seed=1, driver="memory").talkers) == 3
