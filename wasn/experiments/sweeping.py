"""Runs a grid, keeping a journal from which it resumes."""

import csv
import json
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

from wasn.drivers import OnEvent
from wasn.experiments.cells import MEASURES, Row
from wasn.experiments.grid import Grid, load_grid
from wasn.experiments.summary import Estimate, Group, summarize, with_interval
from wasn.experiments.workers import run_cells, worker_pool
from wasn.fusion_center.ledger import as_text
from wasn.protocol.errors import BadInput, unknown
from wasn.scenarios.talk import voices_in

JOURNAL = "cells.jsonl"
FORMAT = 1
USUAL_COLUMNS = ("timing_error_ms", "skew_error_ppm", "alignment_bps", "sdr_improvement_db", "words_percent")


@dataclass(frozen=True, eq=False)
class SweepResult:
    folder: Path
    rows: list[Row]  # one per cell, as in results.csv
    summary: list[Group]
    columns: list[str]

    def table(self) -> list[list[str]]:
        """The summary as text, with a header row."""
        failures = any(group.failed for group in self.summary)
        header = [*self.summary[0].parameters, *self.columns, *["failed"] * failures]
        return [header] + [
            [*map(str, group.parameters.values()), *(with_interval(group.measures.get(name)) for name in self.columns)]
            + [f"{group.failed}/{group.runs}"] * failures
            for group in self.summary
        ]

    def __repr__(self) -> str:
        return f"<wasn.SweepResult of {len(self.rows)} cells, in {self.folder}>"


def sweep(
    definition: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    speech: str | Path | None = None,
    seeds: int | None = None,
    first_seed: int | None = None,
    plugins: Iterable[str | Path] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    on_event: OnEvent = lambda _: None,
) -> SweepResult:
    """Runs a sweep file, or the same as a dict. Cells that `out` already holds are not run again."""
    grid = load_grid(
        definition, {"speech": speech and str(speech), "seeds": seeds, "first_seed": first_seed}, list(plugins)
    )
    return run_grid(grid, out, workers, scheduler, on_event)


def run_grid(
    grid: Grid, out: str | Path | None, workers: int | None, scheduler: str | None, on_event: OnEvent
) -> SweepResult:
    plot = grid.definition.plot
    for name in {*plot.y, *grid.definition.columns} - {*MEASURES}:
        raise unknown("measure", name, MEASURES)
    if plot.x and plot.x not in (*grid.keys, *MEASURES):
        raise unknown("plot.x", plot.x, [*grid.keys, *MEASURES])
    if grid.speech:
        voices_in(grid.speech.resolve())
    folder = Path(out or tempfile.mkdtemp(prefix="wasn-"))
    done = _read_journal(folder)
    waiting = {identity: cell for cell in grid.cells if (identity := grid.identity(cell)) not in done}
    if waiting:
        with worker_pool(workers, scheduler) as (pool, width):
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / JOURNAL).open("a", buffering=1) as journal:
                finished = len(grid.cells) - len(waiting)
                on_event({"stage": f"{finished} of {len(grid.cells)} cells", "done": finished / len(grid.cells)})
                for cell, row in run_cells(grid, list(waiting.values()), pool, width):
                    done[identity := grid.identity(cell)], finished = row, finished + 1
                    journal.write(
                        json.dumps({"format": FORMAT, "cell": identity, "parameters": cell.parameters, "row": row})
                        + "\n"
                    )
                    on_event({"stage": f"{finished} of {len(grid.cells)} cells", "done": finished / len(grid.cells)})
    blank = dict.fromkeys(("status", "error", *MEASURES))
    rows = [cell.parameters | blank | done[grid.identity(cell)] for cell in grid.cells]
    groups = summarize(rows, grid.keys)
    measured = [name for name in MEASURES if any(name in group.measures for group in groups)]
    result = SweepResult(
        folder, rows, groups, [name for name in grid.definition.columns or USUAL_COLUMNS if name in measured]
    )
    _write_tables(result, measured)
    from wasn.experiments.plots import plot_measure

    for name in {*plot.y} & {*measured}:
        plot_measure(groups, plot.x or ["", *grid.keys][-1], name, folder / f"{name}.png")
    if not out:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result


def _read_journal(folder: Path) -> dict[str, Row]:
    """The finished cells. Failed ones are tried again, and a torn last line is cut off."""
    path = folder / JOURNAL
    if not path.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInput(f"{folder} is neither empty nor a sweep's folder; choose a new one")
        return {}
    with path.open("r+b") as file:
        text = file.read()
        file.truncate(text.rfind(b"\n") + 1)
    try:
        entries = [json.loads(line) for line in text.split(b"\n")[:-1]]
        if any(entry["format"] != FORMAT for entry in entries):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{path} is not a journal that this version of wasn can read") from None
    return {entry["cell"]: entry["row"] for entry in entries if entry["row"]["status"] != "failed"}


def _write_tables(result: SweepResult, measured: list[str]) -> None:
    statistics = [spec.name for spec in fields(Estimate)]
    summary = [
        [*group.parameters.values(), group.runs, group.failed, name, *astuple(group.measures[name])]
        for group in result.summary
        for name in measured
        if name in group.measures
    ]
    tables: dict[str, list[list[Any]]] = {
        "results.csv": [list(result.rows[0]), *(list(row.values()) for row in result.rows)],
        "summary.csv": [[*result.summary[0].parameters, "runs", "failed", "measure", *statistics], *summary],
    }
    for name, table in tables.items():
        with (result.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([as_text(cell) for cell in row] for row in table)
