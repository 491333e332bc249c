"""A run's results folder, and the object that the Python API returns for it."""

import atexit
import fcntl
import json
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any, Literal

import soundfile

from wasn.dsp import Array
from wasn.dsp.time_map import TimeMap
from wasn.protocol.errors import BadInput, unknown

SCHEMA = 1


def fresh_folder(task: str, parent: Path = Path("results")) -> Path:
    """A new folder under `parent`, which no other run gets. If it stays empty, it goes when this process ends."""
    stem = f"{task}-{time.strftime('%Y%m%d-%H%M%S')}"
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (folder := parent / (f"{stem}-{number}" if number > 1 else stem)).mkdir()
            break
    atexit.register(_remove_if_empty, folder.absolute())
    return folder


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Keeps other runs out of a folder for as long as this one works in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another run is writing to {folder}; choose a new folder") from None
        except OSError:  # some network file systems cannot lock a folder
            pass
        yield folder
    finally:
        os.close(descriptor)


@contextmanager
def results_folder(out: Path | str | None, *, only_copy: bool = False) -> Iterator[Path]:
    """A new or empty folder. A failure leaves what was received, unless it was bad input and that exists elsewhere."""
    folder = Path(tempfile.mkdtemp(prefix="wasn-")) if out is None else Path(out)
    existed = folder.exists() and out is not None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot create {folder}: {error.strerror}") from None
    with claimed(folder):
        if any(folder.iterdir()):
            raise BadInput(f"{folder} is not an empty folder; choose a new one, so that nothing is overwritten")
        try:
            yield folder
        except BaseException as error:
            if out is None or (isinstance(error, BadInput) and not only_copy):
                for entry in folder.iterdir():
                    shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            if not existed:
                _remove_if_empty(folder)
            raise


@dataclass(frozen=True)
class NodeResult:
    name: str
    state: Literal["reference", "locked", "unlocked", "lost"]
    offset_s: float | None
    skew_ppm: float | None
    confidence: float | None
    matched_share: float | None
    time_map: TimeMap | None
    bits_per_s: dict[str, dict[str, float]]
    cpu_percent: float | None
    frames: dict[str, int]
    delay_s: dict[str, float] | None
    energy_j: dict[str, float] | None
    battery_h: float | None
    hops: int | None


class Result:
    """`Result(folder)` opens the results of any earlier run."""

    def __init__(self, folder: Path | str, *, temporary: bool = False) -> None:
        self.folder = Path(folder)
        try:
            self.report: dict[str, Any] = json.loads((self.folder / "report.json").read_bytes())
        except (OSError, ValueError):
            raise BadInput(f"{folder} holds no readable report.json") from None
        if self.report.get("schema") != SCHEMA:
            raise BadInput(f"{folder}: this version of wasn reads reports of schema {SCHEMA} only")
        if temporary:
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def __repr__(self) -> str:
        states = ", ".join(f"{node.name}: {node.state}" for node in self.nodes)
        return f"<wasn.Result {self.status} ({states}), {len(self.report['talkers'])} talkers, in {self.folder}>"

    @property
    def status(self) -> Literal["ok", "degraded"]:
        return self.report["status"]

    @property
    def notes(self) -> list[str]:
        return self.report.get("notes", [])

    @property
    def rate(self) -> int:
        return self.report["rate"]

    @property
    def timeline_start_s(self) -> float:
        return self.report["timeline_start_s"]

    @property
    def scores(self) -> dict[str, Any]:
        """Empty unless the run was simulated."""
        return self.report.get("scores", {})

    @property
    def nodes(self) -> list[NodeResult]:
        entries = (
            entry | {"time_map": entry["time_map"] and TimeMap.from_knots(entry["time_map"])}
            for entry in self.report["nodes"]
        )
        return [NodeResult(**{spec.name: entry.get(spec.name) for spec in fields(NodeResult)}) for entry in entries]

    def node(self, name: str) -> NodeResult:
        nodes = {node.name: node for node in self.nodes}
        if name not in nodes:
            raise unknown("node", name, nodes)
        return nodes[name]

    @property
    def synced(self) -> dict[str, Array]:
        """Each placed node's audio, (samples, channels), read from disk."""
        return {node["name"]: self._read(node["file"], always_2d=True) for node in self.report["nodes"] if node["file"]}

    @property
    def talkers(self) -> list[Array]:
        return [self._read(talker["file"], always_2d=False) for talker in self.report["talkers"]]

    @property
    def rest(self) -> Array | None:
        """What was heard and is in no talker's file, or None if nothing was separated."""
        return self._read(self.report["rest"]["file"], always_2d=False) if "rest" in self.report else None

    def _read(self, file: str, *, always_2d: bool) -> Array:
        return soundfile.read(self.folder / file, dtype="float32", always_2d=always_2d)[0]
