import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, WASN, alive, command, eventually, simulate, start, voice

import wasn
from wasn.cli.comparison import show_comparison
from wasn.experiments.cells import measure
from wasn.experiments.choosing import Bound, best_trade_offs, choose
from wasn.experiments.comparing import what_matters
from wasn.experiments.grid import load_grid
from wasn.experiments.measures import HIGHER, MEASURES, TIMINGS
from wasn.experiments.provenance import origins, software
from wasn.experiments.summary import Group, estimate, summarize, with_interval
from wasn.protocol.aligners import ALIGNERS
from wasn.scenarios.loading import load_scenario
from wasn.staging import job_for

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
HALL = """
scenario = "hall"
seeds = {seeds}
stoi = false
set.methods.separator = "gcc-mask"

[grid]
methods.align = ["stle"]
"methods.align.bits" = [2, 4]
faults = [[], ["loss:rate=0.2"]]
"""
TINY = {"scenario": "hall", "set": {"methods.align": "stle", "methods.separator": "none", "room.reflection": 0}}


def untimed(rows):
    return [{key: value for key, value in row.items() if key not in TIMINGS} for row in rows]


@pytest.mark.slow
def test_a_sweep_gives_tidy_tables_and_records_failed_cells(tmp_path):
    (file := tmp_path / "grid.toml").write_bytes(
        b"\xef\xbb\xbf" + HALL.format(seeds=2).replace("[2, 4]", "[2, 99]").replace("\n", "\r\n").encode()
    )
    done = command("sweep", file, cwd=tmp_path)
    with (tmp_path / "results/grid/results.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert done.returncode == 3 and "4 of 8 cells failed" in done.stdout
    assert [row["status"] == "failed" for row in rows] == [False] * 4 + [True] * 4 and "between 1 and 16" in rows[-1][
        "error"
    ]
    assert [row["seed"] for row in rows[:4]] == ["0", "1"] * 2 and float(rows[0]["alignment_bps"]) == 72
    assert (tmp_path / "results/grid/timing_error_ms.png").read_bytes().startswith(b"\x89PNG")


def check_resume(tmp_path, seeds):
    (file := tmp_path / "grid.toml").write_text(HALL.format(seeds=seeds))
    journal = tmp_path / "out/cells.jsonl"
    with start("sweep", file, "--out", journal.parent, "--workers", 2) as first:
        eventually(lambda: journal.exists() and journal.read_text().count("\n") >= 2 * seeds, 200)
        workers = psutil.Process(first.pid).children()
        first.kill()
    eventually(lambda: not any(map(alive, workers)))
    kept = journal.read_text()
    journal.write_text(kept + '{"torn')
    result = wasn.sweep(file, out=journal.parent)
    cells = [json.loads(line)["cell"] for line in journal.read_text().splitlines()]
    assert kept.count("\n") < len(cells) == len(set(cells)) == 4 * seeds and journal.read_text().startswith(kept)
    return file, result


@pytest.mark.slow
def test_a_killed_sweep_resumes_without_redoing_or_losing_a_cell(tmp_path):
    _, result = check_resume(tmp_path, 8)
    assert all(row["timing_error_ms"] < 30 for row in result.rows)


@contextmanager
def cluster(tmp_path, workers):
    """The address of a scheduler on this machine, and its workers' processes."""
    pytest.importorskip("distributed")
    contact, dask, processes = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"], []
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with ExitStack() as stack:
        for words in (["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * workers):
            words = [*words, "--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", contact]
            words += ["--dashboard-address", "127.0.0.1:0"]
            environment = os.environ | {"TMPDIR": str(elsewhere)}
            processes.append(stack.enter_context(subprocess.Popen([*dask, *words], cwd=elsewhere, env=environment)))
            stack.callback(processes[-1].kill)
        yield json.loads(eventually(lambda: contact.exists() and contact.read_text()))["address"], processes


@pytest.mark.slow
def test_dask_gives_the_same_200_rows(tmp_path):
    file, local = check_resume(tmp_path, 50)
    with cluster(tmp_path, 2) as (address, _):
        assert untimed(wasn.sweep(file, scheduler=address).rows) == untimed(local.rows)


@pytest.mark.slow
def test_a_scheduler_without_workers_gets_one_line(tmp_path):
    with cluster(tmp_path, 0) as (address, _):
        done = command("compare", "hall", "--scheduler", address, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.strip() == f"wasn: the Dask scheduler at {address} has had no workers for 10 s"


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "cause"), [(1, "has had no workers"), (0, "no longer answers")])
def test_a_cluster_that_vanishes_gets_one_line_and_its_cells_are_kept(tmp_path, victim, cause):
    (file := tmp_path / "grid.toml").write_text(HALL.format(seeds=100))
    journal = tmp_path / "out/cells.jsonl"
    with (
        cluster(tmp_path, 1) as (address, processes),
        start("sweep", file, "--out", journal.parent, "--scheduler", address, text=True) as sweep,
    ):
        eventually(lambda: journal.exists() and journal.read_text(), 200)
        processes[victim].kill()
        error = sweep.communicate(timeout=200)[1].strip()
    assert sweep.returncode == 1 and cause in error and len(error.splitlines()) == 1, error
    assert '"status": "ok"' in journal.read_text()


@pytest.mark.slow
def test_dask_workers_with_another_wasn_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("wasn.experiments.provenance._own_code", dict)
    with cluster(tmp_path, 1) as (address, _), pytest.raises(wasn.WasnError, match="do not all have this wasn"):
        wasn.sweep(TINY, scheduler=address)


STUCK = """
import time, wasn

class Stuck(wasn.Aligner):
    name = "stuck"
    needs = "audio"

    def estimate(self, pair):
        time.sleep(600)
"""


@pytest.mark.parametrize(
    ("stop", "out"),
    [
        (signal.SIGTERM, None),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(signal.SIGINT, None), (signal.SIGKILL, None), (signal.SIGINT, "o"), (signal.SIGTERM, "o")]
        ),
    ],
)
def test_an_interrupted_sweep_leaves_no_temporary_folder(tmp_path, stop, out):
    (temporary := tmp_path / "témp").mkdir()
    (tmp_path / "stuck.py").write_text(STUCK)
    call = "import wasn; wasn.compare('hall', align='stuck', plugins=['stuck.py'], workers=1, seeds=1)"
    words = ["compare", "hall", "--align", "stuck", "--plugin", "stuck.py", "--workers", "1", "--out", out]
    program, environment = [*WASN, *words] if out else [sys.executable, "-c", call], {"TMPDIR": str(temporary)}
    with subprocess.Popen(program, cwd=tmp_path, env=os.environ | environment) as sweep:
        try:
            eventually(lambda: any(temporary.rglob("frames.spool")), 200)
            children = psutil.Process(sweep.pid).children()
        finally:
            sweep.send_signal(stop)
    eventually(lambda: not any(map(alive, children)))
    assert sweep.returncode and not list(temporary.iterdir())


