"""The messages that are queued or being sent, and how long they have waited."""

from collections import OrderedDict, defaultdict

from wasn.protocol.limits import CENTER, EVERYONE
from wasn.radio.parcel import Parcel


class Backlog:
    """A message stays, in its first place, until it has been removed as often as it was added."""

    def __init__(self) -> None:
        self._by_pair: dict[tuple[int, int], OrderedDict[Parcel, int]] = defaultdict(OrderedDict)
        self._pairs: dict[int, set[tuple[int, int]]] = defaultdict(set)  # by either end
        self._longest_s: dict[int, float] = defaultdict(float)

    def add(self, message: Parcel) -> None:
        pair = self._by_pair[message.sender, message.receiver]
        pair[message] = pair.get(message, 0) + 1
        for end in (message.sender, message.receiver):
            self._pairs[end].add((message.sender, message.receiver))

    def remove(self, message: Parcel, now_s: float) -> None:
        pair = self._by_pair[message.sender, message.receiver]
        pair[message] -= 1
        if pair[message]:
            return
        del pair[message]
        self.note_wait(message, message.waited_s(now_s))

    def note_wait(self, message: Parcel, waited_s: float) -> None:
        for end in _answerable(message):
            self._longest_s[end] = max(self._longest_s[end], waited_s)

    def oldest(self, sender: int, receiver: int) -> Parcel | None:
        return next(iter(self._by_pair.get((sender, receiver), ())), None)

    def longest_s(self, node: int) -> float:
        """Of the waits that are over."""
        return self._longest_s[node]

    def queues(self, node: int) -> list[list[Parcel]]:
        """The messages that this node is answerable for, by sender and receiver, the oldest first."""
        queues = (self._by_pair.get(pair, ()) for pair in {*self._pairs[node], (CENTER, EVERYONE)})
        return [own for queue in queues if (own := [message for message in queue if node in _answerable(message)])]


def _answerable(message: Parcel) -> list[int]:
    """The nodes that fall behind if it is late. The reference hears the center's broadcasts by wire."""
    if message.receiver != EVERYONE:
        return [message.sender, message.receiver]
    return [node for node in message.fates if node] if message.sender == CENTER else [message.sender]
