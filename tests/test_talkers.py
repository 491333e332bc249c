"""When simulated talkers speak, and where."""

from itertools import combinations

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, error_db
from test_devices import exported, scene

from wasn.dsp.framing import excerpt
from wasn.experiments.grid import Cell
from wasn.protocol.errors import BadInput
from wasn.scenarios.cast import Cast
from wasn.scenarios.geometry import Geometry
from wasn.scenarios.loading import BUNDLED, load_scenario
from wasn.scenarios.materials import Materials, Setting
from wasn.scenarios.schema import Nodes
from wasn.scenarios.turns import plan_turns

TURNS = {"talkers.activity": "turns", "talkers.turn_s": 0.5, "talkers.pause_s": 0.1}


def drawn(name, changes):
    return Setting.draw(load_scenario(name, changes))


def speaking(setting, talkers):
    """(talkers, hundredths of a second), over the reference's recording."""
    clock = setting.clockwork.clocks[0]
    samples = np.arange(clock.start_s, clock.end_s, 0.01) * RATE
    active = np.zeros((talkers, len(samples)), bool)
    for turn in setting.turns:
        active[turn.talker] |= (turn.start <= samples) & (samples < turn.stop)
    return active


def places_m(setting, talker):
    starts_s = np.array([turn.start for turn in setting.turns if turn.talker == talker]) / RATE
    return starts_s, setting.routes[talker].position_at(starts_s + 0.1)


@pytest.mark.parametrize("seed", range(4))
def test_natural_has_its_shares_overlaps_and_heads(seed):
    setting = drawn("natural", {"seed": seed})
    active = speaking(setting, 5)
    assert active.sum(axis=1) / active.sum() == pytest.approx([0.35, 0.25, 0.2, 0.12, 0.08], abs=0.015)
    assert active.any(axis=0).all() and 0.08 < np.mean(active.sum(axis=0) > 1) < 0.25
    assert all(1 <= (turn.stop - turn.start) / RATE <= 12 for turn in setting.turns)
    assert all(early.stop - late.start <= 2 * RATE for early, late in combinations(setting.turns, 2))
    for talker in range(5):
        offsets_m = places_m(setting, talker)[1] - setting.geometry.talkers_m[talker]
        assert np.abs(offsets_m).max() <= 0.05 and len(np.unique(offsets_m, axis=0)) == len(offsets_m)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_phones_are_far_from_talkers_who_all_speak_alone(seed, count):
    setting = drawn("phones", {"seed": seed, "nodes.count": count})
    phones_m, active = setting.geometry.microphones_m, speaking(setting, 3)
    distances_m = np.linalg.norm(setting.geometry.talkers_m[:, None] - phones_m, axis=-1)
    assert distances_m.min() >= 2 and distances_m.max() <= 6
    assert all(2 <= np.linalg.norm(one - other) <= 4 for one, other in combinations(phones_m, 2))
    (seconds,) = {clock.node_s[-1] for clock in setting.clockwork.clocks}
    assert 15 < seconds < 30 and (active & (active.sum(axis=0) == 1)).sum(axis=1).min() > 300


@settings(max_examples=25)
@given(st.integers(1, 8), st.floats(-60, 5), st.floats(0.5, 20), st.sampled_from([[], {"min": 0.001, "max": 9}]))
def test_turns_are_in_order_and_nobody_overlaps_themselves(count, pause_s, turn_s, share):
    keys = {"count": count, "activity": "turns", "share": share}
    keys |= {"turn_s": {"min": 0.5, "max": turn_s}, "pause_s": {"min": pause_s, "max": pause_s + 1}}
    turns = plan_turns(load_scenario("meeting", {"talkers": keys}), 10 * RATE)
    assert turns and all(0 <= turn.start < 10 * RATE for turn in turns)
    for early, late in combinations(turns, 2):
        assert early.start <= late.start and (early.talker != late.talker or early.stop <= late.start)


