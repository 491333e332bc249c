"""What simulated devices do to the sound, and the files that they make."""

import json

import av
import numpy as np
import pytest
import soundfile
import soxr
from support import RATE, error_db, simulate

from wasn.export import export
from wasn.protocol.errors import BadInput
from wasn.scenarios.devices import CONTROL_STEP_S, Device, with_margins
from wasn.scenarios.geometry import Geometry
from wasn.scenarios.loading import load_scenario
from wasn.scenarios.scene import Materials, Scene
from wasn.scenarios.scoring import Output, images_on_timeline, score_separation
from wasn.staging import Stage, job_for
from wasn.storage.audio_files import AudioFile

SMALL = {"duration_s": 2, "room.rt60_s": 0, "noise.snr_db": 120, "talkers.count": 2}
SMALL |= {"nodes.count": 2, "nodes.microphones": 1, "clocks.start_s": 0.1}
UNLIKE = {"nodes.gain_db": [-6, 6], "nodes.colour_db": 6, "nodes.agc_db": 10, "nodes.gate_db": 20}


def scene(changes):
    scenario = load_scenario("meeting", SMALL | changes)
    return Scene(scenario, Materials.gather(scenario, None))


def sound(scene):
    return np.concatenate(list(scene.sound()))


def device(**keys):
    return Device.draw(load_scenario("meeting", {f"nodes.{key}": value for key, value in keys.items()}), 0)


def exported(changes, folder):
    scenario = load_scenario("meeting", SMALL | changes)
    stage = Stage(scenario, Materials.gather(scenario, None), job_for(scenario, {}))
    export(stage, stage.plan(folder / "scratch", {}), folder)
    return stage.scene, json.loads((folder / "truth/truth.json").read_text())


def test_gain_scales_a_node_and_the_highest_keeps_its_headroom():
    plain, changed = sound(scene({})), sound(scene({"nodes.gain_db": [-14, 6]}))
    assert error_db(changed, plain * [0.1, 1]) < -80


