"""The audio files and the RTTM that a run leaves."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from wasn.dsp import Array
from wasn.dsp.framing import reblock, spans
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.keys import file_names

WAV_LIMIT_BYTES = 2**32 - 2**16
ACTIVITY_STEP_S = 0.02
LONGEST_PAUSE_S = 0.5
SHORTEST_TURN_S = 0.2
EXCERPT_S = 8


def open_wav(path: Path, rate: int, channels: int, samples: int) -> soundfile.SoundFile:
    """Float samples, so that nothing clips."""
    path.parent.mkdir(exist_ok=True)
    kind = "WAV" if 4 * channels * samples < WAV_LIMIT_BYTES else "RF64"
    return soundfile.SoundFile(path, "w", rate, channels, "FLOAT", format=kind)


def write_synced(timeline: Timeline, out: Path, progress: Callable[[float], None], *, keep: bool) -> dict[str, str]:
    """Returns each node's file. With `keep`, the tracks remember what was resampled."""
    names = [track.name for track in timeline.tracks]
    files = {name: f"synced/{safe}.wav" for name, safe in zip(names, file_names(names), strict=True)}
    for number, track in enumerate(timeline.tracks):
        with open_wav(out / files[track.name], timeline.rate, track.channels, timeline.samples) as file:
            for start, stop in spans(0, timeline.samples, 1 << 17):
                progress((number + start / timeline.samples) / len(names))
                file.write(block := track.read(start, stop))
                if keep:
                    track.kept.append(block)
    return files


def write_talkers(
    blocks: Iterable[Array], count: int, timeline: Timeline, out: Path, progress: Callable[[float], None]
) -> list[str]:
    files, step = (
        [f"talkers/talker_{number + 1}.wav" for number in range(count)],
        round(ACTIVITY_STEP_S * timeline.rate),
    )
    energies = []
    with ExitStack() as stack:
        writers = [stack.enter_context(open_wav(out / file, timeline.rate, 1, timeline.samples)) for file in files]
        for block in reblock(blocks, 100 * step):
            progress(writers[0].frames / timeline.samples)
            for writer, talker in zip(writers, block.T, strict=True):
                writer.write(talker)
            energies.append(np.add.reduceat(block**2, np.arange(0, len(block), step)))
    step_s, lines = step / timeline.rate, []
    for start, stop, talker in speaking_turns(np.concatenate(energies), step_s):
        times = f"{start * step_s:.3f} {min(stop * step_s, timeline.samples / timeline.rate) - start * step_s:.3f}"
        lines.append(f"SPEAKER wasn 1 {times} <NA> <NA> talker_{talker + 1} <NA> <NA>\n")
    (out / "talkers.rttm").write_text("".join(lines))
    return files


def speaking_turns(energies: Array, step_s: float) -> list[tuple[int, int, int]]:
    """(first step, last step, talker): a talker speaks while near its own usual level, and not far below another."""
    leading = energies >= energies.max(axis=1, keepdims=True)
    usual = np.array(
        [
            np.quantile(own[leads], 0.9) if leads.any() else np.inf
            for own, leads in zip(energies.T, leading.T, strict=True)
        ]
    )
    floors = np.minimum(np.maximum(3e-3 * usual, 4 * np.quantile(energies, 0.1, axis=0)), 0.1 * usual)
    speaking = (energies > floors) & (energies > 0.03 * energies.max(axis=1, keepdims=True))
    turns = []
    for talker, steps in enumerate(map(np.flatnonzero, speaking.T)):
        for run in np.split(steps, np.flatnonzero(np.diff(steps) * step_s > LONGEST_PAUSE_S) + 1):
            if len(run) * step_s >= SHORTEST_TURN_S:
                turns.append((int(run[0]), int(run[-1]) + 1, talker))
    return sorted(turns)


def write_before(timeline: Timeline, out: Path, *, mixed: bool) -> dict[str, float]:
    """A few seconds as they were recorded, for the report: the reference, or all nodes played together."""
    rate, length = timeline.rate, min(EXCERPT_S * timeline.rate, timeline.tracks[0].takes[0][0].samples)
    start = (timeline.tracks[0].takes[0][0].samples - length) // 2
    takes = [track.takes[0][0] for track in timeline.tracks[: None if mixed else 1]]
    with open_wav(out / "before.wav", rate, 1, length) as file:
        file.write(np.mean([take.tape(rate).read(start, start + length)[:, 0] for take in takes], axis=0))
    return {"start_s": (start - timeline.first) / rate, "seconds": length / rate}
