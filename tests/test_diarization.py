from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RATE

from wasn.dsp.framing import excerpt
from wasn.dsp.intervals import ALWAYS
from wasn.scenarios.scoring.diarization import DIARIZATION, diarization_errors, speech_in
from wasn.scenarios.scoring.separation import mean_scores
from wasn.scenarios.scoring.signals import METRICS, bss_eval, si_sdr

spans = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=4)
turns = st.dictionaries(st.sampled_from("abcd"), spans)


def errors(true, found, scored=(ALWAYS,)):
    return [diarization_errors(true, found, list(scored))[key] for key in DIARIZATION]


def test_known_errors():
    true = {"ann": [(0, 10)], "bob": [(8, 18)]}
    assert errors(true, {"x": [(8, 18)], "y": [(0, 10)]}) == [0, 0, 0, 0]
    assert errors(true, {}) == [100, 100, 0, 0]
    assert errors(true, {"x": [(0, 20)]}) == [60, 10, 10, 40]
    assert errors(true, true | {"x": [(0, 5)]}) == [25, 0, 25, 0]
    assert errors(true, {"x": [(0, 20)]}, [(0, 8)]) == [0, 0, 0, 0]
    assert errors({"ann": []}, true) == [None] * 4


@given(turns, turns)
def test_the_error_is_that_of_the_best_pairing_counted_second_by_second(true, found):
    def speaking(turns, second):
        return {name for name, own in turns.items() if any(start <= second < stop for start, stop in own)}

    seconds = [(speaking(true, second), speaking(found, second)) for second in range(20)]
    wrong = min(
        sum(max(len(due), len(said)) - len(due & {order["abcd".index(name)] for name in said}) for due, said in seconds)
        for order in permutations("abcd")
    )
    spoken = sum(len(due) for due, _ in seconds)
    assert errors(true, found)[0] == (pytest.approx(100 * wrong / spoken) if spoken else None)


@pytest.mark.parametrize("level", [1e-3, 1])
def test_true_turns_bridge_short_pauses_and_drop_clicks(level):
    envelope = np.full(6 * RATE, 0.003)
    for start_s, stop_s, gain in ((0.5, 1, 1), (1.29, 2, 0.1), (2.3, 3, 1), (4, 4.05, 1)):
        envelope[round(start_s * RATE) : round(stop_s * RATE)] = gain
    signal = level * envelope * np.random.default_rng(0).standard_normal(len(envelope))
    assert speech_in(lambda *span: excerpt(signal, *span), len(signal), RATE) == [(0.5, 2), (2.3, 3)]


def test_si_sdr_forgives_a_gain_and_no_delay():
    image, noise = np.random.default_rng(0).standard_normal((2, RATE))
    assert si_sdr(image, -3 * (image + 0.1 * noise)) == pytest.approx(20, abs=0.2)
    assert si_sdr(image, late := np.roll(image, 5)) < -25 and bss_eval(image[None], late[None])[0] > 25
    assert si_sdr(image, np.zeros(RATE)) == pytest.approx(-80)


def test_a_surplus_file_leaves_the_worst_talker_no_gain():
    talkers = [{"before": dict.fromkeys(METRICS, 1), "after": dict.fromkeys(METRICS, after)} for after in (13, 9)]
    assert [mean_scores(talkers, surplus)["worst_sdr_improvement_db"] for surplus in (0, 1)] == [8, 0]
