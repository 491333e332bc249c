"""The pipes between the launcher and a child process: one JSON value a line, each way."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wasn.protocol.errors import FORESEEN, describe
from wasn.protocol.plugins import load_plugins
from wasn.protocol.setups import Launch

Tell = Callable[[dict[str, Any]], None]


@contextmanager
def launched(on_line: Callable[[str], None] = lambda _: None) -> Iterator[tuple[Launch, Tell]]:
    """A child's orders and its way to report. The child ends when its launcher does, however that ends."""
    orders, reports = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a plug-in's prints must not mix with the reports
    lock = threading.Lock()

    def tell(event: dict[str, Any]) -> None:
        with lock:
            reports.write(json.dumps(event).encode() + b"\n")

    def follow_launcher() -> None:
        for line in orders:
            on_line(json.loads(line))
        os._exit(1)

    launch = Launch.parse(orders.readline() or os._exit(1))
    threading.Thread(target=follow_launcher, daemon=True).start()
    status = 0
    try:
        load_plugins(launch.plugins)
        yield launch, tell
    except Exception as error:
        tell({"error" if isinstance(error, FORESEEN) else "crash": describe(error)})
        status = getattr(error, "exit_status", 1)
    sys.stdout.flush()
    os._exit(status)  # the reading thread would hold up a normal exit


@contextmanager
def first_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C calls `action`, and the next one interrupts as usual."""

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        action()

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, usual if usual is signal.SIG_IGN else handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
