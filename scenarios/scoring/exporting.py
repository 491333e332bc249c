"""The parts of an export's truth that let any run on its recordings be scored as a simulated one is."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from wasn.dsp import Array
from wasn.dsp.framing import spans
from wasn.dsp.time_map import TimeMap
from wasn.scenarios.scene import Scene
from wasn.scenarios.scoring.annotations import rttm
from wasn.scenarios.scoring.diarization import moved, within
from wasn.scenarios.scoring.simulated import dry_on_timeline, heard_on_timeline, true_turns
from wasn.storage.wav import writing

AT, DRY, CLOCK, MIXTURE = "at", "dry", "clock.json", "mixture"
BLOCK_S = 30
DRY_GAIN = 0.03  # voices have unit power


def _write(folder: Path, names: list[str], render: Callable[[int, int], Array], samples: int, rate: int) -> None:
    folder.mkdir(parents=True)
    with writing(folder), ExitStack() as stack:
        files = [stack.enter_context(soundfile.SoundFile(folder / f"{n}.flac", "w", rate, 1, "PCM_24")) for n in names]
        for span in spans(0, samples, BLOCK_S * rate):
            for file, signal in zip(files, render(*span), strict=True):
                file.write(signal)


def export_references(scene: Scene, clocks: dict[str, TimeMap], folder: Path) -> None:
    """`clocks` lead from each node's seconds to true ones, by its file's name; the first is the reference."""
    (reference, clock), *_ = clocks.items()
    turns, rate = true_turns(scene), scene.rate
    on_clock = within(moved(turns, clock.inverse()), [(0, clock.node_s[-1])])
    (folder / "truth.rttm").write_text(rttm(reference, on_clock), "utf-8")

    def dry(start: int, stop: int) -> Array:
        return DRY_GAIN * np.array([dry_on_timeline(scene, n, clock, start, stop) for n in range(len(turns))])

    _write(folder / DRY, list(turns), dry, int(clock.node_s[-1] * rate), rate)
    # In true time, since a talker's file is also scored where its node was not recording.
    same = TimeMap.linear(0, 0, 1)
    for node, (name, own) in enumerate(list(clocks.items())[: 1 if scene.scenario.crowded else None]):
        _write(
            folder / AT / name,
            [*turns, MIXTURE],
            lambda start, stop, node=node: np.vstack(heard_on_timeline(scene, node, same, start, stop)),  # type: ignore[misc]
            scene.samples,
            rate,
        )
        (folder / AT / name / CLOCK).write_text(json.dumps(own.knots))
