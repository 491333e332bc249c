import re
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wasn
from wasn.cli.comparison import show_comparison
from wasn.experiments import comparing
from wasn.experiments.choosing import Bound, best_trade_offs, choose
from wasn.experiments.comparing import what_matters
from wasn.experiments.measures import MEASURES
from wasn.experiments.summary import Group, estimate
from wasn.methods import ALIGNERS
from wasn.scenarios.loading import load_scenario


@pytest.mark.slow
def test_compare_covers_every_method():
    result = wasn.compare("hall", seeds=2, set={"methods.separator": "none"})
    groups = {group.parameters["methods.align"]: group for group in result.summary}
    assert {*ALIGNERS.kinds} - {"zero-crossings"} <= {*groups} and not any(group.failed for group in groups.values())
    errors = {name: groups[name].measures["timing_error_ms"].value for name in ("oracle", "stle", "none")}
    assert errors["oracle"] < errors["stle"] < errors["none"] / 2


@pytest.mark.slow
def test_compare_shows_the_whole_wire_and_stars_what_finds_the_skew(capsys):
    scene, methods = {"duration_s": 8, "room.rt60_s": 0.2, "methods.separator": "none"}, ["stle", "scot", "waveform"]
    result = wasn.compare(
        "meeting",
        align=[*methods, "oracle"],
        set=scene,
        seeds=1,
        require=["skew_error_ppm<=2"],
        radio="wifi",
        workers=1,
    )
    assert [group.label for group in result.best] == [result.choice.method] == ["waveform"]
    nodes = wasn.run(set=scene, align="waveform", radio="wifi", driver="memory").nodes[1:]
    total = np.mean([sum(channel["wire"] for channel in node.bits_per_s.values()) for node in nodes])
    assert result.rows[2]["wire_bps"] == pytest.approx(total, rel=1e-3) and total > 100_000
    assert result.rows[0]["skew_error_ppm"] == result.rows[0]["skew_error_before_ppm"] > 10
    show_comparison(result, "meeting")
    text = capsys.readouterr().out
    assert re.search(rf"waveform \* .* {result.rows[2]['wire_bps']:,.0f} ", text) and "Not sure: one seed" in text


