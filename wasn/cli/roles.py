"""The commands for one host of a real network."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wasn.cli import options as o
from wasn.cli.jobs import perform
from wasn.protocol.errors import unknown

ADDRESS = "HOST[:PORT]"


def node(
    source: Annotated[str, typer.Argument(help="An audio file, a scenario, or - for raw PCM on standard input.")],
    key: o.KeyFile,
    connect: Annotated[str, typer.Option(metavar=ADDRESS, help="The fusion center.")] = "127.0.0.1:5750",
    rate: Annotated[int, typer.Option(metavar="HZ", help="Of raw PCM.")] = 16000,
    channels: Annotated[int, typer.Option(metavar="N", help="Of raw PCM.")] = 1,
    format: Annotated[str, typer.Option(metavar="s16le|s32le|f32le", help="Of raw PCM.")] = "s16le",
    speech: o.Speech = None,
    seed: o.Seed = None,
    faults: o.Faults = None,
    patience: o.Patience = None,
    plugins: o.Plugins = None,
) -> None:
    """Be one node of a network."""
    from wasn.hosts import SAMPLE_TYPES, serve_node
    from wasn.methods.plugins import read_plugins
    from wasn.protocol.connection import PATIENCE_S

    if (sample_type := SAMPLE_TYPES.get(format.lower().replace("_", ""))) is None:
        raise unknown("PCM format", format, SAMPLE_TYPES)
    serve_node(
        source,
        key,
        connect,
        pcm=(rate, channels, sample_type),
        faults=faults or [],
        plugins=read_plugins(plugins or []),
        speech=speech,
        seed=seed,
        patience_s=patience or PATIENCE_S,
    )


# fmt: off
def fusion_center(
    key: o.KeyFile,
    task: Annotated[str, typer.Argument(metavar="[align|sync|separate]", help="The job.")] = "separate",
    bind: Annotated[str, typer.Option(metavar=ADDRESS, help="Where it listens.")] = "127.0.0.1:5750",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Results folder; an unfinished one resumes.")] = None,
    talkers: o.Talkers = None, align: o.Align = None, separator: o.Separator = None, codec: o.Codec = None,
    max_offset: o.MaxOffset = None, render_at: o.RenderAt = None, delivery: o.Delivery = None, pace: o.Pace = None,
    timeout: o.Timeout = None, patience: o.Patience = None, plugins: o.Plugins = None,
    timeline: o.Timeline = None, output_rate: o.OutputRate = None, bit_depth: o.BitDepth = None,
    multichannel: o.Multichannel = None, fallback: o.Fallback = None,
    radio: o.Radio = None, block_ms: o.BlockMs = None, gather: o.Gather = None, budget: o.Budget = None,
) -> None:
    """Be the fusion center of a network."""
    arguments = {name: value for name, value in locals().items() if name not in ("key", "task", "bind")}
    from wasn.hosts import serve_center

    def serve(task: Any, **options: Any) -> Any:
        return serve_center(task, key, bind, options)

    perform(task, serve, task, **arguments)
# fmt: on


def keys(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The nodes; the first is the reference.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the key files go.")] = Path("keys"),
    add: Annotated[bool, typer.Option("--add", help="Adds nodes to the network in that folder.")] = False,
) -> None:
    """Make the keys for a network of real hosts."""
    from wasn.hosts import write_keys

    print(*write_keys(names, out, add=add), "Copy each file to its own host only.", sep="\n")
