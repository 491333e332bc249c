"""A simulated scene as plain files, for use with other tools."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from wasn.drivers.plan import Plan
from wasn.dsp.framing import spans
from wasn.node.capture import Capture
from wasn.node.sources import open_source
from wasn.protocol.keys import file_names
from wasn.protocol.meter import Stopwatch
from wasn.scenarios.scoring import images_on_timeline
from wasn.staging import Stage
from wasn.storage.wav import open_wav

FASTEST_CLOCK = 1.01


def export(stage: Stage, plan: Plan, folder: Path) -> None:
    """What each node recorded, each source alone at the reference's first microphone, and the true time maps."""
    scene, names = stage.scene, file_names(stage.job.nodes)
    longest = round(scene.samples * FASTEST_CLOCK * max(scene.scenario.rates) / scene.rate)
    for name, setup in zip(names, plan.node_setups().values(), strict=True):
        capture = Capture(setup, open_source(setup), Stopwatch())
        with open_wav(folder / f"{name}.wav", capture.rate, capture.channels, longest, 16) as write:
            for block in capture.blocks(capture.rate):
                write((block * 2**15).astype(np.int16))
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
