"""The two ZeroMQ channels, encrypted with CURVE: control on the given port, frames on the next."""

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address
from typing import NamedTuple

import zmq
import zmq.utils.z85

from wasn.protocol.errors import BadInput, WasnError
from wasn.protocol.faults import FUSION_CENTER
from wasn.protocol.keys import Key
from wasn.protocol.limits import MAX_MESSAGE_BYTES
from wasn.protocol.messages import CREDIT

DEFAULT_PORT = 5750
CONNECT_MS = 1000
MOST_ROUTES = 4  # per node
FREE_PORTS = range(20000, 32000)  # below the ports that systems hand to outgoing connections


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        rest = text.removeprefix("tcp://")
        with suppress(ValueError):
            return cls(str(IPv6Address(rest)), DEFAULT_PORT)
        found = re.fullmatch(r"(?:\[([^][]+)\]|([^][:]+))(?::([0-9]{1,5}))?", rest)
        if not found or int(found[3] or 0) >= 65535:
            raise BadInput(f"{text!r} is not HOST, HOST:PORT or [IPv6]:PORT")
        return cls(found[1] or found[2], int(found[3] or DEFAULT_PORT))

    @property
    def ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.ipv6 else f"{self.host}:{self.port}"

    @property
    def endpoints(self) -> tuple[str, str]:
        return f"tcp://{self}", f"tcp://{self._replace(port=self.port + 1)}"


@contextmanager
def _context(address: Address) -> Iterator[zmq.Context]:
    context = zmq.Context()
    context.setsockopt(zmq.IPV6, address.ipv6)
    # ZeroMQ hangs up on a larger message without a word. Up to here the decoder sees it and counts it.
    context.setsockopt(zmq.MAXMSGSIZE, 2 * MAX_MESSAGE_BYTES)
    context.setsockopt(zmq.RCVHWM, 2 * CREDIT)
    # A peer that vanished without closing is given up after about 15 s, so that a new connection is tried.
    for option, value in (
        (zmq.TCP_KEEPALIVE, 1),
        (zmq.TCP_KEEPALIVE_IDLE, 5),
        (zmq.TCP_KEEPALIVE_INTVL, 2),
        (zmq.TCP_MAXRT, 15_000),
    ):
        context.setsockopt(option, value)
    try:
        yield context
    finally:
        context.destroy(linger=200)


class NodeSockets:
    def __init__(self, context: zmq.Context, key: Key, center: Address) -> None:
        # XPUB is a PUB that shows when the subscription has arrived; until then it would drop frames.
        self._control, self._frames = context.socket(zmq.DEALER), context.socket(zmq.XPUB)
        # An empty message on each new connection shows a restarted fusion center the way back. ZeroMQ repeats
        # it only with `immediate`.
        self._control.probe_router = self._control.immediate = True
        self._subscribed = self.refused = False
        self._monitors: list[tuple[zmq.Socket, zmq.Socket, str]] = []
        for socket, endpoint in zip((self._control, self._frames), center.endpoints, strict=True):
            socket.curve_secretkey = key.secret.encode()
            socket.curve_publickey = zmq.curve_public(key.secret.encode())
            socket.curve_serverkey = key.peers[FUSION_CENTER].encode()
            socket.reconnect_ivl = 30
            socket.reconnect_ivl_max = 500
            self._monitors.append((socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH), socket, endpoint))
            try:
                socket.connect(endpoint)
            except zmq.ZMQError:
                raise BadInput(f"cannot connect to {center}: not an address") from None

    def _knock_again(self) -> None:
        """ZeroMQ never reconnects after a refusal, though the key may have been added since."""
        for monitor, socket, endpoint in self._monitors:
            if monitor.poll(0):
                monitor.recv_multipart()
                self.refused = True
                with suppress(zmq.ZMQError):
                    socket.disconnect(endpoint)
                socket.connect(endpoint)

    def send(self, data: bytes, *, control: bool) -> None:
        if control:
            self._control.poll(CONNECT_MS, zmq.POLLOUT)
        elif not self._subscribed:
            self._subscribed = bool(self._frames.poll(CONNECT_MS))
        with suppress(zmq.Again):  # a full queue is one more way to lose a message
            (self._control if control else self._frames).send(data, zmq.NOBLOCK)

    def receive(self, timeout_s: float) -> bytes | None:
        if self._control.poll(max(0, round(1000 * timeout_s))):
            return self._control.recv()
        self._knock_again()
        return None


