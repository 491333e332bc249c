"""Runs a grid, and writes its tables and plots."""

import csv
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from wasn.drivers import OnEvent
from wasn.experiments.choosing import best_trade_offs
from wasn.experiments.grid import Grid, load_grid
from wasn.experiments.journal import Journal, identity
from wasn.experiments.measures import ALONE, MEASURES, NEITHER, columns_with
from wasn.experiments.measuring import Row
from wasn.experiments.provenance import origins
from wasn.experiments.summary import Estimate, Group, summarize, with_interval
from wasn.experiments.workers import Pool, run_cells, scratch_folder, worker_pool
from wasn.fusion_center.ledger import as_text
from wasn.protocol.errors import unknown
from wasn.scenarios.talk import voices_in

USUAL_COLUMNS = ["timing_error_ms", "skew_error_ppm", "alignment_bps", "power_mw", "battery_h"]
USUAL_COLUMNS += ["sdr_improvement_db", "der_percent", "cpwer_percent", "words_percent"]


@dataclass(frozen=True, eq=False)
class SweepResult:
    folder: Path
    rows: list[Row]  # one per cell, as in results.csv
    summary: list[Group]
    columns: list[str]

    def table(self) -> list[list[str]]:
        """The summary as text, with a header row."""
        counts = [name for name in ("failed", "behind") if any(getattr(group, name) for group in self.summary)]
        header = [*self.summary[0].parameters, *self.columns, *counts]
        return [header] + [
            [*map(str, group.parameters.values()), *(with_interval(group.measures.get(name)) for name in self.columns)]
            + [f"{getattr(group, name)}/{group.runs}" for name in counts]
            for group in self.summary
        ]

    def __repr__(self) -> str:
        return f"<wasn.{type(self).__name__} of {len(self.rows)} cells, in {self.folder}>"


R = TypeVar("R", bound=SweepResult)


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
    """Runs a sweep file, or the same as a dict. Cells in `out` that still hold are not run again."""
    grid = load_grid(
        definition, {"speech": speech and str(speech), "seeds": seeds, "first_seed": first_seed}, list(plugins)
    )
    return run_grid(grid, out, workers, scheduler, on_event, SweepResult)


def run_grid(
    grid: Grid,
    out: str | Path | None,
    workers: int | None,
    scheduler: str | None,
    on_event: OnEvent,
    make_result: Callable[[Path, list[Row], list[Group], list[str]], R],
) -> R:
    from wasn.experiments.plots import plot_measure

    plot, measures = grid.definition.plot, columns_with(grid.extras.measures)
    for name in {*plot.y, *grid.definition.columns} - {*measures}:
        raise unknown("measure", name, measures)
    if plot.x and plot.x not in (*grid.keys, *measures):
        raise unknown("plot.x", plot.x, [*grid.keys, *measures])
    voices_in.cache_clear()  # the folder may have changed since an earlier call
    if grid.speech:
        voices_in(grid.speech.resolve())
    with scratch_folder() as scratch:
        folder = Path(out or scratch / "results")
        journal = Journal(folder)
        with worker_pool(workers, scheduler, grid.plugins, scratch) as pool:
            rows = _rows(grid, journal, pool, on_event)
        groups = summarize(grid.cells, rows, grid.keys)
        measured = [name for name in measures if any(name in group.measures for group in groups)]
        _write_tables(folder, rows, groups)
        for name in {*plot.y} & {*measured}:
            x = plot.x or ["", *grid.keys][-1]
            starred = name == plot.y[0] and x in MEASURES and MEASURES[name].better != NEITHER
            plot_measure(groups, [x], name, folder / f"{name}.png", best_trade_offs(groups, x, name) if starred else [])
        if not out:
            folder = folder.replace(tempfile.mkdtemp(prefix="wasn-"))
    shown = grid.definition.columns or [*USUAL_COLUMNS, *(measure.name for measure in grid.extras.measures)]
    columns = (each for name in shown for each in (name, ALONE.get(name, name)))
    result = make_result(folder, rows, groups, [name for name in dict.fromkeys(columns) if name in measured])
    if not out:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return result


def _rows(grid: Grid, journal: Journal, pool: Pool, on_event: OnEvent) -> list[Row]:
    """A row for each cell: from the journal, or else computed and added to it."""
    made_from = origins(grid, pool.software)
    done = journal.resume(grid.cells, made_from, pool.software)
    origin_of = dict(zip(map(id, grid.cells), made_from, strict=True))
    names = [*map(identity, grid.cells, made_from)]
    waiting = [*{name: cell for name, cell in zip(names, grid.cells, strict=True) if name not in done}.values()]

    def tell(finished: int) -> None:
        on_event({"stage": f"{finished} of {len(names)} cells", "done": finished / len(names)})

    tell(kept := len(names) - len(waiting))
    for finished, (cell, row) in enumerate(run_cells(grid, waiting, pool), kept + 1):
        journal.add(cell, origin := origin_of[id(cell)], row)
        done[identity(cell, origin)] = row
        tell(finished)
    blank = dict.fromkeys(("status", "error", *columns_with(grid.extras.measures)))
    return [cell.parameters | blank | done[name] for cell, name in zip(grid.cells, names, strict=True)]


def _write_tables(folder: Path, rows: list[Row], groups: list[Group]) -> None:
    statistics = [spec.name for spec in fields(Estimate)]
    summary = [
        [*group.parameters.values(), group.runs, group.failed, name, *astuple(found)]
        for group in groups
        for name, found in group.measures.items()
    ]
    tables: dict[str, list[list[Any]]] = {
        "results.csv": [list(rows[0]), *(list(row.values()) for row in rows)],
        "summary.csv": [[*groups[0].parameters, "runs", "failed", "measure", *statistics], *summary],
    }
    for name, table in tables.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([as_text(cell) for cell in row] for row in table)