def test_one_talker_moves_to_a_free_seat_halfway_and_nothing_else_changes():
    still, moved = (drawn("natural", {"talkers.changing_seat": count, "clocks.start_s": 0}) for count in (0, 1))
    assert moved.turns == still.turns and np.array_equal(moved.geometry.noises_m, still.geometry.noises_m)
    assert all(np.array_equal(places_m(moved, talker)[1], places_m(still, talker)[1]) for talker in range(1, 5))
    starts_s, heads_m = places_m(moved, 0)
    early = starts_s < 60.25
    assert early.any() and np.array_equal(heads_m[early], places_m(still, 0)[1][early])
    assert np.linalg.norm(heads_m[~early, None] - still.geometry.talkers_m, axis=-1).min() > 0.7


def test_each_turn_sounds_from_where_the_exported_truth_says(tmp_path):
    changes = TURNS | {"talkers.head_m": 0.3, "talkers.changing_seat": 1, "duration_s": 2.5, "seed": 1}
    made, truth = exported(changes, tmp_path)
    assert len({tuple(turn["position_m"]) for turn in truth["turns"]}) == len(made.turns) > 4
    for turn, told in zip(made.turns[:5], truth["turns"], strict=False):
        image = made.images(turn.start, turn.stop, [0])[turn.talker, :, 0]
        dry = made.dry(turn.talker, turn.start - 400, turn.stop)
        delay = 400 - np.correlate(dry, image, "valid").argmax() - 40  # every response starts 40 samples early
        distance_m = np.linalg.norm(np.subtract(told["position_m"], truth["room"]["microphones_m"][0][0]))
        assert delay == pytest.approx(distance_m / 343 * RATE, abs=1) and "path" not in told


def test_moved_images_give_the_response_that_pyroomacoustics_gives_there():
    changes = {"room.rt60_s": 0.15, "talkers.count": 1}
    moved = scene(changes | TURNS | {"talkers.head_m": 0.3})
    there = scene(changes | {"talkers.positions_m": [moved.routes[0].places_m[2].tolist()]})
    (wanted,) = there.acoustics.responses[0]
    assert error_db(excerpt(moved.acoustics.responses[0][2], 0, len(wanted)), wanted) < -45


def test_a_talker_follows_its_path(tmp_path):
    changes = {"talkers.path": [[0.5, 1, 1, 1.5], [1.5, 1.4, 1, 1.5]], "nodes.positions_m": [[2, 1, 1.5], [3, 3, 1]]}
    made, truth = exported(changes, tmp_path)
    path = np.array(truth["turns"][0]["path"])
    assert path[:, 1] == pytest.approx(np.interp(path[:, 0], [0.5, 1.5], [1, 1.4]), abs=1e-3)
    assert "path" not in truth["turns"][1]
    gains = [made.images(*span, [0])[0].std() / made.dry(0, *span).std() for span in ((0, 11000), (29000, 40000))]
    assert gains[1] / gains[0] == pytest.approx(1 / 0.6, rel=0.05)


def test_a_voice_is_quieter_and_duller_from_behind():
    changes = {"talkers.positions_m": [[2, 2, 1], [3, 3, 1]], "nodes.positions_m": [[1, 2, 1], [4, 2, 1]]}

    def gains_db(more):
        return 20 * np.log10(np.abs(np.fft.rfft(scene(changes | more).acoustics.responses[0][0], 640, axis=0)))

    omni = gains_db({})
    ahead, turned = (gains_db({"talkers.directivity": "voice", "talkers.facing_deg": way}) - omni for way in (0, 180))
    assert ahead[[20, 80]] == pytest.approx(np.array([[-5, 0], [-12, 0]]), abs=0.5)  # at 500 and 2000 Hz
    assert turned[[20, 80]] == pytest.approx(np.array([[0, -5], [0, -12]]), abs=0.5)


def test_a_voice_that_faces_a_wall_is_heard_by_its_echo():
    changes = {"talkers.positions_m": [[1, 15, 15]], "talkers.count": 1, "talkers.facing_deg": 180}
    changes |= {"nodes.positions_m": [[2, 15, 15], [3, 15, 15]], "room.size_m": [30, 30, 30], "room.reflection": 0.02}

    def direct_and_echo(directivity):
        response = scene(changes | {"talkers.directivity": directivity}).acoustics.responses[0][0, :, 0]
        return np.abs(np.fft.rfft(response[55:245].reshape(2, -1) * np.hanning(95), 160))[:, 20]

    assert 20 * np.log10(direct_and_echo("voice") / direct_and_echo("omni")) == pytest.approx([-12, 0], abs=1)


