"""`wasn score`, on references as users have them."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from support import RATE, command, heard, simulate, voice

import wasn
from wasn.dsp.framing import excerpt
from wasn.dsp.time_map import TimeMap
from wasn.scenarios.scoring import whisper
from wasn.scenarios.scoring.annotations import as_turns, read_rttm, rttm
from wasn.scenarios.scoring.words import passages
from wasn.scoring.placing import find_lag
from wasn.storage.tape import Tape

SCENE = {"talkers.count": 2, "talkers.activity": "turns", "talkers.turn_s": 2, "clocks.start_s": [0, -0.7, 0.4]}
MEASURE = """
import wasn

class Error(wasn.Measure):
    name, better = "rms_error", "lower"

    def score(self, reference, estimate, rate):
        return 1000 * (estimate - reference).std()
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    (path := tmp_path_factory.mktemp("plugin") / "error.py").write_text(MEASURE)
    return path


@pytest.fixture(scope="module")
def run(plugin):
    result = simulate(changes=SCENE, seed=1, export=True, plugins=[plugin])
    assert result.timeline_start_s < -0.6 and {talker["node"] for talker in result.report["talkers"]} != {"a"}
    return result


@pytest.fixture(scope="module")
def truth(run):
    return run.folder / "recordings" / "truth"


@pytest.fixture(scope="module")
def at_reference(truth):
    """A run that knows nothing of the simulation."""
    return wasn.separate(truth.parent, talkers=2, render_at="reference", driver="memory")


@pytest.fixture
def own(truth, tmp_path):
    """The plainest folder that a user may have."""
    for number, name in enumerate(["ann", "bob"], 1):
        shutil.copy(truth / f"talker_{number}.wav", tmp_path / f"{name}.wav")
    shutil.copy(truth / "truth.rttm", tmp_path)
    return tmp_path


@pytest.mark.slow
def test_an_export_gives_the_run_s_own_scores(run, truth, plugin):
    done = command("score", run.folder, "--truth", truth, "--plugin", plugin, "--json")
    scores = json.loads(done.stdout)
    assert run.scores["sdr_improvement_db"] > 10 and 0 < run.scores["der_percent"] < 30 and not scores["notes"]
    for key in ("before", "after", "worst_sdr_improvement_db", "der_percent", "missed_percent", "surplus_files"):
        assert scores[key] == pytest.approx(run.scores[key], abs=0.1)
    for key in ("timing_error_ms", "drift_error_samples", "skew_error_ppm", "timing_error_before_ms"):
        assert scores[key] == pytest.approx(run.scores[key], rel=0.01)
    assert [each["file"] for each in scores["talkers"]] == [each["file"] for each in run.scores["talkers"]]


@pytest.mark.slow
def test_references_of_another_rate_format_start_and_length(at_reference, truth, own):
    wanted = wasn.score(at_reference, truth)
    plain = wasn.score(at_reference, own)
    assert not plain["notes"] and [each["name"] for each in plain["talkers"]] == ["ann", "bob"]
    assert plain["after"] == pytest.approx(wanted["after"], abs=0.01) and plain["after"]["si_sdr_db"] > 10
    high = {name: soxr.resample(soundfile.read(own / f"{name}.wav")[0], RATE, 44100) for name in ("ann", "bob")}
    for name, samples in high.items():
        soundfile.write(own / f"{name}.wav", samples, 44100, "FLOAT")
    on_time = wasn.score(at_reference, own)  # SI-SDR misses the top of the band, which resampling takes
    for name, samples in high.items():
        (own / f"{name}.wav").unlink()
        soundfile.write(own / f"{name}.FLAC", np.pad(samples, (100_001, 90_000))[:, None] * [0, 0.5], 44100, "PCM_24")
    turns = as_turns(read_rttm(own / "truth.rttm")["a"])
    (own / "truth.rttm").write_text(rttm("x", {name: np.add(each, 100_001 / 44100) for name, each in turns.items()}))
    late = wasn.score(at_reference, own)
    assert sum("at an offset of -2.2676 s" in note for note in late["notes"]) == 2
    for key, tolerance in (("sdr_db", 0.1), ("stoi", 0.001), ("si_sdr_db", 1)):
        assert late["after"][key] == pytest.approx(on_time["after"][key], abs=tolerance)
    for key in ("der_percent", "sdr_improvement_db"):
        assert late[key] == pytest.approx(wanted[key], abs=0.3)
    assert wasn.score(at_reference, own, offset=0)["after"]["sdr_db"] < 0


@pytest.mark.slow
def test_turns_alone_and_their_clock(at_reference, tmp_path):
    shutil.copy(at_reference.folder / "talkers.rttm", tmp_path)
    scores = wasn.score(at_reference, tmp_path, clock="output")
    assert scores["der_percent"] == pytest.approx(0, abs=1e-6) and "after" not in scores
    assert wasn.score(at_reference, tmp_path)["der_percent"] > 20
    assert wasn.score(at_reference, tmp_path, offset=at_reference.timeline_start_s)["der_percent"] < 0.01
    assert wasn.score(at_reference, tmp_path, clock="b")["der_percent"] < 1  # which started first
    (tmp_path / "talkers.rttm").write_text(rttm("a", {"ann": [(1, 1.1)]}))
    (tmp_path / "part.uem").write_text("a 1 1 1.1")
    assert wasn.score(at_reference, tmp_path)["der_percent"] <= 100
    with pytest.raises(wasn.BadInput, match="unknown clock"):
        wasn.score(at_reference, tmp_path, clock="z")


