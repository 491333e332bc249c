"""The `wasn` command. Commands import their work when called, so that help is instant."""

import io
import os
import signal
import sys

import typer

from wasn.cli import catalog, experiments, jobs, roles, scoring
from wasn.protocol.errors import describe

app = typer.Typer(
    help="Simulates wireless acoustic sensor networks, and synchronizes and separates real recordings.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    *(jobs.run, jobs.align, jobs.sync, jobs.separate, jobs.replay, scoring.score),
    *(experiments.compare, experiments.sweep),
    *(roles.node, roles.fusion_center, roles.keys),
    catalog.init,
):
    app.command()(command)
app.command("list")(catalog.list_all)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle threads spin
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name that the terminal cannot show must not cost the run
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, _: sys.exit(128 + number))  # unwinds, which ends the children
    try:
        app(prog_name="wasn")
    except Exception as error:
        print("wasn:", describe(error), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 2 if isinstance(error, FileNotFoundError) else 1))