def test_a_sweep_that_raises_leaves_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def on_event(event):
        assert any(tmp_path.iterdir())
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        wasn.sweep(TINY, on_event=on_event)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_stale_cells_are_computed_again_and_the_old_tables_kept(tmp_path, caplog):
    (speech := tmp_path / "speech").mkdir()
    soundfile.write(speech / "a.wav", voice()[: 5 * RATE], RATE)
    out, options = tmp_path / "out", {"speech": speech, "workers": 1}
    first = wasn.sweep(TINY, out=out, **options)
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    assert wasn.sweep(TINY, out=out, **options).rows == first.rows and not caplog.text  # CPU times and all
    soundfile.write(speech / "a.wav", voice("cori")[: 5 * RATE], RATE)
    assert wasn.sweep(TINY, out=out, **options).rows[0]["timing_error_ms"] != first.rows[0]["timing_error_ms"]
    assert "1 of 1 stored cells are out of date, because the speech changed" in caplog.text
    assert {path.name: path.read_bytes() for path in (out / "earlier-1").iterdir()} == before


def test_a_folder_of_the_release_is_set_aside_whole(tmp_path, caplog):
    shutil.copytree(released := Path(__file__).with_name("released") / "sweep", out := tmp_path / "out")
    wasn.sweep(TINY, out=out, workers=1)
    assert "8 of 8 stored cells are out of date, because wasn changed" in caplog.text
    assert all((out / "earlier-1" / path.name).read_bytes() == path.read_bytes() for path in released.iterdir())


