import csv
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import RATE, WASN, command, heard, simulate, voice

import wasn

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_run_writes_what_it_promises_and_its_command_repeats_it(tmp_path):
    done = command("run", "hall", "--seed", 4, "--set", "talkers.count=2", "--fault", "loss:rate=0.2", cwd=tmp_path)
    (out,) = (tmp_path / "results").iterdir()
    report = json.loads((out / "report.json").read_text())
    assert done.returncode == 0 and report["verdict"] in done.stdout and "STOI" in done.stdout
    assert (report["schema"], report["status"], report["seed"]) == (1, "ok", 4)
    assert report["scores"]["after"]["sdr_db"] > report["scores"]["before"]["sdr_db"] + 3
    assert all((out / talker["file"]).exists() for talker in report["talkers"])
    with (out / "ledger.csv").open() as file:
        logged = sum(float(row["audio_wire_bits"]) for row in csv.DictReader(file) if row["node"] == "b")
    assert logged == 8 * report["nodes"][1]["bytes"]["audio"]["wire"]
    assert command(*shlex.split(report["command"])[1:], "--out", tmp_path / "again").returncode == 0
    assert wasn.Result(tmp_path / "again").scores == report["scores"]


def test_an_unlocked_node_gives_status_3(tmp_path, files):
    done = command("sync", files[0], ROOT / "scenarios/speech/john.flac", "--max-offset", 0.01, "--out", tmp_path)
    assert done.returncode == 3 and "john is unlocked" in done.stdout
    assert [path.name for path in (tmp_path / "synced").iterdir()] == ["a.wav"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("align a.wav missing.wav", "missing.wav: no such file"),
        ("align a.wav notes.wav", "notes.wav: cannot be read as audio"),
        ("align a.wav empty.wav", "empty.wav"),
        ("align a.wav /dev/null", "not a regular file"),
        ("align a.wav hollow", "holds no recordings"),
        ("sync a.wav a.wav --align wavform", "did you mean 'waveform'"),
        ("sync a.wav a.wav --align oracle", "only on a scenario"),
        ("sync a.wav a.wav --fault kill:node=z", "unknown node"),
        ("sync a.wav a.wav --out .", "not an empty folder"),
        ("align a.wav a.wav --patience inf", "at most"),
        ("align a.wav a.wav --fault dead:microphone=5", "no microphone 5"),
        ("separate a.wav --talkers 0", "between 1 and 8"),
        ("separate a.wav b.wav --separator geometry --talkers 2", "one pair of microphones"),
        ("sync a.wav b.wav --bit-depth 8", "16, 24, or 32"),
        ("sync a.wav b.wav --timeline first", "unknown timeline"),
        ("run halll", "did you mean 'hall'"),
        ("run typo.toml", "did you mean 'talkers.count'"),
        ("run notes.wav", "not valid TOML"),
        ("run --set talkers.count=1 --set talkers.positions_m=[[9,9,1]]", "outside the room"),
        ("run hall --speech nowhere", "no such folder"),
        ("compare hall --align nope", "unknown alignment method"),
        ("sweep typo.toml", "unknown key"),
        ("replay .", "not a run's results folder"),
        ("node a.wav --key notes.wav", "not a key file"),
        ("keys a A", "must differ"),
        ("init typo.toml", "exists already"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, files, words, cause):
    shutil.copy(files[0], tmp_path)
    (tmp_path / "notes.wav").write_text("Not audio at all.")
    (tmp_path / "empty.wav").touch()
    (tmp_path / "hollow").mkdir()
    shutil.copy(files[1], tmp_path)
    (tmp_path / "typo.toml").write_text("[talkers]\ncuont = 2")
    before = {path for path in tmp_path.rglob("*") if path.is_file()}
    done = command(*words.split(), cwd=tmp_path)
    assert (done.returncode, len(done.stderr.strip().splitlines())) == (2, 1) and cause in done.stderr
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    "assignments",
    [
        "nodes.count=5000",
        "nodes.microphones=99",
        "duration_s=1e7",
        "rate=1000000",
        "room.size_m=[900,900,9]",
        "room.reflection=0.999",
        "nodes.count=700 nodes.microphones=3",
        "nodes.count=100 duration_s=7000 rate=48000",
        "nodes.count=100 room.rt60_s=0.7 talkers.walking=3",
    ],
)
def test_past_a_limit_it_refuses_even_under_a_memory_cap(tmp_path, assignments):
    words = [word for assignment in assignments.split() for word in ("--set", assignment)]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "sh", *WASN, "run", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, len(done.stderr.strip().splitlines())) == (2, 1), done.stderr


