"""Values to bits and back. Codes are packed most significant bit first, padded to a whole byte."""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import phasor

LOWEST_LEVEL_DB = -93
LEVEL_STEP_DB = 3


def pack_bits(codes: Array, bits: int) -> bytes:
    return np.packbits(codes.reshape(-1, 1).astype(np.uint16) >> np.arange(bits, dtype=np.uint16)[::-1] & 1).tobytes()


def packed_bytes(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def unpack_bits(data: bytes, bits: int, count: int) -> Array:
    if len(data) != packed_bytes(count, bits):
        raise ValueError(f"{len(data)} bytes cannot hold exactly {count} codes of {bits} bits")
    digits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits).reshape(count, bits)
    return digits @ (1 << np.arange(bits)[::-1])


def phase_codes(values: Array, bits: int) -> Array:
    return np.rint(np.angle(values) * (2**bits / (2 * np.pi))).astype(int) % 2**bits


def encode_phases(values: Array, bits: int) -> bytes:
    return pack_bits(phase_codes(values, bits), bits)


def decode_phases(data: bytes, bits: int, count: int) -> Array:
    return phasor(unpack_bits(data, bits, count) * (2 * np.pi / 2**bits))


def _ladder(header: int, bits: int) -> tuple[float, float]:
    """The lowest level and the step, in dB, that a header byte stands for: 5 bits of centre, 3 of range."""
    centre_db, range_db = LOWEST_LEVEL_DB + LEVEL_STEP_DB * (header >> 3), 4 * 1.6 ** (header & 7)
    step_db = range_db / 2**bits
    return centre_db - (range_db - step_db) / 2, step_db


def encode_levels(levels_db: Array, bits: int) -> bytes:
    """A header byte that fits a uniform quantizer to these levels, then their codes."""
    if not len(levels_db):
        return b""
    low, high = float(levels_db.min()), float(levels_db.max())
    centre = min(max(round(((low + high) / 2 - LOWEST_LEVEL_DB) / LEVEL_STEP_DB), 0), 31)
    needed_db = 2 * max(abs(edge - LOWEST_LEVEL_DB - LEVEL_STEP_DB * centre) for edge in (low, high))
    header = centre << 3 | sum(needed_db > 4 * 1.6**size * (1 + 1 / 2**bits) for size in range(7))
    lowest_db, step_db = _ladder(header, bits)
    codes = np.minimum(np.maximum(np.rint((levels_db - lowest_db) / step_db), 0), 2**bits - 1)
    return bytes([header]) + pack_bits(codes, bits)


def level_bytes(count: int, bits: int) -> int:
    return count and 1 + packed_bytes(count, bits)


def decode_levels(data: bytes, bits: int, count: int) -> Array:
    if len(data) != level_bytes(count, bits):
        raise ValueError(f"{len(data)} bytes cannot hold exactly {count} levels of {bits} bits")
    if not count:
        return np.zeros(0, np.float32)
    lowest_db, step_db = _ladder(data[0], bits)
    return (lowest_db + step_db * unpack_bits(data[1:], bits, count)).astype(np.float32)