def test_compare_marks_what_the_radio_cannot_carry_and_never_chooses_it(capsys):
    scene = {"duration_s": 6, "room.rt60_s": 0, "methods.separator": "none", "radio.battery_mah": 100}
    bounds = ["battery_h>=100", "skew_error_ppm<=20"]
    methods = ["gcc-phat:bits=8,decimation=1", "sparse-phase", "waveform"]
    result = wasn.compare("meeting", align=methods, set=scene, seeds=1, require=bounds, workers=1)
    _, frugal, audio = result.rows
    assert result.radio == "ieee802154:battery_mah=100" and audio["skew_error_ppm"] < frugal["skew_error_ppm"]
    assert [group.label for group in result.best] == [result.choice.method] == ["sparse-phase"]
    assert (frugal["kept_up_share"], frugal["behind_s"], audio["kept_up_share"]) == (1, 0, 0) and audio["behind_s"] > 10
    assert frugal["battery_h"] == pytest.approx(100 * 3 / frugal["power_mw"], rel=0.25)  # mAh at 3 V
    assert audio["power_mw"] > 10 * frugal["power_mw"] and audio["airtime_share"] > 0.3 > 10 * frugal["airtime_share"]
    show_comparison(result, "meeting")
    text = capsys.readouterr().out
    assert "waveform !" in text and "the default for aligning" in text and max(map(len, text.splitlines())) <= 80
    assert (result.folder / "compare.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("written", "changes", "option", "wanted"),
    [
        ("", {}, None, "wifi"),
        ("", {"methods.separator": "none"}, None, "ieee802154"),
        ('radio = "ideal"', {}, None, "ideal"),
        ('radio = { kind = "ble", retries = 1 }', {"radio.volts": 2}, None, "ble:retries=1,volts=2"),
        ('radio = "ble"', {"radio.volts": 2}, "wifi", "wifi:volts=2"),
    ],
)
def test_compare_picks_a_radio_only_if_none_is_named(tmp_path, monkeypatch, written, changes, option, wanted):
    (file := tmp_path / "scene.toml").write_text(f"seed = 1\n{written}")
    monkeypatch.setattr("wasn.experiments.comparing.run_grid", Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        wasn.compare(file, align="stle", set=changes, radio=option)
    assert {cell.scenario.radio for cell in comparing.run_grid.call_args.args[0].cells} == {wanted}


@pytest.mark.parametrize(
    ("name", "changes", "wanted"),
    [
        ("meeting", {"methods.separator": "auto"}, "sdr_improvement_db"),
        ("meeting", {}, "skew_error_ppm"),
        ("meeting", {"clocks.skew_ppm": [50, 50, 50]}, "timing_error_ms"),
        ("hall", {}, "timing_error_ms"),
        ("hall", {"clocks.drift": "B"}, "skew_error_ppm"),
        ("hall", {"faults": ["drop:node=b,at=1,ms=20"]}, "drift_error_samples"),
        ("conversation", {}, "drift_error_samples"),
    ],
)
def test_the_job_and_the_clocks_decide_what_matters(name, changes, wanted):
    assert what_matters(load_scenario(name, {"methods.separator": "none"} | changes)) == wanted


def method(name, bps, errors, locked=1, failed=0, baseline=False, behind=0):
    columns = {"wire_bps": [bps] * 2, "skew_error_ppm": errors, "skew_error_before_ppm": [60], "locked_share": [locked]}
    measures = {key: estimate(values, MEASURES[key]) for key, values in columns.items()}
    return Group({"method": name}, 2, failed, measures, baseline, behind)


METHODS = [
    method("oracle", 2000, [0, 0], baseline=True),
    method("blind to skew", 2100, [60, 60]),
    method("crashes", 2200, [0.01, 0.01], failed=1),
    method("too much for the radio", 2250, [0.01, 0.01], behind=1),
    method("cheap", 2300, [0.3, 0.6]),
    method("a trifle better", 2600, [0.45, 0.45]),
    method("seldom locks", 2800, [0.2, 0.2], locked=0.5),
    method("fine", 3000, [0.3, 0.3]),
    method("same audio", 347_000, [0.2, 0.2]),
    method("best", 347_010, [0.05, 0.05]),
]


def test_a_longer_battery_life_is_the_lower_cost():
    lives = [estimate([1e6 / group.measures["wire_bps"].value], MEASURES["battery_h"]) for group in METHODS]
    groups = [
        replace(each, measures=each.measures | {"battery_h": life}) for each, life in zip(METHODS, lives, strict=True)
    ]
    assert [group.label for group in best_trade_offs(groups, "battery_h", "skew_error_ppm")] == [
        "cheap",
        "fine",
        "best",
    ]


@pytest.mark.parametrize(("alone_db", "starred"), [(5, ["poor", "good"]), (9.8, ["good"]), (16, [])])
def test_a_star_beats_the_reference_alone(alone_db, starred):
    def separating(name, bps, gain_db):
        row = {"wire_bps": bps, "sdr_improvement_db": gain_db, "sdr_improvement_db_alone": alone_db, "locked_share": 1}
        return Group({"method": name}, 1, 0, {key: estimate([row[key]], MEASURES[key]) for key in row}, False, 0)

    groups = [separating("poor", 2000, 10), separating("good", 9000, 15)]
    assert [group.label for group in best_trade_offs(groups, "wire_bps", "sdr_improvement_db")] == starred


def test_best_trade_offs():
    assert [group.label for group in best_trade_offs(METHODS, "wire_bps", "skew_error_ppm")] == [
        "cheap",
        "fine",
        "best",
    ]


@pytest.mark.parametrize(
    ("bounds", "cheapest", "sure", "words"),
    [
        (["skew_error_ppm<=0.5"], "cheap", "a trifle better", "crosses the bound"),
        (["skew_error_ppm < 0.25"], "seldom locks", "seldom locks", "only 50% of its nodes locked"),
        (["skew_error_ppm<0.25", "locked_share>=1"], "best", None, "No method's intervals clear"),
        (["skew_error_ppm<=0.1", "wire_bps<=1e4"], None, None, "No method holds"),
    ],
)
def test_the_cheapest_method_that_holds_the_bounds(bounds, cheapest, sure, words):
    choice = choose(METHODS, [*map(Bound.parse, bounds)], "skew_error_ppm")
    assert (choice.method, choice.sure and choice.sure.label) == (cheapest, sure) and words in str(choice)


@given(
    st.tuples(
        st.sampled_from(["stoi", " wire_bps ", "skew"]) | st.text(),
        st.sampled_from(["<=", ">=", "<", ">", "=", "=<", "<<", ""]),
        st.sampled_from(["1", "-.5e3", "nan", "1e999", "1,000", "1\n2"]) | st.text(),
    ).map("".join)
)
def test_a_fuzzed_bound_is_understood_or_bad_input(text):
    try:
        bound = Bound.parse(text)
    except wasn.BadInput as error:
        assert "\n" not in str(error)
    else:
        assert bound.measure in MEASURES and np.isfinite(bound.limit) and Bound.parse(str(bound)) == bound


@pytest.mark.parametrize(
    ("bound", "cause"),
    [
        ("skew_error<1", "did you mean 'skew_error_ppm'"),
        ("stoi>0.5", "only with a separator"),
        ("stoi", "in quotes"),
        ("battery_h>1", "the ideal radio has no"),
    ],
)
def test_bad_bounds_are_refused_before_any_work(bound, cause):
    with pytest.raises(wasn.BadInput, match=cause):
        wasn.compare(set={"methods.separator": "none"}, require=bound, radio="ideal")


@pytest.mark.slow
def test_the_thesis_delay_errors_on_real_speech(real_speech):
    methods = ["none", "gcc-phat:bits=8,decimation=1", "gcc-phat", "stle"]
    result = wasn.compare(
        "hall", align=methods, seeds=30, first_seed=500, speech=real_speech, set={"methods.separator": "none"}
    )
    unaligned, *aligned = (group.measures["timing_error_ms"].value for group in result.summary)
    assert 28 < unaligned < 42 and max(aligned) <= 7
