"""Files as devices leave them: every sample is read, and stands at its true time."""

import io
import struct
import tracemalloc
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import islice

import av
import numpy as np
import pytest
import soundfile
import soxr
from av.stream import Disposition
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate
from support import RATE, error_db, voice

import wasn
from wasn.storage import audio_files, media
from wasn.storage.audio_files import AudioFile
from wasn.storage.riff import sound_span
from wasn.storage.time_stamps import Stamped, with_gaps

pytestmark = pytest.mark.dependencies
FRAME = 1024


@cache
def sound(seconds=6, rate=RATE, name="john"):
    """Whole 16-bit numbers, so that lossless formats give them back exactly."""
    return np.rint(2**14 * soxr.resample(voice(name)[: seconds * RATE], RATE, rate)) / np.float32(2**15)


def decoded(path):
    return np.concatenate(list(AudioFile.open(path).blocks()))


def track(codec, samples=None, rate=RATE, *, start_s=0, edit=lambda packets: packets):
    return codec, sound(rate=rate) if samples is None else samples, rate, start_s, edit


def write(path, *tracks, picture_s=None, cover=False, **options):
    """Each track's `edit` may drop, damage or restamp its packets."""
    with av.open(str(path), "w", **options) as container:
        packets = []
        if picture_s is not None:
            video = container.add_stream("mjpeg" if cover else "mpeg4", 25, width=32, height=32)
            video.codec_context.pix_fmt = "yuvj420p" if cover else "yuv420p"
            if cover:
                video.disposition = Disposition.attached_pic
        streams = [
            container.add_stream(codec, rate, layout="stereo" if samples.ndim == 2 else "mono")
            for codec, samples, rate, *_ in tracks
        ]
        if picture_s is not None:
            for number in range(1 if cover else 10):
                picture = av.VideoFrame(32, 32, video.codec_context.pix_fmt)
                picture.pts = round(25 * picture_s) + number
                packets += video.encode(picture)
            packets += video.encode()
        for stream, (_, samples, rate, start_s, edit) in zip(streams, tracks, strict=True):
            own = []
            for first in range(0, len(samples), FRAME):
                frame = av.AudioFrame.from_ndarray(
                    samples[first : first + FRAME].reshape(1, -1), "flt", stream.codec_context.layout.name
                )
                frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), round(start_s * rate) + first
                own += stream.encode(frame)
            packets += edit(own + stream.encode())
        container.mux(packets)
    return path


def time_s(packet):
    return float(packet.pts * packet.time_base)


def restamped(shift_s):
    def edit(packets):
        for packet in packets:
            packet.pts = packet.dts = packet.pts + round(shift_s(time_s(packet)) / packet.time_base)
        return packets

    return edit


def delay_s(found, wanted, at_s, rate=RATE):
    """How late the half second of `wanted` at that time stands in `found`."""
    part = wanted[round(at_s * rate) :][: rate // 2]
    place = correlate(found, part, "valid").argmax()
    assert error_db(found[place : place + len(part)], part) < -6
    return place / rate - at_s


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.mkv", "flac", RATE), ("a.mp4", "aac", 44100), ("a.webm", "libopus", 48000), ("a.ts", "mp2", 48000)],
)
def test_gaps_become_silence(tmp_path, name, codec, rate):
    def lose(packets):
        one = next(packet for packet in packets if time_s(packet) > 4.2)
        return [packet for packet in packets if not 2 < time_s(packet) < 3 and packet is not one]

    options = {"options": {"pes_payload_size": "0"}} if name == "a.ts" else {}  # a stamp on every packet
    whole = decoded(write(tmp_path / f"whole-{name}", track(codec, rate=rate), **options))[:, 0]
    found = decoded(write(tmp_path / name, track(codec, rate=rate, edit=lose), **options))[:, 0]
    assert [delay_s(found, whole, at_s, rate) for at_s in (1, 3.4, 5)] == pytest.approx([0] * 3, abs=1.5e-3)
    assert not found[round(2.4 * rate) : round(2.9 * rate)].any()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "libopus"), ("a.mov", "pcm_s16le"), ("a.ts", "aac")]
)
@pytest.mark.parametrize(("picture_s", "late_s"), [(0, 0), (0, 0.5), (2, 0.1)])
def test_time_zero_is_the_pictures(tmp_path, name, codec, picture_s, late_s):
    path = write(tmp_path / name, track(codec, rate=48000, start_s=picture_s + late_s), picture_s=picture_s)
    assert delay_s(decoded(path)[:, 0], sound(rate=48000), 1, 48000) == pytest.approx(late_s, abs=1.5e-3)


