"""What a process is told when it starts. None of this crosses the network."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from wasn.protocol.faults import FAULTS, Fault
from wasn.protocol.job import PATIENCE_S, Job
from wasn.protocol.keys import Key
from wasn.protocol.plugins import Plugins

STDIN = "-"


@dataclass(frozen=True)
class NodeSetup:
    name: str
    source: str  # a file, or STDIN
    clock: list[list[float]] | None = None  # knots from the node's seconds to the file's, in a simulation
    faults: list[str] = field(default_factory=list)
    life: int = 0  # how often the node has been restarted
    seed: int = 0
    patience_s: float = PATIENCE_S
    pcm: tuple[int, int, str] = (16000, 1, "<i2")  # rate, channels and sample type on standard input

    @property
    def parsed_faults(self) -> list[Fault]:
        return [FAULTS.parse(text) for text in self.faults]


@dataclass(frozen=True)
class CenterSetup:
    job: Job
    out: str
    life: int = 0


@dataclass(frozen=True)
class Launch:
    """A setup with its key and address, as one line on a child's standard input: keys stay off the disk."""

    setup: NodeSetup | CenterSetup
    key: Key
    address: str
    plugins: Plugins

    def line(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def parse(cls, line: bytes) -> Self:
        values: dict[str, Any] = json.loads(line)
        setup = values["setup"]
        setup = CenterSetup(**setup | {"job": Job(**setup["job"])}) if "job" in setup else NodeSetup(**setup)
        return cls(setup, Key(**values["key"]), values["address"], values["plugins"])
