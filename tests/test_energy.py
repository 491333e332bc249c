from dataclasses import astuple

import pytest
from radios import REAL, US, Net

from wasn.protocol.errors import BadInput
from wasn.protocol.faults import FAULTS
from wasn.radio.medium import CENTER
from wasn.radio.models import RADIOS, check_faults


@pytest.mark.dependencies
def test_energy_by_hand_on_ble():
    net = Net("ble", samples_per_s=32_000)
    net.send(1, CENTER, bytes(10 * 244))
    net.run(100)
    keep_alive_mas = 100 / 0.050 * (4.6 * (500 + 80 + 150) + 4.8 * 80) * US
    packets_mas = 10 * (4.8 * 8 * 265 + 4.6 * (150 + 80 + 150)) * US
    processor_ma = 0.0015 + 0.052 * 32_000 * 200 / 1e6
    radio_ma = (keep_alive_mas + packets_mas) / 100
    expected = (10 * 8 * 265 * US, 0.3 * radio_ma, 0.3 * processor_ma, 1000 / (radio_ma + processor_ma), 1, None)
    assert astuple(net.medium.costs(1)) == pytest.approx(expected)
    assert net.airtime_share == pytest.approx(10 * (8 * 265 + 80) * US / 100)


@pytest.mark.parametrize(
    ("radio", "size", "frame_us", "ack_us", "volts", "transmit_ma", "listen_ma", "checking"),
    [
        ("ieee802154", 110, 32 * 133, 32 * 11, 3, 4.8, 4.6, 1.5 / 100),
        ("wifi", 2290, 20 + 4 * 87 + 6, 20 + 4 * 2 + 6, 3.3, 190, 100, 3 / 102.4),
    ],
)
def test_energy_by_hand_with_contention(radio, size, frame_us, ack_us, volts, transmit_ma, listen_ma, checking):
    net = Net(radio)
    net.send(1, CENTER, bytes(100 * size))
    net.run(51.2 - 1e-9)  # just before it checks for messages
    asked_s = net.env.now
    net.send(CENTER, 1, bytes(10 * size))
    net.run(100)
    awake_s, transmit_s = net.times[0] + net.times[1] - asked_s, (100 * frame_us + 10 * ack_us) * US
    listen_s = awake_s - transmit_s + 2 * 500 * US + checking * (100 - awake_s)
    costs = net.medium.costs(1)
    assert costs.airtime_s == pytest.approx(transmit_s)
    assert costs.radio_j == pytest.approx(volts * (transmit_ma * transmit_s + listen_ma * listen_s) / 1000)


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("radio", REAL)
def test_a_battery_runs_out_at_the_right_moment(radio, busy):
    net = Net(radio, faults={1: "battery:mah=0.005"}, samples_per_s=16_000)
    net.send(1, CENTER, bytes(8_000_000 if busy else 20))
    net.run(1000)
    costs = net.medium.costs(1)
    assert net.emptied == [(1, costs.emptied_s)] and len(net.arrived) == (not busy)
    assert costs.radio_j + costs.processor_j == pytest.approx(0.005 * 3.6 * RADIOS.parse(radio).volts, rel=0.005)
    assert costs.battery_h == pytest.approx(costs.emptied_s / 3600, rel=0.005)
    net.switch_on(1)
    assert net.send(1, CENTER, bytes(20)) == 0
    net.run(2000)
    assert net.medium.costs(1) == costs


def test_an_idle_battery_lasts_as_calculated_and_rests_while_off():
    net = Net("ieee802154")
    net.run(10)
    net.medium.switch_off(1)
    net.run(3610)
    net.switch_on(1)
    assert net.run(1e9) < 50
    assert net.emptied == [(1, pytest.approx(3600 * (1 + 1000 / (0.0015 + 4.6 * 1.5 / 100)), abs=1e-3))]


@pytest.mark.parametrize(
    ("radio", "fault", "cause"),
    [("ideal", "node=b", "needs a radio"), ("ble", "node=a", "mains powered"), ("ble", "at=3", "from the start")],
)
def test_a_battery_fault_without_effect_is_refused(radio, fault, cause):
    check_faults(RADIOS.parse("ble"), [FAULTS.parse("battery:mah=1,node=b")], "a")
    with pytest.raises(BadInput, match=cause):
        check_faults(RADIOS.parse(radio), [FAULTS.parse(f"battery:mah=1,{fault}")], "a")
