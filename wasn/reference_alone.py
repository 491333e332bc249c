"""What the reference gets with no network: `auto` on its own microphones, with no faults and no bits."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import soundfile

from wasn.drivers import OnEvent, drive
from wasn.drivers.plan import Plan
from wasn.fusion_center.job import Job
from wasn.protocol.errors import BadInput
from wasn.scenarios.scoring import Output, score_separation, score_speech, summed_up
from wasn.staging import Stage
from wasn.storage.wav import read_wav

Scores = dict[str, Any]

_known: dict[tuple[object, ...], Scores] = {}  # a sweep runs many methods on each scene


def reference_alone(stage: Stage, plan: Plan, *, stoi: bool = True, on_event: OnEvent = lambda _: None) -> Scores:
    """Its part of a run's scores, which is empty if the run separates nothing."""
    if stage.job.task != "separate":
        return {}
    key = _digest(plan.sources[0]), repr(stage.scene.clocks[0].knots), stage.job.talkers, stoi, stage.extras
    if key not in _known:
        _known[key] = _scores(stage, plan, stoi, on_event)
    return {"reference_alone": _known[key]}


def _digest(path: Path) -> str:
    """Of a WAV file's samples only, because its header holds the time at which it was written."""
    if path.suffix != ".wav":
        return hashlib.sha256(path.read_bytes()).hexdigest()
    digest = hashlib.sha256()
    for block in soundfile.blocks(path, 1 << 16, dtype="float32"):
        digest.update(block)
    return digest.hexdigest()


def _scores(stage: Stage, plan: Plan, stoi: bool, on_event: OnEvent) -> Scores:
    scene, clock, extras, outputs = stage.scene, stage.scene.clocks[0], stage.extras, list[Output]()
    job = Job(
        "separate", stage.job.nodes[:1], codec="pcm16", talkers=stage.job.talkers, output_rate=scene.rate, rest=False
    )
    alone = Plan(job.resolved({}), plan.sources[:1], [clock], {}, clocked=plan.clocked)
    with TemporaryDirectory(prefix="wasn-") as folder:
        if scene.scenario.microphones[0] > 1:
            with suppress(BadInput):  # there is nothing to separate, so it is left with the mixture
                report = drive("memory", alone, Path(folder), on_event)
                outputs = [Output(partial(read_wav, Path(folder, each["file"]), 0), 0) for each in report["talkers"]]
        talkers = score_separation(
            scene, outputs, {0: clock.inverse()}, float(clock.node_s[-1]), stoi=stoi, extras=extras
        )
        return summed_up(scene, talkers, len(outputs), extras) | score_speech(scene, clock, Path(folder), 0, extras)


@contextmanager
def meanwhile(stage: Stage, plan: Plan) -> Iterator[Callable[[], Scores]]:
    """Works it out in a thread, while this process only waits for the network's. Leaving the block stops it."""

    def unless_left(_: object) -> None:
        if left.is_set():
            raise CancelledError

    left = Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(reference_alone, stage, plan, on_event=unless_left).result
        finally:
            left.set()
