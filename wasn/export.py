"""A simulated scene as plain files, for use with other tools."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from wasn.drivers import Plan
from wasn.dsp.framing import spans
from wasn.node.capture import Capture
from wasn.node.sources import open_source
from wasn.protocol.keys import file_names
from wasn.protocol.meter import Stopwatch
from wasn.scenarios.scoring import images_on_timeline
from wasn.staging import Stage


def export(stage: Stage, plan: Plan, folder: Path) -> None:
    """What each node recorded, each talker at the reference's first microphone, and the true time maps."""

    scene, names = stage.scene, file_names(stage.job.nodes)
    (folder / "truth").mkdir(parents=True)
    for name, setup in zip(names, plan.node_setups().values(), strict=True):
        capture = Capture(setup, open_source(setup), Stopwatch())
        with soundfile.SoundFile(folder / f"{name}.wav", "w", scene.rate, capture.channels, "PCM_16") as file:
            for block in capture.blocks():
                file.write((block * 2**15).astype(np.int16))
    clock = stage.truth.clock(0)
    with ExitStack() as stack:
        paths = [folder / "truth" / f"talker_{number + 1}.wav" for number in range(scene.scenario.talkers.count)]
        files = [stack.enter_context(soundfile.SoundFile(path, "w", scene.rate, 1, "FLOAT")) for path in paths]
        for start, stop in spans(0, int(clock.node_s[-1] * scene.rate + 1e-6), 10 * scene.rate):
            for file, image in zip(files, images_on_timeline(scene, 0, clock.inverse(), start, stop), strict=True):
                file.write(image)
    maps = [stage.truth.time_map(number).thinned(1e-7) for number in range(len(names))]
    maps = [each.cut(0, each.node_s[-1]) for each in maps]
    truth = {
        "schema": 1,
        "nodes": [
            {
                "name": name,
                "file": f"{safe}.wav",
                "offset_s": each.start_s,
                "skew_ppm": each.skew_ppm,
                "time_map": each.knots,
            }
            for name, safe, each in zip(stage.job.nodes, names, maps, strict=True)
        ],
        "turns": [
            {"talker": turn.talker + 1, "start_s": start_s, "end_s": end_s}
            for turn in scene.turns
            for start_s, end_s in [clock.to_node(np.array([turn.start, turn.stop]) / scene.rate).tolist()]
        ],
    }
    (folder / "truth" / "truth.json").write_text(json.dumps(truth, indent=1))
