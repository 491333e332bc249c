"""Who sends what under a budget, and what that buys."""

import numpy as np
import pytest
from support import RATE, error_db, heard, simulate, voice

import wasn
from wasn.methods.codecs.budget import Budget
from wasn.methods.codecs.budget.orders import Order

SIX = {"nodes.count": 6, "duration_s": 16}
UNSEPARATED = {"separator": "gcc-mask", "talkers": 2}  # quick, for tests that look only at the bits


def mean_wire_kbps(result):
    senders = result.report["nodes"][1:]
    return np.mean([sum(each["wire"] for each in node["bits_per_s"].values()) for node in senders]) / 1000


def audio_s(result):
    return {node["name"]: node["audio_s"] for node in result.report["nodes"][1:] if node["audio_s"]}


def gain_over_the_reference_db(result):
    return result.scores["sdr_improvement_db"] - result.scores["reference_alone"]["sdr_improvement_db"]


def sent(sound, order, **settings):
    half = Budget(microphones=1, **settings).node_half(wasn.Device(1, 2, RATE, sound.shape[1], RATE))
    half.receive(wasn.Message(order.packed()))
    return [each for block in np.split(sound, len(sound) // RATE) for each in half.hear(block)] + half.end()


def test_a_node_sends_the_bands_that_it_is_told_to_and_next_to_nothing_in_silence():
    hum = 0.1 * np.sin(2 * np.pi * 90 * np.arange(6 * RATE) / RATE)
    sound = heard(np.r_[voice()[: 3 * RATE], np.zeros(3 * RATE)], noise=3e-3)
    frames = sent((sound + hum)[:, None].astype(np.float32), Order(0, 0, 4000, bands=0xFFF8), talkers_only=True)
    assert [len(each.data) for each in frames[4:]] == [1, 1] and len(frames[1].data) > 2000
    spectrum = np.abs(np.fft.rfft(Budget().decode(frames[1].data, RATE, RATE, 1)[:, 0]))
    assert spectrum[90] < 0.01 * 0.05 * RATE


@pytest.mark.parametrize("second", [1, -1, 0])
def test_the_mix_outlasts_an_inverted_or_dead_microphone(second):
    sound = voice()[: 2 * RATE, None]
    frame = sent(sound * np.float32([1, second]), Order(0, 0, 8000), talkers_only=True)[1]
    assert error_db(Budget().decode(frame.data, RATE, RATE, 1), sound[RATE:] * (1 + abs(second)) / 2) < -20


@pytest.mark.slow
def test_few_nodes_send_all_stay_locked_and_the_network_beats_the_reference():
    result = simulate(changes=SIX | {"duration_s": 12}, budget=8, talkers=3)
    assert result.status == "ok" and [node.state for node in result.nodes[1:]] == ["locked"] * 5
    assert 7 < mean_wire_kbps(result) <= 8 and result.report["budget"]["used_kbps"] == pytest.approx(
        mean_wire_kbps(result)
    )
    assert list(audio_s(result).values()) == [12, 12] and gain_over_the_reference_db(result) > 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("budget", "options"),
    [
        (2, {}),
        (64, {}),
        (8, {"faults": ["loss:rate=0.1"]}),
        (8, {"faults": ["restart:node=fusion-center,at=9,after=0.2", "restart:node=c,at=11,after=1"]}),
        (3, {"radio": "ble", "delivery": "best-effort", "block_ms": 100}),
    ],
)
def test_the_budget_holds(budget, options):
    result = simulate(changes={"nodes.count": 4, "duration_s": 20}, budget=budget, seed=1, **UNSEPARATED | options)
    assert not result.report["budget"]["overspent"] and 0.75 * budget < mean_wire_kbps(result) <= budget


@pytest.mark.slow
def test_a_dead_sender_is_replaced_from_where_it_stopped():
    scene = SIX | {"duration_s": 24, "nodes.count": 5}
    before = audio_s(simulate(changes=scene, budget=4, **UNSEPARATED))
    victim = max(before, key=before.get)
    result = simulate(changes=scene, budget=4, faults=[f"kill:node={victim},at=14"], **UNSEPARATED)
    (heir,) = audio_s(result).keys() - before.keys()
    assert audio_s(result)[victim] + audio_s(result)[heir] >= 23
    assert not result.report["budget"]["overspent"]


@pytest.mark.slow
def test_a_node_is_called_when_a_talker_near_it_speaks():
    corners = [[1, 1, 1.2], [6, 1, 1.2], [6, 6, 1.2], [1, 6, 1.2]]
    scene = {
        "duration_s": 30,
        "room.size_m": [7, 7, 3],
        "nodes.positions_m": [[3.5, 3.5, 1.2], *corners],
        "nodes.count": 5,
        "talkers.positions_m": [[x + 0.3, y, z] for x, y, z in corners[2:]],
        "talkers.count": 2,
        "talkers.activity": "turns",
        "talkers.turn_s": 12,
    }
    sending = audio_s(simulate(changes=scene, budget=4, **UNSEPARATED))
    assert sending.keys() >= {"d", "e"} and min(sending["d"], sending["e"]) > 8


@pytest.mark.slow
def test_a_node_in_another_room_is_not_given_the_bits():
    scene = voice()[: 16 * RATE] + voice("cori")[: 16 * RATE]
    here = np.c_[heard(scene), heard(scene - 0.7 * voice()[: 16 * RATE], seed=1)]
    recordings = {"a": here, "b": heard(voice()[::-1], seconds=16), "c": heard(scene, 0.5, skew_ppm=40, seed=2)}
    result = wasn.separate(recordings, rate=RATE, budget=6, **UNSEPARATED)
    assert audio_s(result).keys() == {"c"}


def test_sync_under_a_budget_keeps_every_node_and_the_reference_exact():
    recordings = {"a": heard(voice(), seconds=8), "b": heard(voice(), 1, 8, skew_ppm=60, noise=1e-4)}
    result = wasn.sync(recordings, rate=RATE, budget=32)
    assert result.status == "ok" and mean_wire_kbps(result) <= 32
    assert error_db(result.synced["a"][: 8 * RATE, 0], recordings["a"]) < -100
    assert error_db(result.synced["b"][2 * RATE : 8 * RATE, 0], voice()[2 * RATE : 8 * RATE]) < -12
    assert wasn.replay(result).nodes[1].skew_ppm == result.nodes[1].skew_ppm


def test_a_budget_that_the_protocol_alone_exceeds_is_said_to_be_broken():
    result = simulate(changes={"duration_s": 4}, budget=1, separator="none")
    assert result.status == "degraded" and "over the budget" in result.report["verdict"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": 0.2}, "must be 1 to"),
        ({"budget": float("nan")}, "budget"),
        ({"budget": True}, "budget"),
        ({"changes": {"methods.budget_kbps": True}}, "budget"),
        ({"budget": 8, "codec": "flac"}, "cannot steer flac"),
        ({"budget": 8, "separator": "distributed-em"}, "runs in the nodes"),
    ],
)
def test_what_a_budget_cannot_do_is_refused(options, cause):
    with pytest.raises(wasn.BadInput, match=cause):
        simulate(**options)


