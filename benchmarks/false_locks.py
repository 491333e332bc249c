"""How often unrelated recordings lock, and related ones fail to: python benchmarks/false_locks.py --speech DIR

A sweep cannot do this, because it pairs recordings from different scenes. Each scene is rendered once, and its
recordings serve in many pairs.
"""

import argparse
import random
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import loky
import soundfile

import wasn
from wasn.drivers.processes import WORKER_ENVIRONMENT

METHODS = ("sparse-phase", "waveform")
NODES = "abcde"
FIRST_SEED = 1000
RIGHT_WITHIN_S = 0.012


def voices_apart(folder, scratch, half):
    """Two scenes that shared a talker's words would be related."""
    (own := scratch / f"voices{half}").mkdir()
    for path in sorted(folder.rglob("*.flac"))[half::2]:
        (own / path.name).symlink_to(path.resolve())
    return own


def render(seed, speech, scratch):
    """A scene's files, and the true offset of each but the first."""
    changes = {
        "nodes.microphones": 1,
        "nodes.count": len(NODES),
        "talkers.count": 1 + seed % 3,
        "clocks.start_s": {"min": -10, "max": 10},
    }
    quick = {"separator": "none", "align": "none", "driver": "memory"}
    run = wasn.run(set=changes, seed=seed, speech=speech, export=True, out=scratch / str(seed), **quick)
    files = [run.folder / f"recordings/{name}.wav" for name in NODES]
    return files, [node["truth"]["offset_s"] for node in run.report["nodes"][1:]]


def found_offset_s(files, method):
    """None unless the two were placed on one timeline."""
    first, second = wasn.align([soundfile.read(file) for file in files], align=method).nodes
    return second.offset_s - first.offset_s if first.time_map and second.time_map else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, required=True)
    parser.add_argument("--scenes", type=int, default=50, help=f"each gives {len(NODES) - 1} related pairs")
    parser.add_argument("--pairs", type=int, default=1000, help="unrelated ones")
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    with TemporaryDirectory() as name, loky.ProcessPoolExecutor(given.workers, env=WORKER_ENVIRONMENT) as pool:
        scratch, seeds = Path(name), range(FIRST_SEED, FIRST_SEED + given.scenes)
        voices = [voices_apart(given.speech, scratch, half) for half in (0, 1)]
        scenes = list(pool.map(render, seeds, [voices[seed % 2] for seed in seeds], [scratch] * len(seeds)))
        related = [(files[0], file) for files, _ in scenes for file in files[1:]]
        true_s = [offset_s for _, offsets_s in scenes for offset_s in offsets_s]
        even, odd = ([file for files, _ in scenes[half::2] for file in files] for half in (0, 1))
        unrelated = [*product(even, odd), *product(odd, even)]
        if len(unrelated) < given.pairs:
            parser.error(f"{given.scenes} scenes give only {len(unrelated)} unrelated pairs")
        unrelated = random.Random(0).sample(unrelated, given.pairs)
        for method in METHODS:
            found_s = pool.map(found_offset_s, related, [method] * len(related))
            right = sum(
                found is not None and abs(found - true) < RIGHT_WITHIN_S
                for found, true in zip(found_s, true_s, strict=True)
            )
            print(f"{method}: {right} of {len(related)} related pairs locked within {1000 * RIGHT_WITHIN_S:.0f} ms")
        # Where sparse-phase finds nothing, waveform tries as well, so one run tests both.
        false = sum(found is not None for found in pool.map(found_offset_s, unrelated, METHODS[:1] * len(unrelated)))
        print(f"either: {false} of {len(unrelated)} unrelated pairs locked")


if __name__ == "__main__":
    main()
