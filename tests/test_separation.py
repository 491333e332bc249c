import json

import av
import numpy as np
import pytest
import soundfile
import soxr
from support import RATE, error_db, simulate, voice

import wasn
from wasn.dsp.copies import distinct_channels
from wasn.dsp.stft import stft
from wasn.fusion_center.outputs import speaking_turns
from wasn.methods import SEPARATORS
from wasn.methods.separators.mixing_matrix import by_bin, by_delay, unmixing
from wasn.methods.separators.permutation import align_classes, reordered
from wasn.storage.audio_files import AudioFile

ANECHOIC = {"room.reflection": 0, "noise.snr_db": 50, "room.size_m": [16, 16, 3], "nodes.positions_m": [[0.2, 8, 1.5]]}
ANECHOIC["talkers.positions_m"] = [[3, 5, 1.5], [3, 10, 1.5]]


@pytest.mark.parametrize("render_at", ["nearest", "reference"])
def test_auto_separates_a_meeting_blind(render_at):
    result = simulate(changes={"duration_s": 12}, render_at=render_at, seed=1)
    assert result.scores["sdr_improvement_db"] > 12 and result.report["talker_count"] == {"value": 3, "estimated": True}
    assert ({talker["node"] for talker in result.report["talkers"]} == {"a"}) == (render_at == "reference")
    assert {len(talker) for talker in result.talkers} == {len(result.synced["a"])}


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.slow
def test_auto_counts_the_talkers(count):
    assert len(simulate(changes={"duration_s": 12, "talkers.count": count}).talkers) == count


@pytest.mark.parametrize(
    ("changes", "least_db"),
    [({"nodes.count": 1}, 5), ({"nodes.microphones": [1, 3, 2]}, 10), ({"nodes.count": 6}, 10)],
    ids=["fewer microphones than talkers", "mixed nodes", "many microphones"],
)
@pytest.mark.slow
def test_auto_takes_any_array(changes, least_db):
    assert simulate(changes=changes, talkers=3).scores["sdr_improvement_db"] > least_db