def test_a_budget_is_any_number_but_no_truth_value():
    recordings = {"a": heard(voice(), seconds=1), "b": heard(voice(), seconds=1)}
    for number in (np.int64(8), np.float32(8)):
        assert wasn.align(recordings, rate=RATE, budget=number).report["budget"]["kbps"] == 8
    for truth in (True, np.True_):
        with pytest.raises(wasn.BadInput, match="not True"):
            wasn.align(recordings, rate=RATE, budget=truth)


@pytest.mark.parametrize(
    ("options", "codec"),
    [
        ({}, "flac"),
        ({"radio": "wifi"}, "flac"),
        ({"radio": "ieee802154"}, "budget:kbps=36,"),
        ({"radio": "ieee802154", "codec": "pcm16"}, "pcm16"),
        ({"radio": "ieee802154", "separator": "none"}, "flac"),
        ({"budget_kbps": 9, "codec": "mdct:frame_ms=50"}, "budget:kbps=9,frame_ms=50"),
    ],
)
def test_only_a_slow_radio_with_no_codec_named_has_a_budget_of_its_own(options, codec):
    from wasn.staging import prepare

    assert prepare("meeting", {}, options, {})[1].codec.startswith(codec)


@pytest.mark.slow
def test_the_reference_alone_is_a_run_with_no_other_node():
    result = simulate(talkers=3, faults=["kill:node=a,at=1"], separator="gcc-mask")
    alone = simulate(changes={"nodes.count": 1}, talkers=3).scores
    assert alone["reference_alone"]["after"] == pytest.approx(alone["after"], abs=0.1)
    assert result.scores["reference_alone"]["sdr_improvement_db"] > 5  # whatever became of it in the network
    assert "reference alone" in (result.folder / "report.html").read_text()


