"""`auto` on natural meetings, beside the best single device and guided source separation (GSS).

    python benchmarks/guided.py --speech DIR --first-seed 4000 --seeds 20 --word-seeds 3 --cache DIR

Needs fgnt/pb_bss on PYTHONPATH, and for cpWER the words extra. Both peers are told the true turns and get perfect
clocks. `auto` is told nothing. GSS has no dereverberation, because the scores are against reverberant images.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import soundfile
import typer

from wasn.cli.display import show_table
from wasn.cli.jobs import overrides
from wasn.drivers import drive
from wasn.dsp import Array
from wasn.dsp.framing import excerpt
from wasn.dsp.intervals import Span, union
from wasn.dsp.resample import warp
from wasn.dsp.stft import frame_starts, istft, stft
from wasn.experiments.measures import MEASURES
from wasn.experiments.provenance import digest, software
from wasn.experiments.summary import estimate, with_interval
from wasn.scenarios.scene import Materials
from wasn.scenarios.scoring import Output, bss_eval, score_speech, summed_up
from wasn.scenarios.scoring.annotations import rttm
from wasn.scenarios.scoring.diarization import Turns, moved, within
from wasn.scenarios.scoring.extras import NO_EXTRAS, Extras
from wasn.scenarios.scoring.separation import score_talkers
from wasn.scenarios.scoring.simulated import heard_on_timeline, true_turns
from wasn.staging import Stage, prepare

COLUMNS = ("sdr_improvement_db", "worst_sdr_improvement_db", "sdr_db", "der_percent", "cpwer_percent")
LEAD_S, TAIL_S = 0.05, 0.2  # a talker's image starts softly, and rings on
SAME_UTTERANCE_S = 1.5
BINS_AT_ONCE = 8

Row = dict[str, Any]


@dataclass(frozen=True)
class Guided:
    """GSS (Boeddeker et al. 2018): a cACGMM that the turns guide, then a beamformer for each utterance.

    The defaults gave the highest SDR on seeds 1 and 2, with other talkers than those that are reported.
    """

    frame: int = 8192
    overlap: int = 4  # frames over each sample
    iterations: int = 2  # more let the model drift from the turns
    context_s: float = 6  # around an utterance, for the mixture model
    beam_context_s: float = 2  # the same for the beamformer's statistics
    distortion_weight: float | None = 0  # of the multichannel Wiener filter; 0 is Souden's MVDR, and None no filter
    mask_floor: float = 1  # of the mask that follows it, so 1 is none


def audible(turns: list[Span]) -> list[Span]:
    return union((start_s - LEAD_S, stop_s + TAIL_S) for start_s, stop_s in turns)


def is_inside(spans: list[Span], times_s: Array, margin_s: float = 0) -> Array:
    edges_s = np.ravel(union((start_s - margin_s, stop_s + margin_s) for start_s, stop_s in spans))
    return np.searchsorted(edges_s, times_s) % 2 == 1


def posteriors(spectra: Array, activity: Array, iterations: int) -> Array:
    """From (bins, frames, channels) and (talkers, frames): (bins, talkers and then the noise, frames)."""
    from pb_bss.distribution import CACGMMTrainer

    activity = np.vstack([activity, np.ones(activity.shape[1], bool)])
    present, masks = activity.any(axis=1), np.zeros((len(spectra), *activity.shape), np.float32)
    for first in range(0, len(spectra), BINS_AT_ONCE):
        some = spectra[first : first + BINS_AT_ONCE].astype(complex)
        guide = np.repeat(activity[None, present], len(some), axis=0)
        start = np.maximum(guide, 1e-10) / guide.sum(axis=1, keepdims=True)
        model = CACGMMTrainer().fit(some, start, iterations=iterations, source_activity_mask=guide)
        masks[first : first + BINS_AT_ONCE, present] = model.predict(some, source_activity_mask=guide)
    return masks


def beamformed(spectra: Array, mask: Array, channel: int, distortion_weight: float | None) -> Array:
    """From (bins, frames, channels) and the target's mask (bins, frames), the target at a channel."""
    from pb_bss.extraction import beamformer

    if distortion_weight is None:
        return spectra[..., channel]
    observed = spectra.mT.astype(complex)
    target, rest = (
        beamformer.get_power_spectral_density_matrix(observed, each, normalize=False) for each in (mask, 1 - mask)
    )
    rest = beamformer.condition_covariance(rest, 1e-6)
    vector = beamformer.get_wmwf_vector(target, rest, channel, distortion_weight=distortion_weight + 1e-20)
    return beamformer.apply_beamforming_vector(vector, observed)


