"""The log on disk of every accepted message. Estimation, resuming and replay all read it."""

import errno
import json
import mmap
import os
import re
import shutil
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

from wasn.protocol.errors import BadInput
from wasn.protocol.job import Job
from wasn.protocol.limits import MAX_MESSAGE_BYTES
from wasn.protocol.messages import Message, Rejected, decode

FILE_NAME = "frames.spool"
FORMAT = 2
HEAD = struct.Struct(">HI")  # the node's tag, and the length of the message that follows
# By format, the tag is this times the node's number. No checksum covers it, but no flipped bit gives another's.
TAG_STEPS = {1: 1, 2: 61}


class Place(NamedTuple):
    offset: int
    size: int


class Record(NamedTuple):
    node: int
    message: Message
    place: Place


class Spool:
    """A line of JSON, then records. It only ever grows, and unbuffered, so that it outlives a killed process."""

    def __init__(self, folder: Path, mode: str = "rb") -> None:
        path = folder / FILE_NAME
        try:
            with path.open("rb") as file:
                line = file.readline()
            header = json.loads(line)
            if header["format"] not in TAG_STEPS:
                raise BadInput(f"{path} has format {header['format']}; this version of wasn reads 1 to {FORMAT}")
            self.run, self.job = bytes.fromhex(header["run"]), Job(**header["job"])
        except FileNotFoundError:
            raise BadInput(f"{folder} holds no {FILE_NAME}, so it is not a run's results folder") from None
        except BadInput:
            raise
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{path} is not a spool, or its first line is damaged") from None
        self._file = path.open(mode, buffering=0)
        self._tags = [TAG_STEPS[header["format"]] * number for number in range(len(self.job.nodes))]
        self._start, self._end = len(line), self._file.seek(0, os.SEEK_END)
        self.damage: dict[int, int] = {}  # the sizes of the stretches that `records` has skipped, by offset

    @classmethod
    def for_writing(cls, folder: Path, job: Job) -> Self:
        """A new spool, or the one that a killed fusion center left."""
        if not (path := folder / FILE_NAME).exists():
            header = {"format": FORMAT, "run": os.urandom(4).hex(), "job": asdict(job)}
            path.write_text(json.dumps(header) + "\n")
        return cls(folder, "a+b")

    def add_nodes(self, job: Job) -> None:
        """Rewrites the first line for a job that has further nodes. The old file stays until the new one is whole."""
        path = Path(self._file.name)
        with path.open("rb") as old, (part := path.with_suffix(".part")).open("wb") as new:
            new.write(json.dumps(json.loads(old.readline()) | {"job": asdict(job)}).encode() + b"\n")
            shutil.copyfileobj(old, new)
        part.replace(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, node: int, data: bytes) -> Place:
        written = 0
        with suppress(OSError):
            written = self._file.write(HEAD.pack(self._tags[node], len(data)) + data)
        if written != HEAD.size + len(data):
            raise OSError(errno.ENOSPC, "the disk is full", self._file.name)
        self._end += written
        return Place(self._end - len(data), len(data))

    def read(self, place: Place) -> bytes:
        return os.pread(self._file.fileno(), place.size, place.offset)

    def records(self, after: Place | None = None) -> Iterator[Record]:
        """Every intact record. Past damage, reading resumes at the next message whose checksum holds."""
        offset = sum(after) if after else self._start
        while offset < self._end:
            if record := self._record_at(offset) or self._record_past(offset):
                yield record
            offset = sum(record.place) if record else self._end

    def _record_at(self, offset: int) -> Record | None:
        with suppress(struct.error, Rejected):
            tag, size = HEAD.unpack(self.read(Place(offset, HEAD.size)))
            if tag in self._tags and size <= MAX_MESSAGE_BYTES:
                place = Place(offset + HEAD.size, size)
                return Record(self._tags.index(tag), decode(self.read(place)), place)
        return None

    def _record_past(self, damaged: int) -> Record | None:
        tags = b"|".join(re.escape(tag.to_bytes(2)) for tag in self._tags)
        likely = re.compile(rb"(?=(?:%b)\0...[\x90-\x9f\xdc\xdd])" % tags, re.DOTALL)  # a head, then a msgpack array
        with mmap.mmap(self._file.fileno(), self._end, access=mmap.ACCESS_READ) as content:
            offset, record = damaged, None
            while not record and offset < self._end:
                offset = found.start() if (found := likely.search(content, offset + 1)) else self._end
                record = self._record_at(offset)
        self.damage[damaged] = offset - damaged
        return record