@pytest.mark.slow
def test_the_default_run_keeps_up_on_its_radio_and_both_drivers_agree():
    here, there = (wasn.run("wireless", driver=driver) for driver in ("memory", "processes"))
    assert there.status == "ok" and there.report["radio"]["kept_up"] and mean_wire_kbps(there) <= 24
    assert there.scores["sdr_improvement_db"] >= 12 and gain_over_the_reference_db(there) > 2
    assert here.scores == there.scores and 1 < len(audio_s(there)) < 5


@pytest.mark.slow
def test_sixteen_kbits_come_near_lossless_on_real_speech(real_speech):
    lossless, coded = (
        wasn.run("meeting", seed=41, speech=real_speech, render_at="reference", driver="memory", budget=budget).scores
        for budget in (None, 16)
    )
    assert coded["sdr_improvement_db"] > lossless["sdr_improvement_db"] - 4
    assert coded["after"]["stoi"] > lossless["after"]["stoi"] - 0.06


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"budget": 16}, {"codec": "mdct:kbps=14,microphones=1"}])
@pytest.mark.parametrize("mute", ["at=4.4,duration=4", "at=0,duration=8"])
def test_muted_nodes_leave_the_network_no_worse_than_the_reference(options, mute):
    faults = [f"dead:node={node},{mute}" for node in "bc"]
    result = simulate(changes={"duration_s": 14}, talkers=3, render_at="reference", faults=faults, **options)
    assert gain_over_the_reference_db(result) > -1


def test_features_alone_get_their_usual_rate_and_no_orders():
    result = simulate(budget=8, separator="none")
    assert result.report["settings"]["align"] == "sparse-phase:bps=1000"
    assert [node["bytes"]["audio"]["wire"] for node in result.report["nodes"][1:]] == [0, 0]


def test_a_budget_that_buys_no_second_microphone_says_so():
    result = simulate(changes={"nodes.microphones": 1}, budget=1.5)
    assert result.status == "degraded" and "budget bought too little" in result.report["not_separated"]


def test_only_bands_of_steady_sound_are_left_out_however_many_talk():
    from types import SimpleNamespace

    from wasn.methods.codecs.budget.hearing import lively_bands
    from wasn.storage.tape import Tape

    def bands(sound):
        return lively_bands(SimpleNamespace(rate=RATE, mono=lambda _: Tape.of([sound.astype(np.float32)])))

    crowd = sum(voice(name)[start_s * RATE :][: 4 * RATE] for name in ("john", "cori") for start_s in (0, 9, 18))
    assert bands(crowd) & 0x0FF8 == 0x0FF8  # 200 to 6,000 Hz
    assert bands(crowd + 10 * np.sin(2 * np.pi * 560 * np.arange(len(crowd)) / RATE)) & 0x0FF8 == 0x0FF8 - (1 << 5)
