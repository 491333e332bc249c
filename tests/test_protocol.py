import zlib
from contextlib import suppress
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, error_db, voice

from wasn.dsp.correlation import correlate
from wasn.dsp.framing import reblock
from wasn.protocol import quantizers
from wasn.protocol.aligners import ALIGNERS
from wasn.protocol.codecs import CODECS
from wasn.protocol.errors import BadInput
from wasn.protocol.faults import FAULTS, assign, faulty_clock, lives
from wasn.protocol.features import FeatureEncoder
from wasn.protocol.keys import file_names
from wasn.protocol.limits import MAX_MESSAGE_BYTES
from wasn.protocol.link import Link
from wasn.protocol.messages import Ack, Frame, Heartbeat, Hello, Rejected, decode, encode
from wasn.protocol.separators import SEPARATORS
from wasn.protocol.tape import Tape

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
MESSAGES = [
    Hello(b"12345678", 7, 16000, 2),
    Frame(b"run!", 0, 5, 1, 0, 16000, 16000, b"data"),
    Heartbeat(b"run!", 0, 3, 0, 4, 64000, False, 0, 0, False, [1] * 8, [0.5] * 7),
    Ack(b"run!", 0, 3, 2, [2, 3]),
]
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.binary() | st.text(),
    lambda inner: st.lists(inner, max_size=9) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=12,
)


def sealed(body):
    return body + zlib.crc32(body).to_bytes(4, "big")


@pytest.mark.parametrize("message", MESSAGES)
def test_messages_round_trip_and_any_flipped_bit_is_caught(message):
    data = encode(message)
    assert decode(data) == message
    for bit in range(8 * len(data)):
        with pytest.raises(Rejected):
            decode((int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)))


def test_a_frame_is_laid_out_as_documented():
    assert encode(MESSAGES[1]) == sealed(msgpack.packb([1, 2, b"run!", 0, 5, 1, 0, 16000, 16000, b"data"]))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "malformed"),
        (sealed(msgpack.packb([2, 0])), "wrong_version"),
        (encode(replace(MESSAGES[1], first=-1)), "malformed"),
        (encode(replace(MESSAGES[2], cpu_s=[float("nan")] * 7)), "malformed"),
        (encode(replace(MESSAGES[1], data=bytes(MAX_MESSAGE_BYTES))), "oversized"),
    ],
    ids=range(5),
)
def test_rejections_name_their_reason(data, reason):
    with pytest.raises(Rejected, match=reason):
        decode(data)


@settings(max_examples=400)
@given(st.sampled_from(MESSAGES), st.integers(0, 13), anything, st.binary(max_size=40))
def test_fuzzed_messages_are_rejected_or_well_formed(message, place, value, noise):
    values = msgpack.unpackb(encode(message)[:-4])
    values[place % len(values)] = value
    for body in (msgpack.packb(values), msgpack.packb(value), noise):
        with suppress(Rejected):
            found = decode(sealed(body))
            assert type(decode(encode(found))) is type(found)


