"""The talkers and rest.wav together hold all that was heard."""

from functools import partial

import numpy as np
import pytest
from support import simulate

from wasn.dsp.framing import excerpt
from wasn.fusion_center import rest as rests

RATE, SECONDS = 2000, 45  # two blocks
RANDOM = np.random.default_rng(0)


def voice(*spans_s):
    signal = np.zeros(SECONDS * RATE)
    for start, stop in spans_s:
        signal[start * RATE : stop * RATE] = RANDOM.standard_normal((stop - start) * RATE)
    return signal


def through_a_room(signal):
    response = RANDOM.standard_normal(30) * 0.85 ** np.arange(30)
    return np.convolve(signal, response / np.linalg.norm(response))[: len(signal)]


def microphone(sound):
    return sound + 1e-3 * RANDOM.standard_normal(len(sound))


def rest_of(nodes, talkers):
    def reader(signal):
        return partial(excerpt, signal.astype(np.float32))

    sounds = {name: reader(np.atleast_2d(sound).T) for name, sound in nodes.items()}
    files = [(node, reader(talker)) for node, talker in talkers]
    return np.concatenate([*rests.Remainder(sounds, files, SECONDS * RATE, RATE)])[:, 0]


def error_db(found, due):
    return 10 * np.log10(np.sum((found - due) ** 2) / np.sum(due**2))


ANN, BOB, LOST = voice((0, 12), (30, 36)), voice((10, 18), (36, 45)), voice((20, 28))


def test_talkers_at_the_reference_and_the_rest_add_up_to_its_first_live_microphone():
    a, b = microphone(ANN + BOB + LOST), microphone(10 * sum(map(through_a_room, (ANN, BOB, LOST))))
    rest = rest_of({"a": [np.zeros_like(a), a], "b": b}, [("a", ANN), ("a", BOB)])
    assert rest + ANN + BOB == pytest.approx(a, abs=1e-5)


@pytest.mark.parametrize("gain", [0.03, 1, 30])
def test_a_talker_heard_elsewhere_is_taken_out_as_the_reference_hears_it(gain):
    far = gain * through_a_room(ANN), gain * through_a_room(LOST)
    nodes = {"a": microphone(through_a_room(far[0]) / gain + BOB + LOST), "b": gain * microphone(sum(far) / gain)}
    assert error_db(rest_of(nodes, [("b", far[0]), ("a", BOB)]), LOST) < -12


def test_a_talker_who_moves_does_not_come_back_through_another_microphone():
    turns = [voice((start, start + 4)) for start in (0, 8, 16)]
    nodes = {"a": microphone(ann := sum(turns)), "b": microphone(sum(map(through_a_room, turns)))}
    assert np.sum(rest_of(nodes, [("a", ann)]) ** 2) < 1e-3 * np.sum(ann**2)


def test_a_faint_leak_into_a_file_does_not_explain_a_lost_talker_away():
    nodes = {"a": microphone(ANN + LOST), "b": microphone(through_a_room(ANN) + LOST)}
    assert error_db(rest_of(nodes, [("a", ANN), ("b", 0.003 * LOST)]), LOST) < -20


def test_another_node_stands_in_where_the_reference_did_not_record():
    a, b = microphone(ANN + BOB + LOST), microphone(through_a_room(ANN) + BOB + LOST)
    a[: 24 * RATE] = 0
    assert error_db(rest_of({"a": a, "b": b}, [("a", ANN), ("b", BOB)]), LOST) < -12


@pytest.mark.parametrize("leak", [0, 0.03])
@pytest.mark.parametrize("own_device", [True, False])
def test_what_only_a_lavalier_heard_is_kept_once(leak, own_device):
    a, lavaliers = microphone(ANN + BOB + leak * LOST), [microphone(0.03 * (ANN + BOB) + LOST) for _ in range(2)]
    nodes = {"a": a, "b": lavaliers[0], "c": lavaliers[1]} if own_device else {"a": [a, *lavaliers]}
    assert error_db(rest_of(nodes, [("a", ANN), ("a", BOB)]), LOST) < -12


def test_silence_leaves_silence():
    assert not rest_of({"a": voice()}, [("a", voice())]).any()


@pytest.mark.slow
@pytest.mark.parametrize("separator", ["auto", "danse"])
def test_a_run_that_misses_a_talker_loses_no_sound(separator):
    result = simulate(separator=separator, talkers=2, render_at="reference", bit_depth=24)
    assert result.report["rest"]["file"] == "rest.wav" and len(result.rest) == len(result.talkers[0])
    assert result.report["rest"]["level_db"] < 0 and "rest.wav" in (result.folder / "report.html").read_text()
    if result.synced:
        reference = result.synced["a"][:, 0]
        assert np.abs(sum(result.talkers) + result.rest - reference)[reference != 0].max() < 1e-5