def test_sound_before_the_picture_is_kept(tmp_path):
    assert np.array_equal(decoded(write(tmp_path / "a.mkv", track("flac"), picture_s=1))[:, 0], sound())


@pytest.mark.parametrize(
    ("name", "codec", "start_s", "cover"),
    [
        ("a.mp3", "libmp3lame", 0, True),
        ("a.mp4", "aac", 0, True),
        ("a.opus", "libopus", 0, False),
        ("a.mka", "flac", 3, False),
    ],
)
def test_without_a_picture_nothing_starts_late(tmp_path, name, codec, start_s, cover):
    path = write(
        tmp_path / name, track(codec, rate=48000, start_s=start_s), picture_s=0 if cover else None, cover=cover
    )
    assert delay_s(decoded(path)[:, 0], sound(rate=48000), 1, 48000) == 0


@pytest.mark.parametrize(
    "shift_s",
    [
        lambda _: 0,
        lambda at_s: np.random.default_rng(round(1e3 * at_s)).uniform(0, 0.02),
        lambda at_s: -0.9 * (at_s % 0.2),
        lambda at_s: 0.01 * at_s,
        lambda at_s: -0.01 * at_s,
        lambda at_s: 36_000 * (at_s > 3),
        lambda at_s: 72_000 * (at_s > 3),
    ],
    ids=["rounded", "jitter", "bursts", "fast", "slow", "absurd", "past the limit"],
)
def test_noisy_stamps_change_nothing(tmp_path, shift_s):
    path = write(tmp_path / "a.mkv", track("pcm_s16le", rate=44100, edit=restamped(shift_s)))
    assert np.array_equal(decoded(path)[:, 0], sound(rate=44100))


def test_stamps_that_go_back_lose_nothing(tmp_path):
    part = write(tmp_path / "part.ts", track("mp2"))
    (path := tmp_path / "a.ts").write_bytes(2 * part.read_bytes())
    assert len(decoded(path)) == 2 * len(decoded(part))


@given(st.integers(0, 999), st.sampled_from([0, 0.001, 0.01]), st.floats(-2e-3, 2e-3))
def test_gaps_are_found_through_jitter_and_drift(seed, jitter_s, drift):
    random, frame_s, gaps_s = np.random.default_rng(seed), 0.02, np.zeros(600)
    gaps_s[random.choice(np.arange(20, 580, 20), 4, replace=False)] = random.uniform(frame_s + 7 * jitter_s, 2, 4)
    times_s = (1 + drift) * frame_s * np.arange(600) + gaps_s.cumsum() + random.uniform(-jitter_s, jitter_s, 600)
    times_s[9] += 100  # one wild stamp
    gaps_s[:100], times_s[:100] = 0, times_s[:100] + gaps_s[:100][::-1].cumsum()[::-1] - gaps_s[:100]
    found_s, order = zip(*with_gaps((Stamped(each, frame_s), k) for k, each in enumerate(times_s)), strict=True)
    assert order == tuple(range(600)) and np.array_equal(np.flatnonzero(found_s), np.flatnonzero(gaps_s))
    assert found_s == pytest.approx(gaps_s, abs=jitter_s + 2 * abs(drift) + 1e-9)