def guided(mixture: Array, rate: int, turns: Turns, channels: list[int], settings: Guided) -> Array:
    """From (samples, channels), each talker at its channel: (samples, talkers)."""
    hop = settings.frame // settings.overlap
    spectra = stft(mixture, settings.frame, hop)
    times_s = (frame_starts(len(mixture), settings.frame, hop) + settings.frame / 2) / rate
    activity = np.array([is_inside(audible(own), times_s, hop / rate / 2) for own in turns.values()])
    out = np.zeros((*spectra.shape[:2], len(turns)), np.complex64)

    def around(start_s: float, stop_s: float, context_s: float) -> tuple[int, int]:
        first, last = np.searchsorted(times_s, [start_s - context_s, stop_s + context_s]).tolist()
        return first, last

    fitted = cache(lambda first, last: posteriors(spectra[:, first:last], activity[:, first:last], settings.iterations))
    for talker, own in enumerate(turns.values()):
        for utterance in union(
            (start_s - SAME_UTTERANCE_S / 2, stop_s + SAME_UTTERANCE_S / 2) for start_s, stop_s in own
        ):
            first, last = around(*utterance, settings.context_s)
            low, high = around(*utterance, min(settings.beam_context_s, settings.context_s))
            mask = fitted(first, last)[:, talker, low - first : high - first]
            target = beamformed(spectra[:, low:high], mask, channels[talker], settings.distortion_weight)
            target = target * np.maximum(mask, settings.mask_floor) * activity[talker, low:high]
            start, stop = around(*utterance, 0)
            out[:, start:stop, talker] = target[:, start - low : stop - low]
    return istft(out, hop, len(mixture))


class Meeting:
    """One seed's scene. The peers work on the reference's clock, where the scores are taken."""

    def __init__(self, stage: Stage, scratch: Path) -> None:
        self.stage, self.scene, self.rate, self.scratch = stage, stage.scene, stage.scene.rate, scratch
        self.clock = self.scene.clocks[0]
        self.seconds = float(self.clock.node_s[-1])
        self.samples = round(self.seconds * self.rate)
        self.turns = within(moved(true_turns(self.scene), self.clock.inverse()), [(0, self.seconds)])

    @cached_property
    def mixture(self) -> Array:
        """(samples, microphones)."""
        sound = np.concatenate(list(self.scene.sound()))
        read = partial(excerpt, sound)
        return warp(read, self.clock.inverse(), 0, self.samples, rate=self.rate, channels=sound.shape[1])

    @cached_property
    def heard(self) -> list[tuple[Array, Array]]:
        """At each node, the talkers' images (talkers, samples) and the mixture that gains are measured from."""
        nodes = range(len(self.scene.clocks))
        return [heard_on_timeline(self.scene, node, self.clock.inverse(), 0, self.samples) for node in nodes]

    def separation_scores(self, talkers: Array, nodes: list[int]) -> Row:
        def hear(node: int, start: int, stop: int) -> tuple[Array, Array]:
            images, mixture = self.heard[node]
            return images[:, start:stop], mixture[start:stop]

        outputs = [Output(partial(excerpt, own), node) for own, node in zip(talkers.T, nodes, strict=True)]
        scores = score_talkers(hear, len(nodes), outputs, (0, self.samples), self.rate, node=0, stoi=False)
        return summed_up(self.scene, scores, len(nodes))

    def word_scores(self, talkers: Array) -> Row:
        if not self.stage.extras.recognizer:
            return {}
        (self.scratch / "talkers").mkdir(exist_ok=True)
        for name, own in zip(self.turns, talkers.T, strict=True):
            soundfile.write(self.scratch / "talkers" / f"{name}.wav", own, self.rate, "FLOAT")
        (self.scratch / "talkers.rttm").write_text(rttm("peer", self.turns))
        return score_speech(self.scene, self.clock, self.scratch, 0, self.stage.extras) | {"der_percent": None}


