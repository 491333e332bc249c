import av
import numpy as np
import pytest
import soundfile
import soxr
from support import RATE, error_db, heard, voice
from test_audio_files import TRAILERS, decoded, pcm, sound, sparse_wav, wav_header

import wasn
from wasn.storage.audio_files import AudioFile


def encode(path, samples, rate, codec, *, video=False):
    if codec == "libmp3lame":  # PyAV 19.2 writes a header that leaves the sound 529 samples late
        soundfile.write(path, soxr.resample(samples, RATE, rate), rate, format="MP3")
        return path
    with av.open(str(path), "w") as container:
        if video:
            pictures = container.add_stream("mpeg4", 5, width=32, height=32)
        sound = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(soxr.resample(samples, RATE, rate)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        if video:
            container.mux(pictures.encode(av.VideoFrame(32, 32, "yuv420p")) + pictures.encode())
        container.mux(sound.encode(frame) + sound.encode())
    return path


def test_real_recorders_files_decode(recorder_files):
    paths = [path for path in recorder_files.iterdir() if path.is_file() and path.suffix != ".tsv"]
    assert len(paths) > 10
    for path in paths:
        found = decoded(path)
        assert len(found) > 100 and np.isfinite(found).all(), path
        if path.suffix.lower() == ".wav":
            assert np.allclose(found, soundfile.read(path, always_2d=True)[0], atol=1e-6), path


def test_mixed_formats_rates_and_names_synchronize(tmp_path):
    (tmp_path / "other").mkdir()
    soundfile.write(reference := tmp_path / "café take.flac", heard(voice(), 2, 10), RATE)
    offsets_s = {"other/café take.m4a": 1, "b.mp3": -1.5, "c.opus": 0.25, "d.mp4": 2}
    formats = [(44100, "aac"), (22050, "libmp3lame"), (48000, "libopus"), (48000, "aac")]
    paths = [
        encode(tmp_path / name, heard(voice(), 2 + offset_s, 10, 75), *kind, video=name.endswith("mp4"))
        for (name, offset_s), kind in zip(offsets_s.items(), formats, strict=True)
    ]
    result = wasn.sync([reference, *paths], driver="memory")
    assert [node.name for node in result.nodes[:2]] == ["café take", "café take-2"]
    assert [node.offset_s for node in result.nodes[1:]] == pytest.approx(list(offsets_s.values()), abs=1e-3)
    assert [node.skew_ppm for node in result.nodes[1:]] == pytest.approx([75] * 4, abs=1)
    assert len({len(signal) for signal in result.synced.values()}) == 1


@pytest.mark.parametrize("method", ["sparse-phase", "waveform"])
@pytest.mark.parametrize("flaw", ["dc", "clipped", "quiet", "silent first channel", "telephone"])
def test_flawed_recordings_lock(method, flaw):
    sound = heard(voice(), 1, 12, 50, seed=1)
    node = {
        "dc": sound + 0.4,
        "clipped": np.clip(30 * sound, -1, 1),
        "quiet": sound * 3e-3,
        "silent first channel": np.c_[0 * sound, sound],
        "telephone": (soxr.resample(sound, RATE, 8000), 8000),
    }[flaw]
    found = wasn.align([heard(voice(), 0, 12), node], rate=RATE, align=method).nodes[1]
    assert (found.offset_s, found.skew_ppm) == (pytest.approx(1, abs=1e-3), pytest.approx(50, abs=1))


def test_sync_keeps_every_channel_at_full_band_unclipped_and_uncut():
    rate, random = 48000, np.random.default_rng(0)
    wide = soxr.resample(random.normal(0, 0.5, (10 * 40000, 3)), 40000, rate).astype("f")  # to 20 kHz, peaks above 1
    reference, node = wide[rate : 8 * rate, 0], soxr.resample(wide, rate, rate * (1 + 120e-6), "VHQ")
    result = wasn.sync({"reference": reference, "node": node}, rate=rate)
    first, synced = round(-result.timeline_start_s * rate), result.synced
    assert result.timeline_start_s * rate == pytest.approx(-first) and abs(first - rate) <= 1
    assert error_db(synced["reference"][first : first + 7 * rate, 0], reference) < -120
    assert len(synced["node"]) == pytest.approx(10 * rate, abs=2) and np.abs(synced["node"]).max() > 1.5
    assert error_db(synced["node"][first : first + 7 * rate], wide[rate : 8 * rate]) < -25


@pytest.mark.slow
def test_a_wav_past_4_gb_is_read_to_its_end(tmp_path):
    count = 12 * RATE  # wrapped
    path = sparse_wav(tmp_path / "a.wav", 2**32, wav_header(count, channels=2, rate=48000), pcm(sound()) + TRAILERS)
    total, last = 0, []
    for block in AudioFile.open(path).blocks():
        total, last = total + block.size, [*last[-2:], block.ravel()]
    assert total == 2**31 + 6 * RATE and np.array_equal(np.concatenate(last)[-6 * RATE :], sound())


def test_a_file_cut_short_gives_what_it_holds(tmp_path):
    soundfile.write(path := tmp_path / "cut.wav", np.c_[voice(), voice()], RATE, "PCM_24")
    path.write_bytes(path.read_bytes()[:600_045])
    assert 99_000 < len(found := decoded(path)) <= 100_000 and np.allclose(
        found[:, 0], voice()[: len(found)], atol=1e-6
    )


@pytest.mark.parametrize(
    ("recordings", "cause"),
    [
        ([np.zeros(9), np.zeros((2, 99))], r"\(samples, channels\)"),
        ([np.zeros(9), np.full(9, np.nan)], "NaN"),
        ([np.zeros(9), (np.zeros(9), 100)], "100 Hz"),
        ([np.zeros(9), np.zeros((99, 40))], "40 channels"),
        ([np.zeros(9)], "2 to 1000 nodes"),
        ("one.wav", "list of recordings"),
    ],
)
def test_bad_arrays_raise_clear_exceptions(recordings, cause):
    with pytest.raises(wasn.BadInput, match=cause):
        wasn.sync(recordings, rate=RATE)
