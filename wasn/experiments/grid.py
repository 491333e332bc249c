"""What a sweep file says, and the cells that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from wasn.methods import ALIGNERS
from wasn.methods.aligners.baselines import Baseline
from wasn.methods.plugins import Plugins, read_plugins
from wasn.protocol.errors import BadInput
from wasn.protocol.settings import plain
from wasn.report import toml_value
from wasn.scenarios.loading import DEFAULT, locate, read_toml, validate
from wasn.scenarios.schema import Scenario
from wasn.scenarios.scoring.extras import Extras
from wasn.scenarios.values import Table
from wasn.staging import prepare

MAX_CELLS = 100_000
Seed = Annotated[int, Field(ge=0)]


class Plot(Table):
    x: str | None = None  # a grid key or a measure; by default the last grid key
    y: list[str] = ["timing_error_ms", "sdr_improvement_db"]


class Definition(Table):
    format: Literal[1] = 1
    about: str = ""
    scenario: str = DEFAULT
    speech: str | None = None
    plugins: list[str] = []
    seeds: Annotated[int, Field(ge=1, le=MAX_CELLS)] | Annotated[list[Seed], Field(min_length=1)] = 1
    first_seed: Seed = 0
    stoi: bool = True
    recognizer: str = ""
    set: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    cases: list[dict[str, Any]] = []
    columns: list[str] = []  # the measures in the printed summary
    plot: Plot = Plot()


@dataclass(frozen=True)
class Cell:
    parameters: dict[str, Any]  # as they appear in the CSV
    scenario: Scenario | None
    error: str = ""

    @property
    def baseline(self) -> bool:
        """Whether it stands among aligners as one that estimates nothing."""
        if not (self.scenario and self.scenario.methods.align and "methods.align" in self.parameters):
            return False
        return isinstance(ALIGNERS.parse(self.scenario.methods.align), Baseline)

    @property
    def room(self) -> str:
        """Cells that agree in this share their voices and impulse responses."""
        shared: dict[str, Any] = dict.fromkeys(("seed", "rate", "room", "talkers", "nodes"), True)
        if self.scenario and self.scenario.talkers.placed_by_turn:
            shared |= {"duration_s": True, "clocks": True}
        sources = {"sources": {"__all__": {"file", "position_m"}}}
        return self.scenario.model_dump_json(include=shared | {"noise": sources}) if self.scenario else ""


@dataclass(frozen=True)
class Grid:
    definition: Definition
    cells: list[Cell]
    speech: Path | None
    plugins: Plugins
    extras: Extras

    @property
    def keys(self) -> list[str]:
        return [key for key in self.cells[0].parameters if key != "seed"]


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys, whether or not the TOML quoted them. A range or a fault stays one value."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        whole = not isinstance(value, dict) or value.keys() == {"min", "max"} or ("kind" in value and key != "noise")
        flat |= {prefix + key: value} if whole else flattened(value, f"{prefix}{key}.")
    return flat


def _as_cell(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else toml_value(value)


def load_grid(source: str | Path | Mapping[str, Any], changes: Mapping[str, Any], plugins: list[str | Path]) -> Grid:
    """Paths in a sweep file are relative to it."""
    folder = Path() if isinstance(source, Mapping) else Path(source).parent
    values = plain(source) if isinstance(source, Mapping) else read_toml(Path(source))
    label = "sweep" if isinstance(source, Mapping) else source
    definition = validate(
        Definition, values | {key: plain(value) for key, value in changes.items() if value is not None}, label
    )
    axes = {key: each if isinstance(each, list) else [each] for key, each in flattened(definition.grid).items()}
    count, first = definition.seeds, definition.first_seed
    if changes.get("seeds") is not None:
        axes.pop("seed", None)
    if changes.get("first_seed") is not None and ("seed" in axes or isinstance(count, list)):
        raise BadInput(f"{label} lists its seeds, so a first seed needs a number of seeds as well")
    seeds = axes.pop("seed", None) or (count if isinstance(count, list) else list(range(first, first + count)))
    cases = [flattened(case) for case in definition.cases] or [{}]
    if not 0 < (total := len(seeds) * len(cases) * prod(map(len, axes.values()))) <= MAX_CELLS:
        raise BadInput(f"{label}: {total} cells; a sweep takes 1 to {MAX_CELLS}")

    code = read_plugins([*(folder / path for path in definition.plugins), *plugins])
    case_keys = (
        ["label"]
        if all("label" in case for case in cases)
        else list(dict.fromkeys(key for case in cases for key in case))
    )
    if case_keys == ["label"] and len({str(case["label"]) for case in cases}) < len(cases):
        raise BadInput(f"{label}: two cases have one label, so their results could not be told apart")
    cells = []
    for case, point in product(cases, product(*axes.values())):
        chosen = dict(zip(axes, point, strict=True))
        parameters = {key: _as_cell(case.get(key, "")) for key in case_keys} | {
            key: _as_cell(value) for key, value in chosen.items()
        }
        overrides = flattened(definition.set) | case | chosen
        overrides.pop("label", None)
        try:
            scenario, _ = prepare(locate(overrides.pop("scenario", definition.scenario), folder), overrides, {}, code)
            cells += [
                Cell(parameters | {"seed": seed}, validate(Scenario, scenario.model_dump() | {"seed": seed}, label))
                for seed in seeds
            ]
        except BadInput as error:
            cells += [Cell(parameters | {"seed": seed}, None, str(error)) for seed in seeds]
    if all(cell.error for cell in cells):
        raise BadInput(cells[0].error)
    speech = definition.speech and (Path(definition.speech) if changes.get("speech") else folder / definition.speech)
    return Grid(definition, cells, speech or None, code, Extras.asked(code, definition.recognizer))
