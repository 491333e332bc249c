"""The jobs that users run. The commands of the same names call these."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from wasn.drivers import Driver, OnEvent, Report, drive
from wasn.drivers.plan import Plan
from wasn.fusion_center.job import BitDepth, Job, Pace, Task, TimelineKind
from wasn.methods.aligners.baselines import Baseline
from wasn.methods.plugins import read_plugins
from wasn.methods.separators.base import RenderAt
from wasn.protocol.errors import BadInput, system_errors_named, unknown
from wasn.protocol.messages import Delivery, Packet
from wasn.protocol.meter import Channel
from wasn.protocol.settings import plain
from wasn.recordings import Recordings, as_sources
from wasn.report import command_line, publish
from wasn.results import Result, results_folder

if TYPE_CHECKING:
    from wasn.staging import Stage


class Options(TypedDict, total=False):
    """Named as on the command line. None asks for the default."""

    out: str | Path | None  # by default a temporary folder that lasts as long as the result
    align: str | None
    separator: str | None
    codec: str | None
    budget: float | None
    talkers: int | None
    max_offset: float | None
    render_at: RenderAt | None
    fallback: bool | None
    timeline: TimelineKind | None
    output_rate: int | None
    bit_depth: BitDepth | None
    multichannel: bool | None
    faults: Sequence[str] | None
    delivery: Delivery | None
    pace: Pace | None
    radio: str | None
    block_ms: int | None
    gather: float | None
    seed: int | None
    timeout: float | None
    patience: float | None
    plugins: Iterable[str | Path] | None
    driver: Driver | None
    on_event: OnEvent | None


REPLAY_OPTIONS = {"align", "separator", "talkers", "max_offset", "render_at", "plugins"}
REPLAY_OPTIONS |= {"timeline", "output_rate", "bit_depth", "multichannel"}
JOB_FIELDS = {"max_offset": "max_offset_s", "timeout": "timeout_s", "patience": "patience_s", "gather": "gather_s"}
JOB_FIELDS |= {"budget": "budget_kbps"}


class Arguments:
    """Options, sorted into those that describe the job and those that say how to run it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        for key in options.keys() - Options.__annotations__.keys():
            raise unknown("option", key, Options.__annotations__)
        self.given = given = {key: plain(value) for key, value in options.items() if value is not None}
        for key in given.keys() & {"faults", "plugins"}:
            given[key] = [str(item) for item in ([given[key]] if isinstance(given[key], str | Path) else given[key])]
        self.out, self.driver = given.pop("out", None), given.pop("driver", None)
        self.on_event: OnEvent = given.pop("on_event", lambda _: None)
        self.plugins = read_plugins(given.get("plugins", []))
        self.job = {JOB_FIELDS.get(key, key): value for key, value in given.items() if key != "plugins"}

    def result(self, report: Report, job: Job, folder: Path, words: list[str], **settings: Any) -> Result:
        self.on_event({"stage": "reporting"})
        publish(report, job, folder, command_line(words, self.given), settings)
        return Result(folder, temporary=self.out is None)


def align(recordings: Recordings, *, rate: int | None = None, **options: Unpack[Options]) -> Result:
    """Offsets, skews and time maps. The first recording is the reference."""
    return _on_recordings("align", recordings, rate, Arguments(options))


def sync(recordings: Recordings, *, rate: int | None = None, **options: Unpack[Options]) -> Result:
    """Every recording on the first one's clock."""
    return _on_recordings("sync", recordings, rate, Arguments(options))


def separate(recordings: Recordings, *, rate: int | None = None, **options: Unpack[Options]) -> Result:
    """One signal for each talker, on the first recording's clock."""
    return _on_recordings("separate", recordings, rate, Arguments(options))


@system_errors_named()
def _on_recordings(task: Task, recordings: Recordings, rate: int | None, arguments: Arguments) -> Result:
    with TemporaryDirectory(prefix="wasn-") as scratch:
        sources, soundless = as_sources(recordings, rate, Path(scratch))
        job = Job(task, list(sources), **arguments.job).resolved(arguments.plugins)
        inputs = [f"<{name}>" if path.parent == Path(scratch) else str(path) for name, path in sources.items()]
        arrays = any(path.parent == Path(scratch) for path in sources.values())
        driver: Driver = arguments.driver or ("memory" if arrays and job.pace == "fast" else "processes")
        with results_folder(arguments.out) as folder:
            report = drive(
                driver, Plan(job, list(sources.values()), None, arguments.plugins), folder, arguments.on_event
            )
            report["soundless"] = [str(path) for path in soundless]
            return arguments.result(report, job, folder, [task, *inputs], inputs=inputs)


