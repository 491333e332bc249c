"""A job and its sound, as a setup for each role."""

from dataclasses import dataclass
from pathlib import Path

from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.hub import Site
from wasn.fusion_center.job import Job
from wasn.methods.plugins import Plugins
from wasn.node.setup import NodeSetup
from wasn.protocol.faults import assign


@dataclass(frozen=True)
class Plan:
    job: Job
    sources: list[Path]
    clocks: list[TimeMap] | None
    plugins: Plugins
    positions_m: list[list[float]] | None = None
    clocked: frozenset[int] = frozenset()  # the nodes whose source has been through their clock already

    @property
    def stepped(self) -> bool:
        return self.job.pace == "fast"

    @property
    def site(self) -> Site:
        """In real time nobody waits for a node that starts late: all begin together."""
        clocks = self.clocks or []
        first_s = min((clock.start_s for clock in clocks), default=0)
        starts_s = [float(clock.start_s - first_s) for clock in clocks] if self.stepped else []
        return Site(self.positions_m, starts_s, [1 + 1e-6 * clock.skew_ppm for clock in clocks])

    def _playback(self, node: int) -> TimeMap:
        """From a node's seconds to its source's."""
        assert self.clocks
        return TimeMap.linear(0, 0, self.clocks[node].node_s[-1]) if node in self.clocked else self.clocks[node]

    def node_setups(self) -> dict[str, NodeSetup]:
        job, faults = self.job, assign(self.job.faults, self.job.nodes)
        return {
            name: NodeSetup(
                name,
                str(self.sources[number].absolute()),
                self._playback(number).knots if self.clocks else None,
                [str(fault) for fault in faults[name]],
                patience_s=job.patience_s,
                launched=True,
                stepped=self.stepped,
            )
            for number, name in enumerate(job.nodes)
        }
