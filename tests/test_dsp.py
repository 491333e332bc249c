import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, error_db

from wasn.dsp import hermitian
from wasn.dsp.angular_mixture import refine
from wasn.dsp.correlation import Trace, correlate, find_delay, overlap_sums, parabolic_peak
from wasn.dsp.directivity import PATTERNS
from wasn.dsp.framing import excerpt, log_energy, reblock
from wasn.dsp.line_mixture import cluster, directions
from wasn.dsp.resample import warp
from wasn.dsp.stft import istft, stft
from wasn.dsp.time_map import TimeMap

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def complex_normal(random, *shape):
    return (random.standard_normal(shape) + 1j * random.standard_normal(shape)).astype(np.complex64)


@given(seeds, st.integers(1, 3000), st.sampled_from([16, 100, 256]), st.sampled_from([2, 4]))
def test_istft_inverts_stft(random, samples, hop, overlap):
    signal = random.standard_normal((samples, 2))
    assert np.allclose(istft(stft(signal, overlap * hop, hop), hop, samples), signal, atol=1e-5)


@given(st.lists(st.integers(0, 40), max_size=8), st.integers(1, 30))
def test_reblock_keeps_every_sample_in_order(sizes, size):
    signal = np.arange(sum(sizes))
    blocks = list(reblock(np.split(signal, np.cumsum(sizes)), size))
    assert [value for block in blocks for value in block] == signal.tolist()
    assert all(len(block) == size for block in blocks[:-1])


def test_log_energy_of_a_tone_ignores_dc():
    tone = 0.3 + 0.1 * np.sin(2 * np.pi * np.arange(1024) / 16)
    assert log_energy(tone, window=256, hop=256) == pytest.approx([10 * np.log10(0.005)] * 4, abs=1e-3)


@pytest.mark.parametrize("share", [0.01, 0.25, 0.4, 0.44])
@pytest.mark.parametrize("skew_ppm", [-2500, 37.3, 2500])
def test_resampling_error_is_under_minus_70_db(share, skew_ppm):
    tone = np.sin(2 * np.pi * share * np.arange(2 * RATE)).astype(np.float32)[:, None]
    time_map = TimeMap.linear(0.01234, skew_ppm, 2)
    found = warp(lambda a, b: excerpt(tone, a, b), time_map, 1000, 30000, rate=RATE, channels=1)[:, 0]
    positions = (np.arange(1000, 30000) - 0.01234 * RATE) * (1 + skew_ppm * 1e-6)
    assert error_db(found, np.sin(2 * np.pi * share * positions)) < -70


def test_a_dropped_stretch_is_silent_and_blocks_join_exactly():
    ones = np.ones((RATE, 1), np.float32)
    time_map = TimeMap.from_knots([[0, 0], [0.5, 0.50001], [0.5, 0.6], [1, 1.10002]])

    def read(start, stop):
        return warp(lambda a, b: excerpt(ones, a, b), time_map, start, stop, rate=RATE, channels=1)

    whole = read(0, 17000)
    assert not whole[8001:9600].any() and np.allclose(whole[9600:17000], 1, atol=1e-3)
    assert np.allclose(np.concatenate([read(0, 5001), read(5001, 17000)]), whole, atol=1e-6)


def random_map(random):
    node_s = np.cumsum(random.uniform(0.5, 3, 6))
    return TimeMap(node_s, node_s + random.uniform(-5, 5) + np.cumsum(random.uniform(-1e-3, 1e-3, 6)))


@given(seeds)
def test_time_maps_invert_compose_and_thin(random):
    first, second = random_map(random), random_map(random)
    times_s = random.uniform(first.node_s[0], first.node_s[-1], 20)
    assert np.allclose(first.to_node(first.to_reference(times_s * 3 - 9)), times_s * 3 - 9)
    assert np.allclose(first.then(second).to_reference(times_s), second.to_reference(first.to_reference(times_s)))
    assert np.abs(first.thinned(5e-4).to_reference(times_s) - first.to_reference(times_s)).max() <= 5e-4


def test_skew_leaves_jumps_out_and_a_fast_clock_is_positive():
    fast = TimeMap.linear(0, 100, 5)
    joined = TimeMap.joined([fast, fast.shifted(node_s=5, reference_s=7)])
    assert joined.skew_ppm == pytest.approx(100) and fast.end_s < 5 and len(joined.pieces()) == 2


def test_a_piece_that_steps_back_is_held():
    piece = TimeMap.linear(0, 0, 5)
    joined = TimeMap.joined([piece, piece.shifted(node_s=5, reference_s=4)])
    assert joined.to_reference(np.array([5.5, 7.0])) == pytest.approx([5, 6])


@given(seeds, st.integers(1, 50), st.integers(1, 50))
def test_correlation_matches_numpy(random, long, short):
    first, second = random.standard_normal(long), random.standard_normal(short)
    assert np.allclose(correlate(first, second), np.correlate(first, second, "full"))
    assert np.allclose(overlap_sums(first, short), np.correlate(first, np.ones(short), "full"))


def test_parabolic_peak_is_exact_on_a_parabola():
    assert parabolic_peak(-((np.arange(9) - 4.3) ** 2), 4) == pytest.approx(4.3)


@pytest.mark.parametrize("start", [-20_000, 3, 41_000, 95_000])
def test_find_delay_searches_a_long_signal(start):
    sound = np.random.default_rng(0).standard_normal(200_000)
    reference, signal = sound[50_000:150_000], sound[50_000 + start :][:30_000]
    traces = [Trace(lambda a, b, x=x: excerpt(x, a, b), len(x), 100) for x in (reference, signal)]
    assert find_delay(*traces).offset_s == pytest.approx(start / 100, abs=1e-3)
    assert find_delay(*traces[::-1]).offset_s == pytest.approx(-start / 100, abs=1e-3)


@given(seeds, st.integers(1, 5))
def test_packed_products_equal_the_plain_ones(random, size):
    spectra, weights = complex_normal(random, 3, 7, size), random.random((3, 2, 7), np.float32)
    outer = hermitian.outer_products(spectra)
    sums = np.einsum("fkt,ftm,ftn->fkmn", weights, spectra, spectra.conj())
    assert np.allclose(hermitian.weighted_sums(outer, weights), sums, atol=1e-4)
    forms = np.einsum("ftm,fkmn,ftn->fkt", spectra.conj(), sums, spectra).real
    assert np.allclose(hermitian.quadratic_forms(outer, sums), forms, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("model", ["lines", "angular"])
def test_mixture_models_recover_drawn_classes(model):
    random = np.random.default_rng(1)
    labels, lines = random.integers(0, 3, 300), complex_normal(random, 8, 3, 4)
    spectra = lines[:, labels] * complex_normal(random, 8, 300, 1) + 0.02 * complex_normal(random, 8, 300, 4)
    hint = np.eye(3, dtype=np.float32)[np.where(random.random(300) < 0.5, labels, random.integers(0, 3, 300))].T + 0.1
    outer = directions(spectra)
    found = cluster(outer, np.tile(hint, (8, 1, 1)), 10) if model == "lines" else refine(outer, hint, 10, loading=1e-4)
    assert (found.argmax(axis=1) == labels).mean() > 0.98


@pytest.mark.parametrize(("name", "front_to_back_db"), [("omni", 0), ("c10", 10), ("c20", 20)])
def test_front_to_back_ratios(name, front_to_back_db):
    front, back = PATTERNS[name].gains(np.array([1, -1]))[0]
    assert front == 1 and 20 * np.log10(front / back) == pytest.approx(front_to_back_db)
