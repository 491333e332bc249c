"""A medium by itself, for the tests of the radio."""

import math

import simpy

from wasn.protocol.faults import FAULTS
from wasn.radio.medium import CENTER, Medium
from wasn.radio.models import RADIOS

REAL = ["ieee802154", "ble", "wifi"]
US = 1e-6
REACH_10_M = {  # 40.2 dB + 30 log10(10 m) + a margin of 5 dB: at 13 m the margin is under the 2 dB needed
    "ieee802154": "ieee802154:transmit_dbm=-24.8",
    "ble": "ble:transmit_dbm=-19.8",
    "wifi": "wifi:transmit_dbm=0.2",
}
LINE = [[0, 0, 0], [10, 0, 0], [20, 0, 0], [30, 0, 0]]
DIAMOND = [[0, 0, 0], [9, 0, 0], [9, 4, 0], [18, 0, 0]]  # node 3 goes by 1, or else by 2


class Net:
    """A medium with every node on, and a record of what it delivers."""

    def __init__(self, radio="ideal", nodes=2, *, faults=None, positions_m=None, seed=0, samples_per_s=0):
        self.env = simpy.Environment()
        self.arrived, self.emptied = [], []
        self.on_arrival = lambda sender, receiver, data: None
        self.samples_per_s = samples_per_s
        self.medium = Medium(
            self.env,
            RADIOS.parse(radio),
            nodes := len(positions_m) if positions_m else nodes,
            positions_m=positions_m,
            seed=seed,
            deliver=self._deliver,
            on_empty=lambda node: self.emptied.append((node, self.env.now)),
        )
        self.send = self.medium.send
        for node in range(nodes):
            self.switch_on(node, *(faults or {}).get(node, "").split())

    def _deliver(self, sender, receiver, data):
        self.arrived.append((self.env.now, sender, receiver, data))
        self.on_arrival(sender, receiver, data)

    def switch_on(self, node, *faults, origin_s=0):
        parsed = [FAULTS.parse(fault) for fault in faults]
        self.medium.switch_on(node, faults=parsed, origin_s=origin_s, samples_per_s=self.samples_per_s)

    def run(self, until_s):
        """Returns the number of events."""
        events = 0
        self.env.timeout(until_s - self.env.now)
        while self.env.peek() <= until_s + 1e-12:
            self.env.step()
            events += 1
        return events - 1

    @property
    def airtime_share(self):
        return self.medium.airtime_s and self.medium.airtime_s / self.env.now

    @property
    def times(self):
        return [time_s for time_s, *_ in self.arrived]

    @property
    def numbers(self):
        return [int.from_bytes(data) for *_, data in self.arrived]


def passed(fault, count=4000, until_s=1000, way=(1, CENTER), radio="ideal"):
    """The numbers that arrive, of messages of 100 bytes sent every 10 ms."""
    net = Net(radio, faults={1: fault})
    for number in range(count):
        net.send(*way, number.to_bytes(100))
        net.run(min(until_s, (number + 1) * 0.01))
    net.run(until_s)
    return net.numbers


def standard_bits_per_s(radio):
    """A full frame's data over the time from one frame to the next, from the standards' constants."""
    if radio == "ieee802154":  # in symbols: mean backoff, assessment, turnaround, frame, turnaround, ack, spacing
        return 8 * (127 - 11) / (16 * US * (3.5 * 20 + 8 + 12 + 2 * (6 + 127) + 12 + 2 * 11 + 40))
    if radio == "ble":  # packet, T_IFS, empty packet, T_IFS
        return 8 * 251 / (US * (8 * 265 + 150 + 80 + 150))
    frame, ack = (20 + 4 * math.ceil((22 + 8 * size) / bits) + 6 for size, bits in ((2304 + 28, 216), (14, 96)))
    return 8 * 2304 / (US * (28 + 7.5 * 9 + frame + 10 + ack))  # DIFS, mean backoff, frame, SIFS, ack
