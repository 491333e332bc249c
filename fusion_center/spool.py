"""The log on disk of every accepted message. Estimation, resuming and replay all read it."""

import json
import os
import struct
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

from wasn.protocol.errors import BadInput
from wasn.protocol.job import Job

FILE_NAME = "frames.spool"
FORMAT = 1
RECORD = struct.Struct(">HI")  # the node's number, and the length of the message that follows


class Place(NamedTuple):
    offset: int
    size: int


class Spool:
    """A line of JSON, then records. Writes are unbuffered, so they outlive a killed process."""

    def __init__(self, folder: Path, mode: str = "rb") -> None:
        path = folder / FILE_NAME
        try:
            with path.open("rb") as file:
                line = file.readline()
            header = json.loads(line)
            if header["format"] != FORMAT:
                raise BadInput(f"{path} has format {header['format']}; this version of wasn reads {FORMAT}")
            self.run, self.job = bytes.fromhex(header["run"]), Job(**header["job"])
        except FileNotFoundError:
            raise BadInput(f"{folder} holds no {FILE_NAME}, so it is not a run's results folder") from None
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            raise BadInput(f"{path} is not a spool") from None
        self._file = path.open(mode, buffering=0)
        self._start = self._end = len(line)

    @classmethod
    def for_writing(cls, folder: Path, job: Job) -> Self:
        """A new spool, or the one that a killed fusion center left."""
        if not (path := folder / FILE_NAME).exists():
            header = {"format": FORMAT, "run": os.urandom(4).hex(), "job": asdict(job)}
            path.write_text(json.dumps(header) + "\n")
        spool = cls(folder, "r+b")
        spool._end = max((sum(place) for _, _, place in spool.records()), default=spool._start)
        spool._file.truncate(spool._end)  # a torn last record was never acknowledged
        spool._file.seek(spool._end)
        return spool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, node: int, data: bytes) -> Place:
        if self._file.write(RECORD.pack(node, len(data)) + data) != RECORD.size + len(data):
            raise OSError(f"the disk is full: cannot write {self._file.name}")
        self._end += RECORD.size + len(data)
        return Place(self._end - len(data), len(data))

    def read(self, place: Place) -> bytes:
        return os.pread(self._file.fileno(), place.size, place.offset)

    def records(self) -> Iterator[tuple[int, bytes, Place]]:
        offset = self._start
        while len(head := self.read(Place(offset, RECORD.size))) == RECORD.size:
            node, size = RECORD.unpack(head)
            place = Place(offset + RECORD.size, size)
            if len(data := self.read(place)) < size:
                return
            yield node, data, place
            offset = sum(place)
