import random

import numpy as np
import psutil
import pytest
from support import simulate

from wasn.dsp.time_map import TimeMap
from wasn.node.outbox import BUFFER_BYTES, Outbox
from wasn.protocol.messages import CREDIT, Ack, Frame

CAN_LOSE_FRAMES = {"loss", "corrupt", "bandwidth", "partition", "delay"}
SLOWEST_LINK = "bandwidth:kbps=20,shared=true"  # on which a block of audio can outlast a node's patience
STEP_S = 0.05
LONGER = {"duration_s": 16, "nodes.microphones": 1}


@pytest.fixture(scope="module")
def clean():
    return simulate(separator="gcc-mask", talkers=3)


@pytest.mark.parametrize(
    ("fault", "resends"),
    [
        ("loss:node=b,rate=0.3", True),
        ("loss:node=b,rate=0.4,burst=4", True),
        ("partition:node=b,at=2,duration=5", True),
        ("corrupt:node=b,rate=0.3", True),
        ("duplicate:node=b,rate=0.5", True),
        ("delay:node=b,ms=200,jitter_ms=3000", None),
        ("bandwidth:kbps=100,shared=true", False),
        ("stall:node=b,at=2,duration=4", False),
        ("kill:node=fusion-center,at=3", None),
    ],
)
def test_reliable_delivery_hides_the_fault(clean, fault, resends):
    result = simulate(separator="gcc-mask", talkers=3, faults=[fault])
    assert result.status == "ok" and np.array_equal(result.talkers, clean.talkers)
    audio, usual = (each.node("b").bits_per_s["audio"] for each in (result, clean))
    assert audio["payload"] == usual["payload"] and resends in (None, audio["wire"] > 1.05 * usual["wire"])
    assert result.report["faults"][0]["kind"] == fault.split(":")[0] and result.report["faults"][0]["response"]


@pytest.mark.parametrize("method", ["sparse-phase", "waveform", "stle", "gcc-phat"])
@pytest.mark.slow
def test_best_effort_works_around_the_gaps(method):
    result = simulate(changes=LONGER, separator="none", align=method, delivery="best-effort", faults=["loss:rate=0.3"])
    assert all(node.frames["lost"] > 0 == node.frames["resent"] for node in result.nodes[1:])
    assert result.scores["timing_error_ms"] < 10


@pytest.mark.parametrize("method", ["sparse-phase", "waveform"])
@pytest.mark.parametrize(("at_s", "lost_s", "state"), [(9.5, 1, "locked"), (3.5, 1, "locked"), (1.5, 9, "lost")])
def test_state_and_seconds_follow_what_arrived(method, at_s, lost_s, state):
    faults = [f"partition:node=b,at={at_s},duration={lost_s}"]
    result = simulate(
        changes={"duration_s": 10},
        separator="none",
        align=method,
        delivery="best-effort",
        faults=faults,
        fallback=False,
    )
    node = result.report["nodes"][1]
    assert node["state"] == state and result.status == ("ok" if state == "locked" else "degraded")
    assert node["seconds"] == pytest.approx(10 - lost_s, abs=0 if method == "waveform" else 1.1)
    assert node["seconds"] + node["missing_s"] == 10 and any("did not arrive" in note for note in result.notes)


def test_a_node_stays_until_the_fusion_center_knows_what_it_gave_up():
    faults = ["partition:node=b,at=6.5,duration=1", "partition:node=b,at=8.5,duration=3"]
    result = simulate(separator="none", align="waveform", delivery="best-effort", faults=faults)
    assert (result.node("b").state, result.report["nodes"][1]["seconds"]) == ("locked", 7)


def test_holes_in_the_outputs_make_a_run_degraded():
    result = simulate(
        delivery="best-effort", faults=["partition:node=b,at=2.5,duration=2"], talkers=3, separator="gcc-mask"
    )
    assert result.node("b").state == "locked" and "b arrived only in part" in result.report["verdict"]


def test_a_narrow_link_loses_frames_only_at_best_effort():
    node = simulate(
        separator="none", align="waveform", delivery="best-effort", faults=["bandwidth:node=b,kbps=100"]
    ).node("b")
    assert node.frames["lost"] >= 3


@pytest.mark.parametrize("driver", ["memory", "processes"])
@pytest.mark.slow
def test_the_run_carries_on_without_a_killed_node(driver):
    result = simulate(changes={"duration_s": 12}, faults=["kill:node=c,at=5"], driver=driver)
    assert (result.status, [node.state for node in result.nodes]) == ("degraded", ["reference", "locked", "lost"])
    assert result.report["nodes"][2]["seconds"] == 5 and result.node("c").offset_s is not None
    assert result.scores["sdr_improvement_db"] > 6


