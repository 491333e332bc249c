"""From a name or a TOML file, and overrides, to a checked scenario."""

import copy
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from wasn.protocol.errors import BadInput, unknown
from wasn.protocol.settings import spell, split
from wasn.scenarios.schema import COUNTED_BY, Scenario

BUNDLED = Path(__file__).with_name("bundled")
DEFAULT = "meeting"
REPLACED_BY = {  # for an override, the file's key that would win over it or contradict it
    "room.rt60_s": "room.reflection",
    "clocks.skew_ppm": "clocks.drift",
    "duration_s": "nodes.duration_s",
    "nodes.microphones": "nodes.array_m",
} | {key: count for count, keys in COUNTED_BY.items() for key in keys}

M = TypeVar("M", bound=BaseModel)


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.toml"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path}: not valid TOML: {error}") from None
    if not values:
        raise BadInput(f"{path}: holds no keys")
    return values


def locate(scenario: str | Path, folder: Path = Path()) -> Path:
    if str(scenario) in bundled_names():
        return BUNDLED / f"{scenario}.toml"
    if Path(scenario).suffix or (folder / scenario).is_file():
        return folder / scenario
    raise unknown("scenario", str(scenario), bundled_names())


def parse_assignment(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise BadInput(f"write {text!r} as KEY=VALUE")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _with(container: Any, path: list[str], value: Any, key: str) -> Any:
    """`container` with `value` at the end of a path through tables, lists and method settings."""
    if not path:
        return copy.deepcopy(value)
    step, *rest = path
    if isinstance(container, dict):
        return container | {step: _with(container.get(step, {}), rest, value, key)}
    if isinstance(container, list) and step.isdecimal() and int(step) < len(container):
        return [_with(item, rest, value, key) if i == int(step) else item for i, item in enumerate(container)]
    if isinstance(container, str) and container and not rest:
        name, settings = split(container)
        return spell(name, settings | {step: value})
    raise BadInput(f"cannot set {key}: there is no {step!r} to set")


def validate(model: type[M], values: Any, source: object) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    key = ".".join(str(step) for step in problem["loc"])
    if problem["type"] == "extra_forbidden":
        raise BadInput(f"{source}: {unknown('key', key, _keys(model))}")
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    got = f", not {problem['input']!r}" if problem["type"] not in ("value_error", "missing") else ""
    raise BadInput(f"{source}: {key}{': ' if key else ''}{message}{got}")


def _keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, spec in model.model_fields.items():
        keys.append(name)
        if isinstance(spec.annotation, type) and issubclass(spec.annotation, BaseModel):
            keys += [f"{name}.{inner}" for inner in spec.annotation.model_fields]
    return keys


def load_scenario(scenario: str | Path = DEFAULT, overrides: Mapping[str, Any] | None = None) -> Scenario:
    path = locate(scenario)
    values = read_toml(path)
    room = values.get("room")
    if isinstance(room, dict) and isinstance(files := room.get("impulse_responses"), list):
        room["impulse_responses"] = [str(path.parent.resolve() / str(file)) for file in files]
    noise = values.get("noise")
    for source in noise["sources"] if isinstance(noise, dict) and isinstance(noise.get("sources"), list) else []:
        if isinstance(source, dict) and source.get("file"):
            source["file"] = str(path.parent.resolve() / str(source["file"]))
    for key, value in (overrides or {}).items():
        name, _, replaced = REPLACED_BY.get(key, "").partition(".")
        if value != [] and isinstance(table := values.get(name), dict):
            table.pop(replaced, None)
    for key, value in sorted((overrides or {}).items(), key=lambda item: item[0].count(".")):
        values = _with(values, key.split("."), value, key)
    return validate(Scenario, values, scenario)