@system_errors_named()
def run(
    scenario: str | Path = "meeting",
    *,
    set: Mapping[str, Any] | None = None,
    speech: str | Path | None = None,
    export: bool = False,
    recognizer: str | None = None,
    **options: Unpack[Options],
) -> Result:
    """Simulates a bundled or TOML scenario, with `set` overriding its keys, and scores it against the truth."""
    from wasn.reference_alone import meanwhile, reference_alone
    from wasn.scenarios.scene import Materials
    from wasn.scenarios.scoring.extras import Extras
    from wasn.staging import Stage, prepare

    arguments, set = Arguments(options), plain(set)
    loaded, job = prepare(scenario, set or {}, arguments.job, arguments.plugins)
    extras = Extras.asked(arguments.plugins, recognizer if job.task == "separate" else None)
    with results_folder(arguments.out) as folder, TemporaryDirectory(prefix="wasn-") as scratch:
        arguments.on_event({"stage": "rendering"})
        started_s = time.process_time()
        stage = Stage(loaded, Materials.gather(loaded, Path(speech) if speech else None), job, extras)
        plan = stage.plan(Path(scratch), arguments.plugins)
        room_cpu_s = time.process_time() - started_s
        if export:
            from wasn.export import export as export_scene

            export_scene(stage, plan, folder / "recordings")
        driver: Driver = arguments.driver or "processes"
        is_waiting = driver == "processes" and job.pace == "fast"  # otherwise a thread would disturb the measurements
        with meanwhile(stage, plan) if is_waiting else nullcontext(partial(reference_alone, stage, plan)) as alone:
            report = drive(driver, plan, folder, arguments.on_event)
            arguments.on_event({"stage": "scoring"})
            report = stage.score(report, folder) | {"room_cpu_s": room_cpu_s}
            report["scores"] |= alone()
        arguments.given |= {"set": set, "speech": speech, "export": export, "recognizer": recognizer}
        simulation = {"scenario": loaded.model_dump(mode="json"), "speech": speech and str(Path(speech).resolve())}
        return arguments.result(report, job, folder, ["run", str(scenario)], **simulation)


@system_errors_named()
def replay(run: str | Path | Result, *, task: Task | None = None, **options: Unpack[Options]) -> Result:
    """Runs other methods on the frames that an earlier run kept, without its nodes."""
    from wasn.fusion_center import session
    from wasn.fusion_center.spool import Spool

    arguments, source = Arguments(options), run.folder if isinstance(run, Result) else Path(run)
    for key in arguments.given.keys() - REPLAY_OPTIONS:
        raise BadInput(f"a replay cannot change {key}: the frames have been sent already")
    settings = Result(source).report["settings"] if (source / "report.json").exists() else {}
    with Spool(source) as spool:
        if arguments.job.get("separator") == "none":
            task, arguments.job["separator"] = "align", ""
        task = task or ("separate" if "separator" in arguments.job else spool.job.task)
        job = replace(spool.job, task=task, **arguments.job).resolved(
            arguments.plugins, simulated="scenario" in settings
        )
        packets = (record.message for record in spool.records() if isinstance(record.message, Packet))
        frames = (frame for packet in packets for frame in packet.frames if not frame.request)
        _require_frames(job, spool.job, lambda: any(frame.channel == Channel.ALIGNMENT for frame in frames))
        stage = None
        if "scenario" in settings:
            from wasn.scenarios.scoring.extras import Extras
            from wasn.staging import restage

            stage = restage(settings, job, Extras.asked(arguments.plugins))
            job = stage.job
        with results_folder(arguments.out) as folder:
            report = session.replay(spool, job, folder, arguments.on_event)
            arguments.given["task"] = task
            report = _rescored(stage, report, folder) if stage else report
            return arguments.result(report, job, folder, ["replay", str(source)], replay_of=str(source))


def _rescored(stage: "Stage", report: Report, folder: Path) -> Report:
    from wasn.reference_alone import reference_alone

    report = stage.score(report, folder)
    if stage.job.task == "separate":
        with TemporaryDirectory(prefix="wasn-") as scratch:
            report["scores"] |= reference_alone(stage, stage.plan(Path(scratch), {}))
    return report


def _require_frames(job: Job, kept: Job, has_features: Callable[[], bool]) -> None:
    has_audio = kept.mixtures_needed or kept.aligner.works_on_audio
    if job.task == "separate" and not job.separation.works_on_audio:
        raise BadInput(f"{job.separation.name} runs inside the nodes, so it cannot be replayed")
    if not has_audio and job.mixtures_needed:
        raise BadInput(f"that run kept only the reference's audio, and {job.task} needs every node's")
    if not (has_audio or (job.aligner == kept.aligner and has_features()) or isinstance(job.aligner, Baseline)):
        raise BadInput(f"that run kept neither the nodes' audio nor the features of {job.align}")
