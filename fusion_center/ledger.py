"""Bits and CPU: counted as messages pass, kept in the spool, and given as totals and as a log over time."""

import csv
import json
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wasn.fusion_center.spool import Spool
from wasn.protocol.arrivals import Arrivals
from wasn.protocol.limits import MAX_DURATION_S
from wasn.protocol.messages import Datagram, Packet, Tally, WireMessage
from wasn.protocol.meter import HANDSHAKE_BYTES, NODE_STAGES, NODE_WORK, Channel, wire_bytes

CHANNELS = [channel.name.lower() for channel in Channel]
MEASURES = ("payload", "wire")
TALLY_EVERY_S = 0.99  # of a node's sound


def as_text(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


@dataclass
class Account:
    """One node's, in both directions."""

    counts: list[int] = field(default_factory=lambda: [0] * 2 * len(Channel))  # each channel's payload and wire bytes
    usage: dict[tuple[int, int], list[float]] = field(default_factory=dict)  # CPU seconds, by life and pid
    earlier_cpu_s: list[float] = field(default_factory=lambda: [0.0] * len(NODE_STAGES))
    summary: dict[str, Any] = field(default_factory=dict)  # what a finished run reported besides
    # The frames whose payload has been counted, by session and direction.
    counted: dict[tuple[int, bool], Arrivals] = field(default_factory=lambda: defaultdict(Arrivals))
    sent_s: dict[int, float] = field(default_factory=dict)  # the sound that those stand for, arrived or not
    left: set[int] = field(default_factory=set)  # the sessions that have said goodbye
    tallied_s: float = 0.0

    @property
    def cpu_s(self) -> list[float]:
        """A process reports its total, which takes in what an earlier fusion center heard from it."""
        return [*map(sum, zip(*self.usage.values(), strict=True))] or self.earlier_cpu_s

    @property
    def wire_bytes(self) -> int:
        return sum(self.counts[1::2])

    @property
    def pid(self) -> int | None:
        return next((pid for _, pid in reversed(self.usage)), self.summary.get("pid"))


class Ledger:
    def __init__(self, spool: Spool) -> None:
        self._spool, self.accounts = spool, [Account() for _ in spool.job.nodes]
        self._log = array("d")  # the tallies again, since reading them back would mean reading all the sound
        latest = {}
        for record in spool.records():
            if isinstance(tally := record.message, Tally):
                self._note(record.node, tally)
                latest[record.node, tally.part] = tally
        for (number, _), tally in latest.items():
            account = self.accounts[number]
            account.counts = [*map(sum, zip(account.counts, tally.counts, strict=True))]
            account.earlier_cpu_s = [*map(sum, zip(account.earlier_cpu_s, tally.cpu_s, strict=True))]
            account.summary = json.loads(tally.summary or "{}")

    def _note(self, number: int, tally: Tally) -> None:
        self._log.extend([number, tally.part, tally.seconds, *(8 * count for count in tally.counts), *tally.cpu_s])

    def count(
        self,
        number: int,
        message: WireMessage | None,
        size: int,
        copies: int = 1,
        *,
        down: bool = False,
        with_payload: bool = True,
    ) -> None:
        """A packet's header goes to the channel of its first frame. A frame's payload counts once."""
        account, rest, channel = self.accounts[number], wire_bytes(size), Channel.CONTROL.value
        if isinstance(message, Datagram) and message.channel < len(Channel):
            channel = message.channel
            account.counts[2 * channel] += len(message.data) * bool(copies and with_payload)
        elif isinstance(message, Packet) and message.frames:
            channel = message.frames[0].channel
            for frame in account.counted[message.session, down].add(message):
                account.counts[2 * frame.channel] += len(frame.data)
            for frame in message.frames:
                account.counts[2 * frame.channel + 1] += len(frame.data) * copies
                rest -= len(frame.data)
        account.counts[2 * channel + 1] += rest * copies

    def note_sent(self, number: int, session: int, end_s: float) -> None:
        sent_s = self.accounts[number].sent_s
        sent_s[session] = max(sent_s.get(session, 0.0), min(end_s, MAX_DURATION_S))

    def count_handshake(self, number: int) -> None:
        self.accounts[number].counts[2 * Channel.CONTROL + 1] += HANDSHAKE_BYTES

    def note_usage(self, number: int, life: int, pid: int, cpu_s: list[float]) -> None:
        if pid or cpu_s:
            self.accounts[number].usage[life, pid] = [*cpu_s, *[0.0] * len(NODE_STAGES)][: len(NODE_STAGES)]

    def tally(self, number: int, seconds: float, summary: dict[str, Any] | None = None) -> None:
        account = self.accounts[number]
        if summary or seconds >= account.tallied_s + TALLY_EVERY_S:
            account.tallied_s, stored = seconds, json.dumps(summary).encode() if summary else b""
            self._spool.append(number, tally := Tally(0, float(seconds), account.counts, account.cpu_s, stored))
            self._note(number, tally)

    def seconds(self, number: int, arrived_s: float) -> float:
        """The sound that a node's bits stand for."""
        account = self.accounts[number]
        return max(arrived_s, account.summary.get("sent_s", sum(account.sent_s.values())))

    def figures(self, number: int, seconds: float) -> dict[str, Any]:
        """One node's part of the report."""
        account, seconds = self.accounts[number], self.seconds(number, seconds)
        stages = dict(zip(NODE_STAGES, account.cpu_s, strict=True))

        def table(values: list[Any]) -> dict[str, dict[str, Any]]:
            return {
                name: dict(zip(MEASURES, values[2 * i : 2 * i + 2], strict=True)) for i, name in enumerate(CHANNELS)
            }

        work_s = sum(stages[stage] for stage in NODE_WORK)
        return {
            "pid": account.pid,
            "bytes": table(account.counts),
            "bits_per_s": table([8 * count / (seconds or np.inf) for count in account.counts]),
            "cpu_percent": 100 * work_s / seconds if seconds and work_s else None,
            "cpu_s": stages,
        }

    def write_log(self, path: Path) -> None:
        """A row per tally: the bits that the node sent and received, and the CPU that it used, since the one before."""
        columns = [f"{name}_{key}_bits" for name in CHANNELS for key in MEASURES]
        latest: list[dict[int, Any]] = [{} for _ in self.accounts]
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["node", "time_s", *columns, *(f"{stage}_cpu_s" for stage in NODE_STAGES)])
            for values in np.array(self._log).reshape(-1, 3 + len(columns) + len(NODE_STAGES)):
                number, part, totals = int(values[0]), int(values[1]), values[2:]
                before, latest[number][part] = latest[number].get(part, 0), totals
                row = [sum(each[0] for each in latest[number].values()), *(totals - before)[1:].tolist()]
                writer.writerow([as_text(self._spool.job.nodes[number]), *(f"{round(value, 6):.10g}" for value in row)])


def network_total(nodes: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """The reference sits with the fusion center, so its bits are left out."""
    return {
        name: {key: sum(node["bits_per_s"][name][key] for node in nodes[1:]) for key in MEASURES} for name in CHANNELS
    }
