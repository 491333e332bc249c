"""The whole network in this process. The same encoded bytes pass, without sockets."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from wasn.drivers import OnEvent, Plan, Report
from wasn.fusion_center import pipeline
from wasn.fusion_center.machine import Center
from wasn.fusion_center.network import Network
from wasn.fusion_center.spool import Spool
from wasn.node.runner import Runner, Stop
from wasn.node.sources import open_source
from wasn.protocol.faults import FUSION_CENTER, Kill, assign, lives, only
from wasn.protocol.meter import Stopwatch
from wasn.protocol.setups import NodeSetup


class Loopback:
    """A node's wire, with the fusion center at the other end."""

    def __init__(self, deliver: Callable[[bytes], bytes | None]) -> None:
        self._deliver, self._answers = deliver, deque[bytes]()

    def send(self, data: bytes, *, control: bool) -> None:
        if answer := self._deliver(data):
            self._answers.append(answer)

    def receive(self, timeout_s: float) -> bytes | None:
        return self._answers.popleft() if self._answers else None


class Simulation(ExitStack):
    def __init__(self, plan: Plan, out: Path, watch: Stopwatch) -> None:
        super().__init__()
        self._job, self._out, self._watch = plan.job, out, watch
        self.center = self._start_center()
        self._kills = only(Kill, assign(plan.job.faults, plan.job.nodes)[FUSION_CENTER])
        self._runners: dict[str, Runner] = {}

    def _start_center(self) -> Center:
        return Center(self.enter_context(Spool.for_writing(self._out, self._job)))

    def _deliver(self, name: str, data: bytes) -> bytes | None:
        with self._watch.stage("network"):
            answer = self.center.receive(name, data, 0)
        member = self.center.members[name]
        if self._kills and not member.complete and any(inbox.seconds >= self._kills[0].at for inbox in member.inboxes):
            del self._kills[0]
            gone = [name for name, member in self.center.members.items() if member.silent]
            self.center, answer = self._start_center(), None  # it knows only what its spool holds
            for name in gone:
                self.center.members[name].silent = True
        return answer

    def start_node(self, setup: NodeSetup) -> None:
        for life in range(len(lives(setup.parsed_faults))):
            wire = Loopback(lambda data: self._deliver(setup.name, data))
            self._runners[setup.name] = Runner(replace(setup, life=life), open_source(setup), wire)
            if self._run(setup.name) is not Stop.KILLED:
                return

    def _run(self, name: str) -> Stop:
        with self._watch.stage("nodes"):  # kept off the fusion center's bill
            stop = self._runners[name].run()
        self.center.members[name].silent = stop in (Stop.KILLED, Stop.GAVE_UP)
        return stop

    def exchange(self, names: list[str], condition: Callable[[], bool]) -> None:
        while names and not condition():
            for name in names:
                if not self.center.members[name].silent:
                    self.center.call(name, 0)
                    if self._run(name) is Stop.DISMISSED:
                        self.center.members[name].silent = True


def drive(plan: Plan, out: Path, on_event: OnEvent) -> Report:
    watch, setups = Stopwatch(), plan.node_setups()
    pipeline.load_methods(plan.job)
    with threadpool_limits(1), Simulation(plan, out, watch) as simulation:  # one thread, as the processes have
        for done, setup in enumerate(setups.values()):
            on_event({"stage": "receiving", "done": done / len(setups)})
            simulation.start_node(setup)
        center = simulation.center
        network = Network(center, simulation.exchange)
        result = pipeline.process(
            plan.job,
            center.snapshot(),
            network,
            out,
            watch,
            lambda stage, done: on_event({"stage": stage, "done": done}),
        )
        center.dismissing = True
        simulation.exchange(list(setups), lambda: all(member.silent for member in center.members.values()))
        return pipeline.conclude(result, network, out, watch, os.getpid())
