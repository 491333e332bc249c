"""Where a WAV file's sound ends. Its header may count too little: the recorder lost power, or passed 4 GB."""

import os
import re
import struct
from typing import BinaryIO

CHUNK = struct.Struct("<4sI")  # a name, and the size of what follows
WRAP = 1 << 32
FORMS = (b"RIFF", b"RF64", b"BW64")
METADATA = re.compile(
    rb"LIST|cue |id3 |ID3 |iXML|axml|bext|cart|smpl|inst|acid|PEAK|levl|chna|fact|_PMX|DISP|JUNK|junk|PAD |FLLR|guan"
)
APPENDED_TAG = re.compile(rb"ID3[\x02-\x04]\x00|APETAGEX")  # what taggers add outside the chunks
ID3V1_BYTES = 128
TAIL_BYTES = 4 << 20  # searched for metadata when the header does not tell where that starts
MAX_CHUNKS = 256  # on either side of the sound


def sound_span(file: BinaryIO) -> range | None:
    """The bytes that hold the sound, or None if this is no WAV file with its format first."""
    if (declared := _declared_span(file)) is None:
        return None
    size = file.seek(0, os.SEEK_END)
    if _read(file, size - ID3V1_BYTES, 3) == b"TAG" and declared.stop != size:
        size -= ID3V1_BYTES
    for stop in range(declared.stop, size + 1, WRAP):
        # An odd size is followed by a byte of padding, which some writers forget.
        for offset in {stop, stop + (stop - declared.start) % 2}:
            head = _read(file, offset, CHUNK.size)
            if METADATA.match(head) or APPENDED_TAG.match(head) or _chunks_to_the_end(file, offset, size):
                return range(declared.start, stop)
    tail = max(declared.start, size - TAIL_BYTES)
    names = (tail + match.start() for match in METADATA.finditer(_read(file, tail, TAIL_BYTES)))
    return range(declared.start, next((offset for offset in names if _chunks_to_the_end(file, offset, size)), size))


def _read(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(max(offset, 0))
    return file.read(count)


def _declared_span(file: BinaryIO) -> range | None:
    head = _read(file, 0, 12)
    if head[:4] not in FORMS or head[8:] != b"WAVE":
        return None
    offset, long_size, has_format = len(head), None, False
    for _ in range(MAX_CHUNKS):
        if len(head := _read(file, offset, CHUNK.size)) < CHUNK.size:
            break
        (name, size), offset = CHUNK.unpack(head), offset + CHUNK.size
        if name == b"data":
            return range(offset, offset + (long_size or size)) if has_format else None
        if name == b"ds64":  # RF64's 64-bit sizes: the file's, then the sound's
            long_size = int.from_bytes(_read(file, offset + 8, 8), "little")
        has_format |= name == b"fmt "
        offset += size + size % 2
    return None


def _chunks_to_the_end(file: BinaryIO, offset: int, end: int) -> bool:
    """Whether whole chunks lead from here to the end of the file, which sound all but never does by chance."""
    for _ in range(MAX_CHUNKS):
        if end - offset < CHUNK.size:
            return -1 <= end - offset <= 0  # the last padding may be missing
        name, size = CHUNK.unpack(_read(file, offset, CHUNK.size))
        if not re.fullmatch(rb"[ -~]{4}", name):
            return False
        offset += CHUNK.size + size + size % 2
    return False
