import random
from collections import Counter

import pytest
from radios import REAL, US, Net, standard_bits_per_s

from wasn.radio.medium import CENTER, Costs


def saturated(radio, senders, until_s, **options):
    """Each sender always has a second message of 45 kB waiting."""
    net = Net(radio, senders + 1, **options)
    net.on_arrival = lambda sender, receiver, data: net.send(sender, receiver, data)
    for node in 2 * list(range(1, senders + 1)):
        net.send(node, CENTER, bytes(45_000))
    net.run(until_s)
    return net


def bits_per_s(net):
    return 8 * sum(len(data) for *_, data in net.arrived) / net.times[-1]


@pytest.mark.parametrize(("radio", "until_s"), [("ieee802154", 20), ("ble", 10), ("wifi", 1)])
def test_one_saturated_sender_gets_the_standards_throughput(radio, until_s):
    assert 0.93 < bits_per_s(saturated(radio, 1, until_s)) / standard_bits_per_s(radio) < 1  # less wasn's own headers


def test_dcf_under_contention_follows_bianchis_model():
    senders, attempt = 10, 0.05
    for _ in range(200):  # the chances that a station sends in a slot, and that it then collides
        collide = 1 - (1 - attempt) ** (senders - 1)
        windows = [(collide**stage, (16 * 2**stage + 1) / 2) for stage in range(7)]
        attempt += (sum(reach for reach, _ in windows) / sum(reach * slots for reach, slots in windows) - attempt) / 4
    idle, success = (1 - attempt) ** senders, senders * attempt * (1 - collide)
    expected = success * 8 * 2290 / (US * (idle * 9 + (1 - idle) * (374 + 10 + 34 + 28)))
    assert bits_per_s(saturated("wifi", senders, 5)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("radio", "until_s"), [("ieee802154", 60), ("ble", 10), ("wifi", 0.5)])
def test_saturated_senders_share_the_medium_and_all_get_through(radio, until_s):
    net = saturated(radio, 8, until_s)
    counts = Counter(sender for _, sender, *_ in net.arrived)
    assert len(counts) == 8 and min(counts.values()) >= 2
    assert net.times[0] > 3 * 8 * 45_000 / standard_bits_per_s(radio)  # their fragments interleave
    net.on_arrival = lambda *_: None
    sent = len(net.arrived) + 2 * 8
    net.run(3 * until_s)
    assert len(net.arrived) == sent
    assert 0.7 < bits_per_s(net) / standard_bits_per_s(radio) < 1


def test_overload_shows_as_waiting_while_long_messages_are_heard():
    net = Net("ieee802154", 3)
    for second in range(20):
        for node in (1, 2):
            net.send(node, CENTER, bytes(45_000))
        net.run(second + 1)
        assert net.medium.heard_s(1) > second + 0.7
    assert net.times[0] > 5 and 14 < net.medium.waited_s(1) < 19 * net.times[0]  # the last one's true wait
    assert [net.send(1, CENTER, bytes(20), patience_s=2), net.send(CENTER, 1, bytes(20), patience_s=0)] == [0, 1]
    assert 0.6 < net.airtime_share < 0.9


def polled(radio, nodes, until_s, *, together, seed=0):
    """Every node sends 700 bytes every 5 s, and gets 25 back."""
    net = Net(radio, nodes + 1, seed=seed)
    net.on_arrival = lambda sender, receiver, data: receiver == CENTER and net.send(CENTER, sender, bytes(25))

    def keep_sending(node):
        yield net.env.timeout(0 if together else 5 * random.Random(node).random())
        while net.env.now < until_s:
            net.send(node, CENTER, bytes(700))
            yield net.env.timeout(5)

    for node in range(1, nodes + 1):
        net.env.process(keep_sending(node))
    return net, net.run(until_s + 5)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("radio", REAL)
def test_thirty_nodes_with_features_keep_up(radio, together):
    net, _ = polled(radio, 30, 60, together=together)
    assert len(net.arrived) == 2 * 30 * 12
    assert max(map(net.medium.waited_s, range(31))) < 2


@pytest.mark.parametrize(("radio", "carried"), [("ieee802154", False), ("ble", False), ("wifi", True)])
def test_a_thousand_nodes_take_few_events_and_never_jam(radio, carried):
    net, events = polled(radio, 1000, 15, together=True)
    assert events < 50_000 and net.airtime_share > (0.01 if carried else 0.6)
    assert (max(map(net.medium.waited_s, range(1001))) < 2) == carried == (len(net.arrived) == 6000)
    assert sum(net.medium.heard_s(node) > 0 for node in range(1, 1001)) > 500


@pytest.mark.parametrize("radio", ["ieee802154:interval_ms=4000", "ble:interval_ms=4000", "wifi:interval_ms=4000"])
def test_a_sleeping_node_is_reached_when_it_wakes_which_is_no_overload(radio):
    net = Net(radio)
    net.run(2.5)
    for number in range(3):
        net.send(CENTER, 1, number.to_bytes(25))
    net.run(10)
    woken_s = 4 * (1 + (5**0.5 - 1) / 2) if radio.startswith("ble") else 4
    assert net.numbers == [0, 1, 2] and net.times == pytest.approx([woken_s] * 3, abs=0.02)
    assert net.medium.waited_s(1) < 0.02


@pytest.mark.parametrize("radio", REAL)
def test_the_reference_is_wired_to_the_center(radio):
    net = Net(radio)
    for way in ((0, CENTER), (CENTER, 0)):
        net.send(*way, bytes(45_000))
    assert net.run(10) == 2  # and the idle node has cost none
    assert (net.times, net.airtime_share, net.medium.costs(0)) == ([0, 0], 0, Costs(hops=0))
    net.send(0, 1, bytes(20))
    net.medium.switch_off(0)
    net.send(1, CENTER, bytes(20))
    net.run(11)
    assert [(sender, receiver) for _, sender, receiver, _ in net.arrived[2:]] == [(1, CENTER)]