@given(seeds, st.integers(1, 16), st.integers(0, 70))
def test_codes_pack_to_the_bit(random, bits, count):
    codes = random.integers(0, 2**bits, count)
    data = quantizers.pack_bits(codes, bits)
    assert len(data) == -(-count * bits // 8)
    assert (quantizers.unpack_bits(data, bits, count) == codes).all()


@given(seeds, st.integers(1, 10))
def test_quantizers_stay_within_half_a_step(random, bits):
    values, levels_db = np.exp(1j * random.uniform(-4, 4, 50)), random.uniform(-60, -25, 50)
    phases = quantizers.decode_phases(quantizers.encode_phases(values, bits), bits, 50)
    assert np.abs(np.angle(phases / values)).max() <= np.pi / 2**bits + 1e-5
    found_db = quantizers.decode_levels(quantizers.encode_levels(levels_db, bits), bits, 50)
    assert np.abs(found_db - levels_db).max() <= 42 / 2**bits


@given(seeds, st.integers(1, 8), st.integers(1, 6))
def test_quantized_posteriors_keep_the_winner_on_top(random, bits, classes):
    posteriors = random.dirichlet(np.full(classes, 0.3), (5, 9)).mT + 1e-9
    found = quantizers.decode_posteriors(quantizers.encode_posteriors(posteriors, bits), bits, posteriors.shape)
    assert np.allclose(found.sum(axis=1), 1, atol=1e-5)
    assert (np.take_along_axis(found, posteriors.argmax(axis=1)[:, None], 1)[:, 0] == found.max(axis=1)).all()


def feature_bits_per_s(method, rate, seconds):
    sound = voice()[: round(seconds * rate), None]
    return (
        8
        * sum(len(block.data) for block in FeatureEncoder(ALIGNERS.parse(method), rate).all(reblock([sound], rate)))
        / seconds
    )


@pytest.mark.parametrize(
    ("method", "thesis"), [("gcc-phat:bits=8,decimation=1", 64000), ("gcc-phat", 2000), ("stle", 62.5)]
)
def test_payloads_are_the_thesis_rates(method, thesis):
    assert 0.9 * thesis <= feature_bits_per_s(method, 8000, 4) <= 1.25 * thesis


@given(st.integers(100, 6000), st.sampled_from([8000, 16000, 44100]), st.floats(2, 9))
def test_sparse_phase_keeps_its_budget(bps, rate, seconds):
    assert 0.7 * bps <= feature_bits_per_s(f"sparse-phase:bps={bps}", rate, seconds) <= bps


@given(seeds, st.sampled_from([16, 24]), st.integers(1, 12), st.integers(1, 400))
def test_flac_is_exact_for_whole_samples(random, bits, channels, samples):
    block = (random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (samples, channels)) / 2 ** (bits - 1)).astype("f")
    flac = CODECS.parse("flac")
    assert (flac.decode(flac.encode(block, 48000), 48000, samples, channels) == block).all()


@pytest.mark.parametrize(("name", "limit_db"), [("flac", -120), ("pcm16", -80)])
@pytest.mark.parametrize("level", [1e-6, 0.3, 900])
def test_float_blocks_get_a_gain(name, limit_db, level):
    block, codec = level * np.random.default_rng(0).standard_normal((999, 2)).astype("f"), CODECS.parse(name)
    assert error_db(codec.decode(codec.encode(block, RATE), RATE, 999, 2), block) < limit_db


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_opus_has_no_delay_and_keeps_its_rate(rate):
    import soxr

    opus, sound = CODECS.parse("opus:kbps=48"), soxr.resample(voice()[: 3 * RATE], RATE, rate)[:, None]
    before, block = sound[:rate], sound[rate : 2 * rate]
    data = opus.encode(block, rate, before)
    found = opus.decode(data, rate, rate, 1)
    assert correlate(found[:, 0], block[:, 0]).argmax() == rate - 1
    assert error_db(found, block) < -12 and 8 * len(data) < 1.15 * 48000


@given(st.sampled_from(list(CODECS.kinds)), st.integers(0, 2000), st.binary(max_size=12))
def test_fuzzed_audio_is_refused_or_has_the_right_shape(name, place, noise):
    codec = CODECS.parse(name)
    data = codec.encode(voice()[8000:9000, None], RATE)
    for damaged in (data[:place], data[:place] + noise + data[place + len(noise) :]):
        with suppress(ValueError):
            assert codec.decode(damaged, RATE, 1000, 1).shape == (1000, 1)


REGISTRIES = [ALIGNERS, SEPARATORS, CODECS, FAULTS]


@pytest.mark.parametrize("registry", REGISTRIES[:3], ids=lambda registry: registry.what)
def test_settings_spell_themselves(registry):
    for name in list(registry.kinds):
        again = registry.parse(spelt := str(registry.parse(name)))
        assert again == registry.parse(name) and str(again) == spelt


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gcc_phat", "did you mean 'gcc-phat'"),
        ("stle:bit=2", "did you mean 'bits'"),
        ("stle:bits=0", "between 1 and 16"),
        ("stle:bits=two", "whole number"),
        ("stle:bits", "key=value"),
        ("stle:bits=2,bits=3", "twice"),
        ("sparse-phase:bps=nan", "between"),
        ("stle:place=nod", "did you mean 'node'"),
    ],
)
def test_bad_settings_name_the_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        ALIGNERS.parse(text)