@pytest.mark.parametrize("name", ["a.m4a", "a.mka", "a.aac"])
@pytest.mark.parametrize("damaged", [{40}, {30, 31, 32, 35}])
def test_a_damaged_packet_leaves_silence_of_its_length(tmp_path, name, damaged):
    def damage(packets):
        for number in damaged:
            packets[number].update(b"\x5a" * packets[number].size)
        return packets

    whole = decoded(write(tmp_path / f"whole-{name}", track("aac")))[:, 0]
    found = decoded(write(tmp_path / name, track("aac", edit=damage)))[:, 0]
    assert len(found) == len(whole) and delay_s(found, whole, 5) == 0
    assert np.sum(found == 0) - np.sum(whole == 0) == pytest.approx(FRAME * len(damaged), abs=FRAME / 2)


def test_every_track_becomes_channels(tmp_path):
    pair = np.c_[sound(4, 48000, "cori"), sound(4, 48000, "ljspeech")]
    path = write(tmp_path / "a.mkv", track("flac"), track("pcm_s16le", pair, 48000, start_s=3))
    found = decoded(path)
    assert (AudioFile.open(path).rate, found.shape) == (48000, (7 * 48000, 3))
    assert error_db(found[: 6 * 48000, 0], sound(rate=48000)) < -40 and not found[6 * 48000 :, 0].any()
    assert np.array_equal(found[3 * 48000 :, 1:], pair) and not found[: 3 * 48000, 1:].any()


def test_tracks_far_apart_take_no_memory(tmp_path):
    path = write(tmp_path / "a.mkv", track("flac"), track("flac", start_s=600))
    tracemalloc.start()
    try:
        assert sum(map(len, AudioFile.open(path).blocks())) == 606 * RATE
        assert tracemalloc.get_traced_memory()[1] < 8e6  # of 78 MB
    finally:
        tracemalloc.stop()


def test_a_track_that_cannot_be_decoded_is_left_out(tmp_path):
    path = write(tmp_path / "a.mov", track("alac"), track("pcm_s16le"))
    path.write_bytes(path.read_bytes().replace(b"alac", b"apac"))
    assert np.array_equal(decoded(path), sound()[:, None])


@pytest.mark.parametrize(("suffix", "codec"), [("mp3", "libmp3lame"), ("aac", "aac"), ("ts", "aac")])
@pytest.mark.parametrize("formats", [((1, 16000), (2, 48000)), ((2, 48000), (1, 16000)), ((1, 44100), (2, 44100))])
def test_a_change_of_layout_or_rate_loses_nothing(tmp_path, suffix, codec, formats):
    def heard(channels, rate):
        return np.c_[sound(3, rate, "cori"), sound(3, rate, "ljspeech")] if channels == 2 else sound(3, rate)

    parts, options = [], {"id3v2_version": "0", "write_xing": "0"} if suffix == "mp3" else {}
    for channels, rate in formats:
        parts.append(
            write(tmp_path / f"{channels}.{suffix}", track(codec, heard(channels, rate), rate), options=options)
        )
    (path := tmp_path / f"both.{suffix}").write_bytes(b"".join(part.read_bytes() for part in parts))
    found, rate = decoded(path), max(rate for _, rate in formats)
    seconds = sum(len(decoded(part)) / AudioFile.open(part).rate for part in parts)
    slack_s = 0.05 if suffix == "mp3" else 1e-4  # FFmpeg gives an MP3's first frame at a new rate the old one
    assert found.shape[1] == 2 and len(found) / rate == pytest.approx(seconds, abs=slack_s)
    for number, (channels, _) in enumerate(formats):
        wanted = np.broadcast_to(heard(channels, rate).T, (2, 3 * rate))
        assert all(0 <= delay_s(found[:, k], wanted[k], 1, rate) - 3 * number < 0.25 for k in range(2))


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def wav_header(count, bits=16, channels=1, rate=RATE):
    row = channels * bits // 8
    layout = chunk(b"fmt ", struct.pack("<HHIIHH", 1, channels, rate, rate * row, row, bits))
    return (
        b"RIFF" + struct.pack("<I", min(count + 36, 2**32 - 1)) + b"WAVE" + layout + b"data" + struct.pack("<I", count)
    )


