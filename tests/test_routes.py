from collections import Counter

import numpy as np
import pytest
from radios import DIAMOND, LINE, REACH_10_M, REAL, US, Net, standard_bits_per_s
from scipy.sparse.csgraph import shortest_path

from wasn.radio.medium import CENTER, EVERYONE


@pytest.mark.parametrize("radio", REAL)
def test_the_far_corner_of_a_hall_is_one_reliable_hop(radio):
    far, near = (Net(radio, positions_m=[[0, 0, 0], corner]) for corner in ([20, 20, 5], [1, 0, 0]))
    for net in (far, near):
        net.send(1, CENTER, bytes(450_000))
        net.run(60)
    assert far.medium.costs(1) == near.medium.costs(1) and far.medium.costs(1).hops == len(far.arrived) == 1


def test_frames_are_lost_at_the_edge_of_range_and_nothing_passes_beyond():
    net = Net("ble:transmit_dbm=-24.8,margin_db=0", positions_m=[[0, 0, 0], [9.9999, 0, 0], [-10.01, 0, 0]])
    for _ in range(2000):
        assert net.send(1, CENTER, bytes(20)) == net.send(2, CENTER, bytes(20)) == 1
    net.run(60)
    assert Counter(sender for _, sender, *_ in net.arrived) == {1: 2000}
    tries = net.medium.costs(1).airtime_s / (2000 * 8 * 41 * US)
    assert tries == pytest.approx(0.999 ** -(8 * (41 + 10)), rel=0.05)  # a bit in 1000 is wrong at the sensitivity
    assert (net.medium.costs(2).hops, net.medium.costs(2).airtime_s, net.medium.waited_s(2)) == (None, 0, 0)


@pytest.mark.parametrize("radio", REAL)
def test_relays_carry_messages_both_ways_and_pay_for_it(radio):
    net = Net(REACH_10_M[radio], positions_m=LINE)
    net.send(3, CENTER, bytes(45_000))
    while net.medium.heard_s(3) < 0:
        net.env.step()
    first_heard_s = net.env.now
    net.run(30)
    costs = [net.medium.costs(node) for node in (1, 2, 3)]
    assert [cost.hops for cost in costs] == [1, 2, 3]
    assert first_heard_s < net.times[0] / 2 and net.times[0] > 2.5 * 8 * 45_000 / standard_bits_per_s(radio)
    assert all(relay.radio_j > 1.2 * costs[2].radio_j for relay in costs[:2])
    assert all(relay.airtime_s > 8 * 45_000 / {"ieee802154": 250e3, "ble": 1e6, "wifi": 54e6}[radio] for relay in costs)
    for way in ((CENTER, 3), (1, 3), (3, 0)):
        net.send(*way, bytes(300))
    net.run(40)
    assert sorted((sender, receiver) for _, sender, receiver, _ in net.arrived[1:]) == [(CENTER, 3), (1, 3), (3, 0)]


def report_each_second(net, node, until_s):
    for second in range(int(net.env.now), until_s):
        net.run(second + 0.25)
        net.send(node, CENTER, second.to_bytes(50))
    net.run(until_s)


@pytest.mark.parametrize("failure", ["kill", "partition:at=3", "battery"])
@pytest.mark.parametrize("radio", REAL)
def test_routes_mend_round_a_lost_relay(radio, failure):
    net, sound = (Net(REACH_10_M[radio], positions_m=DIAMOND) for _ in range(2))
    report_each_second(net, 3, 3)
    assert net.medium.costs(2).airtime_s == 0
    if failure == "kill":
        net.medium.switch_off(1)
    else:
        net.switch_on(1, "battery:mah=1e-6" if failure == "battery" else failure)
    for each in (net, sound):
        report_each_second(each, 3, 8)
    assert net.numbers == [0, 1, 2, 4, 5, 6, 7] and net.medium.waited_s(3) < 1
    assert net.medium.costs(2).airtime_s > 0 == sound.medium.costs(2).airtime_s
    assert net.medium.costs(3).hops == 2 and net.medium.costs(3).radio_j > 2 * sound.medium.costs(3).radio_j


@pytest.mark.parametrize("radio", REAL)
def test_nodes_behind_the_only_relay_are_cut_off_until_it_returns(radio):
    net = Net(REACH_10_M[radio], positions_m=LINE, faults={1: "partition:at=2,duration=4"})
    report_each_second(net, 3, 11)
    assert net.numbers == [0, 1, 7, 8, 9, 10] and net.medium.costs(3).hops == 3


def test_routes_are_shortest_in_whatever_order_nodes_come_and_go():
    luck = np.random.default_rng(0)
    points = luck.uniform(0, 80, (200, 3)) * [1, 1, 0]
    in_range = np.linalg.norm(points[:, None] - points, axis=-1) <= 10 ** (33 / 30)
    net, on = Net(REACH_10_M["ble"], positions_m=points.tolist()), np.ones(200, bool)
    for _ in range(6):
        hops = shortest_path(in_range[on][:, on], unweighted=True, indices=0)
        routed = np.flatnonzero(on)[np.isfinite(hops)]
        assert [net.medium.costs(node).hops for node in routed] == list(hops[np.isfinite(hops)]) and len(routed) > 20
        for node in luck.integers(1, 200, 40).tolist():
            on[node] = not on[node]
            (net.switch_on if on[node] else net.medium.switch_off)(node)
            net.run(net.env.now + luck.exponential(0.5))
        net.run(net.env.now + 3)


@pytest.mark.parametrize("sender", [CENTER, 0, 3])
@pytest.mark.parametrize("radio", REAL)
def test_a_broadcast_is_sent_once_and_once_more_by_each_relay(radio, sender):
    def broadcast(net):
        net.run(0.01)
        assert net.send(sender, EVERYONE, bytes(700)) == 1
        net.run(10)
        return sorted(receiver for _, _, receiver, _ in net.arrived), 10 * net.airtime_share

    one = Net(radio)
    one.send(1, CENTER, bytes(700))
    one.run(10)
    once_s = one.medium.costs(1).airtime_s
    assert broadcast(Net(radio, 30)) == (sorted({*range(30)} - {sender}), pytest.approx(once_s))
    in_line = broadcast(Net(REACH_10_M[radio], positions_m=LINE))
    assert in_line == (sorted({*range(4)} - {sender}), pytest.approx(3 * once_s))
