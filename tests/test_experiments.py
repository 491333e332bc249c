import csv
import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import alive, command, eventually, start

import wasn
from wasn.experiments.cells import TIMINGS
from wasn.experiments.grid import load_grid
from wasn.experiments.summary import Group, best_trade_offs, estimate
from wasn.protocol.aligners import ALIGNERS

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


def untimed(rows):
    return [{key: value for key, value in row.items() if key not in TIMINGS} for row in rows]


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


def test_a_killed_sweep_resumes_without_redoing_or_losing_a_cell(tmp_path):
    _, result = check_resume(tmp_path, 8)
    assert all(row["timing_error_ms"] < 30 for row in result.rows)


@pytest.mark.slow
def test_dask_gives_the_same_200_rows(tmp_path):
    pytest.importorskip("distributed")
    file, local = check_resume(tmp_path, 50)
    contact, dask = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with ExitStack() as stack:
        for words in (["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2):
            words += ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", contact]
            words += ["--dashboard-address", "127.0.0.1:0"]
            stack.callback(stack.enter_context(subprocess.Popen([*dask, *words], cwd=elsewhere)).kill)
        address = json.loads(eventually(lambda: contact.exists() and contact.read_text()))["address"]
        assert untimed(wasn.sweep(file, scheduler=address).rows) == untimed(local.rows)


def test_compare_covers_every_method():
    result = wasn.compare("hall", seeds=2, set={"methods.separator": "none"})
    groups = {group.parameters["methods.align"]: group for group in result.summary}
    assert {*ALIGNERS.kinds} - {"zero-crossings"} <= {*groups} and not any(group.failed for group in groups.values())
    errors = {name: groups[name].measures["timing_error_ms"].value for name in ("oracle", "stle", "none")}
    assert errors["oracle"] < errors["stle"] < errors["none"] / 2


def test_intervals_cover_the_mean_and_errors_are_rms():
    draws = np.random.default_rng(0).normal(3, 1, (600, 5))
    assert np.mean([(found := estimate(list(row), rms=False)).low < 3 < found.high for row in draws]) == pytest.approx(
        0.95, abs=0.025
    )
    assert estimate([3, -4], rms=True).value == pytest.approx(np.sqrt(12.5))


def test_best_trade_offs():
    points = {"free": (0, 0), "cheap": (60, 6), "waste": (2000, 7), "fine": (1000, 2), "best": (9e4, 1)}
    groups = [
        Group(
            {"name": name},
            1,
            0,
            {"audio_bps": estimate([bps], rms=False), "timing_error_ms": estimate([error], rms=True)},
        )
        for name, (bps, error) in points.items()
    ]
    assert [group.parameters["name"] for group in best_trade_offs(groups, "audio_bps", "timing_error_ms")] == [
        "cheap",
        "fine",
        "best",
    ]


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