@pytest.mark.parametrize("at_s", [0, 5])
def test_a_lost_reference_is_replaced(at_s):
    result = simulate(changes=LONGER, separator="none", faults=[f"kill:node=a,at={at_s}"])
    assert result.node("a").state == "lost" and "took over" in result.report["faults"][0]["response"]
    assert sum(node.bits_per_s["audio"]["payload"] > 0 for node in result.nodes[1:]) == 1
    assert all(node["truth"]["timing_error_ms"] < 8 for node in result.report["nodes"][1:])
    assert result.report["time_axis"]["node"] == ("a" if at_s else "b")


@pytest.mark.slow
def test_talkers_outlive_a_lost_reference():
    result = simulate(changes={"duration_s": 16}, faults=["kill:node=a,at=6"], render_at="reference")
    assert result.scores["sdr_improvement_db"] > 6


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_restarted_node_locks_again(name):
    result = simulate(changes=LONGER, separator="none", faults=[f"restart:node={name},at=6,after=2"])
    early, late = result.node(name).time_map.pieces()
    assert result.status == "ok" and 1.98 < late.start_s - early.end_s < 3  # with the unsent second
    assert result.scores["timing_error_ms"] < 8


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_late_node_joins(name):
    result = simulate(changes=LONGER, separator="none", faults=[f"late:node={name},at=5"])
    assert result.status == "ok" and abs(result.node("b").offset_s) > 3.9 and result.scores["timing_error_ms"] < 8


def test_a_node_behind_a_lasting_partition_is_lost():
    result = simulate(separator="none", faults=["partition:node=b,at=4.5"])
    assert result.node("b").state == "lost" and 3 <= result.report["nodes"][1]["seconds"] <= 4


def test_a_step_in_skew_is_followed():
    result = simulate(changes=LONGER, separator="none", align="waveform", faults=["skew-step:node=b,at=8,ppm=50"])
    lags_s = result.node("b").time_map.to_reference(np.array([1, 5, 11, 15]))
    assert 4e6 / (lags_s[3] - lags_s[2]) - 4e6 / (lags_s[1] - lags_s[0]) == pytest.approx(50, abs=2)


def test_dead_and_clipping_microphones():
    result = simulate(faults=["dead:node=b,microphone=1,at=2,duration=3", "clip:node=a,level=0.0625"], talkers=3)
    assert result.status == "ok" and np.abs(result.synced["a"]).max() == 0.0625
    assert (result.synced["b"] == 0).sum(axis=0) @ [1, -1] == pytest.approx(3 * result.rate, rel=0.01)


def test_the_outbox_respects_credit_and_its_bound():
    outbox = Outbox()
    for sequence in range(100):
        outbox.add(Frame(b"", 0, sequence, 1, 0, 0, 0, b"x"), reliable=True)
    assert len(outbox.due(0, 1)) == CREDIT and not outbox.due(0, 2)
    outbox.acknowledge(Ack(b"", 0, 1, 10, [10, 12]))
    assert [entry.frame.sequence for entry in outbox.due(0, 3)] == [10, 12, *range(CREDIT, CREDIT + 10)]
    outbox.add(Frame(b"", 0, 100, 1, 0, 0, 0, bytes(BUFFER_BYTES)), reliable=True)
    assert outbox.floor == 100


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
        "separator": draw.choice(["none", "none", "none", "auto"]),
    }


def check_random_mix(seed, driver):
    options = random_faults(seed)
    result = simulate(changes={"duration_s": 16}, seed=seed, driver=driver, **options)
    assert all(np.isfinite(signal).all() for signal in [*result.talkers, *result.synced.values()])
    roles = {"wasn.node", "wasn.fusion_center"}
    assert not [child for child in psutil.Process().children() if {*child.cmdline()} & roles]
    nodes, faults = result.report["nodes"], result.report["faults"]
    drops = sum(fault["kind"] == "drop" for fault in faults)
    for node in nodes:
        kinds = {fault["kind"] for fault in faults if fault["node"] == node["name"]}
        can_lose = {"kill", "restart"} | (CAN_LOSE_FRAMES if options["delivery"] == "best-effort" else set())
        can_lose |= {"bandwidth"} if SLOWEST_LINK in options["faults"] else set()
        center_restarts = any(fault.startswith("restart:node=fusion-center") for fault in options["faults"])
        if not (kinds & can_lose or center_restarts and options["delivery"] == "best-effort"):
            company_s = max(other["seconds"] for other in nodes if other is not node)
            assert node["state"] in ("locked", "reference") or company_s < 8, result.notes
            assert node["missing_s"] == 0
        if node["state"] == "locked":
            found, true = (TimeMap.from_knots(each["time_map"]) for each in (node, node["truth"]))
            times_s = np.concatenate([np.arange(*piece.node_s[[0, -1]], STEP_S)[1:] for piece in found.pieces()])
            wrong = np.abs(found.to_reference(times_s) - true.to_reference(times_s)) > 0.008
            assert wrong.sum() * STEP_S <= 0.5 * drops, result.notes  # a drop's place is known less well than its size


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 100))])
def test_random_mixes_in_memory(seed):
    check_random_mix(seed, "memory")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(210, 220))
def test_random_mixes_on_real_processes(seed):
    check_random_mix(seed, "processes")
