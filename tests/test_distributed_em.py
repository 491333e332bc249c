"""Distributed EM: its messages, its start, and what it costs."""

from contextlib import suppress
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RATE, error_db, simulate, voice

import wasn
from wasn.dsp.stft import stft
from wasn.methods.separators.distributed_em.center import fuse
from wasn.methods.separators.distributed_em.consensus import consensus
from wasn.methods.separators.distributed_em.link import Link
from wasn.methods.separators.distributed_em.local import LocalModel, one_hot
from wasn.methods.separators.distributed_em.node import LocalEm
from wasn.methods.separators.permutation import best_orders

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
SHORT = {"duration_s": 2}


def kbps(result, channel=None):
    """The mean over the nodes that send, of everything on the wire or of one channel."""
    rates = [node.bits_per_s for node in result.nodes[1:]]
    return np.mean([sum(own[name]["wire"] for name in ([channel] if channel else own)) for own in rates]) / 1000


def test_fusion_is_bayes_rule_for_independent_nodes():
    prior, first, second = np.array([[0.2, 0.8], [0.9, 0.1], [0.6, 0.3]])[:, None, :, None]
    assert np.allclose(fuse(np.log([first, second]), prior), prior * first * second / (prior * first * second).sum())


@given(seeds, st.integers(1, 8), st.integers(1, 8))
def test_both_ends_of_a_link_stay_alike(random, bits, talkers):
    node, center = (Link(5, talkers, 9, bits) for _ in range(2))
    labels = random.integers(0, talkers + 1, (5, 9))
    assert (center.unpack_own_labels(node.pack_own_labels(labels)) == labels).all()
    range_nats = 9 * bits / (bits + 1)
    for steps_off in (0.5, 1, 1):
        labels, likelihoods = random.integers(0, talkers, (5, 9)), random.normal(0, 3, (5, talkers, 9))
        assert (node.unpack_labels(center.pack_labels(labels)) == labels).all()
        found = center.unpack_likelihoods(node.pack_likelihoods(likelihoods))
        wanted = np.maximum(likelihoods - likelihoods.max(axis=1, keepdims=True), -range_nats)
        assert np.abs(found - wanted).max() <= steps_off * range_nats / (2**bits - 1) + 1e-5
        assert not found[wanted == 0].any()


def test_what_has_hardly_changed_costs_hardly_anything():
    random, link = np.random.default_rng(0), Link(100, 3, 100, 2)
    labels, likelihoods = random.integers(0, 3, (100, 100)), random.normal(0, 3, (100, 3, 100))
    first, second = (
        len(link.pack_labels(labels) + link.pack_likelihoods(likelihoods + random.normal(0, 0.01, likelihoods.shape)))
        for _ in range(2)
    )
    assert first > 5000 and second < 150


@given(seeds, st.sampled_from(["own_labels", "labels", "likelihoods"]), st.binary(max_size=30))
def test_a_damaged_message_is_refused_or_read_as_a_valid_one(random, kind, junk):
    values = random.normal(0, 3, (5, 3, 9)) if kind == "likelihoods" else random.integers(0, 3, (5, 9))
    data = getattr(Link(5, 3, 9, 2), f"pack_{kind}")(values)
    cuts = random.integers(0, len(data), 8)
    flipped = [data[:cut] + bytes([data[cut] ^ 1 << cut % 8]) + data[cut + 1 :] for cut in cuts]
    for damaged in (junk, data + junk, *(data[:cut] + junk for cut in cuts), *flipped):
        with suppress(ValueError):
            found = getattr(Link(5, 3, 9, 2), f"unpack_{kind}")(damaged)
            low, high = {"own_labels": (0, 3), "labels": (0, 2), "likelihoods": (-6, 0)}[kind]
            assert found.shape == values.shape and low <= found.min() and found.max() <= high
    with pytest.raises(ValueError):
        getattr(Link(5, 3, 9, 2), f"unpack_{kind}")(data + bytes(range(1, 9)))


def test_the_start_finds_three_talkers_though_each_node_confuses_two():
    random = np.random.default_rng(0)
    truth = np.where(random.random((40, 150)) < 0.7, random.integers(0, 3, 150), random.integers(0, 3, (40, 150)))
    split = [np.where(truth == own, random.integers(0, 2, truth.shape), 2) for own in range(3)]
    shuffled = [np.array([random.permutation(3)[row] for row in labels]) for labels in split]
    shuffled[1], deaf = split[1], np.full_like(truth, 3)
    found = consensus([deaf, *shuffled], 3, 30)
    agreement = np.einsum("fjt,fkt->jk", one_hot(truth, 3), found) / truth.size
    assert agreement[range(3), best_orders(agreement[None])[0]].sum() > 0.9


def test_rumble_does_not_decide_where_a_talker_is_heard():
    speech = voice()[: 2 * RATE]
    spectra = stft(
        (speech + 10 * speech.std() * np.sin(2 * np.pi * 40 * np.arange(2 * RATE) / RATE))[:, None], 1024, 512
    )
    labels = np.broadcast_to(np.arange(160)[:, None] < 6, (160, spectra.shape[1]))
    assert LocalModel(spectra, 160, 2).shares(one_hot(labels, 2)) == pytest.approx([154 / 160, 6 / 160])


