"""Before a simulated run, renders the scenario to files; after it, scores the results against the truth."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from wasn.drivers import Report
from wasn.drivers.plan import Plan
from wasn.dsp.time_map import TimeMap
from wasn.fusion_center.conversion import reduce_depth
from wasn.fusion_center.job import BitDepth, Job
from wasn.fusion_center.rest import write_rest
from wasn.methods.aligners.baselines import TrueDelay
from wasn.methods.oracle import Oracle
from wasn.methods.plugins import Plugins
from wasn.protocol.errors import BadInput
from wasn.protocol.faults import assign
from wasn.protocol.keys import distinct
from wasn.scenarios.loading import load_scenario, validate
from wasn.scenarios.recorder import record
from wasn.scenarios.scene import Materials, Scene
from wasn.scenarios.schema import Methods, Scenario
from wasn.scenarios.scoring import Output, score_separation, score_speech, summed_up
from wasn.scenarios.scoring.extras import NO_EXTRAS, Extras
from wasn.scenarios.truth import Truth
from wasn.storage.wav import open_wav, read_channels, read_wav


def job_for(scenario: Scenario, plugins: Plugins, **changes: Any) -> Job:
    methods = scenario.methods
    job = Job(
        "align" if methods.separator == "none" else "separate",
        distinct(scenario.node_names),
        align=methods.align,
        separator="" if methods.separator == "none" else methods.separator,
        codec=methods.codec,
        budget_kbps=methods.budget_kbps,
        talkers=None if methods.count_talkers else scenario.talkers.count,
        max_offset_s=methods.max_offset_s,
        fallback=methods.fallback,
        render_at=methods.render_at,
        delivery=methods.delivery,
        radio=scenario.radio or "ideal",
        block_ms=methods.block_ms,
        gather_s=methods.gather_s,
        faults=scenario.faults,
        seed=scenario.seed,
    )
    return replace(job, **changes).resolved(plugins, simulated=True)


def prepare(
    name: str | Path, overrides: Mapping[str, Any], options: Mapping[str, Any], plugins: Plugins
) -> tuple[Scenario, Job]:
    """A scenario and its job. Options replace what the scenario says, except faults, which add to its own."""
    changes = dict(options)
    if changes.keys() & {"codec", "budget_kbps"}:  # either takes the place of both of the scenario's
        changes = {"codec": "", "budget_kbps": None} | changes
    keys = {key: f"methods.{key}" for key in Methods.model_fields} | {"seed": "seed", "radio": "radio"}
    scenario = load_scenario(
        name, {**overrides, **{path: changes.pop(key) for key, path in keys.items() if key in changes}}
    )
    scenario = scenario.model_copy(update={"faults": [*scenario.faults, *changes.pop("faults", [])]})
    return scenario, job_for(scenario, plugins, **changes)


def restage(settings: Mapping[str, Any], job: Job, extras: Extras) -> "Stage":
    """The scene of an earlier run, from the settings in its report."""
    scenario = validate(Scenario, settings["scenario"], "report.json")
    return Stage(scenario, Materials.gather(scenario, settings["speech"] and Path(settings["speech"])), job, extras)


class Stage:
    def __init__(self, scenario: Scenario, materials: Materials, job: Job, extras: Extras = NO_EXTRAS) -> None:
        if job.output_rate not in (None, scenario.rate):
            raise BadInput("a simulation is scored at its own rate; set the scenario's `rate` instead")
        self.scene, faults = Scene(scenario, materials), assign(job.faults, job.nodes)
        self.truth = Truth(self.scene, [faults[name] for name in job.nodes])
        job = replace(job, given_maps={}, output_rate=scenario.rate if scenario.nodes.rate else job.output_rate)
        if isinstance(job.aligner, Oracle):
            maps = self.truth.all_maps(with_delay=isinstance(job.aligner, TrueDelay))
            job = replace(
                job, given_maps={name: [each.knots for each in own] for name, own in zip(job.nodes, maps, strict=True)}
            )
        self.job, self.extras = job, extras

    def plan(self, folder: Path, plugins: Plugins) -> Plan:
        """Writes the sound at each node's microphones, in true time. The nodes apply their own clocks.

        A device with a rate of its own, or a codec, makes its file here, and its node plays that.
        """
        scene, paths = self.scene, [folder / f"{number}.wav" for number in range(len(self.job.nodes))]
        channels = scene.scenario.microphones
        for batch in scene.batches:
            edges = np.cumsum([channels[node] for node in batch[:-1]], dtype=int)
            with ExitStack() as stack:
                writers = [
                    stack.enter_context(open_wav(paths[node], scene.rate, channels[node], scene.samples))
                    for node in batch
                ]
                for block in scene.sound(batch):
                    for write, part in zip(writers, np.split(block, edges, axis=1), strict=True):
                        write(part)
        clocked = [node for node, device in enumerate(scene.devices) if device.aac_kbps or device.rate != scene.rate]
        for node in clocked:
            sound = paths[node]
            paths[node] = record(sound, scene.clocks[node], scene.devices[node], folder / f"{node}-recorded")
            sound.unlink()
        nodes_m = [np.mean(own_m, axis=0).tolist() for own_m in self.room["microphones_m"]]
        places_m = None if scene.scenario.room.impulse_responses else nodes_m
        return Plan(self.job, paths, scene.clocks, plugins, places_m, frozenset(clocked))

    @property
    def room(self) -> dict[str, Any]:
        """The drawn geometry, with each talker where it starts."""
        geometry = self.scene.geometry
        by_node_m = np.split(geometry.microphones_m, self.scene.first_microphones[1:])
        return {
            "size_m": geometry.size_m.tolist(),
            "microphones_m": [part.tolist() for part in by_node_m],
            "talkers_m": geometry.talkers_m.tolist(),
        }

    def score(self, report: Report, out: Path, *, stoi: bool = True) -> Report:
        names = self.job.nodes
        axis = names.index(report["time_axis"]["node"]), report["time_axis"]["incarnation"]
        truth = self.truth.with_gaps_of(report["nodes"][axis[0]])
        nodes = [
            entry | {"truth": truth.timing_scores(number, entry, axis)} for number, entry in enumerate(report["nodes"])
        ]
        scores: dict[str, Any] = truth.pooled(nodes, axis)
        report = report | {"nodes": nodes, "scores": scores, "frame_bound_ms": self.truth.frame_bounds_ms()}
        if not self.scene.scenario.room.impulse_responses:
            report["room"] = self.room
        if self.job.task == "separate":
            scores |= self._separation_scores(report, out, axis, float(truth.timeline(axis).node_s[-1]), stoi)
            scores |= score_speech(self.scene, truth.timeline(axis), out, report["timeline_start_s"], self.extras)
        return report

    def _separation_scores(
        self, report: Report, out: Path, axis: tuple[int, int], seconds: float, stoi: bool
    ) -> dict[str, Any]:
        first, maps = round(report["timeline_start_s"] * report["rate"]), {}
        outputs = [
            Output(partial(read_wav, out / talker["file"], first), self.job.nodes.index(talker["node"]))
            for talker in report["talkers"]
        ]
        for node in [output.node for output in outputs] or [axis[0]]:
            entry = report["nodes"][node]
            found, clock = TimeMap.from_knots(entry["time_map"]), self.truth.along(node, entry)
            times_s = np.linspace(0, found.node_s[-1] - 1e-6, 2 + int(4 * found.node_s[-1]))
            maps[node] = TimeMap(clock.to_reference(times_s), found.to_reference(times_s))
        talkers = score_separation(self.scene, outputs, maps, seconds, stoi=stoi, extras=self.extras)
        used = {talker["output"] for talker in talkers}
        for talker in talkers:
            output = talker.pop("output")
            talker["file"] = None if output is None else report["talkers"][output]["file"]
        if outputs and isinstance(self.job.separation, Oracle):
            _keep_only(used, report, out)
            if self.job.rest:
                _rewrite_rest(report, out, self.job.bit_depth)
        return summed_up(self.scene, talkers, len(report["talkers"]), self.extras) | {"talkers": talkers}


def _keep_only(outputs: set[int | None], report: Report, out: Path) -> None:
    """The oracle's choice among all the nodes' results."""
    dropped = [talker["file"] for number, talker in enumerate(report["talkers"]) if number not in outputs]
    for file in dropped:
        (out / file).unlink()
    report["talkers"] = [talker for talker in report["talkers"] if talker["file"] not in dropped]
    report["talker_count"]["value"] = len(report["talkers"])
    turns = (out / "talkers.rttm").read_text().splitlines(keepends=True)
    (out / "talkers.rttm").write_text(
        "".join(turn for turn in turns if f"talkers/{turn.split()[7]}.wav" not in dropped)
    )


def _rewrite_rest(report: Report, out: Path, bits: BitDepth) -> None:
    """It was made with the files that the oracle has since dropped."""
    nodes = sorted(report["nodes"], key=lambda node: node["name"] != report["time_axis"]["node"])
    sounds = {node["name"]: partial(read_channels, out / node["file"]) for node in nodes if node["file"]}
    samples = soundfile.info(out / report["rest"]["file"]).frames
    report["rest"] = write_rest(sounds, report["talkers"], samples, report["rate"], out)
    if bits != 32:
        reduce_depth([out / report["rest"]["file"]], bits)