def test_each_input_of_a_cell_is_part_of_its_origin(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    files = {
        "given.py": "def later():\n    import helper_of_given\n",
        "helper_of_given.py": "import helper_of_helper\n",
        "helper_of_helper.py": "",
        "site-packages/theirs/__init__.py": "",
        "site-packages/theirs/methods.py": "",
        "site-packages/theirs-1.dist-info/METADATA": "Name: theirs\nVersion: 1\n",
        "site-packages/theirs-1.dist-info/top_level.txt": "theirs\n",
        "site-packages/theirs-1.dist-info/entry_points.txt": "[wasn.plugins]\ntheirs = theirs\n",
        "own/methods/__init__.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    soundfile.write(response := tmp_path / "response.wav", np.eye(3), RATE)
    for folder in (tmp_path, site):
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(wasn, "__path__", [*wasn.__path__, str(tmp_path / "own")])
    monkeypatch.setattr(metadata, "packages_distributions", lambda: {"theirs": ["theirs"]})  # the real one is slow
    seen = []

    def changed():
        definition = {"scenario": "hall", "set": {"room.impulse_responses": [str(response)] * 3}}
        grid = load_grid(definition, {}, [tmp_path / "given.py"])
        seen.extend(origins(grid, software(grid.plugins)))
        return [part for part in seen[-1] if seen[-2:][0][part] != seen[-1][part]]

    assert changed() == changed() == []
    for name, part in {
        "given.py": "a plug-in",
        "helper_of_helper.py": "a plug-in",
        "site-packages/theirs/methods.py": "a plug-in",
        "own/methods/__init__.py": "wasn",
        "response.wav": "an impulse response",
    }.items():
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"#")
        assert changed() == [part]
    real = metadata.version
    for library, parts in (("rich", []), ("pyroomacoustics", ["a library"])):
        monkeypatch.setattr(metadata, "version", lambda name, it=library: "0" if name == it else real(name))
        assert changed() == parts


@pytest.mark.slow
def test_compare_covers_every_method():
    result = wasn.compare("hall", seeds=2, set={"methods.separator": "none"})
    groups = {group.parameters["methods.align"]: group for group in result.summary}
    assert {*ALIGNERS.kinds} - {"zero-crossings"} <= {*groups} and not any(group.failed for group in groups.values())
    errors = {name: groups[name].measures["timing_error_ms"].value for name in ("oracle", "stle", "none")}
    assert errors["oracle"] < errors["stle"] < errors["none"] / 2


@pytest.mark.slow
def test_compare_shows_the_whole_wire_and_stars_what_finds_the_skew(capsys):
    scene, methods = {"duration_s": 8, "room.rt60_s": 0.2, "methods.separator": "none"}, ["stle", "scot", "waveform"]
    result = wasn.compare(
        "meeting", align=[*methods, "oracle"], set=scene, seeds=1, require=["skew_error_ppm<=2"], workers=1
    )
    assert [group.label for group in result.best] == [result.choice.method] == ["waveform"]
    nodes = wasn.run(set=scene, align="waveform", driver="memory").nodes[1:]
    total = np.mean([sum(channel["wire"] for channel in node.bits_per_s.values()) for node in nodes])
    assert result.rows[2]["wire_bps"] == pytest.approx(total, rel=1e-3) and total > 100_000
    assert result.rows[0]["skew_error_ppm"] == result.rows[0]["skew_error_before_ppm"] > 10
    show_comparison(result, "meeting")
    text = capsys.readouterr().out
    assert re.search(rf"waveform \* .* {result.rows[2]['wire_bps']:,.0f} ", text) and "Not sure: one seed" in text


@pytest.mark.parametrize(
    ("name", "changes", "wanted"),
    [
        ("meeting", {"methods.separator": "auto"}, "sdr_improvement_db"),
        ("meeting", {}, "skew_error_ppm"),
        ("meeting", {"clocks.skew_ppm": [50, 50, 50]}, "timing_error_ms"),
        ("hall", {}, "timing_error_ms"),
        ("hall", {"clocks.drift": "B"}, "skew_error_ppm"),
        ("hall", {"faults": ["drop:node=b,at=1,ms=20"]}, "drift_error_samples"),
        ("conversation", {}, "drift_error_samples"),
    ],
)
def test_the_job_and_the_clocks_decide_what_matters(name, changes, wanted):
    assert what_matters(load_scenario(name, {"methods.separator": "none"} | changes)) == wanted


def test_lost_nodes_do_not_lower_the_bits_and_fetched_audio_is_charged():
    def row(*faults):
        report = simulate("hall", align="stle", separator="none", faults=faults).report
        return measure(report, job_for(load_scenario("hall", TINY["set"]), {}), 3)

    clean, bridged = row(), row("kill:node=a,at=0")
    for failed in (row("kill:node=c,at=0"), row("kill:node=c,at=1.5"), row("partition:node=c,at=2")):
        assert failed["locked_share"] == 0.5 and failed["bps_to_align"] >= clean["bps_to_align"] == 72
        assert failed["wire_bps"] > 0.95 * clean["wire_bps"]
    assert bridged["bps_to_align"] == pytest.approx(bridged["alignment_bps"] + bridged["audio_bps"])
    assert bridged["audio_bps"] > 10_000


def test_a_node_that_fell_back_is_charged_for_audio_that_the_separator_needed_anyway():
    changes = {"methods.align": "sparse-phase", "methods.separator": "duet", "room.reflection": 0}
    report, job = simulate("hall", changes).report, job_for(load_scenario("hall", changes), {})
    for fell_back in (False, True):
        row = measure(report | {"nodes": [node | {"fell_back": fell_back} for node in report["nodes"]]}, job, 3)
        assert row["bps_to_align"] == pytest.approx(row["alignment_bps"] + fell_back * row["audio_bps"])
    assert row["audio_bps"] > 10_000 and "fell_back" in report["nodes"][1]


def test_a_cell_that_ends_with_no_talkers_gains_nothing():
    changes = {"faults": ["kill:node=b,at=0", "kill:node=c,at=0"]}
    row = measure(simulate("hall", changes).report, job_for(load_scenario("hall", changes), {}), 3)
    assert (row["sdr_improvement_db"], row["talkers_found"], row["talker_count_right"]) == (0, 0, 0)
    assert row["wire_bps"] is None and row["timing_error_ms"] == pytest.approx(100, rel=0.01)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=6), st.data())
