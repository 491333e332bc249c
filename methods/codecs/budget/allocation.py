"""The budget's center half: keeps the network's account, and shares what is left among the nodes that send."""

import math
from statistics import median
from typing import TYPE_CHECKING

from wasn.methods.codecs.budget.choice import Choice
from wasn.methods.codecs.budget.orders import (
    CLOSING_BYTES,
    IDLE_BYTES_PER_S,
    MEMORY_S,
    OPENING_BYTES,
    SENDING_BYTES_PER_S,
    STEADY_SHARE,
    Order,
)
from wasn.protocol.method import CenterHalf, Device, Message, Status

if TYPE_CHECKING:
    from wasn.methods.codecs.budget import Budget

GONE_S = 6.5  # of silence; a node that has little to say speaks every 5 s
STAGGER_S = 2.5  # nodes that start within this of the others are taken to record for as long
PRIOR_S = 4  # of sound, for which the expected overhead counts against the measured one
AHEAD_S = 8  # of sound to come, that counts beside what a sender has waiting
ORDER_BYTES = 110  # on the wire
MARGIN_S = 0.1  # of the senders' bytes, held back so that not every surprise needs new orders
RESEND_S = 8  # of any overhead beyond the expected, held back since the last frames may have to be sent again
WORTH_ORDERS = 10  # times their cost, that new orders must move


class Allocation(CenterHalf):
    def __init__(self, budget: "Budget") -> None:
        self._budget = budget
        self._choice: Choice | None = None
        self._orders: dict[int, Order] = {}  # what each node goes by
        self._spent: dict[int, int] = {}  # each node's audio bytes
        self._spent_before: dict[int, int] = {}  # by its earlier processes, which its orders do not count
        self._rates: dict[int, float] = {}
        self._arrived_s: dict[int, float] = {}  # how far each node's audio has come
        self._uninformed: set[int] = set()  # senders that have had no order yet

    def join(self, device: Device) -> list[Message]:
        seats = self._budget.seats(device.nodes)
        self._choice = self._choice or Choice(seats, device.nodes, listens=self._budget.talkers_only)
        self._rates[device.number], self._arrived_s[device.number] = device.rate, 0.0
        self._orders[device.number] = self._budget.first_order(device)
        self._spent_before[device.number] = self._spent.get(device.number, 0)
        self._uninformed.add(device.number)
        return []

    def receive(self, message: Message) -> list[Message]:
        if rate := self._rates.get(message.sender):
            self._arrived_s[message.sender] = (message.first + message.samples) / rate
        return []

    def review(self, nodes: list[Status]) -> list[Message]:
        assert self._choice
        others = {node.device.number: node for node in nodes if node.device.number}
        self._spent = {number: node.own_bytes for number, node in others.items()}
        seatable = {each: node for each, node in others.items() if node.quiet_s < (STAGGER_S if node.ended else GONE_S)}
        if (since_s := self._choice.senders(nodes[0] if nodes[0].device.number == 0 else None, seatable)) is None:
            return []
        live = {number: node for number, node in seatable.items() if not node.ended}
        since_s = {number: own_s for number, own_s in since_s.items() if number in live}
        times_s = _common_times_s(live)
        new = self._shared_out(others, times_s, since_s)
        stopped = {number: Order() for number in live.keys() - new.keys() if self._orders[number].bytes_per_s}
        if not (stopped or self._is_worth_sending(new, times_s)):
            return []
        self._orders |= new | stopped
        self._uninformed -= new.keys()
        return [Message(order.packed(), to=number) for number, order in sorted((new | stopped).items())]

    def _shared_out(
        self, nodes: dict[int, Status], times_s: dict[int, float], since_s: dict[int, int]
    ) -> dict[int, Order]:
        """Orders that share out all that is unspent, and all that will be earned, by what each sender has to send."""
        assert self._choice
        if not since_s:
            return {}
        earning = 125 * self._budget.kbps
        overheads = {number: self._overhead(nodes[number], number in since_s) for number in times_s}
        unspent = sum(
            earning * (node.earlier_s + node.seconds) - node.wire_bytes - CLOSING_BYTES for node in nodes.values()
        )
        unspent += sum((earning - overheads[each]) * (time_s - nodes[each].seconds) for each, time_s in times_s.items())
        hops = {number: nodes[number].hops or 1 for number in times_s}
        room = (125 * self._budget.radio_kbps or math.inf) - sum(overheads[each] * hops[each] for each in hops)
        peak = max(room, 0) / sum(hops[number] for number in since_s)
        bytes_per_s = max(earning * len(overheads) - sum(overheads.values()), 1)
        unspent -= _margin(len(since_s), min(bytes_per_s, peak * len(since_s)))
        unspent -= RESEND_S * sum(overheads[each] - self._expected(is_sender=True) for each in since_s)
        needs_s = {
            number: AHEAD_S + min(max(nodes[number].now_s - max(own_s, self._arrived_s[number]), 0), MEMORY_S)
            for number, own_s in since_s.items()
        }
        orders, bands = {}, self._choice.bands or self._budget.bands
        for number, need_s in needs_s.items():
            share = need_s / sum(needs_s.values())
            own_rate = max(min(share * bytes_per_s, STEADY_SHARE * peak), 1)
            base = self._sent(number) + share * unspent - own_rate * times_s[number]
            orders[number] = Order(since_s[number], base, own_rate, peak, bands)
        return orders

    def _expected(self, *, is_sender: bool) -> float:
        return self._budget.sync_bps / 8 + IDLE_BYTES_PER_S + SENDING_BYTES_PER_S * is_sender

    def _sent(self, number: int) -> int:
        return self._spent[number] - self._spent_before[number]

    def _overhead(self, node: Status, is_sender: bool) -> float:
        """The bytes a second that a node is likely to cost from now on, beside its audio."""
        expected = self._expected(is_sender=is_sender)
        measured = node.wire_bytes - node.own_bytes - OPENING_BYTES
        mean = (measured + PRIOR_S * expected) / (node.earlier_s + node.seconds + PRIOR_S)
        return max(mean, expected)

    def _is_worth_sending(self, new: dict[int, Order], times_s: dict[int, float]) -> bool:
        """Orders cost bits too. They go out if the old ones would overspend, or would leave much unused."""
        old = {number: self._orders[number] for number in new}
        if self._uninformed & new.keys() or any(
            not old[number].bytes_per_s or old[number].bands != order.bands or old[number].peak > 1.2 * order.peak
            for number, order in new.items()
        ):
            return True
        gains = [order.allowance(times_s[each]) - old[each].allowance(times_s[each]) for each, order in new.items()]
        margin = _margin(len(new), sum(order.bytes_per_s for order in new.values()))
        worth = max([WORTH_ORDERS * ORDER_BYTES, *(order.bytes_per_s for order in new.values())])
        return sum(gains) < -margin or max(gains, default=0) > worth


def _margin(senders: int, bytes_per_s: float) -> float:
    return senders * ORDER_BYTES + MARGIN_S * bytes_per_s


def _common_times_s(nodes: dict[int, Status]) -> dict[int, float]:
    """Each node's own time now, as if those that started at nearly the same moment had started together.

    Otherwise a sender that started late would spend what the others earn, after they have stopped earning it.
    """
    own_s = {number: node.now_s for number, node in nodes.items()}
    usual_s = median(own_s.values()) if own_s else 0
    return {number: usual_s if abs(time_s - usual_s) < STAGGER_S else time_s for number, time_s in own_s.items()}
