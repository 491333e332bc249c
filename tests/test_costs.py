"""What a run's traffic costs in bits, time and energy, and when the link cannot carry it."""

import numpy as np
import pytest
from support import RATE, heard, simulate, voice

import wasn

ALIGNING = {"separator": "none"}


def wire_bps(node):
    return sum(channel["wire"] for channel in node.bits_per_s.values())


@pytest.mark.parametrize(("method", "most"), [("stle", 450), ("sparse-phase", 1400)])
def test_control_traffic_is_small(method, most):
    sound = np.resize(voice(), 150 * RATE)
    node = wasn.align(
        [heard(sound, seed=seed) for seed in range(2)], rate=RATE, align=method, fallback=False, max_offset=1
    ).nodes[1]
    assert node.bits_per_s["alignment"]["payload"] < wire_bps(node) <= most and node.frames["received"] == 147


def test_gathering_trades_delay_for_bits():
    gathered, prompt = (simulate(**ALIGNING, align="stle", gather=gather).nodes[1] for gather in (None, 0))
    assert wire_bps(gathered) < wire_bps(prompt) - 200 and gathered.time_map.knots == prompt.time_map.knots
    assert prompt.delay_s["worst"] < 1 < 3.9 < gathered.delay_s["worst"] < 5


def test_delay_runs_from_a_frames_last_sample_to_its_arrival():
    node = simulate(**ALIGNING, align="waveform", faults=["delay:ms=300"]).nodes[1]
    assert node.delay_s["median"] == pytest.approx(0.3, abs=1e-4) and node.energy_j is node.battery_h is None


@pytest.mark.parametrize("block_ms", [8, 75])
def test_the_block_size_changes_the_delay_and_not_the_sound(block_ms):
    sounds = [np.rint(heard(voice(), start_s, 3) * 2**15).astype(np.int16) for start_s in (0, 0.2)]
    usual, small = (
        wasn.sync(sounds, rate=RATE, radio="ble", codec="flac", gather=0, block_ms=each) for each in (None, block_ms)
    )
    assert np.array_equal(usual.synced["node2"], small.synced["node2"])
    assert small.nodes[1].delay_s["median"] < 0.08 < 0.2 < usual.nodes[1].delay_s["median"]


def test_energy_is_what_a_hand_calculation_gives():
    """One 802.15.4 node sends 4 s of pcm16 at 4 kHz: four packets of 8 kB, in frames of 110 bytes."""
    sounds = [heard(voice(), 0, 1, seed=seed) for seed in range(2)]
    node = wasn.sync(sounds, rate=4000, codec="pcm16", align="none", radio="ieee802154").report["nodes"][1]
    frames, volts, byte_s = 4 * 8040 / 110, 3, 32e-6
    transmit_s = frames * 133 * byte_s
    listen_s = frames * (3.5 * 320e-6 + 128e-6 + 2 * 192e-6 + 11 * byte_s + 640e-6)  # backoff to spacing
    on_s = 4  # after the sound, only the last packet's own cost counts
    radio_j = volts * (4.8e-3 * transmit_s + 4.6e-3 * (listen_s + 0.015 * (on_s - 0.75 * (transmit_s + listen_s))))
    processor_j = volts * on_s * (1.5e-6 + 52e-6 * 200 * 4000 / 1e6)
    assert node["airtime_s"] == pytest.approx(transmit_s, rel=0.02)
    assert node["energy_j"] == pytest.approx({"radio": radio_j, "processor": processor_j}, rel=0.03)
    assert node["battery_h"] == pytest.approx(1 * volts / ((radio_j + processor_j) / on_s), rel=0.03)


def test_no_node_pays_for_the_wait_for_another():
    clean, waiting = (simulate(**ALIGNING, radio="ble", faults=faults).report for faults in ([], ["kill:node=c,at=6"]))
    for key in ("energy_j", "battery_h"):
        assert waiting["nodes"][1][key] == pytest.approx(clean["nodes"][1][key], rel=0.01)
    assert 0.5 < waiting["radio"]["airtime_share"] / clean["radio"]["airtime_share"] < 1