@pytest.mark.parametrize("flaw", ["dead", "clipped", "band-limited", "gaps", "short"])
def test_auto_survives_flawed_input(files, flaw):
    sound = soundfile.read(files[0], dtype="float32")[0][: 4 * RATE]
    sound = {
        "dead": np.c_[0 * sound[:, 0], sound],
        "clipped": np.clip(20 * sound, -1, 1),
        "band-limited": soxr.resample(soxr.resample(sound, RATE, 2000), 2000, RATE),
        "gaps": sound * (np.arange(4 * RATE)[:, None] // [3000, 7000] % 2),
        "short": sound[: RATE // 2],
    }[flaw]
    for talkers in (2, None):
        found = np.array(wasn.separate([sound], rate=RATE, talkers=talkers).talkers)
        assert found.shape[1] == len(sound) and len(found) in ([2] if talkers else range(1, 5))
        assert 0.2 < np.linalg.norm(found.sum(axis=0)) / np.linalg.norm(sound[:, -2]) < 1.5  # also false for NaN


@pytest.mark.parametrize("separator", ["auto", "auxiva", "global-em", "distributed-em"])
@pytest.mark.parametrize(
    ("flaw", "cause"),
    [("mono", "two microphones"), ("copies", "copies"), ("silence", "silence"), ("hiss", "steady"), ("tiny", "short")],
)
def test_what_cannot_be_separated_is_refused(separator, flaw, cause):
    sound = voice()[: 3 * RATE]
    sound = {
        "mono": sound,
        "copies": np.c_[sound, -0.5 * sound, 0 * sound],
        "silence": np.zeros((3 * RATE, 2)),
        "hiss": np.random.default_rng(0).normal(0, 1e-3, (3 * RATE, 2)),
        "tiny": np.c_[sound, sound[::-1]][:2000],
    }[flaw]
    with pytest.raises(wasn.BadInput, match=cause):
        wasn.separate([sound], rate=RATE, talkers=3, separator=separator)


def test_when_faults_leave_one_microphone_nothing_is_separated_and_nothing_gained():
    result = simulate("hall", faults=["partition"])
    assert (result.status, result.talkers, list(result.synced)) == ("degraded", [], ["a"])
    assert result.scores["sdr_improvement_db"] == 0 and "only one" in result.notes[-1]


@pytest.mark.parametrize(
    "mix",
    [[[1, 1, 0], [0, 0, 1]], [[1, 0, -0.25, 0], [0, 1, 0, 0.5]], [[1, 0, 0.5], [0, 1, 0.5]]],
    ids=["copy", "scaled", "sum"],
)
def test_channels_that_repeat_others_change_nothing(files, mix):
    pairs = [soundfile.read(file, 5 * RATE, dtype="float32")[0] for file in files[:2]]
    plain, repeated = (wasn.separate(each, rate=RATE).talkers for each in (pairs, [pair @ mix for pair in pairs]))
    assert np.shape(repeated) == np.shape(plain) and error_db(np.array(repeated), np.array(plain)) < -50


@pytest.mark.parametrize("edit", ["trimmed", "coded"])
@pytest.mark.slow
def test_another_cut_of_a_file_is_no_microphone(tmp_path, files, edit):
    first, second = (soundfile.read(file, 6 * RATE, dtype="float32")[0][:, 0] for file in files[:2])
    soundfile.write(copy := tmp_path / ("edit.wav" if edit == "trimmed" else "edit.mp3"), first[RATE:], RATE)
    for recordings in ([first, copy], [copy, first]):
        with pytest.raises(wasn.BadInput, match="copies"):
            wasn.separate(recordings, rate=RATE, talkers=3)
    plain, more = (wasn.separate([first, second, *extra], rate=RATE, talkers=2).talkers for extra in ([], [copy]))
    assert error_db(np.array(more)[:, : len(plain[0])], np.array(plain)) < -50


def test_devices_that_hear_one_talker_without_echo_are_no_copies():
    assert len(simulate("hall", {"talkers.count": 1, "room.reflection": 0}).talkers) == 1


@pytest.mark.parametrize("gains", [(1, 1), (1, 0.5)])
@pytest.mark.parametrize(("codec", "kbps"), [("aac", 64), ("aac", 128), ("libmp3lame", 64)])
def test_a_coded_copy_is_no_microphone_but_a_close_one_is(tmp_path, codec, kbps, gains):
    def coded(sound):
        with av.open(str(path := tmp_path / "coded.mka"), "w") as container:
            stream = container.add_stream(codec, 44100, layout="stereo", bit_rate=1000 * kbps)
            frame = av.AudioFrame.from_ndarray(
                soxr.resample(sound, RATE, 44100).astype("f").reshape(1, -1), "flt", "stereo"
            )
            frame.sample_rate, frame.pts = 44100, 0
            container.mux(stream.encode(frame) + stream.encode())
        return np.concatenate(list(AudioFile.open(path).blocks()))

    pair = delayed_pair((-0.6, 0.4))  # 13 mm apart
    assert distinct_channels(coded(pair[:, :1] * gains), 44100) == [0]
    assert distinct_channels(coded(pair * gains), 44100) == [0, 1]


def test_the_rttm_names_its_recording(files):
    result = wasn.separate({"team call": soundfile.read(files[0], 4 * RATE)}, talkers=2)
    lines = [line.split() for line in (result.folder / "talkers.rttm").read_text().splitlines()]
    assert {(line[1], len(line)) for line in lines} == {("team_call", 10)}


@pytest.mark.slow
def test_a_long_conversation_keeps_each_talker_in_one_file():
    result = simulate("conversation", {"duration_s": 200, "talkers.turn_s": {"min": 4, "max": 40}}, export=True)
    talkers, first_s = np.array(result.talkers), result.timeline_start_s
    turns = [
        turn
        for turn in json.loads((result.folder / "recordings/truth/truth.json").read_text())["turns"]
        if turn["start_s"] < 195
    ]
    owners = set()
    for turn in turns:
        start, stop = (round((max(turn[key], 0) - first_s) * RATE) for key in ("start_s", "end_s"))
        owners.add((turn["talker"], int((talkers[:, start:stop] ** 2).sum(axis=1).argmax())))
    assert len(talkers) == len(owners) == len({file for _, file in owners}) == 3
    spoken_s = sum(float(line.split()[4]) for line in (result.folder / "talkers.rttm").read_text().splitlines())
    assert spoken_s == pytest.approx(sum(min(turn["end_s"], 200) - max(turn["start_s"], 0) for turn in turns), rel=0.12)
    assert result.scores["sdr_improvement_db"] > 15  # the scored windows span the joins


def test_who_spoke_when():
    energies = np.full((500, 2), 1e-6)
    energies[50:200, 0], energies[50:200, 1], energies[300:450, 1], energies[120:125] = 1, 5e-3, 0.1, 1e-6
    assert speaking_turns(energies, 0.02) == [(50, 200, 0), (300, 450, 1)]


@pytest.mark.parametrize("name", ["gcc-mask", "duet", "histogram", "lost", "geometry", "small-array"])
@pytest.mark.parametrize("variant", ["unmix=mask", "unmix=l1", "windows=mix3", "windows=mix7"])
def test_the_thesis_methods_separate_two_talkers_without_echo(name, variant):
    changes = ANECHOIC | ({"nodes.directivity": "omni"} if name == "gcc-mask" else {})
    assert simulate("wall-array", changes, separator=f"{name}:{variant}").scores["sdr_improvement_db"] > 6


def delayed_pair(delays, levels=(1, 1)):
    spectra = [np.fft.rfft(voice(name)[: 4 * RATE]) for name in ("john", "cori")]
    turns = [
        level * np.exp(-2j * np.pi * np.fft.rfftfreq(4 * RATE) * delay)
        for delay, level in zip(delays, levels, strict=True)
    ]
    return np.fft.irfft([sum(spectra), sum(turn * own for turn, own in zip(turns, spectra, strict=True))]).T.astype("f")


@pytest.mark.parametrize(
    ("name", "delays"), [("gcc-mask", (-31, 12)), ("geometry", (-6, 4)), ("small-array", (-0.6, 0.9))]
)
def test_delay_estimators_find_known_delays(name, delays):
    estimator = {"gcc-mask": by_delay.gcc_peaks, "geometry": by_delay.geometry, "small-array": by_delay.small_array}[
        name
    ]
    mixing = estimator(SEPARATORS.parse(name), delayed_pair(delays), RATE, 2)(1024)
    assert np.sort(-np.angle(mixing[1, 1]) * 1024 / (2 * np.pi)) == pytest.approx(delays, abs=0.2)


@pytest.mark.parametrize("estimator", [by_delay.duet, by_bin.histogram, by_bin.lost])
def test_clustering_estimators_find_known_levels(estimator):
    mixing = estimator(stft(delayed_pair((-0.5, 0.7), (0.5, 1.6)), 1024, 512), 2)
    assert np.sort(np.median(np.abs(mixing[10:, 1] / mixing[10:, 0]), axis=0)) == pytest.approx([0.5, 1.6], rel=0.12)


def test_unmixing_recovers_sparse_sources():
    random = np.random.default_rng(0)
    mixing = np.exp(1j * np.array([[[0, 0, 0], [0, 2.1, 4.2]]])).astype(np.complex64)
    sources = (random.standard_normal((1, 50, 1)) * np.eye(3)[random.integers(0, 3, 50)]).astype(np.complex64)
    for method in (unmixing.mask, unmixing.l1):
        assert np.allclose(method(sources @ mixing.mT, mixing), sources, atol=0.05)


def test_shuffled_classes_are_put_in_one_order():
    random = np.random.default_rng(0)
    posteriors = random.dirichlet(np.full(3, 0.3), 80).T + 0.3 * random.random((64, 3, 80))
    shuffle = np.array([random.permutation(3) for _ in range(64)])
    assert len({tuple(order) for order in reordered(shuffle, align_classes(reordered(posteriors, shuffle)))}) == 1


@pytest.mark.parametrize(("feature", "survives"), [("full", False), ("phase", False), ("amplitude", True)])
@pytest.mark.slow
def test_drift_breaks_only_what_uses_phase_between_nodes(feature, survives):
    still, drifting = (
        simulate(
            "distributed" if survives else "co-located",
            {"clocks.drift": drift},
            align="none",
            separator=f"global-em:feature={feature}",
        ).scores["after"]["sir_db"]
        for drift in "AF"
    )
    assert still > 12 and (drifting > still - 3) == survives


def test_best_local_keeps_one_result_per_talker():
    result = simulate("distributed", separator="best-local", align="none")
    assert len(result.talkers) == len(list((result.folder / "talkers").iterdir())) == 3
    assert result.scores["after"]["sir_db"] > 10 and result.report["rest"]["level_db"] < -5


@pytest.mark.parametrize("name", ["auxiva", "ilrma", "fastmnmf2"])
@pytest.mark.slow
def test_the_peers_run_and_repeat(name):
    first, second = (simulate("wall-array", ANECHOIC, separator=f"{name}:frame_ms=64") for _ in range(2))
    assert first.scores["sdr_improvement_db"] > 8 and np.array_equal(first.talkers, second.talkers)


def test_a_baseline_keeps_its_talkers_in_order_across_blocks():
    assert simulate("wall-array", ANECHOIC | {"duration_s": 70}).scores["sdr_improvement_db"] > 8


@pytest.mark.slow
def test_opus_trades_bits_for_quality():
    scene = {"nodes.microphones": 1, "talkers.count": 2, "duration_s": 4}
    low, high = (simulate(changes=scene, codec=f"opus:kbps={kbps}", talkers=2) for kbps in (8, 48))
    assert low.nodes[1].bits_per_s["audio"]["payload"] < high.nodes[1].bits_per_s["audio"]["payload"] / 4
    assert low.nodes[0].bits_per_s["audio"]["payload"] == high.nodes[0].bits_per_s["audio"]["payload"]  # lossless
    assert low.scores["sdr_improvement_db"] < high.scores["sdr_improvement_db"] - 2