def test_colour_stays_within_its_bounds_and_delays_nothing():
    responses = [Device.draw(load_scenario("natural", {"nodes.gain_db": 0}), node).response for node in range(4)]
    gains_db = 20 * np.log10(np.abs(np.fft.rfft(responses, 1024)))
    assert np.abs(gains_db).max() < 4.2 and np.ptp(gains_db, axis=1).min() > 2 and np.ptp(gains_db, axis=0).max() > 4
    assert (np.abs(responses).argmax(axis=1) == len(responses[0]) // 2).all()


def test_automatic_gain_evens_levels_out_up_to_its_limit():
    seconds = round(8 / CONTROL_STEP_S)
    levels_db = np.repeat([-16, -28, -60, -2], seconds)
    gains_db = 20 * np.log10(device(agc_db=10).gains(10 ** (levels_db / 10)))
    assert gains_db[seconds - 1 :: seconds] == pytest.approx([-6, 6, 10, -10], abs=0.1)
    assert gains_db[3 * seconds + 10] < -9 and gains_db[seconds + 10] < -5  # quick to turn down, slow to turn up


def test_a_gate_turns_only_the_pauses_down():
    gains_db = 20 * np.log10(device(gate_db=20).gains(np.repeat([1e-3, 1e-7, 1e-3], 100)))
    assert gains_db[[50, 105, 190, 203]] == pytest.approx([0, 0, -20, 0], abs=0.1)


def test_the_images_go_through_the_device_as_the_recording_does():
    changes = {"noise.sources": [{"kind": "fan", "snr_db": 30}], "talkers.activity": "turns", "talkers.turn_s": 1}
    changes |= {"duration_s": 9, "rate": 8000, "nodes.microphones": [1, 2]}
    unlike, plain = scene(changes | UNLIKE), scene(changes)
    heard, spans = sound(unlike), [(2000, 30011), (30011, unlike.samples - 2000)]
    assert len(heard) == unlike.samples and error_db(heard, sound(plain)) > -10
    for start, stop in spans:
        parts = [render(start, stop, [0, 1, 2]).sum(axis=0) for render in (unlike.images, unlike.noise_images)]
        assert error_db(sum(parts), heard[start:stop]) < -80


@pytest.mark.parametrize("sizes", [[10], [1, 1, 1, 7], [4, 5, 1]])
def test_margins_lose_and_repeat_nothing(sizes):
    signal = np.arange(1.0, 11)[:, None]
    blocks = list(with_margins(np.split(signal, np.cumsum(sizes)[:-1]), 2, 1))
    assert np.array_equal(np.concatenate([block[2:-2] for block in blocks]), signal)


def test_a_node_has_noise_of_its_own_and_scores_know_how_much():
    noisy = scene({"nodes.snr_db": [120, 10], "nodes.gain_db": [0, -6], "noise.snr_db": 30})
    images = noisy.images(0, noisy.samples, [0, 1]).sum(axis=0)
    noise_rms = (sound(noisy) - images).std(axis=0)
    speech_rms = np.sqrt(np.mean((images * 10 ** (np.array([0, 6]) / 20)) ** 2))
    assert 20 * np.log10(noise_rms / speech_rms) == pytest.approx([-30, -16], abs=0.2)
    assert [noisy.noise_rms_at(node) for node in (0, 1)] == pytest.approx(noise_rms, rel=0.02)


@pytest.mark.slow
def test_a_perfect_separator_scores_perfectly_on_unlike_devices():
    unlike = scene(UNLIKE | {"noise.snr_db": 10, "nodes.gain_db": [6, -20], "nodes.agc_db": 3})
    to_node = unlike.clocks[1].inverse()
    images, heard = images_on_timeline(unlike, 1, to_node, 0, 2 * RATE), sound(unlike)[:, 1]
    outputs = [Output(lambda start, stop, image=image: image[start:stop], 1) for image in images]
    scores = score_separation(unlike, outputs, {1: to_node}, 2, stoi=False)
    whole = unlike.images(0, unlike.samples, [1])[..., 0].sum(axis=0)
    assert all(talker["after"]["sdr_db"] > 60 for talker in scores)
    assert scores[0]["before"]["sar_db"] == pytest.approx(-error_db(heard, whole), abs=1.5)


@pytest.mark.parametrize(
    ("rate", "kbps", "file", "most_db"),
    [(8000, 0, "b.wav", -55), (44100, 0, "b.wav", -55), (16000, 64, "b.m4a", -20), (48000, 128, "b.m4a", -20)],
)
def test_an_exported_file_has_its_format_and_is_in_step_with_the_truth(tmp_path, rate, kbps, file, most_db):
    changes = {"nodes.rate": [RATE, rate], "nodes.aac_kbps": [0, kbps], "nodes.duration_s": [2, 1.5]}
    made, truth = exported(changes | {"clocks.skew_ppm": 2000}, tmp_path)
    assert [node["file"] for node in truth["nodes"]] == ["a.wav", file]
    with av.open(tmp_path / file) as container:
        stream = container.streams.audio[0]
        assert (stream.codec.name, stream.rate) == ("aac" if kbps else "pcm_s16le", rate)
        assert stream.duration * stream.time_base == pytest.approx(1.5, abs=1e-3)
    heard = soxr.resample(np.concatenate(list(AudioFile.open(tmp_path / file).blocks()))[:, 0], rate, RATE)
    images = images_on_timeline(made, 1, made.clocks[1].inverse(), 0, 23000).sum(axis=0)
    assert (-45 if kbps else -np.inf) < error_db(heard[500:23000], images[500:]) < most_db


def test_a_fault_after_the_codec_is_in_the_exported_file(tmp_path):
    _, truth = exported({"nodes.aac_kbps": 48, "faults": "clip:node=b,level=0.01"}, tmp_path)
    assert [node["file"] for node in truth["nodes"]] == ["a.m4a", "b.wav"]
    assert np.abs(soundfile.read(tmp_path / "b.wav")[0]).max() == pytest.approx(0.01, abs=1e-4)


@pytest.mark.slow
def test_unlike_devices_are_aligned_and_separated():
    changes = {"nodes.rate": [48000, 8000, 16000], "nodes.aac_kbps": [192, 0, 128], "nodes.duration_s": [8, 5, 7]}
    changes |= {"clocks.start_s": [0, 2, -0.5], "talkers.count": 2, "room.rt60_s": 0.2, "nodes.colour_db": 4}
    result = simulate("meeting", changes)
    assert result.rate == RATE and result.scores["placed_share"] == 1 and result.scores["skew_error_ppm"] < 3
    assert [node["takes"][0]["seconds"] for node in result.report["nodes"]] == pytest.approx([8, 5, 7], abs=1e-3)
    assert result.scores["sdr_improvement_db"] > 8 and result.scores["reference_alone"]["sdr_improvement_db"] > 4


def test_arrays_have_the_shape_and_the_heading_given():
    changes = {"nodes.positions_m": [[2, 2, 1], [3, 2, 1], [2, 3, 1]], "nodes.facing_deg": [90, 0, 0]}
    changes |= {"nodes.array_m": [[[0.1, 0, 0], [0, 0.2, 0.3]], [], []], "nodes.microphones": [1, 4, 2]}
    changes |= {"nodes.shape": ["row", "ring", "row"], "nodes.spacing_m": [0.1, 0.1 * np.sqrt(2).item(), 0.5]}
    listed, ring = [[2, 2.1, 1], [1.8, 2, 1.3]], [[3.1, 2, 1], [3, 2.1, 1], [2.9, 2, 1], [3, 1.9, 1]]
    wanted_m = np.array([*listed, *ring, [2, 2.75, 1], [2, 3.25, 1]])
    assert Geometry.draw(load_scenario("meeting", changes)).microphones_m == pytest.approx(wanted_m)
    assert load_scenario("meeting", {"nodes.array_m": [[0, 0, 0], [0, 0, 0.1], [0, 0, 0.2]]}).microphones == [3] * 3


def test_each_node_has_its_own_directivity():
    changes = {"nodes.positions_m": [[2, 2, 1], [4, 2, 1]], "talkers.positions_m": [[3, 2, 1], [3, 3, 1]]}
    changes |= {"nodes.directivity": ["omni", "c20"], "nodes.facing_deg": 0}
    ((response,), _) = scene(changes).acoustics.responses
    assert 20 * np.log10(np.abs(response[:, 1]).max() / np.abs(response[:, 0]).max()) == pytest.approx(-20, abs=0.05)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes.gain_db": [1, 2]}, "nodes.gain_db has 2 entries, but nodes.count is 3"),
        ({"nodes.gain_db": []}, "nodes.gain_db has 0 entries"),
        ({"nodes.array_m": [[], []]}, "nodes.array_m has 2 entries"),
        ({"nodes.aac_kbps": 64, "nodes.microphones": 4}, "node a has 4 microphones, and AAC"),
        ({"nodes.aac_kbps": 64, "nodes.rate": 17000}, "AAC has no rate of 17000 Hz"),
        ({"nodes.aac_kbps": 400}, "8 to 192 at 16000 Hz, not 400"),
        ({"nodes.rate": 96000, "nodes.microphones": 32}, "at most 16 microphones"),
        ({"nodes.duration_s": 7200, "nodes.count": 100}, "samples in all"),
        ({"duration_s": {"min": 30, "max": 20}}, "duration_s: min is above max"),
        ({"nodes.layout": "anywhere", "nodes.apart_m.min": 50}, "the nodes do not fit"),
        ({"nodes.array_m": [[0, 0, 9]]}, "node a at .* is outside the room"),
    ],
)
def test_impossible_devices_name_the_cause(changes, cause):
    with pytest.raises(BadInput, match=cause):
        Geometry.draw(load_scenario("meeting", changes))
