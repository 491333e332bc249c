"""What a scenario file may say of its talkers."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wasn.dsp.directivity import VoiceName
from wasn.protocol.limits import MAX_TALKERS
from wasn.scenarios.values import (
    MAX_ROOM_M,
    MAX_SIMULATED_S,
    Degrees,
    Metres,
    OneOrEach,
    Point,
    Range,
    RowsForOneOrEach,
    Table,
    exactly,
    own,
    within,
)

MAX_WAYPOINTS, MAX_PATH_M = 1000, 500
MAX_SPEED_M_PER_S = 3

Moment = Annotated[float, within(-MAX_SIMULATED_S, MAX_SIMULATED_S)]
Waypoint = tuple[Moment, float, float, float]  # seconds on the reference's clock, then x, y and z


class Cast(Table):
    count: int = Field(default=3, ge=1, le=MAX_TALKERS)
    layout: Literal["table", "near-first-node", "near-own-node", "around-nodes", "anywhere"] = "table"
    distance_m: Metres = Range(min=1.2, max=2.0)
    height_m: Metres = Range(min=1.1, max=1.4)
    apart_m: Metres = Range(min=0.8, max=MAX_ROOM_M)
    positions_m: list[Point] = []
    posture: Annotated[list[Literal["sitting", "standing"]], OneOrEach] = ["sitting"]
    level_db: Annotated[list[Annotated[Range, within(-40, 40)]], OneOrEach] = [exactly(0)]
    directivity: Annotated[list[VoiceName], OneOrEach] = ["omni"]
    facing_deg: Annotated[list[Degrees], OneOrEach] = [exactly(0)]  # away from the middle of the nodes
    activity: Literal["together", "turns"] = "together"
    share: Annotated[list[Annotated[Range, within(0.001, 1000)]], OneOrEach] = []  # of the speech, in any unit
    turn_s: Annotated[Range, within(0.5, 600)] = Range(min=4, max=12)
    pause_s: Annotated[Range, within(-60, 600)] = Range(min=0.2, max=1.5)  # below zero, an overlap
    head_m: float = Field(default=0, ge=0, le=0.3)
    sway_m: float = Field(default=0, ge=0, le=0.3)
    walking: int = Field(default=0, ge=0, le=MAX_TALKERS)
    changing_seat: int = Field(default=0, ge=0, le=MAX_TALKERS)
    path: Annotated[list[Annotated[list[Waypoint], Field(max_length=MAX_WAYPOINTS)]], RowsForOneOrEach] = []

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for key in ("share", "changing_seat"):
            if getattr(self, key) and self.activity != "turns":
                raise ValueError(f'{key} needs activity = "turns"')
        if self.positions_m and "standing" in self.posture:
            raise ValueError("positions_m gives each mouth's height, so posture cannot; leave out one of them")
        if self.changing_seat > len(self._seated):
            raise ValueError(f"changing_seat is {self.changing_seat}, but only {len(self._seated)} talkers have a seat")
        return self

    @model_validator(mode="after")
    def _paths_can_be_walked(self) -> Self:
        for talker, path in enumerate(self.path):
            if path and talker < self.walking:
                raise ValueError(f"talker {talker + 1} is one of those walking, and so cannot have a path")
            if sum(math.dist(here[1:], there[1:]) for here, there in pairwise(path)) > MAX_PATH_M:
                raise ValueError(f"talker {talker + 1}'s path is longer than {MAX_PATH_M} m")
            for (early_s, *here), (late_s, *there) in pairwise(path):
                if late_s <= early_s:
                    raise ValueError(f"the times in talker {talker + 1}'s path must rise, but {late_s:g} s does not")
                if math.dist(here, there) > MAX_SPEED_M_PER_S * (late_s - early_s):
                    raise ValueError(
                        f"talker {talker + 1}'s path is faster than {MAX_SPEED_M_PER_S} m/s after {early_s:g} s"
                    )
        return self

    def path_of(self, talker: int) -> list[Waypoint]:
        return self.path[talker] if talker < len(self.path) else []

    @property
    def _seated(self) -> list[int]:
        return [talker for talker in range(self.walking, self.count) if not self.path_of(talker)]

    @property
    def seat_changers(self) -> list[int]:
        return self._seated[: self.changing_seat]

    @property
    def standing(self) -> list[bool]:
        return [own(self.posture, talker) == "standing" for talker in range(self.count)]

    @property
    def placed_by_turn(self) -> bool:
        """Whether the impulse responses depend on the turns, and so on the scene's length."""
        return bool(self.head_m or self.changing_seat)

    @property
    def are_unlike(self) -> bool:
        """In share or level, so that the start of a scene does not tell how loud it is."""
        return bool(self.share) or set(self.level_db) != {exactly(0)}

    @property
    def is_directional(self) -> bool:
        return set(self.directivity) != {"omni"}
