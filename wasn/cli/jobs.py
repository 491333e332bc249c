"""The commands that make one run."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import wasn
from wasn.cli import options as o

DEGRADED = 3


def perform(name: str, job: Callable[..., "wasn.Result"], first: Any, **options: Any) -> None:
    """Runs a job under a progress display, prints its summary, and exits with its status."""
    from wasn.cli.display import show_result, watching
    from wasn.results import fresh_folder

    out = options["out"] or fresh_folder(name)
    try:
        with watching() as on_event:
            result = job(first, **options | {"out": out, "on_event": on_event})
    except KeyboardInterrupt:
        kept = out.is_dir() and any(out.iterdir())
        print("wasn: interrupted" + f"; {out} holds an unfinished run" * kept, file=sys.stderr)
        raise
    show_result(result)
    raise typer.Exit(DEGRADED if result.status == "degraded" else 0)


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from wasn.scenarios.loading import parse_assignment

    return dict(map(parse_assignment, assignments or []))


# Each command passes its own arguments on, which are named as the Python API's.
# fmt: off
def run(
    scenario: Annotated[str, typer.Argument(help="A bundled name or a TOML file.")] = "wireless",
    set: o.Sets = None, speech: o.Speech = None, seed: o.Seed = None, out: o.Out = None, align: o.Align = None,
    separator: o.Separator = None, codec: o.Codec = None, talkers: o.Talkers = None, max_offset: o.MaxOffset = None,
    render_at: o.RenderAt = None, faults: o.Faults = None, delivery: o.Delivery = None, pace: o.Pace = None,
    timeout: o.Timeout = None, patience: o.Patience = None, plugins: o.Plugins = None, driver: o.Driver = None,
    fallback: o.Fallback = None, timeline: o.Timeline = None,
    radio: o.Radio = None, block_ms: o.BlockMs = None, gather: o.Gather = None, budget: o.Budget = None,
    recognizer: o.Recognizer = None,
    export: Annotated[bool, typer.Option("--export", help="Also writes the recordings and their truth.")] = False,
) -> None:
    """Simulate a scenario and score it against the truth."""
    arguments = locals() | {"set": overrides(set)}
    perform("run", wasn.run, arguments.pop("scenario"), **arguments)


def align(
    files: o.Files, out: o.Out = None, align: o.Align = None, codec: o.Codec = None, max_offset: o.MaxOffset = None,
    faults: o.Faults = None, delivery: o.Delivery = None, pace: o.Pace = None, seed: o.Seed = None,
    timeout: o.Timeout = None, patience: o.Patience = None, plugins: o.Plugins = None, driver: o.Driver = None,
    fallback: o.Fallback = None, timeline: o.Timeline = None,
    radio: o.Radio = None, block_ms: o.BlockMs = None, gather: o.Gather = None, budget: o.Budget = None,
) -> None:
    """Find the offsets and skews of recordings."""
    arguments = dict(locals())
    perform("align", wasn.align, arguments.pop("files"), **arguments)


def sync(
    files: o.Files, out: o.Out = None, align: o.Align = None, codec: o.Codec = None, max_offset: o.MaxOffset = None,
    faults: o.Faults = None, delivery: o.Delivery = None, pace: o.Pace = None, seed: o.Seed = None,
    timeout: o.Timeout = None, patience: o.Patience = None, plugins: o.Plugins = None, driver: o.Driver = None,
    timeline: o.Timeline = None, output_rate: o.OutputRate = None, bit_depth: o.BitDepth = None,
    multichannel: o.Multichannel = None, fallback: o.Fallback = None,
    radio: o.Radio = None, block_ms: o.BlockMs = None, gather: o.Gather = None, budget: o.Budget = None,
) -> None:
    """Put recordings on the first one's clock."""
    arguments = dict(locals())
    perform("sync", wasn.sync, arguments.pop("files"), **arguments)


def separate(
    files: o.Files, talkers: o.Talkers = None, out: o.Out = None, align: o.Align = None,
    separator: o.Separator = None, codec: o.Codec = None, max_offset: o.MaxOffset = None,
    render_at: o.RenderAt = None, faults: o.Faults = None, delivery: o.Delivery = None, pace: o.Pace = None,
    seed: o.Seed = None, timeout: o.Timeout = None, patience: o.Patience = None, plugins: o.Plugins = None,
    driver: o.Driver = None,
    timeline: o.Timeline = None, output_rate: o.OutputRate = None, bit_depth: o.BitDepth = None,
    multichannel: o.Multichannel = None, fallback: o.Fallback = None,
    radio: o.Radio = None, block_ms: o.BlockMs = None, gather: o.Gather = None, budget: o.Budget = None,
) -> None:
    """Synchronize recordings and write a file per talker."""
    arguments = dict(locals())
    perform("separate", wasn.separate, arguments.pop("files"), **arguments)


def replay(
    folder: Annotated[Path, typer.Argument(help="The results folder of an earlier run.")],
    task: Annotated[str | None, typer.Option(metavar="align|sync|separate", help="By default that run's.")] = None,
    out: o.Out = None, align: o.Align = None, separator: o.Separator = None, talkers: o.Talkers = None,
    max_offset: o.MaxOffset = None, render_at: o.RenderAt = None, plugins: o.Plugins = None,
    timeline: o.Timeline = None, output_rate: o.OutputRate = None, bit_depth: o.BitDepth = None,
    multichannel: o.Multichannel = None,
) -> None:
    """Run other methods on the frames that a run kept."""
    arguments = dict(locals())
    perform("replay", wasn.replay, arguments.pop("folder"), **arguments)
# fmt: on
