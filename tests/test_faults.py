import numpy as np
import pytest
from support import simulate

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
        ("bandwidth:kbps=1000,shared=true", False),
        ("stall:node=b,at=2,duration=4", False),
        ("kill:node=fusion-center,at=3", None),
    ],
)
@pytest.mark.slow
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


def test_only_a_node_that_sent_audio_is_said_to_take_over():
    from wasn.protocol.faults import Kill
    from wasn.report.verdict import _response

    def node(name, audio_s, through):
        facts = {"frames": {}, "time_map": None, "seconds": 5, "state": "locked" if through else "lost"}
        return facts | {"name": name, "audio_s": audio_s, "takes": [{"through": through}]}

    nodes = [node("a", 5, None), node("b", 0, "a"), node("c", 9, "b"), node("d", 0, "c")]
    response = _response(Kill(node="a", at=5), nodes[0], {"nodes": nodes, "time_axis": {"node": "a"}})
    assert response.endswith("ended lost; c took over")


@pytest.mark.slow
def test_talkers_outlive_a_lost_reference():
    result = simulate(changes={"duration_s": 16}, faults=["kill:node=a,at=6"], render_at="reference")
    assert result.scores["sdr_improvement_db"] > 6


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_restarted_node_locks_again(name):
    result = simulate(changes=LONGER, separator="none", gather=0, faults=[f"restart:node={name},at=6,after=2"])
    early, late = result.node(name).time_map.pieces()
    assert result.status == "ok" and 1.98 < late.start_s - early.end_s < 3  # with the unsent second
    assert result.scores["timing_error_ms"] < 8


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_late_node_joins(name):
    result = simulate(changes=LONGER, separator="none", faults=[f"late:node={name},at=5"])
    assert result.status == "ok" and abs(result.node("b").offset_s) > 3.9 and result.scores["timing_error_ms"] < 8


def test_a_node_behind_a_lasting_partition_is_lost():
    result = simulate(separator="none", faults=["partition:node=b,at=5.5"])
    assert result.node("b").state == "lost" and result.report["nodes"][1]["seconds"] == 4.096


def test_a_step_in_skew_is_followed():
    result = simulate(changes=LONGER, separator="none", align="waveform", faults=["skew-step:node=b,at=8,ppm=50"])
    lags_s = result.node("b").time_map.to_reference(np.array([1, 5, 11, 15]))
    assert 4e6 / (lags_s[3] - lags_s[2]) - 4e6 / (lags_s[1] - lags_s[0]) == pytest.approx(50, abs=2)


def test_dead_and_clipping_microphones():
    result = simulate(faults=["dead:node=b,microphone=1,at=2,duration=3", "clip:node=a,level=0.0625"], talkers=3)
    assert result.status == "ok" and np.abs(result.synced["a"]).max() == 0.0625
    assert (result.synced["b"] == 0).sum(axis=0) @ [1, -1] == pytest.approx(3 * result.rate, rel=0.01)