def test_a_failed_cell_improves_no_mean_unless_it_hides_the_very_worst(values, data):
    cells = load_grid(TINY, {"seeds": len(values)}, []).cells
    rows = [{"status": "ok"} | dict.fromkeys(MEASURES, value) for value in values]
    gone = data.draw(st.sampled_from(range(len(rows))))
    rest = values[:gone] + values[gone + 1 :]
    (whole,), (failed,) = (
        summarize(cells, each, []) for each in (rows, [*rows[:gone], {"status": "failed"}, *rows[gone + 1 :]])
    )
    assert failed.failed == 1 and not best_trade_offs([failed], "wire_bps", "sdr_db")
    for name, kind in MEASURES.items():
        has_floor = name in ("locked_share", "timing_error_ms", "skew_error_ppm", "sdr_improvement_db")
        if has_floor or (min(rest) <= values[gone] if kind.better == HIGHER else max(rest) >= values[gone]):
            assert kind.better * (failed.measures[name].value - whole.measures[name].value) <= 1e-12


def test_intervals_cover_the_mean_and_errors_are_rms():
    found = [estimate(list(row), MEASURES["sdr_db"]) for row in np.random.default_rng(0).normal(3, 1, (600, 5))]
    assert np.mean([each.low < 3 < each.high for each in found]) == pytest.approx(0.95, abs=0.025)
    assert estimate([3, -4], MEASURES["skew_error_ppm"]).value == pytest.approx(np.sqrt(12.5))


@given(
    st.sampled_from(
        ["locked_share", "talker_count_right", "within_one_sample", "stoi", "stoi_before", "words_percent"]
    ),
    st.lists(st.floats(0, 1), min_size=2, max_size=5),
)
def test_the_interval_of_a_share_stays_a_share(name, values):
    whole = 100 if name == "words_percent" else 1
    found = estimate([whole * value for value in values], MEASURES[name])
    assert 0 <= found.low <= found.value <= found.high <= whole