def test_level_and_posture_are_each_talkers_own():
    plain, changed = scene({}), scene({"talkers.level_db": [0, -20], "talkers.posture": ["standing", "sitting"]})
    assert changed.geometry.talkers_m - plain.geometry.talkers_m == pytest.approx(np.array([[0, 0, 0.4], [0, 0, 0]]))
    assert [changed.dry(n, 0, RATE).std() / plain.dry(n, 0, RATE).std() for n in (0, 1)] == pytest.approx([1, 0.1])


def test_impulse_responses_set_the_talker_count(tmp_path):
    soundfile.write(file := tmp_path / "room.wav", np.eye(6), RATE)
    (tmp_path / "measured.toml").write_text('room.impulse_responses = ["room.wav", "room.wav"]')
    scenario = load_scenario(tmp_path / "measured.toml")
    assert scenario.talkers.count == len(Materials.gather(scenario, None).voices) == 2
    assert load_scenario("wall-array", {"room.impulse_responses": [str(file)] * 4}).talkers.count == 4
    with pytest.raises(BadInput, match="2 entries, but talkers.count is 3"):
        load_scenario(tmp_path / "measured.toml", {"talkers.count": 3})


def test_a_sweep_shares_no_room_between_scenes_whose_turns_place_the_talkers():
    def rooms(name):
        return {Cell({}, load_scenario(name, {"duration_s": seconds})).room for seconds in (20, 30)}

    assert (len(rooms("meeting")), len(rooms("natural"))) == (1, 2)


@pytest.mark.parametrize(("table", "model"), [("talkers", Cast), ("nodes", Nodes)])
def test_the_meeting_file_lists_every_key(table, model):
    text = (BUNDLED / "meeting.toml").read_text().partition(f"\n[{table}]\n")[2].partition("\n[")[0]
    assert {line.removeprefix("# ").partition(" =")[0] for line in text.splitlines() if line} == {*model.model_fields}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"talkers.share": [1, 2, 3]}, 'share needs activity = "turns"'),
        ({"talkers.changing_seat": 1}, 'changing_seat needs activity = "turns"'),
        (TURNS | {"talkers.share": [1, 2]}, "talkers.share has 2 entries"),
        (TURNS | {"talkers.changing_seat": 3, "talkers.walking": 1}, "only 2 talkers have a seat"),
        (TURNS | {"talkers.changing_seat": 1, "talkers.count": 1, "talkers.apart_m.min": 50}, "free seats do not fit"),
        ({"talkers.posture": "standing", "talkers.positions_m": [[1, 1, 1]]}, "leave out one of them"),
        ({"talkers.path": [[0, 1, 1, 1], [0, 2, 1, 1]]}, "must rise"),
        ({"talkers.path": [[0, 1, 1, 1], [0.1, 2, 1, 1]]}, "faster than 3 m/s"),
        ({"talkers.path": [[0, 1, 1, 1], [7000, 600, 1, 1]]}, "longer than 500 m"),
        ({"talkers.path": [[0, 1, 1, 1], [20, 30, 1, 1]]}, r"talker 1 at \(30, 1, 1\) is outside the room"),
        ({"talkers.path": [[0, 1, 1, 1]], "talkers.walking": 1}, "cannot have a path"),
        ({"talkers.path": [[], [], [], []]}, "talkers.path has 4 entries"),
        ({"talkers.head_m": 0.1, "room.impulse_responses": ["a.wav"]}, "talkers.head_m you need a simulated room"),
        (TURNS | {"talkers.head_m": 0.1, "duration_s": 3600, "room.rt60_s": 0.7}, "too costly"),
    ],
)
def test_impossible_talkers_name_the_cause(changes, cause):
    with pytest.raises(BadInput, match=cause):
        Materials.gather(load_scenario("meeting", changes), None)


def test_standing_talkers_keep_the_distance_asked_for():
    geometry = Geometry.draw(load_scenario("hall", {"talkers.posture": "standing", "talkers.distance_m": 4}))
    assert np.linalg.norm(geometry.talkers_m - geometry.microphones_m[0], axis=1) == pytest.approx([4] * 3)
