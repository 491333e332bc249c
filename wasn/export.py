"""A simulated scene as plain files, for use with other tools."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from wasn.drivers.plan import Plan
from wasn.dsp.framing import spans
from wasn.dsp.time_map import TimeMap
from wasn.node.capture import Capture
from wasn.node.setup import NodeSetup
from wasn.node.sources import open_source
from wasn.protocol.faults import Drop, MicrophoneFault, SkewStep
from wasn.protocol.keys import file_names
from wasn.protocol.meter import Stopwatch
from wasn.scenarios.scene import Scene
from wasn.scenarios.scoring import images_on_timeline
from wasn.scenarios.scoring.exporting import export_references
from wasn.staging import Stage
from wasn.storage.wav import open_wav

FASTEST_CLOCK = 1.01
PATH_STEP_S = 0.1


def export(stage: Stage, plan: Plan, folder: Path) -> None:
    """What each node recorded, each source alone at the reference's first microphone, and the truth of the scene."""
    scene, names = stage.scene, file_names(stage.job.nodes)
    folder.mkdir(parents=True, exist_ok=True)
    files = [
        _write_recording(setup, node in plan.clocked, folder, names[node])
        for node, setup in enumerate(plan.node_setups().values())
    ]
    clock = stage.truth.clock(0)
    samples = int(clock.node_s[-1] * scene.rate + 1e-6)
    for kind, count in (("talker", scene.scenario.talkers.count), ("noise", len(scene.scenario.noise.sources))):
        with ExitStack() as stack:
            paths = [folder / "truth" / f"{kind}_{number + 1}.wav" for number in range(count)]
            writers = [stack.enter_context(open_wav(path, scene.rate, 1, samples)) for path in paths]
            for span in spans(0, samples, 10 * scene.rate):
                images = images_on_timeline(scene, 0, clock.inverse(), *span, noises=kind == "noise")
                for write, image in zip(writers, images, strict=True):
                    write(image)
    maps = [stage.truth.time_map(number).thinned(1e-7) for number in range(len(names))]
    maps = [each.cut(0, each.node_s[-1]) for each in maps]
    truth = {
        "schema": 1,
        "nodes": [
            {"name": name, "file": file, "offset_s": each.start_s, "skew_ppm": each.skew_ppm, "time_map": each.knots}
            for name, file, each in zip(stage.job.nodes, files, maps, strict=True)
        ],
        "turns": _turns(scene, clock),
    }
    if not scene.scenario.room.impulse_responses:
        truth["room"] = stage.room
    (folder / "truth" / "truth.json").write_text(json.dumps(truth, indent=1))
    export_references(scene, {name: stage.truth.clock(number) for number, name in enumerate(names)}, folder / "truth")


def _write_recording(setup: NodeSetup, is_device_file: bool, folder: Path, name: str) -> str:
    """The device's own file, unless it has none or a fault changes the sound after it. Returns the file's name."""
    if is_device_file and not any(isinstance(each, Drop | SkewStep | MicrophoneFault) for each in setup.parsed_faults):
        return shutil.copyfile(setup.source, folder / f"{name}{Path(setup.source).suffix}").name
    assert setup.clock
    capture, seconds = Capture(setup, open_source(setup), Stopwatch()), setup.clock[-1][0]
    longest = round(FASTEST_CLOCK * seconds * capture.rate)
    with open_wav(folder / f"{name}.wav", capture.rate, capture.channels, longest, 16) as write:
        for block in capture.blocks(capture.rate):
            write((block * 2**15).astype(np.int16))
    return f"{name}.wav"


def _turns(scene: Scene, clock: TimeMap) -> list[dict[str, Any]]:
    """Who spoke when, on the reference's clock, and in a simulated room where."""
    turns = []
    for turn in scene.turns:
        span_s = np.array([turn.start, turn.stop - 1]) / scene.rate
        start_s, end_s = clock.to_node(np.array([turn.start, turn.stop]) / scene.rate).tolist()
        entry: dict[str, Any] = {"talker": turn.talker + 1, "start_s": start_s, "end_s": end_s}
        if not scene.scenario.room.impulse_responses:
            times_s = np.linspace(span_s[0], span_s[1], 2 + int(np.ptp(span_s) / PATH_STEP_S))
            places_m = scene.routes[turn.talker].position_at(times_s)
            entry["position_m"] = places_m.mean(axis=0).tolist()
            if np.ptp(places_m, axis=0).any():
                entry["path"] = np.c_[clock.to_node(times_s), places_m].round(4).tolist()
        turns.append(entry)
    return turns
