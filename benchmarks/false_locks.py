"""How often unrelated recordings lock, and related ones fail to: python benchmarks/false_locks.py --speech DIR

A sweep cannot do this, because it pairs recordings from different scenes.
"""

import argparse
from pathlib import Path

import loky
import soundfile

import wasn
from wasn.drivers.processes import WORKER_ENVIRONMENT

METHODS = ("sparse-phase", "waveform")


def voices_apart(folder, scratch, half):
    """Two scenes that shared a talker's words would be related."""
    (own := scratch / str(half)).mkdir()
    for path in sorted(folder.rglob("*.flac"))[half::2]:
        (own / path.name).symlink_to(path.resolve())
    return own


def trial(seed, folders):
    scenes = []
    for half, folder in enumerate(folders):
        changes = {
            "nodes.microphones": 1,
            "nodes.count": 2,
            "talkers.count": 1 + seed % 3,
            "clocks.start_s": {"min": -10, "max": 10},
        }
        run = wasn.run(
            set=changes,
            seed=2 * seed + half,
            speech=folder,
            separator="none",
            align="none",
            driver="memory",
            export=True,
        )
        scenes.append(
            ([soundfile.read(run.folder / f"recordings/{name}.wav") for name in "ab"], run.report["nodes"][1]["truth"])
        )
    counts = []
    for method in METHODS:
        related = [(wasn.align(pair, align=method).nodes[1], truth) for pair, truth in scenes]
        unrelated = [wasn.align([scenes[0][0][side], scenes[1][0][side]], align=method).nodes[1] for side in (0, 1)]
        right = sum(
            node.state == "locked" and abs(node.offset_s - truth["offset_s"]) < 0.012 for node, truth in related
        )
        counts += [right, sum(node.state == "locked" for node in unrelated)]
    return counts


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, required=True)
    parser.add_argument("--pairs", type=int, default=200)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch, loky.ProcessPoolExecutor(env=WORKER_ENVIRONMENT) as pool:
        folders = [voices_apart(arguments.speech, Path(scratch), half) for half in (0, 1)]
        seeds = range(1000, 1000 + arguments.pairs // 2)
        totals = [sum(column) for column in zip(*pool.map(trial, seeds, [folders] * len(seeds)), strict=True)]
    for method, right, false in zip(METHODS, totals[::2], totals[1::2], strict=True):
        print(
            f"{method}: {right} of {2 * len(seeds)} related pairs locked within 12 ms; {false} unrelated pairs locked"
        )
