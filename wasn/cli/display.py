"""What the terminal shows. Every cell is `Text`, so that a user's names are never read as markup."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from wasn.drivers import OnEvent
from wasn.report.figures import counted
from wasn.report.score_tables import pooled_timing_rows, score_tables, talker_rows, words_lines
from wasn.report.tables import ABRIDGED_ROWS, MOST_ROWS, Rows, node_table, radio_table, timing_table
from wasn.report.verdict import radio_line, rest_line

if TYPE_CHECKING:
    from wasn import Result

LOG_EVERY_S = 5  # the live table, where standard error is no terminal
LONGEST_NOTE = 1500
STYLES = {"locked": "green", "unlocked": "yellow", "lost": "red"}


def printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def _table(rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for number, heading in enumerate(rows[0]):
        table.add_column(Text(heading), justify="right" if number else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell), STYLES.get(cell, "")) for cell in row))
    return table


def show_table(rows: Rows) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 240
    console.print(_table(rows), "")


@contextmanager
def watching() -> Iterator[OnEvent]:
    """A progress bar on standard error, with the nodes' table above it at the real-time pace."""
    console = Console(stderr=True)
    progress = Progress(TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    task, logged_s = progress.add_task("starting", total=None), 0.0

    def on_event(event: dict[str, Any]) -> None:
        nonlocal logged_s
        if "notice" in event:
            console.print(Text(printable(event["notice"])), soft_wrap=True)
        if "address" in event:
            event = {"stage": f"listening on {event['address']}"}
        if "nodes" in event:
            nodes = event["nodes"]
            table = _table(node_table(nodes).abridged({node["name"] for node in nodes if node["state"] == "lost"}))
            seconds = max(node["seconds"] for node in nodes)
            live.update(Group(table, progress))
            if not console.is_terminal and seconds >= logged_s + LOG_EVERY_S:
                console.print(table, "")
                logged_s = seconds
            event = {"stage": "receiving", "seconds": seconds}
        if "stage" in event:
            progress.tasks[0].total = 1 if "done" in event else None
            description = event["stage"] + (f" {event['seconds']:.0f} s" if event.get("seconds") else "")
            progress.update(task, description=description, completed=min(event.get("done", 0), 0.999))

    with Live(progress, console=console, transient=True, refresh_per_second=5, redirect_stdout=False) as live:
        yield on_event


def _abridged(lines: list[str], noun: str) -> list[str]:
    """Keeps both ends, since the notes on the whole run come last."""
    if len(lines) <= MOST_ROWS:
        return lines
    half = ABRIDGED_ROWS // 2
    return [*lines[:half], f"({len(lines) - 2 * half:,} more {noun} are in the report.)", *lines[-half:]]


def show_result(result: "Result", folder: Path | None = None) -> None:
    report = result.report
    tables = node_table(report["nodes"]), radio_table(report), timing_table(report)
    for rows in (*(table.abridged({*report.get("troubled", [])}) for table in tables), *score_tables(result.scores)):
        if len(rows) > 1:
            show_table(rows)
    lines = [radio_line(report)] * any(node.get("energy_j") for node in report["nodes"])
    lines += words_lines(result.scores)
    lines += _abridged([f"{each['kind']} at {each['node']}: {each['response']}" for each in report["faults"]], "faults")
    notes = _abridged(result.notes, "notes")
    lines += [shorten(note, LONGEST_NOTE, placeholder=" and more; see the report.") for note in notes]
    if latency := report.get("live", {}).get("latency_s"):
        lines.append(f"Live output ran {latency['median']:.1f} s behind, {latency['worst']:.1f} s at worst.")
    lines += [f"{talker['file']}, as heard at {talker['node']}" for talker in report["talkers"]]
    lines += [rest_line(report)] if "rest" in report else []
    print(printable("\n".join([*lines, report["verdict"], f"Results: {(folder or result.folder) / 'report.html'}"])))


def show_scores(scores: dict[str, Any]) -> None:
    for rows in (pooled_timing_rows(scores), talker_rows(scores), *score_tables(scores)):
        if len(rows) > 1:
            show_table(rows)
    lines = [*words_lines(scores), *scores["notes"]]
    if surplus := scores.get("surplus_files"):
        lines.append(f"The means charge for {counted(surplus, 'file')} more than there are talkers.")
    if (gain_db := scores.get("sdr_improvement_db")) is not None:
        lines.append(f"SDR {gain_db:+.1f} dB, and {scores['worst_sdr_improvement_db']:+.1f} dB at worst.")
    print(printable("\n".join(lines)))
