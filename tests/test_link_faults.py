import math
import random
from collections import defaultdict

import numpy as np
import pytest
from radios import REACH_10_M, REAL, Net, passed

from wasn.radio.medium import CENTER, EVERYONE, Costs


@pytest.mark.dependencies
def test_the_ideal_radio_costs_one_event_a_message_and_nothing_else():
    net = Net(nodes=3)
    assert [net.send(1, CENTER, b"a", patience_s=0), net.send(1, CENTER, b"b", patience_s=0)] == [1, 1]
    assert net.send(1, EVERYONE, b"c") == 1 and not net.arrived
    assert net.run(10) == 4
    assert net.arrived == [(0, 1, CENTER, b"a"), (0, 1, CENTER, b"b"), (0, 1, 0, b"c"), (0, 1, 2, b"c")]
    assert [net.medium.heard_s(node) for node in range(3)] == [-math.inf] * 3  # polls do not count
    assert (net.medium.costs(0), net.medium.costs(1)) == (Costs(hops=0), Costs(hops=1))
    assert (net.medium.waited_s(1), net.airtime_share) == (0, None)


@pytest.mark.parametrize(("burst", "mean_run"), [(1, 1 / 0.7), (8, 8)])
def test_loss_has_its_rate_and_burst_length(burst, mean_run):
    arrived = passed(f"loss:rate=0.3,burst={burst}")
    gaps = np.diff(arrived) - 1
    assert len(arrived) / 4000 == pytest.approx(0.7, abs=0.06)
    assert gaps[gaps > 0].mean() == pytest.approx(mean_run, rel=0.25)
    assert arrived == passed(f"loss:rate=0.3,burst={burst}") != passed(f"loss:rate=0.3,burst={burst}", way=(CENTER, 1))


@pytest.mark.parametrize("way", [(1, CENTER), (CENTER, 1), (0, 1), (1, 0), (CENTER, EVERYONE)])
def test_the_other_link_faults(way):
    def arriving(fault, **options):
        return passed(fault, way=way, **options)

    if way[1] == EVERYONE:  # which also reaches the reference, whose link is sound
        assert arriving("partition", count=3) == [0, 1, 2]
        assert arriving("duplicate:rate=1", count=1) == [0, 0, 0]
        return
    jittered = arriving("delay:ms=10,jitter_ms=50")
    assert jittered != sorted(jittered) == list(range(4000))
    assert (arriving("delay:ms=500", count=1, until_s=0.49), arriving("delay:ms=500", count=1, until_s=0.5)) == (
        [],
        [0],
    )
    assert len(arriving("duplicate:rate=0.5")) == pytest.approx(6000, abs=150)
    assert sum(a != b for a, b in enumerate(arriving("corrupt:rate=0.25"))) == pytest.approx(1000, abs=120)
    assert arriving("partition:at=0.015,duration=0.02", count=6) == [0, 1, 4, 5]
    assert len(arriving("bandwidth:kbps=10.8", until_s=10.01)) == 100  # of 135 bytes on the wire


@pytest.mark.parametrize("fault", ["delay:ms=700,duration=1", "bandwidth:kbps=10,duration=1"])
def test_the_end_of_a_fault_reorders_nothing(fault):
    assert passed(fault, count=200, until_s=2) == list(range(200))


def test_faults_count_from_their_origin():
    net = Net()
    net.switch_on(1, "partition:at=1,duration=1", origin_s=5)
    for second in range(9):
        net.send(1, CENTER, second.to_bytes(20))
        net.run(second + 1)
    assert net.numbers == [0, 1, 2, 3, 4, 5, 7, 8]


@pytest.mark.parametrize("way", [(1, CENTER), (CENTER, 1)])
def test_a_narrow_link_is_heard_makes_messages_wait_and_tries_patience(way):
    net = Net(faults={1: "bandwidth:kbps=1.08 delay:ms=500"})  # a second for 100 bytes
    assert [net.send(*way, bytes(100), patience_s=patience_s) for patience_s in (0, 0, 2, 2, 2)] == [1, 0, 1, 1, 1]
    net.run(2.5)
    assert (net.medium.heard_s(1), net.medium.waited_s(1)) == (2.5, pytest.approx(2.5))
    assert [net.send(*way, bytes(100), patience_s=patience_s) for patience_s in (2, 3)] == [0, 1]
    net.run(10)
    assert net.times == pytest.approx([1.5, 2.5, 3.5, 4.5, 5.5])
    assert (net.medium.heard_s(1), net.medium.waited_s(1)) == pytest.approx((5, 3))


def test_what_will_be_lost_is_not_heard_and_a_killed_node_loses_its_queue():
    net = Net(nodes=3, faults={1: "bandwidth:kbps=1.08 loss:rate=1", 2: "bandwidth:kbps=1.08"})
    for node in (1, 2, 2, 2):
        assert net.send(node, CENTER, bytes(100)) == 1
    net.run(1.5)
    net.medium.switch_off(2)
    assert net.send(2, CENTER, bytes(100)) == 0
    net.switch_on(2)
    net.run(10)
    assert (net.times, net.medium.heard_s(1), net.medium.heard_s(2)) == (pytest.approx([1]), -math.inf, 1.5)


