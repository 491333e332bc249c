"""One direction of an emulated radio link. It keeps no clock of its own: callers say what time it is."""

import heapq
import math
import random
from itertools import count

from wasn.protocol.faults import Bandwidth, Corrupt, Delay, Duplicate, Fault, LinkFault, Loss, Partition, only
from wasn.protocol.meter import wire_bytes

QUEUE_S = 2.0


class Link:
    def __init__(self, faults: list[Fault], seed: str) -> None:
        self._faults = only(LinkFault, faults)
        self._seed = seed
        self._in_flight: list[tuple[float, int, bytes]] = []
        self._order = count()
        self._busy_until_s = 0.0
        self._in_burst: dict[int, bool] = {}

    @property
    def next_arrival_s(self) -> float:
        return self._in_flight[0][0] if self._in_flight else math.inf

    def arrivals(self, now_s: float) -> list[bytes]:
        arrived = []
        while self.next_arrival_s <= now_s:
            arrived.append(heapq.heappop(self._in_flight)[2])
        return arrived

    def put(self, data: bytes, now_s: float, label: str, *, expendable: bool = False) -> int:
        """Sends a message and returns how many copies took up the air, lost ones included.

        `label` names the message and its attempt, and fixes its luck. A full queue drops an expendable one.
        """
        copies, lost, arrival_s, delay_s = 1, False, now_s, 0.0
        for index, fault in enumerate(self._faults):
            if not fault.at <= now_s < fault.end:
                continue
            luck = random.Random(f"{self._seed}/{index}/{label}")
            match fault:
                case Partition():
                    lost = True
                case Loss():
                    lost |= self._loses(index, fault, luck.random())
                case Delay():
                    delay_s += (fault.ms + luck.random() * fault.jitter_ms) / 1000
                case Duplicate():
                    copies += luck.random() < fault.rate
                case Corrupt() if luck.random() < fault.rate:
                    damaged = bytearray(data)
                    damaged[luck.randrange(len(data))] ^= 1 << luck.randrange(8)
                    data = bytes(damaged)
                case Bandwidth() if expendable and self._busy_until_s > now_s + QUEUE_S:
                    lost = True
                case Bandwidth():
                    on_air_s = 8 * wire_bytes(len(data)) / (1000 * fault.kbps)
                    arrival_s = self._busy_until_s = max(now_s, self._busy_until_s) + on_air_s
        for _ in range(0 if lost else copies):
            heapq.heappush(self._in_flight, (arrival_s + delay_s, next(self._order), data))
        return copies

    def _loses(self, index: int, fault: Loss, draw: float) -> bool:
        if fault.burst == 1 or fault.rate == 1:
            return draw < fault.rate
        # Gilbert's two states, with this mean loss and mean burst length.
        leave = min(1 / fault.burst, (1 - fault.rate) / max(fault.rate, 1e-9))
        enter = leave * fault.rate / (1 - fault.rate)
        self._in_burst[index] = draw >= leave if self._in_burst.get(index) else draw < enter
        return self._in_burst[index]
