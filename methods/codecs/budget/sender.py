"""The budget's node half: keeps its latest sound, and codes what it is told to."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from wasn.dsp import Array
from wasn.methods.codecs.budget.orders import BAND_EDGES_HZ, MEMORY_S, Order
from wasn.methods.codecs.mdct.frames import ERROR, HOP_S, Grid, code_of
from wasn.methods.codecs.mdct.rate_control import LEAST_SHARE, RateControl, affordable
from wasn.protocol.method import Device, Message, NodeHalf

if TYPE_CHECKING:
    from wasn.methods.codecs.budget import Budget

CATCH_UP = 2  # frames sent for each one heard
FAIR_SHARE = 0.5  # of the rate; frames wait until they can have that, as after the handshake
LAST_BURST_S = 1.2  # of the peak rate, for all that is still waiting when the sound ends
QUIET_S = 3  # a frame is silence if its energy stays near the least of this time
QUIET_SWING, OUTER_SWING = 2, 100


class Sender(NodeHalf):
    def __init__(self, budget: "Budget", device: Device) -> None:
        self._budget, self._rate = budget, round(device.rate)
        self._size = round(budget.frame_ms * self._rate / 1000)
        self._channels = budget.channels(device.microphones)
        self._mixes = budget.talkers_only and self._channels == 1 < device.microphones
        self._sign = 0.0  # of the second microphone in the mix
        self._order = budget.first_order(device)
        self._awaits_choice = budget.seats(device.nodes) < device.nodes - 1
        self._part = np.zeros((0, self._channels + self._mixes), np.float32)
        self._waiting: deque[tuple[int, Array]] = deque()  # frames, each with its first sample
        self._energies: deque[float] = deque(maxlen=round(QUIET_S / min(HOP_S, budget.frame_ms / 1000)))
        self._control, self._heard, self._sent = RateControl(), 0, 0

    def receive(self, message: Message) -> list[Message]:
        self._order, self._awaits_choice = Order.unpacked(message.data), False
        return []

    def hear(self, block: Array) -> list[Message]:
        self._part = np.concatenate([self._part, block[:, : self._part.shape[1]]])
        messages = []
        while len(self._part) >= self._size:
            self._keep(self._size)
            due, is_full = self._due(), self._waiting_s >= MEMORY_S
            self._awaits_choice &= not is_full
            is_poor = self._credit < FAIR_SHARE * self._order.bytes_per_s * self._waiting_s and not is_full
            count = 0 if self._awaits_choice or is_poor else min(due, CATCH_UP)
            for _ in range(count):
                aim = affordable(self._order.bytes_per_s, self._credit, self._waiting_s)
                kept = LEAST_SHARE * aim * (self._waiting_s - self._size / self._rate)  # for the frames behind it
                most = min(self._credit - kept, self._order.peak * self._size / self._rate / count)
                messages.append(self._frame(aim, max(most, min(self._credit, 1))))
            while self._waiting_s > MEMORY_S:
                self._waiting.popleft()
        return messages

    def end(self) -> list[Message]:
        if len(self._part):
            self._keep(len(self._part))
        left, messages = min(self._credit, LAST_BURST_S * self._order.peak), []
        for _ in range(self._due()):
            messages.append(self._frame(left / self._waiting_s, left))
            left -= len(messages[-1].data)
        return messages

    @property
    def _credit(self) -> float:
        return self._order.allowance(self._heard / self._rate) - self._sent

    @property
    def _waiting_s(self) -> float:
        return (self._heard - self._waiting[0][0]) / self._rate if self._waiting else 0.0

    def _keep(self, samples: int) -> None:
        self._waiting.append((self._heard, self._part[:samples]))
        self._part, self._heard = self._part[samples:], self._heard + samples

    def _due(self) -> int:
        """How many frames its order wants."""
        if not self._order.bytes_per_s:
            return 0
        while self._waiting and self._waiting[0][0] < self._order.since_s * self._rate:
            self._waiting.popleft()
        return len(self._waiting)

    def _frame(self, bytes_per_s: float, most: float) -> Message:
        first, block = self._waiting.popleft()
        grid = Grid(self._rate, len(block), self._channels)
        block = self._mixed(block) if self._mixes else block
        values = grid.analysed(block - block.mean(axis=0) * self._budget.talkers_only)
        values *= self._order.bands >> np.searchsorted(BAND_EDGES_HZ, grid.frequencies_hz) - 1 & 1
        energies = (values**2).reshape(grid.hops, -1).mean(axis=1)
        if self._is_silence(energies) and self._budget.talkers_only and most >= 1 and energies.any():
            data = bytes([code_of(float(np.sqrt(energies.mean() / ERROR)))])
        else:
            data = self._control.coded(grid, values, bytes_per_s, most)
        self._sent += len(data)
        return Message(data, first, len(block))

    def _is_silence(self, energies: Array) -> bool:
        """From those of a frame's hops. Hum leaks into every band of the outer two, so they may be louder."""
        self._energies.extend(energies.tolist())
        inner, quiet = energies[1:-1] if len(energies) > 2 else energies, min(self._energies)
        return bool(inner.max() <= QUIET_SWING * quiet and energies.max() <= OUTER_SWING * quiet)

    def _mixed(self, pair: Array) -> Array:
        """The mean of two microphones has less hiss than either. The second may be wired the other way round."""
        self._sign = self._sign or float(np.sign(np.cov(pair.T, bias=True)[0, 1]))
        return (pair[:, :1] + (self._sign or 1) * pair[:, 1:]) / 2
