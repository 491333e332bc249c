"""The radios that users can choose, as settings. docs/radio.md gives the source of each number."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from wasn.protocol.errors import BadInput
from wasn.protocol.faults import Battery, Fault, only
from wasn.protocol.settings import Registry, Settings, setting

RADIOS: Registry["Radio"] = Registry("radio")


@dataclass(frozen=True)
class Radio(Settings):
    KBPS: ClassVar[float] = math.inf  # that senders one hop away get through together, as tests hold it

    def __init_subclass__(cls) -> None:
        RADIOS.add(cls)


class Ideal(Radio):
    """Every message arrives at once and costs no energy."""

    name = "ideal"


def _transmit_dbm(default: float) -> float:
    return setting(default, "transmit power; transmit_ma does not follow it", -60, 30)


def _sensitivity_dbm(default: float) -> float:
    return setting(default, "receiver sensitivity", -130, -20)


def _milliamperes(default: float, state: str) -> float:
    return setting(default, f"current while it {state}", 0, 10_000)


def _sleep_ua(default: float) -> float:
    return setting(default, "current of the sleeping chip", 0.001, 1e6)


def _ua_per_mhz(default: float) -> float:
    return setting(default, "the processor's current", 0, 10_000)


def _volts(default: float) -> float:
    return setting(default, "supply and battery voltage", 0.5, 24)


def _interval_ms(default: float) -> float:
    return setting(default, "time between a sleeping node's checks for messages", 1, 10_000)


def _check_ms(default: float) -> float:
    return setting(default, "how long each check listens", 0, 10_000)


def _retries(default: int) -> int:
    return setting(default, "further tries of a frame that is not acknowledged", 0, 15)


@dataclass(frozen=True)
class RealRadio(Radio):
    """What the real radios share. The chip is an nRF52840, by its product specification, unless a radio says not."""

    transmit_dbm: float = _transmit_dbm(0)
    sensitivity_dbm: float = _sensitivity_dbm(-100)
    path_loss_exponent: float = setting(3, "2 in free space, more indoors", 1, 8)
    margin_db: float = setting(2, "how far above the sensitivity a link must be to be used", 0, 60)
    mend_s: float = setting(1, "time to notice that a node has gone or returned", 0, 3600)
    interval_ms: float = _interval_ms(100)
    retries: int = _retries(3)  # macMaxFrameRetries of IEEE 802.15.4
    rounds: int = setting(20, "times that a fragment is given its retries, before its message is lost", 1, 100)
    transmit_ma: float = _milliamperes(4.8, "transmits")
    listen_ma: float = _milliamperes(4.6, "listens or receives")
    sleep_ua: float = _sleep_ua(1.5)
    wake_ms: float = setting(0.5, "time to wake the radio, charged as listening", 0, 1000)
    ua_per_mhz: float = _ua_per_mhz(52)
    cycles_per_sample: float = setting(200, "the processor's work on each captured sample", 0, 1e6)
    volts: float = _volts(3)
    battery_mah: float = setting(1000, "each node's battery", 1e-6, 1e6)


@dataclass(frozen=True)
class ContendingRadio(RealRadio):
    check_ms: float = _check_ms(1)


class Ieee802154(ContendingRadio):
    """IEEE 802.15.4 at 250 kbit/s with unslotted CSMA-CA, on an nRF52840."""

    name = "ieee802154"
    KBPS = 120


@dataclass(frozen=True)
class Ble(RealRadio):
    """Bluetooth Low Energy at 1 Mbit/s with connection events, on an nRF52840."""

    name = "ble"
    KBPS = 700
    sensitivity_dbm: float = _sensitivity_dbm(-95)
    interval_ms: float = setting(50, "connection interval", 7.5, 4000)  # the range of the Core Specification


@dataclass(frozen=True)
class Wifi(ContendingRadio):
    """IEEE 802.11g at 54 Mbit/s with DCF and power saving, on an ESP32."""

    name = "wifi"
    KBPS = 25_000
    # The ESP32's data sheets, for 802.11g at 54 Mbit/s.
    transmit_dbm: float = _transmit_dbm(16)
    sensitivity_dbm: float = _sensitivity_dbm(-75)
    transmit_ma: float = _milliamperes(190, "transmits")
    listen_ma: float = _milliamperes(100, "listens or receives")
    sleep_ua: float = _sleep_ua(800)  # light sleep
    ua_per_mhz: float = _ua_per_mhz(275)  # 44 mA at 160 MHz
    volts: float = _volts(3.3)
    interval_ms: float = _interval_ms(102.4)  # the usual beacon interval
    check_ms: float = _check_ms(2.5)  # 3 ms with waking, as in the ESP8266's data sheet
    retries: int = _retries(6)  # dot11ShortRetryLimit is 7 tries


def check_faults(radio: Radio, faults: Iterable[Fault], reference: str) -> None:
    """Refuses a battery fault that could have no effect."""
    for battery in only(Battery, faults):
        if isinstance(radio, Ideal):
            raise BadInput("fault battery needs a radio that uses energy: choose ieee802154, ble or wifi")
        if battery.node == reference:
            raise BadInput(f"fault battery: {reference} is the reference, which is mains powered")
        if battery.at:
            raise BadInput("fault battery takes no `at`: the node has that battery from the start")
