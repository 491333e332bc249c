"""Seeded mixes of faults. `python tests/test_fault_mixes.py DRIVER FIRST COUNT` runs many more."""

import random
import sys
import traceback

import numpy as np
import psutil
import pytest
from support import simulate

from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.spool import MOST_INCARNATIONS, Spool
from wasn.protocol.messages import Packet
from wasn.protocol.outbox import Outbox

CAN_LOSE_FRAMES = {"loss", "corrupt", "bandwidth", "partition", "delay"}
STEP_S = 0.05
TIMEOUT_S = 30  # above any pause that these faults can add up to
MIXES = [*range(1, 50), 157, 1072, 1671]  # the last three overload a link that also loses messages
DROPS = [
    5039,
    5334,
    5591,
    5611,
    5628,
    5820,
    7031,
    8139,
    10210,
    10740,
    11053,
]  # near an end, or near each other


def random_faults(seed):
    draw = random.Random(seed)

    def one():
        node, at = draw.choice("abc"), f"at={draw.uniform(0, 14):.2f}"
        lasting = f"{at},duration={draw.uniform(0.5, 8):.2f}"
        return draw.choice([
            f"loss:node={node},rate={draw.uniform(0, 0.6):.2f},burst={draw.choice([1, 5])}",
            f"delay:node={node},ms={draw.randint(0, 800)},jitter_ms={draw.randint(0, 2500)}",
            f"duplicate:node={node},rate=0.3", f"corrupt:node={node},rate=0.2",
            f"bandwidth:kbps={draw.choice([20, 200, 2000])},shared=true", f"partition:node={node},{lasting}",
            f"kill:node={node},{at}", f"restart:node={node},{at},after={draw.uniform(0, 3):.2f}",
            f"stall:node={node},{lasting}", f"late:node={node},at={draw.uniform(0, 8):.2f}",
            f"restart:node=fusion-center,{at},after=0.2", f"stall:node=fusion-center,{at},duration=0.3",
            f"drop:node={node},{at},ms={draw.randint(10, 250)}",
            f"skew-step:node={node},{at},ppm={draw.randint(-80, 80)}",
            f"dead:node={node},microphone=1,{lasting}", f"clip:node={node},level=0.03",
        ])  # fmt: skip

    return {
        "faults": [one() for _ in range(draw.randint(1, 4))],
        "delivery": draw.choice(["reliable", "reliable", "best-effort"]),
        "align": draw.choice(["sparse-phase", "waveform"]),
        "separator": draw.choice(["none"] * 7 + ["auto"]),
        "radio": draw.choice(["ideal", "ieee802154", "ble", "wifi"]),
        "block_ms": draw.choice([1000, 1000, 250, 32]),
    }


def knowable_map(node, nodes):
    """The true map, less the drops before any other node's sound begins and after all of it ends."""
    true = TimeMap.from_knots(node["truth"]["time_map"])
    others = [other for other in nodes if other is not node and other["seconds"]]
    if not others or any(take["start_s"] is None for other in others for take in other["takes"]):
        return true
    heard_s = [time_s for other in others for _, time_s in other["truth"]["time_map"]]
    return true.cut(*true.to_node(np.array([min(heard_s), max(heard_s)])))


def misplaced_s(node, nodes):
    """A drop that no sound can show is allowed for only where the report calls the node's place unchecked."""
    found, true = (TimeMap.from_knots(each["time_map"]) for each in (node, node["truth"]))
    times_s = np.concatenate([np.arange(*piece.node_s[[0, -1]], STEP_S)[1:] for piece in found.pieces()])
    unchecked = [any(start_s <= time_s <= end_s for start_s, end_s in node["unchecked"]) for time_s in times_s]
    right_s = np.where(unchecked, knowable_map(node, nodes).to_reference(times_s), true.to_reference(times_s))
    return STEP_S * np.sum(np.abs(found.to_reference(times_s) - right_s) > 0.008)


