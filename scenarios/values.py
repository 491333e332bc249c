"""The kinds of value in a scenario file. Wherever a number can be drawn, `{ min = ..., max = ... }` draws it."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from wasn.protocol.settings import spell

MAX_SIMULATED_S = 2 * 3600
MIN_SIMULATED_S = 0.5
MAX_ROOM_M = 100

T = TypeVar("T")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Range(Table):
    min: float
    max: float

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        if isinstance(value, dict | Range):
            return value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"should be a number or {{ min = ..., max = ... }}, not {value!r}")
        return {"min": value, "max": value}

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max")
        return self

    @property
    def middle(self) -> float:
        return (self.min + self.max) / 2


def within(low: float, high: float) -> BeforeValidator:
    def check(value: Any) -> Any:
        ends = value.values() if isinstance(value, dict) else [value]
        if any(isinstance(end, int | float) and not low <= end <= high for end in ends):
            raise ValueError(f"should be between {low:g} and {high:g}")
        return value

    return BeforeValidator(check)


def exactly(value: float) -> Range:
    return Range(min=value, max=value)


def own(values: list[T], number: int) -> T:
    """One value serves all; a list names each."""
    return values[number % len(values)]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _rows_listed(value: Any) -> Any:
    """One list of rows, or a list of such lists."""
    is_one = isinstance(value, list) and value and isinstance(value[0], list) and value[0]
    return [value] if is_one and not isinstance(value[0][0], list | tuple) else value


def _spelled(value: Any) -> Any:
    """A table such as `{ kind = "loss", rate = 0.2 }` says what `loss:rate=0.2` does."""
    if isinstance(value, dict):
        if "kind" not in value:
            raise ValueError("names no method, radio or fault: set that first, as in NAME:key=value, or give it a kind")
        return spell(str(value["kind"]), {key: item for key, item in value.items() if key != "kind"})
    return value


OneOrEach = BeforeValidator(_listed)
RowsForOneOrEach = BeforeValidator(_rows_listed)
Spec = Annotated[str, BeforeValidator(_spelled)]
Point = tuple[float, float, float]
Side = Annotated[Range, within(1.5, MAX_ROOM_M)]
Metres = Annotated[Range, within(0, MAX_ROOM_M)]
Degrees = Annotated[Range, within(-360, 360)]
Snr = Annotated[Range, within(-30, 120)]
Length = Annotated[Range, within(MIN_SIMULATED_S, MAX_SIMULATED_S)]

_FIXED: TypeAdapter[Any] = TypeAdapter(Annotated[float, Field(ge=MIN_SIMULATED_S, le=MAX_SIMULATED_S)])
_DRAWN: TypeAdapter[Any] = TypeAdapter(Length)
Duration = Annotated[
    float | Range,  # told apart here, so that an error names one of them and not both
    BeforeValidator(lambda value: (_DRAWN if isinstance(value, dict | Range) else _FIXED).validate_python(value)),
]