@pytest.mark.parametrize(
    ("name", "values", "text"),
    [
        ("sdr_db", [9, 10, 11], "10 ±2.5"),
        ("skew_error_ppm", [1, 1, 2], "1.41 (0.482–4.15)"),
        ("locked_share", [1, 1, 1], "1 (0.439–1)"),
        ("stoi", [0.7, 0.9, 0.95], "0.85 (0.521–1)"),
        ("sdr_db", [9], "9"),
    ],
)
def test_intervals_are_printed_as_they_are(name, values, text):
    assert with_interval(estimate(values, MEASURES[name])) == text


def method(name, bps, errors, locked=1, failed=0, baseline=False):
    columns = {"wire_bps": [bps] * 2, "skew_error_ppm": errors, "skew_error_before_ppm": [60], "locked_share": [locked]}
    measures = {key: estimate(values, MEASURES[key]) for key, values in columns.items()}
    return Group({"method": name}, 2, failed, measures, baseline)


METHODS = [
    method("oracle", 2000, [0, 0], baseline=True),
    method("blind to skew", 2100, [60, 60]),
    method("crashes", 2200, [0.01, 0.01], failed=1),
    method("cheap", 2300, [0.3, 0.6]),
    method("a trifle better", 2600, [0.45, 0.45]),
    method("seldom locks", 2800, [0.2, 0.2], locked=0.5),
    method("fine", 3000, [0.3, 0.3]),
    method("same audio", 347_000, [0.2, 0.2]),
    method("best", 347_010, [0.05, 0.05]),
]


def test_best_trade_offs():
    assert [group.label for group in best_trade_offs(METHODS, "wire_bps", "skew_error_ppm")] == [
        "cheap",
        "fine",
        "best",
    ]


@pytest.mark.parametrize(
    ("bounds", "cheapest", "sure", "words"),
    [
        (["skew_error_ppm<=0.5"], "cheap", "a trifle better", "crosses the bound"),
        (["skew_error_ppm < 0.25"], "seldom locks", "seldom locks", "only 50% of its nodes locked"),
        (["skew_error_ppm<0.25", "locked_share>=1"], "best", None, "No method's intervals clear"),
        (["skew_error_ppm<=0.1", "wire_bps<=1e4"], None, None, "No method holds"),
    ],
)
def test_the_cheapest_method_that_holds_the_bounds(bounds, cheapest, sure, words):
    choice = choose(METHODS, [*map(Bound.parse, bounds)], "skew_error_ppm")
    assert (choice.method, choice.sure and choice.sure.label) == (cheapest, sure) and words in str(choice)


@given(
    st.tuples(
        st.sampled_from(["stoi", " wire_bps ", "skew"]) | st.text(),
        st.sampled_from(["<=", ">=", "<", ">", "=", "=<", "<<", ""]),
        st.sampled_from(["1", "-.5e3", "nan", "1e999", "1,000", "1\n2"]) | st.text(),
    ).map("".join)
)
def test_a_fuzzed_bound_is_understood_or_bad_input(text):
    try:
        bound = Bound.parse(text)
    except wasn.BadInput as error:
        assert "\n" not in str(error)
    else:
        assert bound.measure in MEASURES and np.isfinite(bound.limit) and Bound.parse(str(bound)) == bound


@pytest.mark.parametrize(
    ("bound", "cause"),
    [("skew_error<1", "did you mean 'skew_error_ppm'"), ("stoi>0.5", "only with a separator"), ("stoi", "in quotes")],
)
def test_bad_bounds_are_refused_before_any_work(bound, cause):
    with pytest.raises(wasn.BadInput, match=cause):
        wasn.compare(set={"methods.separator": "none"}, require=bound)


@pytest.mark.parametrize("file", sorted(BENCHMARKS.rglob("*.toml")), ids=lambda path: path.stem)
def test_every_benchmark_grid_is_valid(file):
    assert not [cell.error for cell in load_grid(file, {"seeds": 1}, []).cells if cell.error]


@pytest.mark.slow
def test_the_thesis_delay_errors_on_real_speech(real_speech):
    methods = ["none", "gcc-phat:bits=8,decimation=1", "gcc-phat", "stle"]
    result = wasn.compare(
        "hall", align=methods, seeds=30, first_seed=500, speech=real_speech, set={"methods.separator": "none"}
    )
    unaligned, *aligned = (group.measures["timing_error_ms"].value for group in result.summary)
    assert 28 < unaligned < 42 and max(aligned) <= 7
