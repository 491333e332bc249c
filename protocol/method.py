"""What every aligner, separator and codec is made of: settings, a half in each node, and a half in the fusion center.

A half has no socket, file or clock, and only the memory that it keeps itself.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from wasn.dsp import Array
from wasn.protocol.errors import MethodError
from wasn.protocol.limits import CENTER, EVERYONE, MAX_DURATION_S, MAX_FRAME_BYTES, MAX_FRAME_S, MAX_RATE
from wasn.protocol.settings import Settings


def feature_rate(rate: float) -> int:
    return 16000 if rate >= 16000 else 8000


@dataclass(frozen=True)
class Device:
    """A node as its methods know it. The reference is number 0."""

    number: int
    nodes: int
    rate: float
    microphones: int
    feature_rate: int


@dataclass(frozen=True)
class Message:
    """Bytes from one half to another.

    `first` and `samples` say which of the node's sound they stand for: at its own rate, or for an aligner at the
    feature rate. `to` and `sender` are a node's number or CENTER, and `to` may be EVERYONE: all other nodes.
    """

    data: bytes
    first: int = 0
    samples: int = 0
    to: int = CENTER
    sender: int = CENTER  # filled in on arrival


@dataclass(frozen=True)
class Status:
    """What the fusion center knows of a node's latest process while the sound arrives.

    `audio(seconds)` and `features(seconds)` give a take of the latest that has come, and its start in the whole.
    """

    device: Device
    seconds: float  # of its sound, as far as it has told
    earlier_s: float  # of the sound of the node's earlier processes
    ended: bool
    quiet_s: float  # since its last packet
    hops: int | None  # None if it has no route
    wire_bytes: int  # in both directions, and of all the node's processes
    own_bytes: int  # the payload of this method among them
    audio: Callable[[float], tuple[Any, float]]
    features: Callable[[float], tuple[Any, float]]

    @property
    def now_s(self) -> float:
        """How far its sound has come by now, if it is still recording."""
        return self.seconds + self.quiet_s


class NodeHalf:
    """A stateful stream operator in one node. Each call returns the messages to send; this one sends none."""

    def hear(self, block: Array) -> Iterable[Message]:
        """The next (samples, microphones), of any length."""
        return ()

    def end(self) -> Iterable[Message]:
        """The sound is over. Messages may still come."""
        return ()

    def receive(self, message: Message) -> Iterable[Message]:
        """Feedback, another node's message, or a request, whose answer is what this returns for the center."""
        return ()


class CenterHalf:
    """Runs in the fusion center while the sound arrives. Each call returns messages for nodes."""

    def join(self, device: Device) -> Iterable[Message]:
        """A node has started, or started again with a new half and its samples counted from 0."""
        return ()

    def receive(self, message: Message) -> Iterable[Message]:
        """A message from a node's half, as soon as it arrives, so not always in order."""
        return ()

    def review(self, nodes: list[Status]) -> Iterable[Message]:
        """About once a second, with every node that has joined, in the order of their numbers."""
        return ()


@dataclass(frozen=True)
class Method(Settings):
    def node_half(self, device: Device) -> NodeHalf:
        return NodeHalf()

    def center_half(self) -> CenterHalf:
        return CenterHalf()

    def load(self) -> None:
        """Imports whatever is slow to import at the fusion center, so that it is not billed as the method's work."""

    def brings(self, function: str, base: type["Method"]) -> bool:
        """Whether it has its own version of one of the base's functions."""
        return getattr(type(self), function) is not getattr(base, function)


def checked(returned: Iterable[Message] | None, method: Method, nodes: int, rate: float) -> Iterable[Message]:
    """What a half returned. A mistake is an error here, where it would be a frame dropped in silence later."""

    def refuse(what: str) -> MethodError:
        return MethodError(f"a half of {method.name} returned {what}")

    if not isinstance(returned, Iterable | None):
        raise refuse(f"{type(returned).__name__}, not a list of wasn.Message")
    for message in returned or ():
        if not isinstance(message, Message):
            raise refuse(f"{type(message).__name__}, not a wasn.Message")
        if not isinstance(message.data, bytes | bytearray | memoryview):
            raise refuse(f"{type(message.data).__name__}, not bytes")
        data, numbers = bytes(message.data), (message.first, message.samples, message.to)
        if len(data) > MAX_FRAME_BYTES:
            raise refuse(f"a message of {len(data) >> 20} MB; the limit is {MAX_FRAME_BYTES >> 20}")
        if not all(hasattr(number, "__index__") for number in numbers) or not EVERYONE <= message.to < nodes:
            raise refuse(f"a message whose first, samples and to are {numbers}, in a network of {nodes} nodes")
        if not (0 <= message.first <= MAX_DURATION_S * MAX_RATE and 0 <= message.samples <= MAX_FRAME_S * rate):
            raise refuse(f"a message that starts before the sound, or stands for more than {MAX_FRAME_S} s of it")
        yield Message(data, *map(int, numbers))
