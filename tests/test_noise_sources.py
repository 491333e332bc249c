"""Point noise sources: their levels, their places, and that they count as noise."""

import numpy as np
import pytest
import soundfile
from support import RATE, error_db, music, simulate
from test_scenarios import scene

from wasn.dsp.time_map import TimeMap
from wasn.experiments.grid import load_grid
from wasn.experiments.provenance import origins
from wasn.protocol.errors import BadInput
from wasn.scenarios.geometry import Geometry
from wasn.scenarios.loading import load_scenario
from wasn.scenarios.noise_sources import playing
from wasn.scenarios.scoring import score_separation

DRY = {"duration_s": 3, "room.rt60_s": 0, "clocks.start_s": 0, "noise.snr_db": 120}


@pytest.fixture
def tune(tmp_path):
    soundfile.write(path := tmp_path / "tune.wav", np.c_[music(2, 0), music(2, 1)], 22050)
    return path


def test_each_source_has_its_snr_and_the_sound_is_their_sum(tune):
    sources = [{"kind": "fan", "snr_db": -20}, {"kind": "television", "snr_db": 5}, {"file": str(tune)}]
    noisy = scene("noisy", **DRY | {"noise.sources": sources})
    span = 0, noisy.samples, noisy.first_microphones
    talker, noises = noisy.images(*span)[0], noisy.noise_images(*span)
    assert 10 * np.log10(talker.var() / noises.var(axis=(1, 2))) == pytest.approx([-20, 5, 10], abs=0.05)
    sound = np.concatenate(list(noisy.sound()))
    assert error_db(sound[:, noisy.first_microphones], talker + noises.sum(axis=0)) < -80
    assert np.abs(sound).max() < 0.5


def test_sources_leave_the_talkers_and_the_other_noise_as_they_were():
    changes = DRY | {"noise.snr_db": 10}
    noisy, plain = scene("noisy", **changes), scene("noisy", **changes | {"noise.sources": []})
    left = np.concatenate(list(noisy.sound())) - noisy.noise_images(0, noisy.samples, np.arange(8)).sum(axis=0)
    wanted = np.concatenate(list(plain.sound()))
    assert error_db(left / left.std(), wanted / wanted.std()) < -80


@pytest.mark.parametrize("number", [0, 1], ids=["fan", "television"])
def test_a_generated_source_reads_the_same_in_parts_and_never_repeats(number):
    read = playing(load_scenario("noisy"), number, {}, 0)
    whole = read(-100, 6 * RATE)
    assert np.allclose(np.r_[read(-100, 20001), read(20001, 6 * RATE)], whole, atol=1e-5)
    spectrum = np.fft.rfft(whole, 2 * len(whole))
    whitened = np.fft.irfft(np.abs(spectrum) ** 0.5)
    assert whitened[RATE // 2 : len(whole)].max() < 0.1 * whitened[0]


def test_the_mixture_that_is_scored_holds_them():
    noisy = scene("noisy", **DRY | {"noise.sources.0.snr_db": -5})
    talker, noises = noisy.images(0, 3 * RATE, [0]), noisy.noise_images(0, 3 * RATE, [0]).sum(axis=0)
    (scores,) = score_separation(noisy, [], {0: TimeMap.linear(0, 0, 3)}, 3, stoi=False)
    assert scores["before"]["sdr_db"] == pytest.approx(10 * np.log10(talker.var() / noises.var()), abs=0.7)


def test_drawn_places_are_clear_of_all_else():
    for seed in range(20):
        room = Geometry.draw(load_scenario("noisy", {"seed": seed}))
        others_m = np.r_[room.microphones_m, room.talkers_m, room.noises_m[:1]]
        assert np.linalg.norm(room.noises_m[1] - others_m, axis=1).min() >= 1


def test_a_crowded_scene_has_them_too():
    crowded = scene("noisy", **DRY | {"duration_s": 0.5, "nodes.count": 257, "nodes.microphones": 1})
    span = 0, crowded.samples, np.arange(256, 257)
    noise = next(crowded.sound(crowded.batches[-1])) - crowded.images(*span)[0]
    assert error_db(noise, crowded.noise_images(*span).sum(axis=0)) < -60


def test_a_file_is_found_beside_the_scenario_and_exported(tune, tmp_path):
    (path := tmp_path / "mine.toml").write_text('[[noise.sources]]\nfile = "tune.wav"\n')
    simulate(path, DRY, separator="none", align="none", export=True, out=tmp_path / "out")
    folder = tmp_path / "out/recordings"
    alone = sum(soundfile.read(folder / f"truth/{name}.wav")[0] for name in ("talker_1", "talker_2", "talker_3"))
    noise = soundfile.read(folder / "a.wav")[0][:, 0] - alone
    assert error_db(noise, soundfile.read(folder / "truth/noise_1.wav")[0]) < -30


def test_a_sweep_shares_a_room_only_among_like_sources_and_notices_a_changed_file(tune):
    sources = [[{"file": str(tune)}], [{"file": str(tune), "snr_db": 0}], [{"kind": "fan"}], []]
    sources += [[{"kind": "fan", "position_m": [1, 1, 1]}]]
    cases = [{"label": str(number), "noise": {"sources": each}} for number, each in enumerate(sources)]
    grid = load_grid({"scenario": "noisy", "seeds": 1, "cases": cases}, {}, [])
    rooms = [cell.room for cell in grid.cells]
    assert [*map(rooms.index, rooms)] == [0, 0, 2, 3, 4]
    before = origins(grid, {})
    soundfile.write(tune, music(1, 2), RATE)
    assert [then != now for then, now in zip(before, origins(grid, {}), strict=True)] == [True] * 2 + [False] * 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"noise.sources": [{}]}, "either a kind"),
        ({"noise.sources.0.file": "late.wav"}, "either a kind"),
        ({"noise.sources.1.kind": "radio"}, "'fan' or 'television'"),
        ({"noise.sources.1.position_m": [30, 1, 1]}, "noise source 2 at .* is outside the room"),
        ({"noise.sources": [{"file": "none.wav"}]}, "none.wav"),
        ({"noise.sources": [{"file": "silent.wav"}]}, "too short or silent"),
        ({"noise.sources": [{"file": "late.wav"}]}, "silent for as long as the scene lasts"),
        ({"room.impulse_responses": ["late.wav"]}, "need a simulated room"),
    ],
)
def test_bad_sources_name_the_cause(changes, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("silent.wav", np.zeros(RATE), RATE)
    soundfile.write("late.wav", np.r_[np.zeros(5 * RATE), music(1, 0)], RATE)
    with pytest.raises(BadInput, match=cause):
        next(scene("noisy", **DRY | changes).sound())
