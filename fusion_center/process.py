"""The fusion center as an OS process: one thread keeps the network going while the other computes."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from wasn.fusion_center import ledger, pipeline
from wasn.fusion_center.live import Live
from wasn.fusion_center.machine import Center
from wasn.fusion_center.network import Network
from wasn.fusion_center.snapshot import Snapshot
from wasn.fusion_center.spool import Spool
from wasn.protocol.child import Tell, first_interrupt
from wasn.protocol.errors import BadInput
from wasn.protocol.faults import FUSION_CENTER, Kill, Late, Stall, assign, only
from wasn.protocol.keys import Key
from wasn.protocol.messages import STANDBY_BEAT_S
from wasn.protocol.meter import Stopwatch
from wasn.protocol.setups import CenterSetup
from wasn.protocol.sockets import Address, CenterSockets, listen

POLL_S = 0.01
STATUS_EVERY_S = 0.25
FAREWELL_S = 2.0
RESUME_WAIT_S = STANDBY_BEAT_S + 2


class Hub(threading.Thread):
    """The only thread that touches the sockets. `gone` names nodes that the launcher saw exit."""

    def __init__(self, center: Center, sockets: CenterSockets, life: int, gone: SimpleQueue[str]) -> None:
        super().__init__(daemon=True)
        self._center, self._sockets, self._gone = center, sockets, gone
        self._calls: SimpleQueue[str] = SimpleQueue()
        self._changed = threading.Condition()
        self._stopping = False
        self._error: Exception | None = None
        faults = assign(center.job.faults, center.job.nodes)[FUSION_CENTER]
        self._kills = only(Kill, faults)[life:]
        since_s = max([0, *(kill.at for kill in only(Kill, faults)[:life])])
        self._stalls = [(stall.at, stall.duration) for stall in only(Stall, faults) if stall.at >= since_s]
        self._stalls[:0] = [(0.0, late.at) for late in only(Late, faults) if not life]
        self._paused_s = 0.0

    def run(self) -> None:
        try:
            while not self._stopping:
                self._inject_faults()
                messages = self._sockets.receive(POLL_S)
                with self._changed:
                    self._serve(messages, time.monotonic() - self._paused_s)
                    self._changed.notify_all()
        except Exception as error:
            self._error = error

    def _serve(self, messages: list[tuple[str, bytes]], now_s: float) -> None:
        for name, data in messages:
            if answer := self._center.receive(name, data, now_s):
                self._sockets.send(name, answer)
        while not self._calls.empty():
            name = self._calls.get()
            self._sockets.send(name, self._center.call(name, now_s))
        if not messages:  # only when nothing is waiting can anyone be called silent
            while not self._gone.empty():
                self._center.members[self._gone.get()].silent = True
        self._center.expire(now_s)

    def _inject_faults(self) -> None:
        if self._kills or self._stalls:
            audio_s = self._center.longest_take_s
            if self._stalls and audio_s >= self._stalls[0][0]:
                self._paused_s += (duration_s := self._stalls.pop(0)[1])
                time.sleep(duration_s)
            if self._kills and audio_s >= self._kills[0].at:
                os.kill(os.getpid(), signal.SIGKILL)

    def wait(self, condition: Callable[[], bool], timeout_s: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout_s
        with self._changed:
            while not (holds := condition()) and time.monotonic() < deadline:
                if self._error:
                    raise self._error
                self._changed.wait(0.1)
        return holds

    def exchange(self, names: list[str], condition: Callable[[], bool], timeout_s: float = float("inf")) -> None:
        with self._changed:
            for name in names:
                self._center.members[name].heard_s = time.monotonic() - self._paused_s  # its time starts now
                self._calls.put(name)
        self.wait(condition, timeout_s)

    def snapshot(self) -> Snapshot:
        with self._changed:
            return self._center.snapshot()

    def __enter__(self) -> "Hub":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.join()


def run_center(setup: CenterSetup, key: Key, address: Address, tell: Tell, gone: SimpleQueue[str]) -> dict[str, Any]:
    out, watch = Path(setup.out), Stopwatch()
    with listen(key, address) as sockets, Spool.for_writing(out, setup.job) as spool:
        tell({"address": str(sockets.address)})
        center, job = Center(spool), spool.job
        if center.resumed and not setup.life:
            center.newcomers = set()
        with Hub(center, sockets, setup.life, gone) as hub:
            pipeline.load_methods(job)
            watch.seconds["startup"] = time.process_time()
            with watch.stage("network"):
                _check_resumption(center, hub, out, tell)
                live = _follow_streams(center, hub, out, watch, tell)
            network = Network(center, hub.exchange)
            result = pipeline.process(
                job, hub.snapshot(), network, out, watch, lambda stage, done: tell({"stage": stage, "done": done})
            )
            center.dismissing = True
            present = [name for name, member in center.members.items() if member.inboxes and not member.silent]
            hub.exchange(present, lambda: center.all_left, FAREWELL_S)
        report = pipeline.conclude(result, network, out, watch, os.getpid())
        report["fusion_center"]["refused_connections"] = sockets.refused
        return report | ({"live": live} if job.pace == "realtime" else {})


def _check_resumption(center: Center, hub: Hub, out: Path, tell: Tell) -> None:
    """A recording goes on only if one of its own processes is still there. New ones alone are a new recording."""
    if center.newcomers is None:
        return
    tell({"notice": f"Resuming the unfinished recording in {out}, which has {center.longest_take_s:.0f} s so far."})
    if not hub.wait(lambda: center.newcomers is None, RESUME_WAIT_S):
        if center.newcomers:
            raise BadInput(f"{out} holds an earlier recording, and these nodes bring a new one; give it another --out")
        for member in center.members.values():
            member.silent = True


def _follow_streams(center: Center, hub: Hub, out: Path, watch: Stopwatch, tell: Tell) -> dict[str, Any]:
    members, realtime = center.members.values(), center.job.pace == "realtime"
    live, deadline = Live(center, out), math.inf

    def stop() -> None:
        center.stopping = True

    with first_interrupt(stop):
        while not hub.wait(lambda: center.streams_ended, STATUS_EVERY_S) and time.monotonic() < deadline:
            if center.stopping and deadline == math.inf:
                tell({"notice": "Ending the recording; Ctrl-C again to quit without results."})
                deadline = time.monotonic() + center.job.timeout_s  # for nodes that do not know the order
            if realtime:
                with watch.stage("live"):
                    live.step()
                tell({"nodes": [live.row(member) | ledger.account(member) for member in members]})
            else:
                tell({"stage": "receiving", "seconds": center.longest_take_s})
    return live.summary()
