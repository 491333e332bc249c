"""One OS process per node and one for the fusion center, supervised until the report is in."""

import json
import os
import selectors
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from wasn.drivers import OnEvent, Plan, Report
from wasn.protocol.errors import BadInput, WasnError
from wasn.protocol.faults import FUSION_CENTER, Kill, Restart, assign, lives, only
from wasn.protocol.keys import make_keys
from wasn.protocol.setups import CenterSetup, Launch, NodeSetup

WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # glibc would hand each large array back to the system, and fault it in again page by page.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Child:
    def __init__(self, name: str, life: int) -> None:
        self.name, self.life, self.error = name, life, ""
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "wasn.fusion_center" if name == FUSION_CENTER else "wasn.node"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | WORKER_ENVIRONMENT,
            process_group=0,  # Ctrl-C reaches the launcher alone, which ends the rest
        )
        assert self.process.stdin and self.process.stdout
        self._orders, self.reports = self.process.stdin, self.process.stdout
        self._held = b""

    def send(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # its exit is noticed on the other pipe
            self._orders.write(line)
            self._orders.flush()

    def events(self) -> list[dict[str, Any]] | None:
        """None once it has exited."""
        if not (chunk := os.read(self.reports.fileno(), 1 << 20)):
            return None
        *lines, self._held = (self._held + chunk).split(b"\n")
        return [json.loads(line) for line in lines]

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.reports.close()
        with suppress(BrokenPipeError):
            self._orders.close()


class Supervisor(ExitStack):
    def __init__(self, plan: Plan, out: Path, on_event: OnEvent) -> None:
        super().__init__()
        self._plan, self._on_event = plan, on_event
        self._setups: dict[str, NodeSetup | CenterSetup] = {
            FUSION_CENTER: CenterSetup(plan.job, str(out.absolute())),
            **plan.node_setups(),
        }
        self._faults, self._keys = assign(plan.job.faults, plan.job.nodes), make_keys(plan.job.nodes)
        self._selector = self.enter_context(selectors.DefaultSelector())
        self._children: dict[str, Child] = {}
        self._address = ""
        self._due: list[tuple[float, str, int]] = []  # when to start which life of whom
        self._gone: list[str] = []

    def run(self) -> Report:
        self._start(FUSION_CENTER, 0)
        for name in self._plan.job.nodes:
            self._schedule(name, 0, lives(self._faults[name])[0].start_s)
        while True:
            while self._due and self._due[0][0] <= time.monotonic():
                self._start(*self._due.pop(0)[1:])
            for key, _ in self._selector.select(self._due[0][0] - time.monotonic() if self._due else None):
                if (events := key.data.events()) is None:
                    self._selector.unregister(key.fileobj)
                    self._exited(key.data, key.data.process.wait())
                for event in events or []:
                    if "report" in event:
                        return event["report"]
                    self._hear(key.data, event)

    def _schedule(self, name: str, life: int, wait_s: float) -> None:
        """At the fast pace a node's absence is simulated, and takes no time."""
        waits = self._plan.job.pace == "realtime" or name == FUSION_CENTER
        self._due = sorted([*self._due, (time.monotonic() + wait_s * waits, name, life)])

    def _start(self, name: str, life: int) -> None:
        child = self._children[name] = Child(name, life)
        self.callback(child.end)
        self._selector.register(child.reports, selectors.EVENT_READ, child)
        if self._address or name == FUSION_CENTER:
            self._launch(child)
        if name == FUSION_CENTER:
            self._announce(self._gone)

    def _launch(self, child: Child) -> None:
        setup = replace(self._setups[child.name], life=child.life)
        child.send(Launch(setup, self._keys[child.name], self._address or "127.0.0.1:0", self._plan.plugins).line())

    def _announce(self, gone: list[str]) -> None:
        """Spares the fusion center its timeout."""
        self._children[FUSION_CENTER].send(b"".join(json.dumps(name).encode() + b"\n" for name in gone))

    def _hear(self, child: Child, event: dict[str, Any]) -> None:
        if "crash" in event:
            raise WasnError(f"{_called(child.name)} crashed: {event['crash']}")
        if "error" in event:
            child.error = event["error"]
        elif "address" in event and not self._address:
            self._address = event["address"]
            for other in self._children.values():
                if other is not child:
                    self._launch(other)
        self._on_event(event)

    def _exited(self, child: Child, status: int) -> None:
        kills, own = only(Kill, self._faults[child.name]), lives(self._faults[child.name])
        if status == BadInput.exit_status:
            raise BadInput(child.error)
        if child.name == FUSION_CENTER:
            if status != -signal.SIGKILL or child.life >= len(kills):
                raise WasnError(child.error or f"the fusion center died (status {status})")
            kill = kills[child.life]
            self._schedule(FUSION_CENTER, child.life + 1, kill.after if isinstance(kill, Restart) else 0)
        elif status == -signal.SIGKILL and child.life + 1 < len(own):
            self._schedule(child.name, child.life + 1, own[child.life + 1].start_s - own[child.life].killed_s)
        elif status:
            self._gone.append(child.name)
            self._announce([child.name])


def _called(name: str) -> str:
    return "the fusion center" if name == FUSION_CENTER else f"node {name}"


def drive(plan: Plan, out: Path, on_event: OnEvent) -> Report:
    with Supervisor(plan, out, on_event) as supervisor:
        return supervisor.run()
