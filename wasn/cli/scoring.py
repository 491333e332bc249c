"""The command that scores a finished run."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import wasn
from wasn.cli import options as o


def score(
    results: Annotated[Path, Argument(help="The results folder of a run.")],
    truth: Annotated[Path, Option(metavar="DIR", help="Audio or a .txt for each talker, an .rttm, or an .stm.")],
    clock: Annotated[
        str | None, Option(metavar="NODE|output", help="Whose time the references count in; by default the first's.")
    ] = None,
    offset: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Where on that clock they start; by default audio is searched for."),
    ] = None,
    recognizer: o.Recognizer = None,
    plugins: o.Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Prints JSON in place of tables.")] = False,
) -> None:
    """Score a run against your own references."""
    from wasn.cli.display import show_scores, watching

    with watching() as on_event:
        on_event({"stage": "scoring"})
        scores = wasn.score(results, truth, clock=clock, offset=offset, recognizer=recognizer, plugins=plugins)
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        show_scores(scores)