class CenterSockets:
    def __init__(self, context: zmq.Context, key: Key, address: Address) -> None:
        self._names = list(key.peers)
        self._numbers = {zmq.utils.z85.decode(public): number for number, public in enumerate(key.peers.values())}
        self._routes: dict[bytes, str] = {}  # the latest last; two devices with one key each have their own
        self.refused = 0
        self._gate = context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")  # before any listener, or clients get in unchecked
        self._control, self._frames = context.socket(zmq.ROUTER), context.socket(zmq.SUB)
        self._poller = zmq.Poller()
        for socket in (self._control, self._frames):
            socket.curve_server, socket.curve_secretkey = True, key.secret.encode()
        self._frames.subscribe(b"")
        self.address = self._bind(address)
        for socket in (self._gate, self._control, self._frames):
            self._poller.register(socket, zmq.POLLIN)

    def _bind(self, address: Address) -> Address:
        for port in [address.port] if address.port else random.sample(FREE_PORTS, 50):
            control, frames = address._replace(port=port).endpoints
            try:
                self._control.bind(control)
                try:
                    self._frames.bind(frames)
                except zmq.ZMQError:
                    self._control.unbind(self._control.getsockopt_string(zmq.LAST_ENDPOINT))
                    raise
                return address._replace(port=port)
            except zmq.ZMQError as error:
                reason = error.strerror
        raise WasnError(f"cannot listen on {address} and the next port: {reason}")

    def _authenticate(self) -> None:
        """Answers one request of ZeroMQ's authentication protocol (RFC 27)."""
        version, request, _, _, _, mechanism, *credentials = self._gate.recv_multipart()
        number = self._numbers.get(credentials[0]) if mechanism == b"CURVE" else None
        self.refused += number is None
        verdict = [b"400", b"unknown key", b""] if number is None else [b"200", b"OK", b"%d" % number]
        self._gate.send_multipart([version, request, *verdict, b""])

    def receive(self, timeout_s: float) -> list[tuple[str, bytes]]:
        """Messages with their senders, who are known by their keys alone."""
        received = []
        for socket, _ in self._poller.poll(round(1000 * timeout_s)):
            if socket is self._gate:
                self._authenticate()
                continue
            *envelope, body = socket.recv_multipart(copy=False)
            name = self._names[int(body["User-Id"])]
            if socket is self._control:
                route = envelope.pop(0).bytes
                self._routes.pop(route, None)
                self._routes[route] = name
                for old in self._routes_of(name)[:-MOST_ROUTES]:
                    del self._routes[old]
            if envelope or len(body):  # a message in several parts goes on as an empty, malformed one
                received.append((name, b"" if envelope else body.bytes))
        return received

    def _routes_of(self, name: str) -> list[bytes]:
        return [route for route, owner in self._routes.items() if owner == name]

    def send(self, name: str, data: bytes) -> None:
        """To every connection with this node's key. ZeroMQ drops what is for one that has closed."""
        for route in self._routes_of(name):
            self._control.send_multipart([route, data])


@contextmanager
def connect(key: Key, center: Address) -> Iterator[NodeSockets]:
    with _context(center) as context:
        yield NodeSockets(context, key, center)


@contextmanager
def listen(key: Key, address: Address) -> Iterator[CenterSockets]:
    with _context(address) as context:
        yield CenterSockets(context, key, address)
