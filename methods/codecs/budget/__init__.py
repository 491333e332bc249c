"""`--budget`: the fusion center shares out the network's bits, and tells each node what to send."""

import math
from dataclasses import dataclass, replace

from wasn.methods.codecs.budget.allocation import Allocation
from wasn.methods.codecs.budget.orders import (
    ALL_BANDS,
    FIXED_BYTES,
    IDLE_BYTES_PER_S,
    SENDING_BYTES_PER_S,
    STEADY_SHARE,
    VOICE_BANDS,
    Order,
)
from wasn.methods.codecs.budget.sender import Sender
from wasn.methods.codecs.mdct import Mdct
from wasn.protocol.limits import MAX_NODES
from wasn.protocol.method import CenterHalf, Device, NodeHalf
from wasn.protocol.settings import setting

LEAST_KBPS, MOST_KBPS = 1, 100_000
# A few good channels separate better than many poor ones: n senders share n² times this.
SENDER_KBPS, MOST_SENDERS = 7.5, 6
MICROPHONE_KBPS = 24


@dataclass(frozen=True)
class Budget(Mdct):
    """mdct from the nodes that help most, within a budget for all traffic. --budget fills in these settings."""

    name = "budget"

    kbps: float = setting(16, "kbit/s on the wire, all traffic included, as a mean per node", LEAST_KBPS, MOST_KBPS)
    senders: int | None = setting(None, "how many nodes send audio at a time; by default all", 0, MAX_NODES)
    sync_bps: float = setting(1000, "what each node's features are expected to take", 0, 1e6)
    radio_kbps: float = setting(0, "the most that all nodes may send in any second; 0 is no limit", 0, 1e9)
    talkers_only: bool = setting(False, "mixes the microphones, and leaves out steady noise")

    def for_separating(self, nodes: int, *, every_node: bool) -> "Budget":
        """With the senders and microphones that its bits are best spent on."""
        audio_kbps = max(self._audio_bytes_per_s(nodes, 1), 0) / 125
        senders = min(max(round(math.sqrt(audio_kbps / SENDER_KBPS)), 1), MOST_SENDERS, nodes - 1)
        senders = nodes - 1 if every_node else senders
        microphones = min(max(int(audio_kbps / max(senders, 1) / MICROPHONE_KBPS), 1), self.microphones)
        return replace(self, senders=senders, microphones=microphones, talkers_only=True)

    @property
    def bands(self) -> int:
        return VOICE_BANDS if self.talkers_only else ALL_BANDS

    def seats(self, nodes: int) -> int:
        return nodes - 1 if self.senders is None else min(self.senders, nodes - 1)

    def _audio_bytes_per_s(self, nodes: int, senders: int) -> float:
        each = 125 * self.kbps - self.sync_bps / 8 - IDLE_BYTES_PER_S
        return (nodes - 1) * each - senders * SENDING_BYTES_PER_S

    def first_order(self, device: Device) -> Order:
        """What a node goes by until it hears from the fusion center: the first nodes share all the bits."""
        if not 0 < device.number <= (seats := self.seats(device.nodes)):
            return Order()
        peak = 125 * self.radio_kbps / seats or math.inf
        bytes_per_s = min(self._audio_bytes_per_s(device.nodes, seats) / seats, STEADY_SHARE * peak)
        return Order(0, -FIXED_BYTES * (device.nodes - 1) / seats, max(bytes_per_s, 0), peak, self.bands)

    def node_half(self, device: Device) -> NodeHalf:
        return Sender(self, device)

    def center_half(self) -> CenterHalf:
        return CenterHalf() if self.senders == 0 else Allocation(self)
