"""The audio files and the RTTM that a run leaves."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import reblock, spans
from wasn.dsp.intervals import Span, runs
from wasn.methods.take import Take
from wasn.methods.timeline import Timeline
from wasn.storage.wav import open_wav

BLOCK_SAMPLES = 1 << 17
ACTIVITY_STEP_S = 0.02
LONGEST_PAUSE_S, SHORTEST_TURN_S = 0.42, 0.1
LOUD, CROSSTALK, ABOVE_NOISE = 0.1, 0.01, 4  # of the mean energy, of the loudest talker's, and of the file's floor
SOFTEST, HIGHEST_FLOOR, LEAST_PEAK = 0.01, 0.03, 0.3  # of a talker's usual energy; a turn reaches the last
EXCERPT_S = 8


def write_synced(
    timeline: Timeline, out: Path, stems: dict[str, str], progress: Callable[[float], None], *, keep: bool
) -> dict[str, str]:
    """Returns each node's file. With `keep`, the nodes remember what was resampled."""
    files = {node.name: f"synced/{stems[node.name]}.wav" for node in timeline.nodes}
    for number, node in enumerate(timeline.nodes):
        with open_wav(out / files[node.name], timeline.rate, node.channels, timeline.samples) as write:
            for start, stop in spans(0, timeline.samples, BLOCK_SAMPLES):
                progress((number + start / timeline.samples) / len(files))
                write(block := node.read(start, stop))
                if keep:
                    node.kept.append(block)
    return files


def write_unplaced(take: Take, span: Span, path: Path) -> None:
    """Sound that has no place on the timeline, as it was recorded."""
    tape = take.tape(rate := round(take.rate * take.speed))
    first, last = (round(time_s * rate) for time_s in span)
    with open_wav(path, rate, take.channels, last - first) as write:
        for start, stop in spans(first, last, BLOCK_SAMPLES):
            write(tape.read(start, stop))


def write_talkers(
    blocks: Iterable[Array],
    count: int,
    timeline: Timeline,
    out: Path,
    recording: str,
    progress: Callable[[float], None],
) -> list[str]:
    """`recording` names the file whose time the RTTM counts in."""
    files = [f"talkers/talker_{number + 1}.wav" for number in range(count)]
    step, energies = round(ACTIVITY_STEP_S * timeline.rate), list[Array]()
    with ExitStack() as stack:
        writers = [stack.enter_context(open_wav(out / file, timeline.rate, 1, timeline.samples)) for file in files]
        for block in reblock(blocks, 100 * step):
            progress(100 * step * len(energies) / timeline.samples)
            for write, talker in zip(writers, block.T, strict=True):
                write(talker)
            energies.append(np.add.reduceat(block**2, np.arange(0, len(block), step)))
    step_s, lines, field = step / timeline.rate, [], "_".join(recording.split())  # spaces part an RTTM's fields
    for start, stop, talker in speaking_turns(np.concatenate(energies), step_s):
        times = f"{start * step_s:.3f} {min(stop * step_s, timeline.samples / timeline.rate) - start * step_s:.3f}"
        lines.append(f"SPEAKER {field} 1 {times} <NA> <NA> talker_{talker + 1} <NA> <NA>\n")
    (out / "talkers.rttm").write_text("".join(lines), "utf-8")
    return files


def speaking_turns(energies: Array, step_s: float) -> list[tuple[int, int, int]]:
    """(first step, last step, talker): a talker speaks while near its own usual level, and not far below another."""
    loudest, turns = energies.max(axis=1), []
    is_loud = loudest > LOUD * energies.sum(axis=1).mean()
    for talker, own in enumerate(energies.T):
        if not (leads := (own == loudest) & is_loud).any():
            continue
        usual = np.median(own[leads])
        floor = np.clip(ABOVE_NOISE * np.quantile(own, 0.1), SOFTEST * usual, HIGHEST_FLOOR * usual)
        steps = np.flatnonzero((own > floor) & (own > CROSSTALK * loudest))
        for first, last in runs(steps, LONGEST_PAUSE_S / step_s, round(SHORTEST_TURN_S / step_s)):
            if own[int(first) : int(last) + 1].max() > LEAST_PEAK * usual:
                turns.append((int(first), int(last) + 1, talker))
    return sorted(turns)


def write_before(timeline: Timeline, out: Path, *, mixed: bool) -> dict[str, float]:
    """A few seconds as they were recorded, for the report: the reference, or all nodes played together."""
    (take, time_map), rate = timeline.nodes[0].takes[0], timeline.rate
    piece = max(time_map.pieces(), key=lambda piece: piece.end_s - piece.start_s)
    length = max(1, round(min(EXCERPT_S, piece.end_s - piece.start_s) * rate))
    start = round((piece.node_s[0] + piece.node_s[-1]) / 2 * rate) - length // 2
    takes = [node.takes[0][0] for node in timeline.nodes] if mixed else [take]
    with open_wav(out / "before.wav", rate, 1, length) as write:
        write(np.mean([each.tape(rate).read(start, start + length)[:, 0] for each in takes], axis=0))
    return {
        "start_s": max(0.0, float(piece.to_reference(start / rate)) - timeline.first / rate),
        "seconds": length / rate,
    }