def best_device(meeting: Meeting) -> Row:
    """One device's first microphone, cut at the true turns: the device that gives the highest SDR."""
    mixture = meeting.mixture[:, meeting.scene.first_microphones]
    times_s = np.arange(len(mixture)) / meeting.rate
    gates = np.array([is_inside(audible(own), times_s) for own in meeting.turns.values()]).T

    def sdr_db(node: int) -> float:
        pairs = zip(meeting.heard[node][0], gates.T, strict=True)
        return fmean(bss_eval(image[None], (mixture[:, node] * gate)[None])[0, 0, 0] for image, gate in pairs)

    best = max(range(mixture.shape[1]), key=sdr_db)
    talkers = mixture[:, [best]] * gates
    return meeting.separation_scores(talkers, [best] * gates.shape[1]) | meeting.word_scores(talkers)


def gss(meeting: Meeting) -> Row:
    """Each talker at the node where it has the largest share, as with `--render-at nearest`."""
    energies = np.array([(images**2).sum(axis=1) for images, _ in meeting.heard])
    nodes = (energies / energies.sum(axis=1, keepdims=True)).argmax(axis=0).tolist()
    channels = meeting.scene.first_microphones[nodes].tolist()
    talkers = guided(meeting.mixture, meeting.rate, meeting.turns, channels, Guided())
    return meeting.separation_scores(talkers, nodes) | meeting.word_scores(talkers)


def auto(meeting: Meeting) -> Row:
    (out := meeting.scratch / "out").mkdir()
    report = drive("memory", meeting.stage.plan(meeting.scratch, {}), out, lambda _: None)
    return meeting.stage.score(report, out, stoi=False)["scores"]


SYSTEMS: dict[str, Callable[[Meeting], Row]] = {"best-device": best_device, "gss": gss, "auto": auto}


def measured(system: str, meeting: Meeting) -> Row:
    started_s = time.process_time()
    scores = SYSTEMS[system](meeting)
    return {key: (scores | scores["after"]).get(key) for key in COLUMNS} | {"cpu_s": time.process_time() - started_s}


def main(
    speech: Path | None = None,
    first_seed: int = 0,
    seeds: int = 1,
    word_seeds: Annotated[int, typer.Option(help="So many of the first seeds also get a cpWER.")] = 0,
    system: Annotated[list[str] | None, typer.Option(help="best-device, gss or auto; by default all.")] = None,
    recognizer: str = "whisper:language=en",
    set: Annotated[list[str] | None, typer.Option(help="Overrides a key of the scenario.")] = None,
    cache: Annotated[Path | None, typer.Option(help="Keeps rows. Those of `auto` last until wasn changes.")] = None,
) -> None:
    rows = {name: list[Row]() for name in system or SYSTEMS}
    if unknown := rows.keys() - SYSTEMS.keys():
        raise typer.BadParameter(f"no system is called {min(unknown)}")
    versions = {"best-device": "", "gss": repr(Guided()), "auto": software({})["wasn"]}
    for seed in range(first_seed, first_seed + seeds):
        scenario, job = prepare("natural", overrides(set), {"seed": seed}, {})
        words, meeting = seed < first_seed + word_seeds and recognizer, None
        scene = scenario.model_dump(mode="json", exclude={"about", "methods"}), speech and str(speech.resolve())
        with TemporaryDirectory(prefix="wasn-") as scratch:
            for name, own in rows.items():
                path = (cache or Path(scratch)) / f"{name}-{seed}-{digest([scene, words, versions[name]])}.json"
                if not path.exists():
                    if not meeting:
                        extras = Extras.asked({}, words) if words else NO_EXTRAS
                        stage = Stage(scenario, Materials.gather(scenario, speech), replace(job, rest=False), extras)
                        meeting = Meeting(stage, Path(scratch))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(json.dumps(measured(name, meeting)))
                own.append(json.loads(path.read_text()))
                print(seed, name, {key: value and round(value, 2) for key, value in own[-1].items()}, flush=True)
    table = [["", *COLUMNS]]
    for name, own in rows.items():
        table.append([name, *(summary(own[:word_seeds] if key == "cpwer_percent" else own, key) for key in COLUMNS)])
    show_table(table)


def summary(rows: list[Row], key: str) -> str:
    values = [row[key] for row in rows]
    return with_interval(estimate(values, MEASURES[key]) if values and None not in values else None)


if __name__ == "__main__":
    typer.run(main)
