"""Which alignment method for a bit budget: a sweep over the methods."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wasn.drivers import OnEvent
from wasn.experiments.choosing import COST, Bound, Choice, best_trade_offs, choose
from wasn.experiments.grid import load_grid
from wasn.experiments.journal import OVERVIEW
from wasn.experiments.measures import MEASURES, columns_with
from wasn.experiments.summary import Group
from wasn.experiments.sweeping import SweepResult, run_grid
from wasn.methods import ALIGNERS
from wasn.methods.plugins import FILE_MODULE, module_name, read_plugins
from wasn.protocol.errors import BadInput
from wasn.protocol.faults import Drop, SkewStep, assign
from wasn.radio.models import RADIOS, Ideal
from wasn.scenarios.clocks import draw_clock
from wasn.scenarios.loading import DEFAULT, load_scenario
from wasn.scenarios.schema import Scenario
from wasn.scenarios.scoring.measure import plugged_in

MORE_SETTINGS = {
    "sparse-phase": ["sparse-phase:bps=250", "sparse-phase:bps=500"],
    "gcc-phat": ["gcc-phat:bits=8,decimation=1"],
}
QUICK_MEETING = {"duration_s": 10, "methods.count_talkers": False, "methods.render_at": "reference"}
RADIO_TO_ALIGN, RADIO_TO_SEPARATE = "ieee802154", "wifi"  # unless one is named; separating needs the audio
COLUMNS = [COST, "airtime_share", "delay_median_s", "power_mw", "battery_h"]
COLUMNS += ["alignment_bps", "audio_bps", "node_cpu_percent", "alignment_cpu_s", "locked_share"]
COLUMNS += ["timing_error_ms", "skew_error_ppm", "sdr_improvement_db", "words_percent"]
PLOTS = ["timing_error_ms", "skew_error_ppm", "sdr_improvement_db"]
NO_SKEW_PPM = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SweepResult):
    measure: str  # what matters for this job on these scenes
    bounds: tuple[Bound, ...]
    radio: str
    radio_named: bool  # by the caller or the scenario

    @property
    def best(self) -> list[Group]:
        """The best trade-offs of that measure against the total on the wire, cheapest first."""
        return best_trade_offs(self.summary, COST, self.measure)

    @property
    def choice(self) -> Choice | None:
        """The answer to `require`."""
        return choose(self.summary, self.bounds, self.measure) if self.bounds else None


def what_matters(scenario: Scenario) -> str:
    """The timing error is nearly all propagation delay, so it decides only where the clocks keep time."""
    if scenario.methods.separator != "none":
        return "sdr_improvement_db"
    faults = [fault for own in assign(scenario.faults, scenario.node_names).values() for fault in own]
    if scenario.clocks.wander_ppm or scenario.clocks.drops or any(isinstance(f, Drop | SkewStep) for f in faults):
        return "drift_error_samples"
    skews_ppm = [draw_clock(scenario, node).skew_ppm for node in range(scenario.nodes.count)]
    return "skew_error_ppm" if max(skews_ppm) - min(skews_ppm) > NO_SKEW_PPM else "timing_error_ms"


def compare(
    scenario: str | Path | None = None,
    *,
    align: Sequence[str] | None = None,
    require: Sequence[str] = (),
    radio: str | None = None,
    set: Mapping[str, Any] | None = None,
    faults: Sequence[str] = (),
    seeds: int = 3,
    first_seed: int = 0,
    speech: str | Path | None = None,
    plugins: Iterable[str | Path] = (),
    out: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    on_event: OnEvent = lambda _: None,
) -> Comparison:
    """Every alignment method, or those in `align`, on the same scenes: by default a meeting cut to 10 s.

    `require` takes bounds such as "skew_error_ppm<=0.5", and the result's `choice` answers them. Unless `radio`
    or the scenario names one, the radio is ieee802154, or wifi if there is a separator.
    """
    plugins = list(plugins)
    own = plugged_in(code := read_plugins(plugins))
    columns_with(own)  # so that a bound may name them
    bounds = tuple(map(Bound.parse, [require] if isinstance(require, str) else require))
    given = [*map(module_name, code.values())]  # workers cannot know the files of earlier calls, nor a notebook
    names = [
        name
        for name, kind in ALIGNERS.kinds.items()
        if kind.__module__ in given or not kind.__module__.startswith((FILE_MODULE, "__main__"))
    ]
    every = [method for name in names for method in (*MORE_SETTINGS.get(name, ()), name)]
    overrides = ({} if scenario else QUICK_MEETING) | dict(set or {}) | ({"radio": radio} if radio else {})
    plain = load_scenario(
        scenario or DEFAULT, {key: overrides[key] for key in overrides if not key.startswith("radio.")}
    )
    if not (radio_named := bool(plain.radio)):
        overrides["radio"] = RADIO_TO_ALIGN if plain.methods.separator == "none" else RADIO_TO_SEPARATE
    if faults:
        overrides["faults"] = [*plain.faults, *faults]
    measure = what_matters(loaded := load_scenario(scenario or DEFAULT, overrides))
    for bound in bounds:
        if MEASURES[bound.measure].separating and measure != "sdr_improvement_db":
            raise BadInput(f"{bound.measure} is measured only with a separator, and this comparison has none")
        if MEASURES[bound.measure].radio and isinstance(RADIOS.parse(loaded.radio), Ideal):
            raise BadInput(f"the ideal radio has no {bound.measure}; choose another radio")
    asked = [measure, *(bound.measure for bound in bounds)]
    definition = {
        "scenario": str(scenario or DEFAULT),
        "set": overrides,
        "grid": {"methods.align": [align] if isinstance(align, str) else list(dict.fromkeys(align or every))},
        "columns": list(dict.fromkeys(COLUMNS + [each.name for each in own] + asked)),
        "plot": {"x": COST, "y": [measure, *PLOTS]},
    }
    grid = load_grid(definition, {"speech": speech and str(speech), "seeds": seeds, "first_seed": first_seed}, plugins)
    for cell in grid.cells:
        if cell.error:
            raise BadInput(cell.error)
    make = partial(Comparison, measure=measure, bounds=bounds, radio=loaded.radio, radio_named=radio_named)
    result = run_grid(grid, out, workers, scheduler, on_event, make)
    if measure in result.columns:
        from wasn.experiments.plots import plot_measure

        costs = [name for name in (COST, "battery_h") if name in result.columns]
        plot_measure(result.summary, costs or [COST], measure, result.folder / OVERVIEW, result.best)
    return result
