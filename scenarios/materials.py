"""What a scene is made from: the things drawn from its seed, and the things read from files."""

from dataclasses import dataclass, replace
from pathlib import Path

from wasn.dsp import Array
from wasn.scenarios.acoustics import Acoustics, absorption_and_order, measured_room, simulate_room
from wasn.scenarios.clocks import Clockwork
from wasn.scenarios.geometry import Geometry
from wasn.scenarios.movement import Route, plan_routes
from wasn.scenarios.noise_sources import read_noise_files
from wasn.scenarios.schema import Scenario
from wasn.scenarios.talk import cast_voices
from wasn.scenarios.turns import Turn, plan_turns


@dataclass(frozen=True)
class Setting:
    """Who records and who speaks, when and where."""

    geometry: Geometry
    clockwork: Clockwork
    turns: list[Turn]
    routes: list[Route]

    @classmethod
    def draw(cls, scenario: Scenario) -> "Setting":
        geometry, clockwork = Geometry.draw(scenario), Clockwork.draw(scenario)
        turns = plan_turns(scenario, clockwork.samples)
        return cls(geometry, clockwork, turns, plan_routes(scenario, geometry, clockwork, turns))


@dataclass(frozen=True)
class Materials:
    """All that a scene takes from files. With it, another machine can render the scene."""

    voices: list[Array]
    acoustics: Acoustics | None  # None until a simulated room is rendered
    noise_files: dict[str, Array]

    @classmethod
    def gather(cls, scenario: Scenario, speech: Path | None) -> "Materials":
        if scenario.room.impulse_responses:
            return cls(cast_voices(scenario, speech), measured_room(scenario), {})
        drawn = Setting.draw(scenario)
        absorption_and_order(scenario, drawn.geometry, drawn.routes)  # refuses a bad room before any work
        return cls(cast_voices(scenario, speech), None, read_noise_files(scenario))

    def rendered(self, scenario: Scenario) -> "Materials":
        if self.acoustics:
            return self
        drawn = Setting.draw(scenario)
        return replace(self, acoustics=simulate_room(scenario, drawn.geometry, drawn.routes))
