"""Quantizers, features and codecs by themselves."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, error_db, voice

from wasn.dsp.correlation import correlate
from wasn.dsp.framing import reblock
from wasn.methods import ALIGNERS, CODECS, quantizers
from wasn.protocol.method import Device, feature_rate
from wasn.storage.tape import Tape

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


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


def frames(method, sound, rate, size):
    half = ALIGNERS.parse(method).node_half(Device(1, 2, rate, sound.shape[1], feature_rate(rate)))
    return [*(frame for block in reblock([sound], size) for frame in half.hear(block)), *half.end()]


def feature_bits_per_s(method, rate, seconds):
    return (
        8 * sum(len(each.data) for each in frames(method, voice()[: round(seconds * rate), None], rate, rate)) / seconds
    )


@given(st.sampled_from(["sparse-phase", "stle", "gcc-phat"]), st.integers(128, RATE))
def test_features_do_not_depend_on_the_block_size(method, size):
    sound = np.c_[voice()[:40_000], voice("cori")[:40_000] + np.float32(0.01) * np.sin(np.arange(40_000, dtype="f"))]
    sound += np.random.default_rng(0).normal(0, 0.02, sound.shape).astype("f")
    assert frames(method, sound, RATE, size) == frames(method, sound, RATE, RATE)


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


def test_a_tape_outgrows_memory_and_reads_zeros_outside():
    tape = Tape(2)
    tape.write(3_000_000, np.ones((2, 2)))
    tape.write(1, np.full((1, 2), 7))
    assert tape.read(-1, 3)[:, 0].tolist() == [0, 0, 7, 0]
    assert tape.read(2_999_999, 3_000_003)[:, 1].tolist() == [0, 1, 1, 0]
