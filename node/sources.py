"""Where a node's sound comes from. A source can be played again from its start."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import as_float
from wasn.protocol.limits import check_format
from wasn.protocol.messages import TICK_S
from wasn.protocol.setups import STDIN, NodeSetup
from wasn.protocol.tape import Tape
from wasn.storage.audio_files import AudioFile


class Source(Protocol):
    @property
    def rate(self) -> int: ...

    @property
    def channels(self) -> int: ...

    def holds(self, samples: int) -> bool: ...

    def blocks(self) -> Iterator[Array]: ...


class PcmPipe:
    """Raw PCM from a file descriptor. A thread drains it to disk, so a recorder never overruns."""

    def __init__(self, descriptor: int, rate: int, channels: int, sample_type: str) -> None:
        check_format("standard input", rate, channels)
        self.rate, self.channels = rate, channels
        self._type = np.dtype(sample_type)
        self._tape = Tape(channels, dtype=self._type)
        self._closed = False
        self._grown = threading.Condition()
        threading.Thread(target=self._drain, args=[descriptor], daemon=True).start()

    def _drain(self, descriptor: int) -> None:
        held, row = b"", self.channels * self._type.itemsize
        while not self._closed:
            chunk = os.read(descriptor, 1 << 16)
            held += chunk
            whole = len(held) - len(held) % row
            with self._grown:
                self._tape.append(np.frombuffer(held[:whole], self._type).reshape(-1, self.channels))
                self._closed, held = not chunk, held[whole:]
                self._grown.notify_all()

    def holds(self, samples: int, timeout_s: float | None = TICK_S) -> bool:
        """Waits a tick at most, so that a node whose recorder pauses still sends heartbeats."""
        with self._grown:
            return self._grown.wait_for(lambda: self._closed or len(self._tape) >= samples, timeout_s)

    def blocks(self) -> Iterator[Array]:
        start = 0
        while self.holds(start + self.rate, None) and (stop := min(len(self._tape), start + self.rate)) > start:
            yield np.nan_to_num(as_float(self._tape.read(start, stop)), posinf=0, neginf=0)
            start = stop


def open_source(setup: NodeSetup) -> Source:
    return PcmPipe(0, *setup.pcm) if setup.source == STDIN else AudioFile.open(Path(setup.source))
