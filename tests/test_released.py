"""What users stored with wasn 0.1.0 opens whole. tests/released/README.md says how each file was made."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import soundfile
import soxr
from hosts import free_port
from support import RATE, error_db, heard, start, voice

import wasn
from wasn.scenarios.loading import load_scenario

pytestmark = pytest.mark.dependencies
RELEASED = Path(__file__).with_name("released")
STORED_RATE = 4000
SPANS_S = {"a": (0, 4), "b": (0.5, 4.5)}


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


def worst_error_db(result):
    """Of any half second of either node's audio, so that no frame can be missing."""
    sound, half = soxr.resample(voice(), RATE, STORED_RATE, "VHQ"), STORED_RATE // 2
    assert (result.rate, result.timeline_start_s) == (STORED_RATE, 0)
    return max(
        error_db(result.synced[name][first : first + half, 0], sound[first : first + half])
        for name, (start_s, stop_s) in SPANS_S.items()
        for first in range(round(start_s * STORED_RATE), round(stop_s * STORED_RATE) - 1, half)
    )


@pytest.mark.parametrize(("codec", "most_db"), [("pcm16", -30), ("flac", -30), ("opus", -6)])
def test_a_spool_of_audio_replays_to_its_sound(released, codec, most_db):
    result = wasn.replay(released / codec)
    assert result.status == "ok" and result.node("b").offset_s == pytest.approx(0.5, abs=1e-4)
    assert worst_error_db(result) < most_db
    assert result.node("b").bits_per_s["audio"] == wasn.Result(released / codec).node("b").bits_per_s["audio"]
    assert (released / codec / "frames.spool").read_bytes() == (RELEASED / codec / "frames.spool").read_bytes()


@pytest.mark.parametrize("method", ["sparse-phase", "stle"])
def test_a_spool_of_features_replays_to_its_offset(released, method):
    node = wasn.replay(released / method).node("b")
    assert node.offset_s == pytest.approx(0.5, abs=1e-3)
    assert node.bits_per_s["alignment"] == wasn.Result(released / method).node("b").bits_per_s["alignment"]


def test_a_simulated_run_replays_and_is_scored_in_the_same_room(released):
    then, now = wasn.Result(released / "run"), wasn.replay(released / "run")
    assert [node.offset_s for node in now.nodes] == pytest.approx([node.offset_s for node in then.nodes], abs=1e-3)
    assert now.scores["timing_error_before_ms"] == pytest.approx(then.scores["timing_error_before_ms"])
    assert len(now.talkers) == 2 and now.scores["sdr_improvement_db"] > then.scores["sdr_improvement_db"] - 1.5


def test_reports_open():
    result = wasn.Result(RELEASED / "flac")
    assert [(node.name, node.state) for node in result.nodes] == [("a", "reference"), ("b", "locked")]
    assert result.node("b").time_map is not None and result.node("b").offset_s == pytest.approx(0.5, abs=1e-4)
    assert worst_error_db(result) < -30
    assert wasn.Result(RELEASED / "stle").status == "degraded"
    assert wasn.Result(RELEASED / "run").scores["sdr_improvement_db"] == pytest.approx(6.8, abs=0.05)


def test_a_scenario_opens_and_runs():
    scenario = load_scenario(RELEASED / "scenario.toml")
    assert (scenario.rate, scenario.duration_s, scenario.talkers.count) == (16000, 20, 3)
    changes = {"duration_s": 4, "room.rt60_s": 0.2}
    result = wasn.run(RELEASED / "scenario.toml", set=changes, separator="none", align="waveform", driver="memory")
    assert [node.state for node in result.nodes] == ["reference", "locked", "locked"]
    assert result.scores["timing_error_before_ms"] == pytest.approx(839.172, abs=0.01)  # as 0.1.0 gave


def test_keys_connect(released):
    address, keys = f"127.0.0.1:{free_port()}", released / "keys"
    out = released / "out"
    roles = [start("fusion-center", "align", "--key", keys / "fusion-center.key", "--bind", address, "--out", out)]
    try:
        for name, (start_s, _) in SPANS_S.items():
            soundfile.write(file := released / f"{name}.wav", heard(voice(), start_s, 6), RATE)
            roles.append(start("node", file, "--key", keys / f"{name}.key", "--connect", address))
        assert [role.wait(120) for role in roles] == [0, 0, 0]
    finally:
        for role in roles:
            role.kill()
            role.communicate()
    assert wasn.Result(out).node("b").offset_s == pytest.approx(0.5, abs=1e-3)


@pytest.mark.slow
def test_a_sweep_resumes_in_its_folder_and_no_row_is_lost(released):
    def journalled(folder):
        return [json.loads(line)["row"] for file in folder.rglob("*.jsonl") for line in file.read_text().splitlines()]

    with (RELEASED / "sweep/results.csv").open() as file:
        then = list(csv.DictReader(file))
    now = wasn.sweep(released / "sweep.toml", out=released / "sweep", workers=1).rows
    assert len(now) == len(then) == 8
    for new, old in zip(now, then, strict=True):
        assert all(str(new[key]) == old[key] for key in ("label", "faults.0.rate", "seed"))
        assert new["timing_error_before_ms"] == pytest.approx(float(old["timing_error_before_ms"]))
    kept = journalled(released / "sweep")
    assert all(row in kept for row in journalled(RELEASED / "sweep"))