def pcm(samples):
    return (samples * 2**15).astype("<i2").tobytes()


TRAILERS = (
    chunk(b"cue ", bytes(28)) + chunk(b"LIST", b"INFO" + chunk(b"INAM", b"caf\xe9\0")) + chunk(b"iXML", b"<a/>" * 99)
)


@pytest.mark.parametrize("count", [0, 2 * RATE, 2 * RATE + 1, 12 * RATE, 13 * RATE, 2**31 - 1, 2**32 - 1])
@pytest.mark.parametrize("trailer", [b"", TRAILERS, chunk(b"id3 ", b"odd")[:-1], b"TAG" + b"x" * 125], ids=len)
def test_a_wav_is_read_whole_whatever_its_header_counts(tmp_path, count, trailer):
    (path := tmp_path / "a.wav").write_bytes(wav_header(count) + pcm(sound()) + trailer)
    assert np.array_equal(decoded(path)[:, 0], sound())


@pytest.mark.parametrize(
    "trailer", [chunk(b"mine", b"x" * 999), TRAILERS[:-50], TRAILERS + bytes(999), b"ID3\3\0" + b"x" * 99], ids=len
)
def test_what_follows_a_right_count_is_not_sound(tmp_path, trailer):
    (path := tmp_path / "a.wav").write_bytes(wav_header(12 * RATE) + pcm(sound()) + trailer)
    assert np.array_equal(decoded(path)[:, 0], sound())


def test_a_stale_rf64_is_read_whole(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", sound()[:RATE], RATE, "PCM_16", format="RF64")
    path.write_bytes(path.read_bytes() + pcm(sound()[RATE:]))
    assert np.array_equal(decoded(path)[:, 0], sound())


def sparse_wav(path, size, header, end=b""):
    with path.open("wb") as file:
        file.write(header)
        file.truncate(len(header) + size)
        file.seek(0, 2)
        file.write(end)
    return path


@pytest.mark.parametrize("count", [12 * RATE, 2**32 - 1], ids=["wrapped", "clamped"])
def test_sound_past_4_gb_ends_where_its_metadata_starts(tmp_path, count):
    with sparse_wav(tmp_path / "a.wav", 2**32, wav_header(count), pcm(sound()) + TRAILERS).open("rb") as file:
        assert len(sound_span(file)) == 2**32 + 12 * RATE


@given(st.lists(st.one_of(st.binary(max_size=12), st.sampled_from([b"data", b"ds64", b"LIST", chunk(b"fmt ", b"")]))))
def test_any_wav_gives_a_span_inside_it(pieces):
    for data in (b"RF64....WAVE" + b"".join(pieces), wav_header(4) + b"".join(pieces)):
        span = sound_span(io.BytesIO(data))
        assert span is None or 12 < span.start <= span.stop <= len(data)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.mp4", "aac"), ("a.mkv", "flac"), ("a.mp3", "mp3")]
)
def test_a_damaged_file_gives_sound_or_one_line(tmp_path, name, codec):
    data, random = write(path := tmp_path / name, track(codec, sound(1))).read_bytes(), np.random.default_rng(0)
    for _ in range(25):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(-900, 900, 6)] = random.integers(0, 256, 6)
        path.write_bytes(damaged.tobytes())
        with suppress(wasn.BadInput):
            file = AudioFile.open(path)
            assert all(each.shape[1] == file.channels and np.isfinite(each).all() for each in islice(file.blocks(), 9))


