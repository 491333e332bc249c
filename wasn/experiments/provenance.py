"""Digests of all that a cell depends on, so that a sweep never resumes with a row that would now differ."""

import ast
import hashlib
import json
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

import wasn
from wasn.experiments.grid import Cell, Grid
from wasn.methods.plugins import ENTRY_POINT_GROUP, Plugins, load_plugins
from wasn.scenarios.scoring.whisper import EXTRA, Whisper
from wasn.scenarios.talk import files_cast

NO_BEARING_ON_RESULTS = {"jinja2", "loky", "matplotlib", "packaging", "pillow", "rich", "threadpoolctl", "typer"}

Software = dict[str, str]
"""A digest of each part, by the name that a user is told when it has changed."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"  # the cell that needs it will say why


def software(plugins: Plugins) -> Software:
    """Of this machine, as its files are now."""
    return {"wasn": digest(_own_code()), "a library": digest(_libraries()), "a plug-in": digest(_plugin_code(plugins))}


def _own_code() -> dict[str, str]:
    """By installed name, so that a checkout and its wheel agree."""
    top = Path(wasn.__file__).parent
    code = {path.name: _file_digest(path) for path in top.glob("*.py")}
    for root in map(Path, wasn.__path__):
        for package in pkgutil.iter_modules([str(root)]):
            if package.ispkg and root / package.name != top:
                files = (root / package.name).rglob("*.py")
                code |= {path.relative_to(root).as_posix(): _file_digest(path) for path in files}
    return code


def _libraries() -> dict[str, str]:
    needs = map(Requirement, metadata.requires("wasn") or [])
    names = [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return {name: metadata.version(name) for name in names if name not in NO_BEARING_ON_RESULTS}


def _imported_by(source: str | bytes) -> Iterator[str]:
    """Top-level names, those imported inside functions too."""
    with suppress(SyntaxError, ValueError):  # a file that does not parse imports nothing
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _files_of(module: str) -> list[Path]:
    spec = getattr(sys.modules[module], "__spec__", None) if module in sys.modules else find_spec(module)
    if spec and spec.submodule_search_locations:
        paths: Iterable[Path] = (path for each in spec.submodule_search_locations for path in Path(each).rglob("*"))
        return sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return [Path(spec.origin)] if spec and spec.origin else []


def _plugin_code(plugins: Plugins) -> list[Any]:
    """The plug-ins, given or installed, and all that they import: libraries by version, other code by content."""
    load_plugins(plugins)  # which may extend the import path
    entries = metadata.entry_points(group=ENTRY_POINT_GROUP)
    installed = {entry.module.partition(".")[0] for entry in entries}
    waiting = installed | {name for source in plugins.values() for name in _imported_by(source)}
    distributions = metadata.packages_distributions() if waiting else {}
    modules: dict[str, list[str]] = {}
    while waiting := waiting - {*modules, *sys.stdlib_module_names, "wasn"}:
        files = _files_of(name := waiting.pop())
        is_library = name in distributions and all({"site-packages", "dist-packages"} & {*path.parts} for path in files)
        if is_library and name not in installed:
            modules[name] = sorted(map(metadata.version, distributions[name]))
        else:
            modules[name] = [*map(_file_digest, files)]
            waiting |= {each for path in files if path.suffix == ".py" for each in _imported_by(path.read_bytes())}
    return [[*plugins.values()], sorted(entry.value for entry in entries), modules]


def _recognizer(whisper: Whisper) -> str:
    """A model in a folder by its content, and one from the hub by its name."""
    files = sorted(path for path in Path(whisper.model).glob("*") if path.is_file())
    return digest([str(whisper), [*map(_file_digest, files)], [*map(metadata.version, EXTRA)]])


def origins(grid: Grid, made_with: Software) -> list[dict[str, str]]:
    """For each cell, digests that are all equal only if it must give the same row."""
    content: Callable[[Path], str] = cache(_file_digest)
    heard_by = grid.extras.recognizer and _recognizer(grid.extras.recognizer)

    def origin(cell: Cell) -> dict[str, str]:
        scenario = cell.scenario
        voices = files_cast(scenario, grid.speech) if scenario else []
        responses = scenario.room.impulse_responses if scenario else []
        return made_with | {
            "the scenario": digest([scenario and scenario.model_dump(), grid.definition.stoi]),
            **({"the recognizer": heard_by} if heard_by else {}),
            "the speech": digest([[*map(content, files)] for files in voices]),
            "an impulse response": digest([content(Path(path)) for path in responses]),
            "a noise file": digest([content(Path(path)) for path in (scenario.noise.files if scenario else [])]),
        }

    return [*map(origin, grid.cells)]