@settings(max_examples=300)
@given(
    st.sampled_from(["stle", "loss", "opus", "duet", "kill"]),
    st.lists(st.sampled_from([*":,= -.e19é", "bits", "rate", "node", "inf"])),
)
def test_fuzzed_settings_parse_or_are_bad_input(name, pieces):
    for registry in REGISTRIES:
        if name in registry.kinds:
            with suppress(BadInput):
                assert registry.parse(f"{name}:{''.join(pieces)}").name == name


@given(
    st.lists(st.text(max_size=300) | st.sampled_from(["..", "a", "A", "a-2", "../../x", "fusion-center"]), max_size=6)
)
def test_names_never_become_paths(names):
    safe = file_names(names)
    assert len({name.casefold() for name in safe}) == len(names)
    assert all(name.strip(".") and not {*name} & {*"/\\\0"} and len(name.encode()) < 250 for name in safe)


def passed(fault, count=4000, size=100, step_s=0.01):
    link = Link([FAULTS.parse(fault)], "seed")
    for number in range(count):
        link.put(number.to_bytes(size), number * step_s, str(number))
    return link


def numbers(link, now_s=1e9):
    return [int.from_bytes(data) for data in link.arrivals(now_s)]


@pytest.mark.parametrize(("burst", "mean_run"), [(1, 1 / 0.7), (8, 8)])
def test_loss_has_its_rate_and_burst_length(burst, mean_run):
    arrived = numbers(passed(f"loss:rate=0.3,burst={burst}"))
    gaps = np.diff(arrived) - 1
    assert len(arrived) / 4000 == pytest.approx(0.7, abs=0.06)
    assert gaps[gaps > 0].mean() == pytest.approx(mean_run, rel=0.25)
    assert arrived == numbers(passed(f"loss:rate=0.3,burst={burst}"))


def test_the_other_link_faults():
    jittered = numbers(passed("delay:ms=10,jitter_ms=50"))
    assert jittered != sorted(jittered) == list(range(4000))
    assert numbers(passed("delay:ms=500", count=1), 0.49) == []
    assert len(numbers(passed("duplicate:rate=0.5"))) == pytest.approx(6000, abs=150)
    assert sum(a != b for a, b in enumerate(numbers(passed("corrupt:rate=0.25")))) == pytest.approx(1000, abs=120)
    assert numbers(passed("partition:at=0.015,duration=0.02", count=6)) == [0, 1, 4, 5]
    assert len(numbers(passed("bandwidth:kbps=10.8"), 10.01)) == 100  # of 135 bytes on the wire


def test_a_shared_channel_is_split_among_the_senders():
    faults = assign(["bandwidth:kbps=90,shared=true"], list("abcd"))
    assert not faults["a"] and [faults[name][0].kbps for name in "bcd"] == [30] * 3


def test_process_and_device_faults_shape_lives_and_clocks():
    faults = [FAULTS.parse(text) for text in ("late:node=b,at=1", "restart:node=b,at=4,after=2", "kill:node=b,at=9")]
    assert [(life.start_s, life.killed_s) for life in lives(faults)] == [(1, 4), (6, 9)]
    clock = faulty_clock([FAULTS.parse("drop:at=2,ms=500"), FAULTS.parse("skew-step:at=4,ppm=1000")], 10)
    assert clock.to_reference(np.array([1, 3, 5.001])) == pytest.approx([1, 3.5, 5.5])


def test_a_tape_outgrows_memory_and_reads_zeros_outside():
    tape = Tape(2)
    tape.write(3_000_000, np.ones((2, 2)))
    tape.write(1, np.full((1, 2), 7))
    assert tape.read(-1, 3)[:, 0].tolist() == [0, 0, 7, 0]
    assert tape.read(2_999_999, 3_000_003)[:, 1].tolist() == [0, 1, 1, 0]
