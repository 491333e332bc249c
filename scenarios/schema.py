"""What a scenario file may say."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from wasn.dsp.directivity import PatternName
from wasn.methods.separators.base import RenderAt
from wasn.protocol.limits import (
    MAX_BLOCK_MS,
    MAX_MICROPHONES,
    MAX_NODES,
    MAX_SAMPLES_PER_S,
    MAX_SKEW_PPM,
    MIN_BLOCK_MS,
)
from wasn.protocol.messages import Delivery
from wasn.scenarios.cast import Cast
from wasn.scenarios.values import (
    MAX_ROOM_M,
    MAX_SIMULATED_S,
    Degrees,
    Duration,
    Length,
    Metres,
    OneOrEach,
    Point,
    Range,
    RowsForOneOrEach,
    Side,
    Snr,
    Spec,
    Table,
    exactly,
    own,
    within,
)

MAX_SIMULATED_MICROPHONES = 2 * MAX_NODES
MOST_MICROPHONES_AT_ONCE = 256
MAX_SIMULATED_SAMPLES = 4e9
MAX_NOISE_SOURCES = 16
COUNTED_BY = {  # lists whose length is the count, where that is not given
    "talkers.count": ("room.impulse_responses", "talkers.positions_m"),
    "nodes.count": ("nodes.positions_m", "nodes.names"),
}
AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
AAC_BITS_PER_SAMPLE = 0.25, 6  # the least that FFmpeg's encoder keeps to, and the most that the format holds


class Room(Table):
    size_m: tuple[Side, Side, Side] = (Range(min=5, max=8), Range(min=5, max=8), Range(min=2.6, max=3.2))
    rt60_s: Annotated[Range, within(0, 3)] = Range(min=0.2, max=0.5)
    reflection: float | None = Field(default=None, ge=0, lt=1)  # of amplitude; replaces rt60_s
    impulse_responses: list[str] = []  # a file per talker, a channel per microphone; replaces the geometry


class Nodes(Table):
    count: int = Field(default=3, ge=1, le=MAX_NODES)
    names: list[Annotated[str, Field(min_length=1, max_length=100)]] = []
    layout: Literal["table", "circle", "corners", "walls", "anywhere"] = "table"
    radius_m: Metres = Range(min=0.3, max=0.8)
    apart_m: Metres = Range(min=1, max=MAX_ROOM_M)  # when anywhere
    height_m: Metres = exactly(0.75)
    positions_m: list[Point] = []
    facing_deg: Annotated[list[Degrees], OneOrEach] = []  # by default as the layout has it

    microphones: Annotated[list[Annotated[int, Field(ge=1, le=MAX_MICROPHONES)]], OneOrEach] = [2]
    shape: Annotated[list[Literal["row", "ring"]], OneOrEach] = ["row"]
    spacing_m: Annotated[list[Annotated[Range, within(0.005, 2)]], OneOrEach] = [Range(min=0.08, max=0.15)]
    angle_deg: Annotated[list[Annotated[float, Field(ge=0, le=180)]], OneOrEach] = [0]
    # Ahead, left and up from the node's centre; replaces microphones, shape and spacing_m.
    array_m: Annotated[list[Annotated[list[Point], Field(max_length=MAX_MICROPHONES)]], RowsForOneOrEach] = []
    directivity: Annotated[list[PatternName], OneOrEach] = ["omni"]
    directivity_table: list[tuple[float, float, float, float]] = Field(default=[], max_length=16)  # Hz, s, R, G

    duration_s: Annotated[list[Length], OneOrEach] = []  # by default the scenario's, as is the rate
    rate: Annotated[list[Annotated[int, Field(ge=8000, le=96000)]], OneOrEach] = []
    gain_db: Annotated[list[Annotated[Range, within(-60, 40)]], OneOrEach] = [exactly(0)]
    colour_db: Annotated[list[Annotated[Range, within(0, 20)]], OneOrEach] = [exactly(0)]
    snr_db: Annotated[list[Snr], OneOrEach] = []  # by default a node adds no noise of its own
    agc_db: Annotated[list[Annotated[Range, within(0, 40)]], OneOrEach] = [exactly(0)]
    gate_db: Annotated[list[Annotated[Range, within(0, 120)]], OneOrEach] = [exactly(0)]
    aac_kbps: Annotated[list[Annotated[float, Field(ge=0)]], OneOrEach] = [0]

    def array_of(self, node: int) -> list[Point]:
        return own(self.array_m, node) if self.array_m else []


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
    budget_kbps: float | None = Field(default=None, strict=True)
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
    duration_s: Duration = 20.0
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
        for count, lists in COUNTED_BY.items():
            table = count.split(".")[0]
            listed = next(filter(None, (_given(values, key) for key in lists)), None)
            if isinstance(listed, list) and isinstance(given := values.get(table, {}), dict):
                values = values | {table: {"count": len(listed)} | given}
        return values

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        for name in ("room", "talkers", "nodes", "clocks"):
            table, counted = getattr(self, name), "talkers" if name in ("room", "talkers") else "nodes"
            count = getattr(self, counted).count
            for key, spec in type(table).model_fields.items():
                values, path = getattr(table, key), f"{name}.{key}"
                if path == "talkers.path":  # of the first so many
                    fits = len(values) <= count
                elif path in COUNTED_BY[f"{counted}.count"]:
                    fits = len(values) in (0, count)
                elif OneOrEach in spec.metadata or RowsForOneOrEach in spec.metadata:
                    fits = len(values) in (len(spec.default), 1, count)
                else:
                    continue
                if not fits:
                    raise ValueError(f"{path} has {len(values)} entries, but {counted}.count is {count}")
        return self

    @model_validator(mode="after")
    def _size_fits(self) -> Self:
        if (microphones := sum(self.microphones)) > MAX_SIMULATED_MICROPHONES:
            raise ValueError(f"{microphones} microphones in all; a simulation takes {MAX_SIMULATED_MICROPHONES}")
        starts_s = [0, *(end for start in self.clocks.start_s for end in (start.min, start.max))]
        longest_s = max(each.max for each in self.nodes.duration_s or [Range.model_validate(self.duration_s)])
        seconds = longest_s + max(starts_s) - min(starts_s) + self.clocks.drops * self.clocks.drop_ms.max / 1000
        if microphones * seconds * max(self.rate, *self.rates) > MAX_SIMULATED_SAMPLES:
            raise ValueError(
                f"more than {MAX_SIMULATED_SAMPLES:.0e} samples in all; shorten it, or use fewer microphones"
            )
        return self

    @model_validator(mode="after")
    def _formats_exist(self) -> Self:
        for node, (name, rate, channels) in enumerate(zip(self.node_names, self.rates, self.microphones, strict=True)):
            if rate * channels > MAX_SAMPLES_PER_S:
                raise ValueError(f"node {name} can have at most {MAX_SAMPLES_PER_S // rate} microphones at {rate} Hz")
            if not (kbps := own(self.nodes.aac_kbps, node)):
                continue
            if channels > 2:
                raise ValueError(f"nodes.aac_kbps: node {name} has {channels} microphones, and AAC here takes 1 or 2")
            if rate not in AAC_RATES:
                raise ValueError(f"nodes.aac_kbps: AAC has no rate of {rate} Hz; use one such as 16000 or 48000")
            low, high = (bits * rate * channels / 1000 for bits in AAC_BITS_PER_SAMPLE)
            if not low <= kbps <= high:
                raise ValueError(f"nodes.aac_kbps: node {name} can have {low:g} to {high:g} at {rate} Hz, not {kbps:g}")
        return self

    @model_validator(mode="after")
    def _measured_room_stays_as_it_is(self) -> Self:
        if not self.room.impulse_responses:
            return self
        talkers = self.talkers
        for key, is_used in {
            "talkers.sway_m": talkers.sway_m,
            "talkers.walking": talkers.walking,
            "talkers.head_m": talkers.head_m,
            "talkers.changing_seat": talkers.changing_seat,
            "talkers.path": any(talkers.path),
            "talkers.posture": any(talkers.standing),
            "talkers.directivity": talkers.is_directional,
            "noise.sources": self.noise.sources,
        }.items():
            if is_used:
                raise ValueError(f"with {key} you need a simulated room, not measured impulse responses")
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
        nodes = self.nodes
        return [len(nodes.array_of(node)) or own(nodes.microphones, node) for node in range(nodes.count)]

    @property
    def rates(self) -> list[int]:
        return [own(self.nodes.rate or [self.rate], node) for node in range(self.nodes.count)]


def _given(values: Any, key: str) -> Any:
    for step in key.split("."):
        values = values.get(step) if isinstance(values, dict) else None
    return values
