"""Which alignment method for a bit budget: a sweep over the methods."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wasn.drivers import OnEvent
from wasn.experiments.grid import load_grid
from wasn.experiments.sweeping import SweepResult, run_grid
from wasn.protocol.aligners import ALIGNERS
from wasn.protocol.errors import BadInput
from wasn.protocol.plugins import FILE_MODULE, load_installed_plugins, load_plugins, module_name, read_plugins
from wasn.scenarios.loading import DEFAULT, load_scenario

MORE_SETTINGS = {
    "sparse-phase": ["sparse-phase:bps=250", "sparse-phase:bps=500"],
    "gcc-phat": ["gcc-phat:bits=8,decimation=1"],
}
QUICK_MEETING = {"duration_s": 10, "methods.count_talkers": False, "methods.render_at": "reference"}
COLUMNS = ["alignment_bps", "alignment_wire_bps", "audio_bps", "node_cpu_percent", "alignment_cpu_s", "locked_share"]
COLUMNS += ["timing_error_ms", "skew_error_ppm", "sdr_improvement_db", "words_percent"]


def compare(
    scenario: str | Path | None = None,
    *,
    align: Sequence[str] | None = None,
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
) -> SweepResult:
    """Every alignment method, or those in `align`, on the same scenes: by default a meeting cut to 10 s."""
    plugins = list(plugins)
    load_plugins(code := read_plugins(plugins))
    load_installed_plugins()
    given = [*map(module_name, code.values())]  # workers cannot know the files of earlier calls, nor a notebook
    names = [
        name
        for name, kind in ALIGNERS.kinds.items()
        if kind.__module__ in given or not kind.__module__.startswith((FILE_MODULE, "__main__"))
    ]
    every = [method for name in names for method in (*MORE_SETTINGS.get(name, ()), name)]
    overrides = ({} if scenario else QUICK_MEETING) | dict(set or {})
    if faults:
        overrides["faults"] = [*load_scenario(scenario or DEFAULT, overrides).faults, *faults]
    definition = {
        "scenario": str(scenario or DEFAULT),
        "set": overrides,
        "grid": {"methods.align": [align] if isinstance(align, str) else list(dict.fromkeys(align or every))},
        "columns": COLUMNS,
        "plot": {"x": "bps_to_align", "y": ["timing_error_ms", "skew_error_ppm", "sdr_improvement_db"]},
    }
    grid = load_grid(definition, {"speech": speech and str(speech), "seeds": seeds, "first_seed": first_seed}, plugins)
    for cell in grid.cells:
        if cell.error:
            raise BadInput(cell.error)
    return run_grid(grid, out, workers, scheduler, on_event)