def test_list_shows_methods_with_their_settings():
    listing = command("list").stdout
    assert all(
        word in listing
        for word in ("conversation", "sparse-phase", "bps=1000", "distributed-em", "kbps=24", "skew-step")
    )


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("wasn.cli", {"numpy", "rich"}), ("wasn.node.process", {"scipy", "pydantic", "pyroomacoustics"})],
)
def test_help_and_nodes_import_nothing_heavy(module, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert module in loaded and not unwanted & {*loaded.split()}


def test_names_stay_text_in_the_page_the_csv_and_the_command(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "../../x; rm -rf $HOME"]
    result = simulate("hall", {"nodes.names": names}, faults=["loss:rate=0.1"], out=tmp_path / "a/b/out")
    page = (result.folder / "report.html").read_text()
    assert (
        "<script" not in page
        and "&lt;script&gt;" in page
        and "http" not in page.replace("http-equiv", "").split("base64")[0]
    )
    assert page.count("<audio") == page.count("<img") == 5 and page.index(result.report["verdict"]) < page.index(
        "<table"
    )
    assert "\n'=1+1," in (result.folder / "ledger.csv").read_text()
    assert f"nodes.names={json.dumps(names)}" in shlex.split(result.report["command"])
    assert {path.parent for path in tmp_path.rglob("*.wav")} == {
        result.folder / name for name in ("synced", "talkers", "")
    }


@pytest.mark.slow
def test_replay_runs_other_methods_without_nodes():
    first = simulate("hall")
    again = wasn.replay(first, align="stle", separator="duet")
    assert again.scores == simulate("hall", align="stle", separator="duet").scores
    assert again.nodes[1].bits_per_s["audio"] == first.nodes[1].bits_per_s["audio"]
    features_only = simulate("hall", align="stle", separator="none")
    assert wasn.replay(features_only).nodes[1].offset_s == features_only.nodes[1].offset_s
    by_default = simulate(separator="none")
    assert wasn.replay(by_default).scores == by_default.scores
    with pytest.raises(wasn.BadInput, match="neither the nodes' audio nor the features"):
        wasn.replay(features_only, align="gcc-phat")


def test_a_plug_in_aligner_gets_the_ledger_and_the_faults():
    plugins = [ROOT / "examples/zero_crossings.py"]
    result = simulate(
        align="zero-crossings:per_s=100",
        separator="none",
        plugins=plugins,
        faults=["loss:rate=0.3"],
        driver="processes",
    )
    assert result.scores["timing_error_ms"] < 15
    assert result.nodes[1].bits_per_s["alignment"]["payload"] == 800 and result.nodes[1].frames["resent"] > 0


def test_a_plug_in_separator_comes_from_an_entry_point(tmp_path, files, monkeypatch):
    (tmp_path / "first_channels.py").write_text(
        "import wasn\nclass First(wasn.Separator):\n    name = 'first'\n"
        "    def separate(self, mixture, rate, talkers): return mixture[:, :talkers]\n"
    )
    (info := tmp_path / "first-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: first\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wasn.plugins]\nfirst = first_channels\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert (
        command("separate", files[0], "--separator", "first", "--talkers", 2, "--out", tmp_path / "out").returncode == 0
    )
    result = wasn.Result(tmp_path / "out")
    assert np.array_equal(np.transpose(result.talkers), result.synced["a"])


def test_a_result_without_out_cleans_up_after_itself():
    result = wasn.align([heard(voice(), 0, 4)] * 2, rate=RATE)
    folder = result.folder
    assert folder.exists()
    del result
    assert not folder.exists()


def test_numpy_numbers_serve_as_settings():
    result = simulate(
        "hall", {"noise.snr_db": np.int64(9)}, seed=np.int64(1), max_offset=np.float32(0.5), separator="none"
    )
    assert "--seed 1" in result.report["command"] and "noise.snr_db=9" in result.report["command"]


def test_a_mistyped_option_gets_a_suggestion():
    with pytest.raises(wasn.BadInput, match="did you mean 'talkers'"):
        wasn.run(talker=2)
