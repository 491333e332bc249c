"""The GEVD Wiener filter against known answers, and `danse` against the centralized filter, faults and files."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, error_db, heard, simulate, voice

import wasn
from wasn.dsp.stft import power
from wasn.methods.separators.danse.activity import decode_activity, encode_activity, normalized, refined
from wasn.methods.separators.danse.enhancer import Enhancer
from wasn.methods.separators.danse.fusion import updated
from wasn.methods.separators.danse.gevd import Gevd, filtered
from wasn.methods.separators.danse.view import View
from wasn.methods.separators.danse.wire import Block, as_frames, from_frames

SHORT = {"duration_s": 10, "room.rt60_s": 0.2, "room.size_m": [5, 5, 2.6], "nodes.count": 3, "talkers.turn_s": 2}


def gaussian(random, *shape):
    return (random.standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)).astype(np.complex64)


def narrowband(channels, noises, frames):
    """The talker's images, the noise and the activity, with the same mixing in each of 33 bins."""
    random = np.random.default_rng(0)
    activity = np.where(np.arange(frames) % 2, 2, 1e-6)
    talker = gaussian(random, 33, frames, 1) * np.sqrt(activity, dtype=np.float32)[:, None] * gaussian(random, channels)
    noise = gaussian(random, 33, frames, noises) @ gaussian(random, noises, channels)
    return talker, noise + 0.1 * gaussian(random, *noise.shape), activity


def view_of(spectra):
    view = View(np.ones((1, 1)), 64, RATE)
    view.spectra, view.present = spectra, np.ones(spectra.shape[1:], bool)
    return view


def wiener_error_db(spectra, talker, activity):
    weights = Gevd.fit(spectra, activity, 1).wiener(spectra, spectra[..., 0])
    return 10 * np.log10(power(filtered(spectra, weights) - talker[..., 0]).mean())


def test_the_filter_is_as_good_as_least_squares_on_the_true_talker():
    talker, noise, activity = narrowband(4, 4, 8000)
    spectra, wanted = (talker + noise).reshape(-1, 4), talker[..., 0].ravel()
    least_db = 10 * np.log10(power(spectra @ np.linalg.lstsq(spectra, wanted)[0] - wanted).mean())
    assert wiener_error_db(talker + noise, talker, activity) == pytest.approx(least_db, abs=0.3)


def test_updates_lead_three_fused_signals_to_the_centralized_filter():
    talker, noise, activity = narrowband(9, 4, 1000)
    own, fusions, errors_db = np.split(talker + noise, 3, axis=2), [np.eye(3)[[0] * 33]] * 3, []
    for _ in range(25):
        fused = np.stack([*map(filtered, own, fusions)], axis=2)
        views = [np.concatenate([own[node], np.delete(fused, node, 2)], axis=2) for node in range(3)]
        errors_db.append(wiener_error_db(views[0], talker, activity))
        fusions = [updated(fusion, view_of(view), 3, activity) for fusion, view in zip(fusions, views, strict=True)]
    best_db = wiener_error_db(talker + noise, talker, activity)
    assert errors_db[0] > best_db + 4 and errors_db[-1] < best_db + 1


