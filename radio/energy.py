"""A node's energy and battery. Between changes of state the power is constant, so an idle node costs no events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from simpy import Environment

from wasn.radio.access import ConnectionEvents
from wasn.radio.models import ContendingRadio, RealRadio
from wasn.radio.timers import after

COULOMBS_PER_MAH = 3.6
EMPTY_WITHIN_S = 1e-6
NEARLY_EMPTY_S = 0.1


@dataclass(frozen=True)
class Costs:
    """What a node has spent so far. The first four are None on the ideal radio and for the reference."""

    airtime_s: float | None = None
    radio_j: float | None = None
    processor_j: float | None = None
    battery_h: float | None = None  # of sound that a full battery lasts for
    hops: int | None = None  # of its latest route to the center
    emptied_s: float | None = None


class State(Enum):
    OFF = auto()
    RECORDING = auto()
    STANDING_BY = auto()  # only traffic counts, so that no node pays for the wait for another


class Meter:
    def __init__(self, env: Environment, radio: RealRadio, on_empty: Callable[[], None]) -> None:
        self._env = env
        self._radio = radio
        self._on_empty = on_empty
        self._listen_w = radio.volts * radio.listen_ma / 1000
        self._transmit_w = radio.volts * radio.transmit_ma / 1000
        self._state = State.OFF
        self._holds = 0
        self._children = 0
        self._capacity_j = math.inf
        self._radio_w = self._processor_w = 0.0
        self._settled_s = 0.0
        self._alarm_s = math.inf
        self._recorded_s = self._airtime_s = self._radio_j = self._processor_j = 0.0  # up to `_settled_s`

    @property
    def listening(self) -> bool:
        """Whether the receiver is on. Where stations contend, a relay cannot know when its children will send."""
        return self._holds > 0 or (self._children > 0 and isinstance(self._radio, ContendingRadio))

    @property
    def _on(self) -> bool:
        return self._state is not State.OFF

    @property
    def _pays_for_listening(self) -> bool:
        return self.listening if self._state is State.RECORDING else self._holds > 0

    def _totals(self) -> tuple[float, float, float]:
        """The seconds of sound, and the radio's and the processor's joules, up to now."""
        elapsed_s = self._env.now - self._settled_s if self._on else 0.0
        return (
            self._recorded_s + elapsed_s * (self._state is State.RECORDING),
            self._radio_j + self._radio_w * elapsed_s,
            self._processor_j + self._processor_w * elapsed_s,
        )

    def read(self) -> Costs:
        """Changes nothing, so that not even rounding depends on how often a driver asks."""
        recorded_s, radio_j, processor_j = self._totals()
        battery_h = self._capacity_j / (radio_j + processor_j) * (recorded_s / 3600) if recorded_s else None
        return Costs(self._airtime_s, radio_j, processor_j, battery_h)

    def switch_on(self, battery_mah: float, samples_per_s: int) -> None:
        self._settle()
        radio = self._radio
        megahertz = samples_per_s * radio.cycles_per_sample / 1e6
        self._processor_w = radio.volts * (radio.sleep_ua + radio.ua_per_mhz * megahertz) / 1e6
        self._capacity_j = battery_mah * COULOMBS_PER_MAH * radio.volts
        self._state = State.RECORDING
        self._update()

    def stand_by(self) -> None:
        """The sound has ended."""
        self._settle()
        self._state, self._processor_w = State.STANDING_BY if self._on else State.OFF, 0.0
        self._update()

    def switch_off(self) -> None:
        self._settle()
        self._state = State.OFF

    def set_children(self, children: int) -> None:
        self._children = children
        self._update()

    def hold(self) -> None:
        """Keeps the receiver on until `release`."""
        if self._on and not self._pays_for_listening:
            self._radio_j += self._listen_w * self._radio.wake_ms / 1000
        self._holds += 1
        self._update()

    def release(self) -> None:
        self._holds -= 1
        self._update()

    def exchange(self, transmit_s: float, whole_s: float) -> None:
        """The radio has just been on for `whole_s`, and transmitted for part of it."""
        if self._on:
            self._airtime_s += transmit_s
            self._radio_j += (self._transmit_w - self._listen_w) * transmit_s
            if not self._pays_for_listening:
                self._radio_j += self._listen_w * whole_s
            self._watch()

    def _settle(self) -> None:
        self._recorded_s, self._radio_j, self._processor_j = self._totals()
        self._settled_s = self._env.now

    def _update(self) -> None:
        self._settle()
        idle_w = self._idle_w() if self._state is State.RECORDING else 0.0
        self._radio_w = self._listen_w if self._pays_for_listening else idle_w
        if self._on:
            self._watch()

    def _idle_w(self) -> float:
        """The mean power of a radio that wakes once an interval: to check for messages, or for each connection."""
        radio, link = self._radio, ConnectionEvents
        if isinstance(radio, ContendingRadio):
            return self._listen_w * min(1.0, (radio.wake_ms + radio.check_ms) / radio.interval_ms)
        event_j = self._listen_w * (radio.wake_ms / 1000 + link.ACK_S + link.GAP_S) + self._transmit_w * link.ACK_S
        return min(self._listen_w, (1 + self._children) * event_j / (radio.interval_ms / 1000))

    def _left_s(self) -> float:
        left_j = self._capacity_j - self._radio_j - self._processor_j
        if power_w := self._radio_w + self._processor_w:
            return left_j / power_w - (self._env.now - self._settled_s)
        return math.inf if left_j > 0 else 0.0

    def _watch(self) -> None:
        """Keeps an alarm no later than the battery's end. It is set halfway there, so that it seldom has to move."""
        left_s = max(0.0, self._left_s())
        if self._env.now + left_s < self._alarm_s:
            delay_s = left_s if left_s < NEARLY_EMPTY_S else left_s / 2
            self._alarm_s = self._env.now + delay_s
            after(self._env, delay_s, self._ring, self._alarm_s)

    def _ring(self, alarm_s: float) -> None:
        if alarm_s != self._alarm_s:
            return
        self._alarm_s = math.inf
        if self._on and self._left_s() < EMPTY_WITHIN_S + 16 * math.ulp(alarm_s):
            self._on_empty()
        elif self._on:
            self._watch()