def test_a_narrow_link_makes_the_run_degraded_and_late():
    result = simulate(**ALIGNING, align="waveform", faults=["bandwidth:node=b,kbps=10"])
    node, needed_s = result.report["nodes"][1], result.nodes[1].bits_per_s["audio"]["wire"] * 8 / 10_000
    assert (result.status, result.report["troubled"], node["state"]) == ("degraded", ["b"], "locked")
    assert node["delay_s"]["worst"] == pytest.approx(needed_s - 7, rel=0.02) and node["behind_s"] > 0.8 * needed_s - 7
    assert not result.report["radio"]["kept_up"] and "behind" in result.report["verdict"]


@pytest.mark.slow
def test_rounds_that_outlast_the_sound_make_the_run_degraded():
    options = {"separator": "distributed-em:exchanges=1", "talkers": 3}
    assert simulate(**options, faults=["bandwidth:kbps=10"]).report["radio"]["behind_s"] > 20
    assert simulate(**options, radio="wifi").status == "ok"


@pytest.mark.slow
def test_flac_is_too_much_for_802154_and_sparse_phase_from_30_nodes_is_not():
    flac = wasn.run(**ALIGNING, align="waveform", radio="ieee802154", driver="memory")
    assert flac.status == "degraded" and flac.report["radio"]["behind_s"] > 60
    assert [node.state for node in flac.nodes] == ["reference", "locked", "locked"]
    many = simulate(
        changes={"duration_s": 20, "nodes.count": 31, "nodes.microphones": 1}, **ALIGNING, radio="ieee802154"
    )
    assert many.status == "ok" and many.report["radio"]["kept_up"] and many.report["radio"]["airtime_share"] < 0.3


@pytest.mark.parametrize(("away_s", "state"), [(9, "locked"), (55, "lost")])
def test_timeouts_run_on_simulated_time(away_s, state):
    """The cut comes after four seconds of gathering, which are not taken from the timeout."""
    assert simulate(**ALIGNING, faults=[f"partition:node=b,at=4,duration={away_s}"]).nodes[1].state == state


ROW = {
    "room.size_m": [16, 6, 3],
    "room.rt60_s": 0.25,
    "duration_s": 16,
    "nodes.count": 4,
    "nodes.microphones": 1,
    "nodes.positions_m": [[2, 3, 1], [8, 2.5, 1], [8, 4, 1], [14, 3, 1]],
}
SHORT_RANGE = "ieee802154:transmit_dbm=-30"  # 8 m


def test_a_far_node_is_relayed_and_its_relay_pays():
    _, relay, leaf, far = simulate(changes=ROW, **ALIGNING, align="stle", radio=SHORT_RANGE).nodes
    assert (relay.hops, leaf.hops, far.hops, far.state != "lost") == (1, 1, 2, True)
    assert relay.battery_h < leaf.battery_h / 10 and relay.energy_j["radio"] > 10 * far.energy_j["radio"]


def test_the_route_mends_when_the_relays_battery_runs_out():
    result = simulate(changes=ROW, **ALIGNING, align="stle", radio=SHORT_RANGE, faults=["battery:node=b,mah=0.008"])
    _, relay, other, far = result.report["nodes"]
    assert relay["state"] == "lost" and relay["emptied_s"] == pytest.approx(0.008 * 3600 / 4.77, abs=2.1)
    assert (far["seconds"], far["hops"]) == (16, 2) and other["battery_h"] < far["battery_h"] / 5
    assert result.status == "degraded" and any("battery" in note for note in result.notes)


def test_a_replay_keeps_the_costs():
    result = simulate(**ALIGNING, radio="ble")
    again = wasn.replay(result)
    assert again.report["radio"] == result.report["radio"]
    for key in ("bytes", "energy_j", "delay_s", "battery_h", "hops"):
        assert [node[key] for node in again.report["nodes"]] == [node[key] for node in result.report["nodes"]]


def test_a_moments_cut_does_not_silence_a_node_behind_a_long_queue():
    faults = ["bandwidth:node=b,kbps=10", "partition:node=b,at=3,duration=3"]
    node = simulate(**ALIGNING, align="waveform", faults=faults).nodes[1]
    assert node.state == "locked" and node.frames["resent"] == 3


def test_a_restart_with_nothing_sent_is_reported():
    result = simulate(**ALIGNING, faults=["restart:node=b,at=2,after=0.2"])
    assert result.report["faults"][0]["response"].startswith("1 of its 2 takes were placed")
    assert any("b was restarted before it had sent anything" in note for note in result.notes)
