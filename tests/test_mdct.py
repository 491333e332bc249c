"""The waveform codec, from its entropy coder up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, error_db, voice

import wasn
from wasn.dsp.mdct import imdct, mdct
from wasn.methods import entropy
from wasn.methods.codecs.mdct import Mdct, coefficients


def coded(codec, sound, block=RATE, rate=RATE):
    half = codec.node_half(wasn.Device(1, 2, rate, sound.shape[1], 16000))
    messages = [each for first in range(0, len(sound), block) for each in half.hear(sound[first : first + block])]
    return messages + half.end()


def decoded(codec, messages, channels=1, rate=RATE):
    return np.concatenate([codec.decode(each.data, rate, each.samples, channels) for each in messages])


def speech(seconds=6):
    return voice()[: seconds * RATE, None]


@given(st.integers(0, 2**32), st.integers(0, 3000))
def test_symbols_come_back_and_cost_what_their_model_says(seed, count):
    random = np.random.default_rng(seed)
    weights = random.dirichlet(np.full(20, 0.2), 4) + 1e-9
    contexts = random.integers(4, size=count)
    symbols = (random.random((count, 1)) > np.cumsum(weights, axis=1)[contexts, :-1]).sum(axis=1)
    model = entropy.Model(weights)
    decoder = entropy.Decoder(model, data := entropy.encode(model, contexts, symbols))
    assert np.array_equal(np.r_[decoder.read(contexts[:7]), decoder.read(contexts[7:])], symbols)
    decoder.finish()
    assert len(data) <= 1.002 * model.bits[contexts, symbols].sum() / 8 + 4


def test_the_transform_is_the_textbooks_and_keeps_energy():
    signal, hop = np.random.default_rng(0).standard_normal(160).astype(np.float32), 40
    n, k = np.arange(2 * hop) + 0.5, np.arange(hop)[:, None] + 0.5
    basis = np.sqrt(2 / hop) * np.sin(np.pi * n / (2 * hop)) * np.cos(np.pi / hop * (n - hop / 2) * k)
    assert mdct(signal, hop)[1] == pytest.approx(basis @ signal[hop // 2 :][: 2 * hop], abs=1e-5)
    assert (mdct(signal, hop) ** 2).sum() == pytest.approx(signal @ signal, rel=1e-5)
    assert imdct(mdct(signal, hop)) == pytest.approx(signal, abs=1e-5)


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 6), st.sampled_from([0.1, 2, 50, 5000]))
def test_coefficients_of_any_size_come_back(seed, hops, groups, size):
    values = np.random.default_rng(seed).laplace(0, size, (hops, 8 * groups)).astype(np.int32)
    values = values.clip(-coefficients.LARGEST, coefficients.LARGEST)
    assert np.array_equal(coefficients.unpack(coefficients.pack(values), *values.shape), values)


@pytest.mark.dependencies
def test_a_stored_frame_still_decodes():
    """Spools outlive releases, so neither the model nor the transform may change."""
    frame = bytes.fromhex("954109d444879a101e7a6eea74fcc54b002975275bb772bb7ad4320eff29bc29ad0300fbff02fd")
    tone = 0.3 * np.sin(np.arange(256) * 0.37)[:, None]
    assert error_db(Mdct().decode(frame, 8000, 256, 1), tone) < -25


@pytest.mark.parametrize(("kbps", "most_error_db"), [(4, -8), (16, -17), (64, -35)])
def test_the_rate_is_used_and_never_passed_and_buys_the_waveform(kbps, most_error_db):
    codec = Mdct(kbps=kbps)
    messages = coded(codec, speech())
    spent = np.cumsum([len(each.data) for each in messages]) / 125
    assert (spent <= kbps * np.arange(1, 7)).all() and spent[-1] > 0.8 * kbps * 6
    assert error_db(decoded(codec, messages), speech()) < most_error_db


def test_a_frame_says_how_noisy_it_is():
    sound, codec = np.random.default_rng(0).standard_normal((RATE, 1)).astype(np.float32), Mdct(kbps=64)
    data = codec.encode(sound, RATE)
    assert 0.6 < ((codec.decode(data, RATE, RATE, 1) - sound) ** 2).mean() / codec.noise(data) < 1
    assert codec.noise(b"") == np.inf


def test_each_frame_decodes_alone_and_short_ones_come_at_once():
    codec = Mdct(kbps=32, frame_ms=16)
    half = codec.node_half(wasn.Device(1, 2, RATE, 1, RATE))
    assert [len(half.hear(block)) for block in np.split(speech(1)[:1024], 8)] == [0, 1] * 4
    survivors = coded(codec, speech(2))[1::2]
    assert error_db(decoded(codec, survivors), speech(2).reshape(-1, 256)[1::2].reshape(-1, 1)) < -15


@pytest.mark.parametrize(("rate", "samples", "scale"), [(44100, 50001, 1), (8000, 3, 1), (48000, 9999, 1e-4)])
def test_any_rate_length_level_and_block(rate, samples, scale):
    sound, codec = scale * np.c_[voice()[9000:][:samples], voice("cori")[9000:][:samples]], Mdct(kbps=500)
    messages = coded(codec, sound, rate, rate)
    assert messages == coded(codec, sound, 777, rate)
    assert error_db(decoded(codec, messages, 2, rate), sound) < -30


@given(st.binary(max_size=60))
def test_any_bytes_decode_or_are_refused(data):
    try:
        block = Mdct().decode(data, RATE, 300, 2)
    except ValueError:
        return
    assert block.shape == (300, 2) and np.isfinite(block).all()
