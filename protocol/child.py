"""The pipes between the launcher and a child process: one JSON value a line, each way."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wasn.protocol.errors import WasnError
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
        tell({"error": str(error)} if isinstance(error, WasnError) else {"crash": describe_crash(error)})
        status = getattr(error, "exit_status", 1)
    sys.stdout.flush()
    os._exit(status)  # the reading thread would hold up a normal exit


def describe_crash(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" ({trace.tb_frame.f_code.co_filename}:{trace.tb_lineno})" if trace else ""
    return f"{type(error).__name__}: {error}{place}"
