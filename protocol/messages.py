"""The messages, as docs/protocol.md describes them: a msgpack array, then its CRC-32."""

import zlib
from dataclasses import dataclass, fields
from typing import Any, get_args

import msgpack

from wasn.protocol.limits import MAX_MESSAGE_BYTES
from wasn.protocol.meter import NODE_STAGES, Channel

VERSION = 1
CREDIT = 64  # frames that may be sent beyond the first unacknowledged one
NUMBER_LIMIT = 2**62  # so that counting on from any number still fits a message
TICK_S = 1.0
STANDBY_BEAT_S = 5.0
STOP = "stop"  # as the verb of an Ack with no request: end the sound now


@dataclass(frozen=True)
class Hello:
    nonce: bytes  # new for each process
    pid: int
    rate: int
    channels: int


@dataclass(frozen=True)
class Welcome:
    run: bytes
    nonce: bytes
    incarnation: int
    aligner: str
    codec: str
    send_features: bool
    send_audio: bool
    reliable: bool
    realtime: bool


@dataclass(frozen=True)
class Frame:
    run: bytes
    incarnation: int
    sequence: int
    channel: int
    request: int  # the request that this answers, or 0 for captured sound
    first: int
    samples: int
    data: bytes


@dataclass(frozen=True)
class Heartbeat:
    run: bytes
    incarnation: int
    beat: int
    floor: int  # frames before this will not be sent again
    sent: int  # frames before this have been sent
    captured: int
    ended: bool
    taken: int  # the last request received
    served: int  # the last request whose answer has been sent in full
    leaving: bool
    traffic: list[int]
    cpu_s: list[float]


@dataclass(frozen=True)
class Ack:
    run: bytes
    incarnation: int
    beat: int  # the heartbeat that this answers; 0 asks for one
    received: int  # frames before this are on disk, or given up
    missing: list[int]
    dismissed: bool = False
    request: int = 0
    verb: str = ""
    body: bytes = b""


Message = Hello | Welcome | Frame | Heartbeat | Ack
KINDS = get_args(Message)
FIELD_TYPES = {kind: [spec.type for spec in fields(kind)] for kind in KINDS}


class Rejected(ValueError):
    """A message was dropped; its argument is the counter that it goes to."""


def encode(message: Message) -> bytes:
    body = msgpack.packb([VERSION, KINDS.index(type(message)), *vars(message).values()], use_single_float=True)
    return body + zlib.crc32(body).to_bytes(4, "big")


def _fits(value: Any, kind: Any) -> bool:
    if type(value) is list:
        return any(all(_fits(item, inner) for item in value) for inner in get_args(kind))
    return type(value) is kind and (kind not in (int, float) or 0 <= value < NUMBER_LIMIT)


def decode(data: bytes) -> Message:
    if len(data) > MAX_MESSAGE_BYTES:
        raise Rejected("oversized")
    body = memoryview(data)[:-4]
    if zlib.crc32(body).to_bytes(4, "big") != data[-4:]:
        raise Rejected("malformed")
    try:
        version, *rest = msgpack.unpackb(body, max_array_len=4 * CREDIT, max_map_len=0, max_str_len=1024)
    except (ValueError, TypeError):
        raise Rejected("malformed") from None
    if version != VERSION:
        raise Rejected("wrong_version")
    if not rest or type(rest[0]) is not int or not 0 <= rest[0] < len(KINDS):
        raise Rejected("malformed")
    kind, values = KINDS[rest[0]], rest[1:]
    if len(values) != len(FIELD_TYPES[kind]) or not all(map(_fits, values, FIELD_TYPES[kind])):
        raise Rejected("malformed")
    message = kind(*values)
    if kind is Heartbeat and (len(message.traffic), len(message.cpu_s)) != (
        2 * len(Channel),
        len(NODE_STAGES),
    ):
        raise Rejected("malformed")
    return message