@pytest.mark.parametrize("radio", REAL)
def test_link_faults_act_on_top_of_a_radio(radio):
    assert passed("duplicate:rate=1", count=3, radio=radio) == [0, 0, 1, 1, 2, 2]
    assert passed("loss:rate=0.3", count=200, radio=radio) == passed("loss:rate=0.3", count=200)
    for way in ((1, CENTER), (CENTER, 1)):
        assert passed("bandwidth:kbps=1.08", count=20, until_s=10.5, way=way, radio=radio) == list(range(10))
    net = Net(radio, faults={1: "bandwidth:kbps=1.08 loss:rate=1"})
    for _ in range(5):
        net.send(CENTER, 1, bytes(100))
    net.run(0.9)
    assert net.medium.heard_s(1) == -math.inf
    net.run(3)
    assert [net.send(CENTER, 1, bytes(100), patience_s=patience_s) for patience_s in (9, 2)] == [1, 0]
    assert net.medium.heard_s(1) == 3 and net.medium.costs(1).airtime_s > 0  # a queue that moves is no silence


MIXED_FAULTS = [
    "loss:rate=0.3,burst=3",
    "delay:ms=300,at=1,duration=2",
    "duplicate:rate=0.5",
    "bandwidth:kbps=40,duration=5",
    "partition:at=2,duration=1",
    "partition:at=3,duration=4",
    "battery:mah=0.002",
]


def stormy(seed, *, watched):
    """Random messages, faults and restarts on a few hops. `watched` also checks the readings after every step."""
    luck = random.Random(seed)
    radio = luck.choice(["ideal", *REACH_10_M.values(), *REACH_10_M.values(), *REAL])
    positions_m = [[luck.uniform(0, 25), luck.uniform(0, 15), 1] for _ in range(8)]
    net = Net(radio, positions_m=positions_m, seed=seed, samples_per_s=16_000)
    sent, before = {}, [0] * 8
    for number in range(120):
        node, draw = luck.randrange(8), luck.random()
        if draw < 0.06:
            net.medium.switch_off(node)
        elif draw < 0.25:
            net.switch_on(node, *luck.sample(MIXED_FAULTS, luck.randrange(3)), origin_s=luck.choice([0, net.env.now]))
        else:
            way = luck.choice([(node, CENTER), (CENTER, node), (node, (node + 3) % 8), (node - 1, EVERYONE)])
            data = number.to_bytes(20) + luck.randbytes(luck.choice([0, 90, 700, 6000]))
            sent[number] = (*way, data, net.send(*way, data, patience_s=luck.choice([0, 2, math.inf])))
        net.run(net.env.now + luck.choice([0, 0.002, 0.03, 0.3]))
        if watched:
            costs = [net.medium.costs(node) for node in range(8)]
            spent = [(cost.radio_j or 0) + (cost.processor_j or 0) for cost in costs]
            assert all(now >= then - 1e-12 for now, then in zip(spent, before, strict=True))
            assert all(0 <= net.medium.waited_s(node) <= net.env.now + 1e-9 for node in range(8))
            assert max(map(net.medium.heard_s, range(8))) <= net.env.now and (net.airtime_share or 0) <= 1
            before = spent
    net.run(300)
    return net, sent


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.slow)], ids=str)
def test_any_mix_delivers_whole_and_in_order_repeats_and_comes_to_rest(seeds):
    arrivals = 0
    for seed in seeds:
        net, sent = stormy(seed, watched=True)
        streams = defaultdict(list)
        for _, sender, receiver, data in net.arrived:
            number = int.from_bytes(data[:20])
            assert sent[number][:3] in [(sender, receiver, data), (sender, EVERYONE, data)] and sent[number][3], seed
            streams[*sent[number][:2], receiver].append(number)
        for (_, address, _), numbers in streams.items():
            assert numbers == sorted(numbers), seed
            most = {number: 2 if address == EVERYONE else sent[number][3] for number in numbers}
            assert all(numbers.count(number) <= most[number] for number in numbers), seed
        arrivals += len(net.arrived)
        again, _ = stormy(seed, watched=False)
        assert again.arrived == net.arrived, seed
        assert all(again.medium.costs(node) == net.medium.costs(node) for node in range(8)), seed
        for way in sorted({way[:2] for way in sent.values()}):  # nothing is left waiting
            assert again.send(*way, bytes(20), patience_s=0) or not again.send(*way, bytes(20)), seed
            again.run(again.env.now + 60)
        assert net.run(1e10) < 1000 and net.env.peek() == math.inf, seed  # all that was left was batteries' alarms
    assert arrivals > 50 * len(seeds)