def test_a_length_guessed_from_the_bit_rate_is_no_ground_for_refusal(tmp_path, monkeypatch):
    muted = write(tmp_path / "muted.aac", track("aac", np.zeros(20 * RATE, "f")))
    (path := tmp_path / "a.aac").write_bytes(
        muted.read_bytes() + write(tmp_path / "loud.aac", track("aac")).read_bytes()
    )
    monkeypatch.setattr("wasn.storage.tracks.MAX_DURATION_S", 30)
    with av.open(str(path)) as container:
        assert container.duration > 100 * av.time_base
    assert len(decoded(path)) == pytest.approx(26 * RATE, rel=0.01)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(wasn.BadInput, match="which is the limit"):
        AudioFile.open(path)


def test_over_12_hours_is_refused_at_once(tmp_path):
    assert AudioFile.open(sparse_wav(tmp_path / "a.wav", 12 * 3600 * 2 * RATE, wav_header(0))).rate == RATE
    with pytest.raises(wasn.BadInput, match="more than 12 hours"):
        AudioFile.open(sparse_wav(tmp_path / "a.wav", (12 * 3600 + 1) * 2 * RATE, wav_header(0)))


def test_a_reader_that_stops_at_the_limit_is_told_of_the_rest(tmp_path, monkeypatch):
    file = AudioFile.open(write(tmp_path / "a.flac", track("flac")))
    monkeypatch.setattr(audio_files, "MAX_DURATION_S", 6)
    assert len(list(file.blocks())) == 6
    monkeypatch.setattr(audio_files, "MAX_DURATION_S", 5)
    with pytest.raises(wasn.BadInput, match="which is the limit"):
        list(islice(file.blocks(), 5))


PLAYLISTS = {
    "m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{}/other.aac\n#EXT-X-ENDLIST\n",
    "ffconcat": "ffconcat version 1.0\nfile other.aac\n",
    "mpd": '<?xml version="1.0"?>\n<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"></MPD>',
    "sdp": "v=0\r\ns=A session with no address\r\n",
}


@pytest.mark.parametrize("kind", PLAYLISTS)
def test_a_playlist_is_no_recording_under_any_name(tmp_path, kind):
    for path in (tmp_path / f"list.{kind}", tmp_path / "list.wav"):
        path.write_text(PLAYLISTS[kind].format(tmp_path))
        with pytest.raises(wasn.BadInput, match="a playlist, not a recording"):
            AudioFile.open(path)


@pytest.mark.parametrize("kind", ["m3u8", "ffconcat"])
def test_a_playlist_that_goes_unrecognized_still_opens_nothing(tmp_path, monkeypatch, kind):
    write(tmp_path / "other.aac", track("aac"))
    (path := tmp_path / f"list.{kind}").write_text(PLAYLISTS[kind].format(tmp_path))
    with av.open(str(path)) as unguarded:
        assert next(unguarded.decode()).samples
    monkeypatch.setattr(media, "PLAYLIST_BYTES", 0)
    with pytest.raises(wasn.BadInput, match="cannot be read as audio"):
        AudioFile.open(path)


@pytest.mark.parametrize("name", ["take%d.flac", "take%03d.wav", "concat:a.flac", "12:30 #2?.flac", "caf\udce9.flac"])
def test_odd_names_stay_file_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "plain.flac", track("flac")).rename(name)
    assert np.array_equal(decoded(path)[:, 0], sound())


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff"])
def test_a_latin_1_tag_is_harmless(tmp_path, name):
    with soundfile.SoundFile(path := tmp_path / name, "w", RATE, 1, "PCM_16") as file:
        file.title = "caf?? title"
        file.write((sound() * 2**15).astype(np.int16))
    assert b"caf??" in (data := path.read_bytes())
    path.write_bytes(data.replace(b"caf??", "cafés".encode("latin-1")))
    assert np.array_equal(decoded(path)[:, 0], sound())


def test_one_sample_is_an_impulse_response_but_no_recording(tmp_path):
    soundfile.write(path := tmp_path / "click.wav", [0.5], RATE)
    assert decoded(path).tolist() == [[0.5]]
    with pytest.raises(wasn.BadInput, match="click.wav: too short"):
        wasn.sync([sound(), path], rate=RATE)
