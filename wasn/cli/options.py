"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

METHOD = "NAME[:KEY=VALUE,...]"

Files = Annotated[
    list[Path],
    Argument(metavar="FILE...", help="One recording per node, or folders of them; the first is the reference."),
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Results folder, new or empty. By default a new one in ./results.")
]
Align = Annotated[str | None, Option(metavar=METHOD, help="Alignment method; see `wasn list`.")]
Separator = Annotated[
    str | None, Option(metavar=METHOD, help="Separator; auto by default. In a scenario, none only aligns.")
]
Codec = Annotated[
    str | None,
    Option(metavar=METHOD, help="The audio channel: flac, mdct, opus or pcm16. By default flac, or a radio's budget."),
]
Budget = Annotated[
    float | None,
    Option(metavar="KBPS", help="The most on the wire, as a mean per node; wasn chooses who sends what."),
]
Talkers = Annotated[int | None, Option(metavar="N", help="How many talkers; counted if left out.")]
MaxOffset = Annotated[float | None, Option(metavar="SECONDS", help="Bounds the offset search.")]
RenderAt = Annotated[
    str | None, Option(metavar="nearest|reference", help="Where each talker is heard; nearest by default.")
]
Faults = Annotated[
    list[str] | None, Option("--fault", metavar="KIND:KEY=VALUE,...", help="Injects a fault; repeatable.")
]
Delivery = Annotated[
    str | None, Option(metavar="reliable|best-effort", help="Whether lost frames are sent again; reliable by default.")
]
Pace = Annotated[
    str | None, Option(metavar="fast|realtime", help="Simulated time (default), or real time with live output.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes the scene and the faults.")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Silence after which a node counts as lost; 10 by default.")
]
Patience = Annotated[
    float | None, Option(metavar="SECONDS", help="How long one end waits for the other; 60 by default.")
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE", help="A file with your own methods or measures; repeatable.")
]
Driver = Annotated[str | None, Option(metavar="processes|memory", help="Real processes (default), or all in one.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a scenario key; repeatable.")]
Speech = Annotated[
    Path | None, Option(metavar="DIR", help="A folder of speech; by default the bundled synthetic voices.")
]
Seeds = Annotated[int | None, Option(metavar="N", help="Scenes per setting.")]
Workers = Annotated[int | None, Option(metavar="N", help="Local worker processes; by default one per core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Runs the cells on this Dask cluster.")]
KeyFile = Annotated[Path, Option("--key", metavar="FILE", help="This role's file from `wasn keys`.")]
Fallback = Annotated[
    bool | None,
    Option(
        "--fallback/--no-fallback",
        show_default=False,
        help="Whether a node that sparse-phase cannot place is asked for its audio; it is by default.",
    ),
]
Timeline = Annotated[
    str | None, Option(metavar="all|reference", help="Keeps time that the reference missed (default), or cuts it.")
]
OutputRate = Annotated[int | None, Option(metavar="HZ", help="Of the audio written; by default the inputs' highest.")]
BitDepth = Annotated[
    int | None, Option(metavar="16|24|32", help="Of the audio written; by default 32, which is float.")
]
Multichannel = Annotated[bool | None, Option("--multichannel", help="Also writes all channels to one file.")]
Radio = Annotated[str | None, Option(metavar=METHOD, help="ideal (default), ieee802154, ble or wifi; see `wasn list`.")]
BlockMs = Annotated[
    int | None, Option(metavar="MS", help="The sound that a node takes in at once: 8 to 1000 (default).")
]
Gather = Annotated[
    float | None,
    Option(
        metavar="SECONDS", help="How long small frames wait to share a packet; 5, but 0 in real time or at best effort."
    ),
]
Recognizer = Annotated[
    str | None, Option(metavar="whisper[:model=NAME,language=CODE]", help="Transcribes each talker, and gives cpWER.")
]
