"""What a scenario file may say. Wherever a number can be drawn, `{ min = ..., max = ... }` draws it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from wasn.dsp.directivity import PatternName
from wasn.methods.separators.base import RenderAt
from wasn.protocol.limits import MAX_BLOCK_MS, MAX_MICROPHONES, MAX_NODES, MAX_SKEW_PPM, MAX_TALKERS, MIN_BLOCK_MS
from wasn.protocol.messages import Delivery
from wasn.protocol.settings import spell

MAX_SIMULATED_S = 2 * 3600
MAX_ROOM_M = 100
MAX_SIMULATED_MICROPHONES = 2 * MAX_NODES
MOST_MICROPHONES_AT_ONCE = 256
MAX_SIMULATED_SAMPLES = 4e9
MAX_NOISE_SOURCES = 16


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


def within(low: float, high: float) -> BeforeValidator:
    def check(value: Any) -> Any:
        ends = value.values() if isinstance(value, dict) else [value]
        if any(isinstance(end, int | float) and not low <= end <= high for end in ends):
            raise ValueError(f"should be between {low:g} and {high:g}")
        return value

    return BeforeValidator(check)


def exactly(value: float) -> Range:
    return Range(min=value, max=value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _spelled(value: Any) -> Any:
    """A table such as `{ kind = "loss", rate = 0.2 }` says what `loss:rate=0.2` does."""
    if isinstance(value, dict):
        if "kind" not in value:
            raise ValueError("names no method, radio or fault: set that first, as in NAME:key=value, or give it a kind")
        return spell(str(value["kind"]), {key: item for key, item in value.items() if key != "kind"})
    return value


OneOrEach = BeforeValidator(_listed)
Spec = Annotated[str, BeforeValidator(_spelled)]
Point = tuple[float, float, float]
Side = Annotated[Range, within(1.5, MAX_ROOM_M)]
Metres = Annotated[Range, within(0, MAX_ROOM_M)]
Seconds = Annotated[Range, within(0, MAX_SIMULATED_S)]
Snr = Annotated[Range, within(-30, 120)]


class Room(Table):
    size_m: tuple[Side, Side, Side] = (Range(min=5, max=8), Range(min=5, max=8), Range(min=2.6, max=3.2))
    rt60_s: Annotated[Range, within(0, 3)] = Range(min=0.2, max=0.5)
    reflection: float | None = Field(default=None, ge=0, lt=1)  # of amplitude; replaces rt60_s
    impulse_responses: list[str] = []  # a file per talker, a channel per microphone; replaces the geometry


class Cast(Table):
    count: int = Field(default=3, ge=1, le=MAX_TALKERS)
    layout: Literal["table", "near-first-node", "near-own-node", "anywhere"] = "table"
    distance_m: Metres = Range(min=1.2, max=2.0)
    height_m: Metres = Range(min=1.1, max=1.4)
    apart_m: Metres = Range(min=0.8, max=MAX_ROOM_M)
    positions_m: list[Point] = []
    activity: Literal["together", "turns"] = "together"
    turn_s: Annotated[Range, within(0.5, 600)] = Range(min=4, max=12)
    pause_s: Annotated[Range, within(-0.4, 600)] = Range(min=0.2, max=1.5)
    sway_m: float = Field(default=0, ge=0, le=0.3)
    walking: int = Field(default=0, ge=0, le=MAX_TALKERS)


class Nodes(Table):
    count: int = Field(default=3, ge=1, le=MAX_NODES)
    names: list[Annotated[str, Field(min_length=1, max_length=100)]] = []
    microphones: Annotated[list[Annotated[int, Field(ge=1, le=MAX_MICROPHONES)]], OneOrEach] = [2]
    spacing_m: Annotated[Range, within(0.005, 2)] = Range(min=0.08, max=0.15)
    layout: Literal["table", "circle", "corners", "walls"] = "table"
    radius_m: Metres = Range(min=0.3, max=0.8)
    height_m: Metres = exactly(0.75)
    positions_m: list[Point] = []
    directivity: PatternName = "omni"
    directivity_table: list[tuple[float, float, float, float]] = Field(default=[], max_length=16)  # Hz, s, R, G
    angle_deg: float = Field(default=0, ge=0, le=180)


class NoiseSource(Table):
    kind: Literal["fan", "television"] | None = None
    file: str = ""  # in place of a kind
    snr_db: Snr = exactly(10)
    position_m: Point | None = None  # drawn by default

    @model_validator(mode="after")
    def _plays_one_thing(self) -> Self:
        if bool(self.kind) == bool(self.file):
            raise ValueError('needs either a kind, "fan" or "television", or a file')
        return self


class Noise(Table):
    snr_db: Snr = exactly(25)
    kind: Literal["white", "diffuse"] = "white"
    sources: list[NoiseSource] = Field(default=[], max_length=MAX_NOISE_SOURCES)

    @property
    def files(self) -> list[str]:
        return [source.file for source in self.sources if source.file]


class Clocks(Table):
    """One value or range serves every node but the reference; a list names every node."""

    start_s: Annotated[list[Annotated[Range, within(-MAX_SIMULATED_S, MAX_SIMULATED_S)]], OneOrEach] = [
        Range(min=-1, max=1)
    ]
    skew_ppm: Annotated[list[Annotated[Range, within(-MAX_SKEW_PPM, MAX_SKEW_PPM)]], OneOrEach] = [
        Range(min=-100, max=100)
    ]
    drift: Literal["A", "B", "C", "D", "E", "F"] | None = None  # of Uezu et al.; replaces skew_ppm
    wander_ppm: float = Field(default=0, ge=0, le=5)
    drops: int = Field(default=0, ge=0, le=1000)
    drop_ms: Annotated[Range, within(0.01, 100_000)] = Range(min=10, max=250)


class Methods(Table):
    align: Spec = ""
    separator: Spec = "auto"  # "none" only aligns
    codec: Spec = ""  # by default flac, or on a radio what that can carry
    budget_kbps: float | None = None
    count_talkers: bool = True  # false tells the separator how many there are, as the papers do
    max_offset_s: float | None = Field(default=None, gt=0)
    fallback: bool = True
    render_at: RenderAt = "nearest"
    delivery: Delivery = "reliable"
    block_ms: int = Field(default=MAX_BLOCK_MS, ge=MIN_BLOCK_MS, le=MAX_BLOCK_MS)
    gather_s: float | None = Field(default=None, ge=0)


class Scenario(Table):
    format: Literal[1] = 1
    about: str = ""
    seed: int = Field(default=0, ge=0, lt=2**63)
    rate: int = Field(default=16000, ge=8000, le=48000)
    duration_s: float = Field(default=20, ge=0.5, le=MAX_SIMULATED_S)
    room: Room = Room()
    talkers: Cast = Cast()
    nodes: Nodes = Nodes()
    noise: Noise = Noise()
    clocks: Clocks = Clocks()
    methods: Methods = Methods()
    radio: Spec = ""  # by default ideal
    faults: Annotated[list[Spec], OneOrEach] = []

    @model_validator(mode="before")
    @classmethod
    def _count_what_is_listed(cls, values: Any) -> Any:
        for table in ("talkers", "nodes"):
            given = values.get(table) if isinstance(values, dict) else None
            if isinstance(given, dict) and "count" not in given:
                listed = given.get("positions_m") or given.get("names")
                values = values | {table: given | {"count": len(listed)}} if isinstance(listed, list) else values
        return values

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        talkers, nodes = self.talkers.count, self.nodes.count
        for key, values, lengths in (
            ("room.impulse_responses", self.room.impulse_responses, (0, talkers)),
            ("talkers.positions_m", self.talkers.positions_m, (0, talkers)),
            ("nodes.positions_m", self.nodes.positions_m, (0, nodes)),
            ("nodes.names", self.nodes.names, (0, nodes)),
            ("nodes.microphones", self.nodes.microphones, (1, nodes)),
            ("clocks.start_s", self.clocks.start_s, (1, nodes)),
            ("clocks.skew_ppm", self.clocks.skew_ppm, (1, nodes)),
        ):
            if len(values) not in lengths:
                raise ValueError(f"{key} has {len(values)} entries, but {lengths[1]} are needed")
        if (microphones := sum(self.microphones)) > MAX_SIMULATED_MICROPHONES:
            raise ValueError(f"{microphones} microphones in all; a simulation takes {MAX_SIMULATED_MICROPHONES}")
        starts_s = [0, *(end for start in self.clocks.start_s for end in (start.min, start.max))]
        seconds = self.duration_s + max(starts_s) - min(starts_s) + self.clocks.drops * self.clocks.drop_ms.max / 1000
        if microphones * seconds * self.rate > MAX_SIMULATED_SAMPLES:
            raise ValueError(
                f"more than {MAX_SIMULATED_SAMPLES:.0e} samples in all; shorten it, or use fewer microphones"
            )
        if self.room.impulse_responses and (self.talkers.sway_m or self.talkers.walking):
            raise ValueError("talkers cannot sway or walk with measured impulse responses")
        if self.room.impulse_responses and self.noise.sources:
            raise ValueError("noise.sources need a simulated room: measured impulse responses are the talkers' only")
        return self

    @property
    def crowded(self) -> bool:
        """Whether it is rendered a few nodes at a time, by methods whose cost grows only linearly."""
        return sum(self.microphones) > MOST_MICROPHONES_AT_ONCE

    @property
    def node_names(self) -> list[str]:
        letters = "abcdefghijklmnopqrstuvwxyz"
        return self.nodes.names or [letters[i] if i < 26 else f"n{i + 1}" for i in range(self.nodes.count)]

    @property
    def microphones(self) -> list[int]:
        return self.nodes.microphones * (self.nodes.count // len(self.nodes.microphones))