def check_random_mix(seed, driver):
    options = random_faults(seed)
    result = simulate(changes={"duration_s": 16}, seed=seed, driver=driver, timeout=TIMEOUT_S, **options)
    assert all(np.isfinite(signal).all() for signal in [*result.talkers, *result.synced.values()])
    assert not [child for child in psutil.Process().children(recursive=True) if "wasn.drivers" in str(child.cmdline())]
    nodes, faults = result.report["nodes"], result.report["faults"]
    drops = sum(fault["kind"] == "drop" for fault in faults)
    for node in nodes:
        kinds = {fault["kind"] for fault in faults if fault["node"] == node["name"]}
        can_lose = {"kill", "restart"} | (CAN_LOSE_FRAMES if options["delivery"] == "best-effort" else set())
        center_restarts = any(fault.startswith("restart:node=fusion-center") for fault in options["faults"])
        if not (kinds & can_lose or (center_restarts or node["behind_s"]) and options["delivery"] == "best-effort"):
            company_s = max(other["seconds"] for other in nodes if other is not node)
            assert node["state"] in ("locked", "reference") or company_s < 8, result.notes
            assert node["missing_s"] == 0
        if node["state"] == "locked":
            # A drop's place is known less well than its size, and not at all within sound that did not arrive.
            assert misplaced_s(node, nodes) <= (0.5 + node["missing_s"]) * drops, result.notes
    return result


def check_in_memory(seed, patch):
    """Here it can be seen which frames the nodes were told are safe: each must be in the spool."""
    told, acknowledge = set(), Outbox.acknowledge

    def watched(outbox, packet):
        told.update(
            (packet.session, held.frame)
            for number, held in outbox._held.items()
            if number < packet.received and held.reliable and held.frame.samples and not held.frame.request
        )
        acknowledge(outbox, packet)

    patch.setattr(Outbox, "acknowledge", watched)
    result = check_random_mix(seed, "memory")
    with Spool(result.folder) as spool:
        packets = [record.message for record in spool.records() if isinstance(record.message, Packet)]
    told = {each for each in told if 0 <= each[0] - spool.run < MOST_INCARNATIONS}  # not the reference alone's own run
    assert told <= {(packet.session, frame) for packet in packets for frame in packet.frames}
    return result


def check_on_processes(seed, patch):
    """They must give what memory gives, to the byte and the joule."""
    here, there = check_in_memory(seed, patch).report["nodes"], check_random_mix(seed, "processes").report["nodes"]
    for key in ("state", "time_map", "seconds", "frames", "energy_j", "delay_s"):
        assert [node[key] for node in here] == [node[key] for node in there]
    payloads = [[each["payload"] for node in nodes for each in node["bytes"].values()] for nodes in (here, there)]
    assert payloads[0] == payloads[1]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in MIXES + DROPS)])
def test_random_mixes_in_memory(seed, monkeypatch):
    check_in_memory(seed, monkeypatch)


def test_sound_that_no_other_node_heard_is_called_unchecked():
    result = simulate(
        changes={"duration_s": 12, "nodes.count": 2, "clocks.start_s": 0},
        separator="none",
        faults=["kill:node=a,at=5.5"],
    )
    assert np.array(result.report["nodes"][1]["unchecked"]) == pytest.approx(np.array([[5, 12]]), abs=0.6)
    assert any(note.startswith("Nothing confirms b's place for") for note in result.notes)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(210, 216))
def test_random_mixes_on_real_processes(seed, monkeypatch):
    check_on_processes(seed, monkeypatch)


if __name__ == "__main__":
    driver, first, count = sys.argv[1], *map(int, sys.argv[2:])
    failed = 0
    for seed in range(first, first + count):
        try:
            with pytest.MonkeyPatch.context() as patch:
                {"memory": check_in_memory, "processes": check_on_processes}[driver](seed, patch)
        except Exception as error:
            failed += 1
            print(
                seed, random_faults(seed), repr(error), traceback.extract_tb(error.__traceback__)[-1].line, flush=True
            )
    print(f"{count - failed} of {count} passed")
    sys.exit(bool(failed))