def test_a_node_has_no_say_while_it_does_not_record():
    spectra = stft(np.c_[voice()[:RATE], voice("cori")[:RATE]], 256, 128)
    spectra[:, :20] = 0
    model = LocalModel(spectra, 30, 2)
    labels = model.own_labels(0)
    likelihoods = model.log_likelihoods(one_hot(labels % 2, 2))
    assert (labels[:, :20] == 2).all() and (labels[:, 20:] < 2).all()
    assert not likelihoods[..., :20].any() and likelihoods[..., 20:].any()


@pytest.mark.slow
def test_it_sends_no_mixture_and_under_100_kbps():
    result = simulate("co-located")
    assert result.report["settings"]["align"].startswith("sparse-phase") and result.scores["after"]["sir_db"] > 14
    assert kbps(result) < 100 and kbps(result, "audio") == 0
    for node in result.report["nodes"][1:]:
        assert node["cpu_s"]["separation"] > 0
        assert 0 < node["bytes"]["separation"]["payload"] < node["bytes"]["separation"]["wire"]


def test_a_talker_with_much_rumble_is_heard_at_its_own_node(real_speech):
    result = simulate("distributed", seed=1001, speech=real_speech, align="none")
    assert sorted(talker["node"] for talker in result.report["talkers"]) == ["a", "b", "c"]
    assert result.scores["after"]["sir_db"] > 17


@pytest.mark.slow
def test_the_upper_bins_do_not_mislead_the_start(real_speech):
    result = simulate(
        "co-located", seed=1006, speech=real_speech, align="none", separator="distributed-em:band_hz=8000"
    )
    assert result.scores["after"]["sir_db"] > 12


def spoilt(monkeypatch, spoil, rounds):
    """The talkers, when node b's answers in these rounds pass through `spoil`, and the requests that it got."""
    receive, requests = LocalEm.receive, []

    def answer(half, message):
        messages = list(receive(half, message))
        if half._device.number != 1:
            return messages
        requests.append(msgpack.unpackb(message.data))
        return spoil(messages) if len(requests) - 1 in rounds else messages

    with monkeypatch.context() as patch:
        patch.setattr(LocalEm, "receive", answer)
        result = simulate("distributed", SHORT, align="none", separator="distributed-em:exchanges=2,band_hz=1000")
    return result, requests


def with_shares(shares):
    return lambda messages: [wasn.Message(msgpack.packb([msgpack.unpackb(messages[0].data)[0], shares]))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turn", "spoils"),
    [
        (0, [lambda messages: [wasn.Message(b"\xc1")]]),
        (1, [with_shares([np.nan] * 3), with_shares({"a": 1}), lambda _: [wasn.Message(msgpack.packb([7, [0] * 3]))]]),
        (
            3,
            [
                lambda messages: messages[1:],
                lambda messages: [replace(each, data=b"x\0" + b"x" * 2000) for each in messages],
            ],
        ),
    ],
    ids=["labels", "likelihoods", "talkers"],
)
def test_nonsense_counts_as_no_answer_and_the_node_is_back_in_the_next_round(monkeypatch, turn, spoils):
    silent, requests = spoilt(monkeypatch, lambda messages: [], [turn])
    assert ["span" in request for request in requests] == [number in (0, turn + 1) for number in range(4)]
    assert turn == 3 or silent.scores["after"]["sir_db"] > 15
    for spoil in spoils:
        assert np.array_equal(spoilt(monkeypatch, spoil, [turn])[0].talkers, silent.talkers)


@pytest.mark.slow
def test_the_talkers_go_in_mdct_unless_asked_otherwise():
    default, flac, pcm = (
        simulate("distributed", SHORT, align="none", separator=f"distributed-em:exchanges=1{setting}", codec=codec)
        for setting, codec in [("", None), (",talker_kbps=0", None), ("", "pcm16")]
    )
    assert kbps(default) + 30 < kbps(flac) < kbps(pcm) and kbps(pcm) > 256
    assert error_db(np.array(pcm.talkers), np.array(flac.talkers)) < -80
    assert -60 < error_db(np.array(default.talkers), np.array(flac.talkers)) < -15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"nodes.microphones": [2, 1, 3]}, "bits=8,exchanges=2"),
        ({"rate": 8000}, "bits=1,band_hz=8000"),
        ({"duration_s": 46}, "exchanges=1,band_hz=1000"),
    ],
    ids=["one microphone", "the whole band", "two blocks"],
)
def test_it_separates_whatever_the_nodes_and_settings(changes, settings):
    result = simulate(
        "co-located", changes | {"clocks.drift": "A"}, align="none", separator=f"distributed-em:{settings}"
    )
    assert result.scores["after"]["sir_db"] > result.scores["before"]["sir_db"] + 6
