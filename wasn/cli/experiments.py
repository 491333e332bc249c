"""The commands that make many runs."""

from pathlib import Path
from typing import Annotated

import typer

import wasn
from wasn.cli import options as o
from wasn.cli.jobs import DEGRADED, overrides


def compare(
    scenario: Annotated[str | None, typer.Argument(help="By default the meeting, cut to 10 s.")] = None,
    align: Annotated[list[str] | None, typer.Option(metavar=o.METHOD, help="Repeatable; by default all.")] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="'MEASURE<=N'", help="Names the cheapest method that holds this bound; repeatable."),
    ] = None,
    radio: Annotated[
        str | None, typer.Option(metavar=o.METHOD, help="By default ieee802154, or wifi if there is a separator.")
    ] = None,
    seeds: o.Seeds = 3,
    seed: Annotated[int, typer.Option(metavar="N", help="The first seed.")] = 0,
    set: o.Sets = None,
    speech: o.Speech = None,
    separator: o.Separator = None,
    codec: o.Codec = None,
    budget: o.Budget = None,
    max_offset: o.MaxOffset = None,
    render_at: o.RenderAt = None,
    faults: o.Faults = None,
    delivery: o.Delivery = None,
    plugins: o.Plugins = None,
    out: o.Out = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Compare alignment methods: error, bits/s, delay, energy."""
    from wasn.cli.comparison import show_comparison
    from wasn.cli.display import watching
    from wasn.results import fresh_folder

    methods = {
        "separator": separator,
        "codec": codec,
        "budget_kbps": budget,
        "max_offset_s": max_offset,
        "render_at": render_at,
        "delivery": delivery,
    }
    keys = {f"methods.{key}": value for key, value in methods.items()}
    with watching() as on_event:
        result = wasn.compare(
            scenario,
            align=align,
            require=require or [],
            radio=radio,
            faults=faults or [],
            set=overrides(set) | {key: value for key, value in keys.items() if value is not None},
            seeds=3 if seeds is None else seeds,
            first_seed=seed,
            speech=speech,
            plugins=plugins or [],
            out=out or fresh_folder("compare"),
            workers=workers,
            scheduler=scheduler,
            on_event=on_event,
        )
    show_comparison(result, scenario or "meeting, cut to 10 s")
    _finish(result)


def sweep(
    file: Annotated[Path, typer.Argument(help="A TOML grid; see docs/experiments.md.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default results/<file's stem>. Resumes.")] = None,
    speech: o.Speech = None,
    seeds: o.Seeds = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The first seed.")] = None,
    plugins: o.Plugins = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Run a grid of settings and seeds, to a CSV and plots."""
    from wasn.cli.display import show_table, watching

    with watching() as on_event:
        result = wasn.sweep(
            file,
            out=out or Path("results", file.stem),
            speech=speech,
            seeds=seeds,
            first_seed=seed,
            plugins=plugins or [],
            workers=workers,
            scheduler=scheduler,
            on_event=on_event,
        )
    show_table(result.table())
    _finish(result)


def _finish(result: "wasn.SweepResult") -> None:
    errors = [row["error"] for row in result.rows if row["status"] == "failed"]
    if errors:
        print(f"{len(errors)} of {len(result.rows)} cells failed, the first with: {errors[0]}")
    print(f"Tables and plots: {result.folder}")
    raise typer.Exit(DEGRADED if errors else 0)
