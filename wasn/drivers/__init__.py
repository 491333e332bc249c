"""Two ways to run the same state machines: as OS processes over ZeroMQ, or in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args

from wasn.dsp.time_map import TimeMap
from wasn.protocol.errors import BadInput, unknown
from wasn.protocol.faults import assign
from wasn.protocol.job import Job
from wasn.protocol.plugins import Plugins
from wasn.protocol.setups import NodeSetup

Driver = Literal["processes", "memory"]
Report = dict[str, Any]
OnEvent = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Plan:
    job: Job
    sources: list[Path]
    clocks: list[TimeMap] | None
    plugins: Plugins

    def node_setups(self) -> dict[str, NodeSetup]:
        job, faults = self.job, assign(self.job.faults, self.job.nodes)
        return {
            name: NodeSetup(
                name,
                str(self.sources[number].absolute()),
                self.clocks[number].knots if self.clocks else None,
                [str(fault) for fault in faults[name]],
                seed=job.seed,
                patience_s=job.patience_s,
            )
            for number, name in enumerate(job.nodes)
        }


def drive(driver: Driver, plan: Plan, out: Path, on_event: OnEvent) -> Report:
    if driver not in get_args(Driver):
        raise unknown("driver", driver, get_args(Driver))
    if driver == "memory" and plan.job.pace == "realtime":
        raise BadInput("the real-time pace needs the processes driver")
    return import_module(f"{__name__}.{driver}").drive(plan, out, on_event)
