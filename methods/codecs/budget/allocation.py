"""The budget's center half: keeps the network's account, and shares what is left among the nodes that send."""

import math
from dataclasses import replace
from statistics import median
from typing import TYPE_CHECKING

from wasn.methods.codecs.budget.choice import Choice
from wasn.methods.codecs.budget.orders import (
    CLOSING_BYTES,
    IDLE_BYTES_PER_S,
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
ORDER_BYTES = 110  # on the wire
MARGIN_S = 0.1  # of the senders' bytes, held back so that not every surprise needs new orders
WORTH_ORDERS = 10  # times their cost, that new orders must move


class Allocation(CenterHalf):
    def __init__(self, budget: "Budget") -> None:
        self._budget = budget
        self._choice: Choice | None = None
        self._orders: dict[int, Order] = {}  # what each node goes by
        self._spent: dict[int, int] = {}  # each node's audio bytes
        self._spent_before: dict[int, int] = {}  # by its earlier processes, which its orders do not count
        self._uninformed: set[int] = set()  # senders that have had no order yet

    def join(self, device: Device) -> list[Message]:
        self._choice = self._choice or Choice(self._budget.seats(device.nodes), device.nodes, self._budget.bands)
        self._orders[device.number] = self._budget.first_order(device)
        self._spent_before[device.number] = self._spent.get(device.number, 0)
        self._uninformed.add(device.number)
        return []

    def review(self, nodes: list[Status]) -> list[Message]:
        assert self._choice
        others = {node.device.number: node for node in nodes if node.device.number}
        self._spent = {number: node.own_bytes for number, node in others.items()}
        live = {number: node for number, node in others.items() if not node.ended and node.quiet_s < GONE_S}
        reference = nodes[0] if nodes[0].device.number == 0 else None
        if (since_s := self._choice.senders(reference, live, listens=self._budget.talkers_only)) is None:
            return []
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
        """Orders that give each sender the same rate, and the same part of all that is unspent."""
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
        bytes_per_s = (earning * len(overheads) - sum(overheads.values())) / len(since_s)
        bytes_per_s = max(min(bytes_per_s, STEADY_SHARE * peak), 1)
        credit = unspent / len(since_s) - ORDER_BYTES - MARGIN_S * bytes_per_s
        order = Order(0, 0, bytes_per_s, peak, self._choice.bands)
        return {
            number: replace(order, since_s=own_s, base=self._sent(number) + credit - bytes_per_s * times_s[number])
            for number, own_s in since_s.items()
        }

    def _sent(self, number: int) -> int:
        return self._spent[number] - self._spent_before[number]

    def _overhead(self, node: Status, is_sender: bool) -> float:
        """The bytes a second that a node is likely to cost from now on, beside its audio."""
        expected = self._budget.sync_bps / 8 + IDLE_BYTES_PER_S + SENDING_BYTES_PER_S * is_sender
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
        margin = sum(MARGIN_S * order.bytes_per_s + ORDER_BYTES for order in new.values())
        worth = max([WORTH_ORDERS * ORDER_BYTES, *(order.bytes_per_s for order in new.values())])
        return sum(gains) < -margin or max(gains, default=0) > worth


def _common_times_s(nodes: dict[int, Status]) -> dict[int, float]:
    """Each node's own time now, as if those that started at nearly the same moment had started together.

    Otherwise a sender that started late would spend what the others earn, after they have stopped earning it.
    """
    own_s = {number: node.seconds + node.quiet_s for number, node in nodes.items()}
    usual_s = median(own_s.values()) if own_s else 0
    return {number: usual_s if abs(time_s - usual_s) < STAGGER_S else time_s for number, time_s in own_s.items()}
