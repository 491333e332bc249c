"""The references of a simulated scene: each talker's image where its output was rendered, and its dry speech."""

from functools import partial
from pathlib import Path

import numpy as np

from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.dsp.resample import warp
from wasn.dsp.time_map import TimeMap
from wasn.scenarios.scene import Scene
from wasn.scenarios.scoring.annotations import as_turns, read_rttm
from wasn.scenarios.scoring.diarization import Turns, diarization_errors, moved, speech_in, within
from wasn.scenarios.scoring.extras import NO_EXTRAS, Extras
from wasn.scenarios.scoring.separation import Output, Scores, mean_scores, score_talkers
from wasn.scenarios.scoring.words import transcript, word_errors
from wasn.storage.wav import read_wav


def images_on_timeline(
    scene: Scene, node: int, to_reference: TimeMap, start: int, stop: int, *, noises: bool = False
) -> Array:
    """Each talker, or each noise source, at a node's first microphone, moved as its sound was: (count, samples)."""
    rate, render = scene.rate, scene.noise_images if noises else scene.images
    low_s, high_s = to_reference.to_node(np.array([start, stop]) / rate) + [-0.1, 0.1]
    first = int(low_s * rate)
    images = render(first, int(high_s * rate), [scene.first_microphones[node]])[..., 0].T
    part = to_reference.cut(low_s, high_s)
    return warp(
        lambda a, b: excerpt(images, a - first, b - first), part, start, stop, rate=rate, channels=images.shape[1]
    ).T


def heard_on_timeline(scene: Scene, node: int, to_reference: TimeMap, start: int, stop: int) -> tuple[Array, Array]:
    """The talkers' images (talkers, samples), and their mixture with all the noise."""
    images, noises = (images_on_timeline(scene, node, to_reference, start, stop, noises=each) for each in (False, True))
    noise = scene.noise_rms_at(node) * np.random.default_rng(0).standard_normal(stop - start)
    return images, images.sum(axis=0) + noises.sum(axis=0) + noise


def score_separation(
    scene: Scene,
    outputs: list[Output],
    maps: dict[int, TimeMap],
    seconds: float,
    *,
    stoi: bool = True,
    extras: Extras = NO_EXTRAS,
) -> list[Scores]:
    """See `score_talkers`. `maps` lead from true time to the timeline, for each node in use."""

    def hear(node: int, start: int, stop: int) -> tuple[Array, Array]:
        return heard_on_timeline(scene, node, maps[node], start, stop)

    span = 0, round(seconds * scene.rate)
    return score_talkers(
        hear,
        scene.scenario.talkers.count,
        outputs,
        span,
        scene.rate,
        node=next(iter(maps)),
        stoi=stoi,
        measures=extras.measures,
    )


def summed_up(scene: Scene, talkers: list[Scores], outputs: int, extras: Extras = NO_EXTRAS) -> Scores:
    """The means, for a run with so many outputs."""
    return mean_scores(talkers, max(outputs - len({turn.talker for turn in scene.turns}), 0), extras.measures)


def true_turns(scene: Scene) -> Turns:
    """In true time."""
    return {
        f"talker_{talker + 1}": speech_in(partial(scene.dry, talker), scene.samples, scene.rate)
        for talker in range(scene.scenario.talkers.count)
    }


def found_turns(folder: Path) -> Turns:
    """A run's own, in the time of its output files."""
    path = folder / "talkers.rttm"
    return as_turns(each for own in read_rttm(path).values() for each in own) if path.exists() else {}


def dry_on_timeline(scene: Scene, talker: int, timeline: TimeMap, start: int, stop: int) -> Array:
    """`timeline` leads to true time. (samples,)."""
    rate = scene.rate
    return warp(
        lambda *span: scene.dry(talker, *span)[:, None], timeline.inverse(), start, stop, rate=rate, channels=1
    )[:, 0]


def score_speech(
    scene: Scene, timeline: TimeMap, folder: Path, start_s: float = 0, extras: Extras = NO_EXTRAS
) -> Scores:
    """Who spoke when, and what, for the run in `folder`. Its files start at `start_s` of a timeline to true time."""
    scored, rate = [(0.0, float(timeline.node_s[-1]))], scene.rate
    true = within(moved(true_turns(scene), timeline.inverse()), scored)
    found = within(moved(found_turns(folder), TimeMap.linear(start_s, 0, 1)), scored)
    scores: Scores = diarization_errors(true, found, scored)
    if not (recognizer := extras.recognizer):
        return scores
    said = {
        name: transcript(recognizer, partial(dry_on_timeline, scene, talker, timeline), own, rate)
        for talker, (name, own) in enumerate(true.items())
    }
    first = round(start_s * rate)
    heard = {
        label: transcript(recognizer, partial(read_wav, folder / "talkers" / f"{label}.wav", first), own, rate)
        for label, own in found.items()
    }
    return scores | word_errors(recognizer, said, heard, list(said))
