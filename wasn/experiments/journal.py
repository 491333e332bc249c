"""A sweep's finished cells on disk, each with what it was made from."""

import json
import logging
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from wasn.experiments.grid import Cell
from wasn.experiments.measures import MEASURES
from wasn.experiments.measuring import Row
from wasn.experiments.provenance import Software, digest
from wasn.protocol.errors import BadInput

JOURNAL = "cells.jsonl"
FORMAT = 1
OVERVIEW = "compare.png"
OUTPUTS = ("results.csv", "summary.csv", OVERVIEW)

StoredCell = dict[str, Any]


def identity(cell: Cell, origin: dict[str, str]) -> str:
    return digest([cell.parameters, origin])


class Journal:
    def __init__(self, folder: Path) -> None:
        """Reads the folder, and changes nothing yet. Failed cells are left out, so that they are tried again."""
        self._folder, self._path = folder, folder / JOURNAL
        self._entries: list[StoredCell] = []
        if not self._path.exists():
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                raise BadInput(f"{folder} is neither empty nor a sweep's folder; choose a new one")
            return
        entries = []
        for line in self._path.read_bytes().split(b"\n")[:-1]:
            with suppress(ValueError):  # a damaged line costs its cell
                entries.append(json.loads(line))
        try:
            if any(entry["format"] != FORMAT or not {"cell", "parameters"} <= {*entry} for entry in entries):
                raise ValueError
            self._entries = [entry for entry in entries if entry["row"]["status"] != "failed"]
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{self._path} is not a journal that this version of wasn can read") from None

    def resume(self, cells: list[Cell], origins: list[dict[str, str]], made_with: Software) -> dict[str, Row]:
        """The rows that still hold, by identity. If any does not, the folder as it was is set aside first."""
        self._folder.mkdir(parents=True, exist_ok=True)
        wanted = {*map(identity, cells, origins)}
        now = {digest(cell.parameters): origin for cell, origin in zip(cells, origins, strict=True)}
        kept, causes = [], set[str]()
        for entry in self._entries:
            then, due = entry.get("origin"), now.get(digest(entry["parameters"]), made_with)
            changed = {part for part in due if then.get(part) != due[part]} if then else {"wasn"}
            if entry["cell"] in wanted or not changed:
                kept.append(entry)
            else:
                causes |= changed
        if causes:
            logging.getLogger("wasn").warning(
                f"{len(self._entries) - len(kept)} of {len(self._entries)} stored cells are out of date, because "
                f"{' and '.join(sorted(causes))} changed. Those that are asked for are computed again; "
                f"the earlier rows, tables and plots are in {self._set_aside()}."
            )
            (fresh := self._path.with_suffix(".new")).write_text("".join(json.dumps(entry) + "\n" for entry in kept))
            fresh.replace(self._path)
        with self._path.open("a+b") as file:
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)  # a torn last line
        return {entry["cell"]: entry["row"] for entry in kept}

    def _set_aside(self) -> Path:
        earlier = next(path for number in count(1) if not (path := self._folder / f"earlier-{number}").exists())
        earlier.mkdir()
        shutil.copy2(self._path, earlier)
        for name in (*OUTPUTS, *(f"{measure}.png" for measure in MEASURES)):
            if (self._folder / name).exists():
                (self._folder / name).rename(earlier / name)
        return earlier

    def add(self, cell: Cell, origin: dict[str, str], row: Row) -> None:
        entry = {"format": FORMAT, "cell": identity(cell, origin), "parameters": cell.parameters, "origin": origin}
        with self._path.open("a") as file:
            file.write(json.dumps(entry | {"row": row}) + "\n")
