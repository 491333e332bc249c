"""Bits and CPU: totals for the report, and a log over time."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from wasn.fusion_center.machine import Center, Member
from wasn.protocol.messages import Heartbeat
from wasn.protocol.meter import NODE_STAGES, NODE_WORK, Channel, wire_bytes

CHANNELS = [channel.name.lower() for channel in Channel]
MEASURES = ("payload", "wire")


def as_text(cell: Any) -> Any:
    """A CSV cell that a spreadsheet will not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def account(member: Member) -> dict[str, Any]:
    """One node's part of the report. Nodes count what they send, because only they know what the link lost."""
    counts, cpu_s = np.array(member.downlink.counts, float), np.zeros(len(NODE_STAGES))
    for inbox in member.inboxes:
        if inbox.heartbeat:
            counts += np.array(inbox.heartbeat.traffic, float)
            counts[2 * Channel.CONTROL + 1] += wire_bytes(inbox.heartbeat_size)  # it cannot count itself
            cpu_s += inbox.heartbeat.cpu_s
    seconds, stages = (
        sum(inbox.seconds for inbox in member.inboxes),
        dict(zip(NODE_STAGES, cpu_s.tolist(), strict=True)),
    )

    def table(values: list[Any]) -> dict[str, dict[str, Any]]:
        return {name: dict(zip(MEASURES, values[2 * i : 2 * i + 2], strict=True)) for i, name in enumerate(CHANNELS)}

    frames = sum((inbox.frames for inbox in member.inboxes), Counter[str]())
    return {
        "bytes": table([int(count) for count in counts]),
        "bits_per_s": table((8 * counts / (seconds or np.inf)).tolist()),
        "cpu_percent": 100 * sum(stages[stage] for stage in NODE_WORK) / seconds if seconds else None,
        "cpu_s": stages,
        "frames": {key: frames[key] for key in ("received", "resent", "lost")},
        "rejected": dict(member.rejected),
    }


def network_total(nodes: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """The reference sits with the fusion center, so its bits are left out."""
    return {
        name: {key: sum(node["bits_per_s"][name][key] for node in nodes[1:]) for key in MEASURES} for name in CHANNELS
    }


def write_log(center: Center, path: Path) -> None:
    """A row per heartbeat: the bits that the node sent and the CPU that it used since the one before."""
    columns = [f"{name}_{key}_bits" for name in CHANNELS for key in MEASURES] + [
        f"{stage}_cpu_s" for stage in NODE_STAGES
    ]
    latest: dict[tuple[int, int], tuple[int, Any]] = {}
    ends_s: dict[int, dict[int, float]] = {}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["node", "time_s", *columns])
        members = list(center.members.values())
        for node, message, _ in center.spool.records():
            if isinstance(message, Heartbeat) and message.incarnation < len(inboxes := members[node].inboxes):
                beat, before = latest.get((node, message.incarnation), (0, 0))
                if message.beat > beat:
                    totals = np.r_[8 * np.array(message.traffic, float), message.cpu_s]
                    latest[node, message.incarnation] = message.beat, totals
                    ends_s.setdefault(node, {})[message.incarnation] = (
                        message.captured / inboxes[message.incarnation].rate
                    )
                    row = [sum(ends_s[node].values()), *(totals - before)]
                    writer.writerow([as_text(members[node].name), *(f"{round(value, 6):.10g}" for value in row)])
