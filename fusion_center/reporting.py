"""Completes the pipeline's results with what the network cost, and says whether the run is degraded."""

import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

from wasn.fusion_center import findings
from wasn.fusion_center.job import Job
from wasn.fusion_center.ledger import Ledger, network_total
from wasn.fusion_center.machine import Center
from wasn.fusion_center.radio_costs import UNKNOWN
from wasn.fusion_center.spool import Spool
from wasn.protocol.meter import Stopwatch

STAGES = ("startup", "network", "live", "alignment", "synchronization", "separation")


def node_figures(center: Center, ledger: Ledger, number: int) -> dict[str, Any]:
    member = center.members[number]
    frames = sum((inbox.connection.arrivals.counts for inbox in member.inboxes), Counter[str]())
    return ledger.figures(number, member.seconds) | {
        "frames": {key: frames[key] for key in ("received", "resent", "lost")},
        "rejected": dict(sum((inbox.rejected for inbox in member.inboxes), member.rejected)),
    }


def _budget(job: Job, center: Center, ledger: Ledger) -> dict[str, Any] | None:
    """All that the sending nodes put on the wire, over all their sound. A radio's own budget is no promise."""
    if not job.budget:
        return None
    seconds = sum(ledger.seconds(number, member.seconds) for number, member in enumerate(center.members) if number)
    used_kbps = sum(account.wire_bytes for account in ledger.accounts[1:]) / 125 / seconds if seconds else 0.0
    return {"kbps": job.budget.kbps, "used_kbps": used_kbps, "overspent": used_kbps > (job.budget_kbps or math.inf)}


def conclude(
    result: dict[str, Any], job: Job, center: Center, ledger: Ledger, spool: Spool, out: Path, watch: Stopwatch
) -> dict[str, Any]:
    """The radio's figures are the accounts' summaries, so that a replay has them too."""
    ledger.write_log(out / "ledger.csv")
    nodes = []
    for number, node in enumerate(result["nodes"]):
        summary, figures = ledger.accounts[number].summary, node_figures(center, ledger, number)
        figures["rejected"] = dict(Counter(figures["rejected"]) + Counter(malformed=node.pop("undecodable")))
        nodes.append(node | figures | {key: summary.get(key, unknown) for key, unknown in UNKNOWN.items()})
    troubled = [node["name"] for node in nodes if findings.is_troubled(node, job)]
    behind_s = max(node["behind_s"] for node in nodes)
    budget = _budget(job, center, ledger)
    return result | {
        "status": "degraded" if troubled or "not_separated" in result or (budget and budget["overspent"]) else "ok",
        "budget": budget,
        "troubled": troubled,
        "nodes": nodes,
        "network_bits_per_s": network_total(nodes),
        "radio": {
            "name": job.radio_model.name,
            "airtime_share": ledger.accounts[0].summary.get("airtime_share"),
            "kept_up": not behind_s,
            "behind_s": behind_s,
        },
        "fusion_center": {
            "pid": os.getpid(),
            "cpu_s": {stage: watch.seconds[stage] for stage in STAGES},
            "resumed": False,
            "damaged_bytes": sum(spool.damage.values()),
        },
    }
