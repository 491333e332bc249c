"""Signals with known answers, and real commands."""

import subprocess
import sys
import time
from functools import cache

import numpy as np
import psutil
import soundfile
import soxr

import wasn
from wasn.scenarios.talk import BUNDLED_SPEECH

RATE = 16000
WASN = [sys.executable, "-m", "wasn"]
QUICK = {"duration_s": 8, "room.rt60_s": 0.2, "room.size_m": [5, 5, 2.6]}


@cache
def voice(name="john"):
    return soundfile.read(BUNDLED_SPEECH / f"{name}.flac", dtype="float32")[0]


def heard(sound, start_s=0.0, seconds=None, skew_ppm=0.0, *, noise=1e-3, seed=0):
    """A device's recording, resampled by soxr and so independently of wasn's own clock."""
    part = sound[round(start_s * RATE) :]
    part = soxr.resample(part, RATE, RATE * (1 + skew_ppm * 1e-6), "VHQ") if skew_ppm else part
    part = part[: None if seconds is None else round(seconds * RATE)]
    return (part + noise * np.random.default_rng(seed).standard_normal(part.shape)).astype(np.float32)


def music(seconds, seed):
    """Plucked notes from one scale, on a steady beat."""
    random, time_s = np.random.default_rng(seed), np.arange(RATE) / RATE
    out = np.zeros((seconds + 1) * RATE, np.float32)
    for beat in range(4 * seconds):
        pitch_hz = 220 * 2 ** (random.choice([0, 2, 4, 5, 7, 9, 11, 12, 14, 16]) / 12)
        note = sum(np.sin(2 * np.pi * k * pitch_hz * time_s + random.uniform(0, 6)) / k for k in range(1, 9))
        out[beat * RATE // 4 :][:RATE] += random.uniform(0.03, 0.1) * note * np.exp(-5 * time_s)
    return out[: seconds * RATE]


def error_db(found, wanted):
    return 10 * np.log10(np.sum((found - wanted) ** 2) / np.sum(wanted**2) + 1e-30)


def simulate(scenario="meeting", changes=None, **options):
    """In memory, and for a meeting short and dry."""
    changes = (QUICK if scenario == "meeting" else {}) | (changes or {})
    return wasn.run(scenario, set=changes, **{"driver": "memory"} | options)


def command(*words, cwd=None, timeout=120):
    return subprocess.run([*WASN, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=timeout)


def start(*words, **popen):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*WASN, *map(str, words)], **pipes | popen)


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