def two_sources(seconds=8):
    """The talker, who rests in every other second, and four microphones that hear a louder noise as well."""
    random, samples = np.random.default_rng(0), seconds * RATE
    talker = voice()[:samples] * (np.arange(samples) // RATE % 2)
    noise = 2 * talker.std() * random.standard_normal(samples)
    microphones = np.stack([np.roll(talker, 3 * k) + np.roll(noise, -5 * k) for k in range(4)], axis=1)
    return talker, heard(microphones, noise=0.02 * talker.std())


def test_the_activity_finds_the_pauses_under_a_louder_noise():
    view = View(two_sources()[1], 1024, RATE)
    activity, second = refined(view, None), (np.arange(len(view.present)) - 1) * 256 / RATE % 2
    assert activity[(second > 0.1) & (second < 0.9)].max() < 0.02 * activity[second > 1].mean()
    assert decode_activity(encode_activity(activity)) == pytest.approx(activity, rel=0.06)
    assert encode_activity(normalized(np.r_[1, np.zeros(10**5)]))[:2] == bytes([200, 0])


@pytest.mark.parametrize("channel", [0, 2])
def test_a_gap_in_any_channel_is_bridged_by_the_others(channel):
    (talker, microphones), gap = two_sources(), slice(3 * RATE, 4 * RATE)
    microphones[gap, channel] = 0
    view = View(microphones, 1024, RATE)
    assert error_db(Enhancer().enhanced(view, 2, refined(view, None))[gap, 0], talker[gap]) < -10


def test_a_channel_serves_until_close_to_its_gap():
    (talker, microphones), before = two_sources(), slice(int(5.5 * RATE) - 2500, int(5.5 * RATE) - 800)
    microphones[int(5.5 * RATE) :, 1:] = 0
    view = View(microphones, 4096, RATE)
    assert error_db(Enhancer().enhanced(view, 1, refined(view, None))[before, 0], talker[before]) < -10


@pytest.mark.parametrize("samples", [1, 100, RATE])
def test_silence_and_copies_give_finite_output(samples):
    sound = voice()[RATE : RATE + samples]
    for signal in (np.zeros((samples, 2)), np.c_[sound, sound], np.c_[0 * sound, sound]):
        view, enhancer = View(signal, 256, RATE), Enhancer()
        activity = enhancer.first_guess(view)
        assert np.isfinite(enhancer.enhanced(view, 2, activity)).all()
        assert (fusion := updated(None, view, 2, activity)) is None or np.isfinite(fusion).all()


@given(st.binary(max_size=40), st.integers(0, 3000), st.integers(0, 3000))
def test_any_datagram_leaves_the_block_finite(data, first, samples):
    signal = from_frames([wasn.Message(data, first, samples)], Block(1000, 3000, RATE, 256))
    assert signal.shape == (2000, 1) and np.isfinite(signal).all()


def test_a_lost_frame_is_a_gap_in_its_place():
    sound, block = voice()[: 3 * RATE - 5, None], Block(100, 3 * RATE + 100, RATE, 256)
    first, _, last = as_frames(sound, 105, RATE, 64, wasn.EVERYONE)
    signal = from_frames([last, first, replace(first, first=0)], block)[5:]
    assert not signal[RATE : 2 * RATE].any() and error_db(signal[2 * RATE :], sound[2 * RATE :]) < -20


def enhance(separator, changes=None, **options):
    return simulate("noisy", SHORT | (changes or {}), separator=separator, **options).report


def gain_db(report):
    return report["scores"]["sdr_improvement_db"]


@pytest.fixture(scope="module")
def alone_db():
    return gain_db(enhance("gevd-mwf:nodes=1", align="none"))


@pytest.mark.slow
def test_it_sends_each_stretch_once_and_undoes_offset_and_skew(alone_db):
    report = enhance("danse:kbps=32,block_s=5", {"clocks.skew_ppm": [0, 400, -400]})
    for node in report["nodes"][1:]:
        assert node["bits_per_s"]["audio"]["payload"] == 0
        assert 28_000 < node["bits_per_s"]["separation"]["payload"] < 33_000
    assert [talker["node"] for talker in report["talkers"]] == ["a"]
    assert gain_db(report) > alone_db + 2


@pytest.mark.slow
def test_it_is_near_the_centralized_filter_and_the_same_on_both_drivers(alone_db):
    report = enhance("danse")
    assert alone_db + 3 < gain_db(enhance("gevd-mwf")) < gain_db(report) + 1.5
    assert gain_db(enhance("danse", driver="processes")) == pytest.approx(gain_db(report), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "heard_at"),
    [
        ({"faults": ["kill:node=c,at=5"]}, "a"),
        ({"faults": ["kill:node=a,at=8"]}, "b"),
        ({"faults": ["loss:node=b,rate=0.2"]}, "a"),
        ({"radio": "ieee802154"}, "a"),
    ],
    ids=["a node dies", "the reference dies", "datagrams are lost", "a narrow radio"],
)
def test_the_others_still_help(options, heard_at, alone_db):
    report = enhance("danse", **options)
    assert [talker["node"] for talker in report["talkers"]] == [heard_at]
    assert gain_db(report) > alone_db + 1


@pytest.mark.slow
def test_the_center_stands_in_when_no_node_is_left():
    assert gain_db(enhance("danse", {"nodes.count": 1}, faults=["kill:node=a,at=9"])) > 2


@pytest.mark.slow
def test_files_of_unlike_rates_with_one_microphone_each(tmp_path):
    (talker, microphones), paths = two_sources(14), [tmp_path / f"{name}.wav" for name in "abc"]
    for number, (path, rate) in enumerate(zip(paths, (16000, 22050, 8000), strict=True)):
        sound = heard(microphones[:, number], 0.4 * number, skew_ppm=70 * number, noise=0)
        soundfile.write(path, soxr.resample(sound, RATE, rate), rate, "FLOAT")
    report = wasn.separate(paths, separator="danse", driver="memory", out=tmp_path / "out").report
    (found,) = report["talkers"]
    sound = soxr.resample(*soundfile.read(tmp_path / "out" / found["file"]), RATE)
    assert error_db(sound[RATE : 13 * RATE], talker[RATE : 13 * RATE]) < -10