@pytest.mark.slow
def test_a_missing_or_surplus_file_improves_no_score(at_reference, own, plugin):
    def scores(talkers, lines):
        result = wasn.Result(shutil.copytree(at_reference.folder, own / "changed", dirs_exist_ok=True))
        result.report["talkers"] = talkers
        (result.folder / "talkers.rttm").write_text("".join(lines))
        found = wasn.score(result, own, plugins=[plugin])
        higher = [found[key] for key in ("sdr_improvement_db", "worst_sdr_improvement_db")]
        return np.array([*higher, found["after"]["si_sdr_db"], -found["der_percent"], -found["after"]["rms_error"]])

    talkers, lines = at_reference.report["talkers"], (at_reference.folder / "talkers.rttm").read_text().splitlines(True)
    first, whole = [line for line in lines if "talker_1" in line], scores(talkers, lines)
    assert (scores(talkers[:1], first) < whole).all()
    assert (scores(talkers + talkers[:1], lines + [line.replace("talker_1", "x") for line in first]) < whole).all()


@pytest.mark.slow
def test_without_the_extra_only_the_words_are_refused(at_reference, own, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(whisper, "EXTRA", ("not_installed",))
    for folder in (own, alone := tmp_path_factory.mktemp("texts")):
        (folder / "ann.txt").write_text("hello")
    scores = wasn.score(at_reference, own)
    assert "cpwer_percent" not in scores and "pip install '.[words]'" in scores["notes"][0]
    for call in (lambda: wasn.score(at_reference, alone), lambda: wasn.run(recognizer="whisper")):
        with pytest.raises(wasn.BadInput, match="needs the words extra"):
            call()


@pytest.mark.slow
def test_a_plugged_in_measure_shows_everywhere(run, truth, plugin):
    sides = run.scores["after"], run.scores["reference_alone"]["after"], run.scores["before"]
    assert sides[0]["rms_error"] < sides[2]["rms_error"] > sides[1]["rms_error"]
    page, shown = (
        (run.folder / "report.html").read_text(),
        command("score", run.folder, "--truth", truth, "--plugin", plugin),
    )
    assert all(
        word in text for text in (page, shown.stdout) for word in ("rms_error", "DER", "SI-SDR", "STOI predicts")
    )
    sweep = {
        "scenario": "wall-array",
        "stoi": False,
        "set": {"talkers.count": 2, "room.reflection": 0, "duration_s": 3},
    }
    result = wasn.sweep(sweep | {"plot": {"y": ["rms_error"]}}, plugins=[plugin], workers=1)
    assert {"rms_error", "rms_error_alone", "der_percent"} <= {*result.table()[0]}
    assert result.rows[0]["rms_error_before"] > 0 and (result.folder / "rms_error.png").exists()
    assert result.rows[0]["worst_sdr_improvement_db"] <= result.rows[0]["sdr_improvement_db"]
    assert "rms_error" not in wasn.score(run, truth)["after"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1000 *", "float('nan') *", "finite number"),
        ("1000", "1 / 0", "ZeroDivision"),
        ("rms_error", "stoi", "new name"),
    ],
)
def test_a_bad_measure_is_named(at_reference, own, old, new, cause):
    (own / "bad.py").write_text(MEASURE.replace(old, new))
    with pytest.raises(wasn.WasnError, match=cause):
        wasn.score(at_reference, own, plugins=[own / "bad.py"])


@pytest.mark.parametrize(("start_s", "skew_ppm"), [(0.2, 0), (3.25, 150)])
def test_a_reference_is_found_among_other_talkers(start_s, skew_ppm):
    john, cori, other = (voice(name)[: 12 * RATE] for name in ("john", "cori", "ljspeech"))
    recording, clock = Tape.of([0.3 * john + cori]), TimeMap.linear(0, 0, 1)
    lag = find_lag(Tape.of([-heard(john, start_s, skew_ppm=skew_ppm)]), recording, clock, RATE)
    assert lag.offset_s == pytest.approx(start_s, abs=1 / RATE) and -1e6 * lag.drift == pytest.approx(skew_ppm, abs=8)
    assert find_lag(Tape.of([other]), recording, clock, RATE) is None


def test_a_recognizer_gets_all_of_the_turns_and_no_long_silence():
    rate, signal = 100, np.arange(1.0, 20_000)
    parts = list(passages(lambda *span: excerpt(signal, *span), [(1, 19), (40, 60), (100, 170)], rate))
    joined = np.concatenate(parts)
    assert np.array_equal(joined[joined > 0], np.r_[signal[80:1920], signal[3980:6020], signal[9980:17020]])
    assert max(map(len, parts)) <= 30 * rate and (joined == 0).sum() == 40 and parts[0][-1] == 0 == parts[1][0]


def test_turns_in_milliseconds_are_pointed_out(run, tmp_path):
    (tmp_path / "truth.rttm").write_text(rttm("a", {"ann": [(0, 2000)], "bob": [(2000, 4000)]}))
    assert any("in seconds" in note for note in wasn.score(run, tmp_path)["notes"])
