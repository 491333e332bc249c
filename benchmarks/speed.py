"""Wall time, CPU and peak memory of every command, call and method: python benchmarks/speed.py --speech DIR

Name sections to run only those. Inputs are rendered first, from seeds that nothing was tuned on.
With --beside and the `wasn` command of another version, each command is also run with that.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import soundfile

import wasn
from wasn.methods import ALIGNERS, CODECS, SEPARATORS
from wasn.methods.oracle import Oracle

WASN = [Path(sys.executable).with_name("wasn")]
MONO = {"nodes.microphones": 1}
TURNS = {"talkers.activity": "turns", "clocks.wander_ppm": 0.05}
numbers = count()


def fresh(kind="out"):
    return SCRATCH / f"{kind}-{next(numbers)}"


@cache
def _rendered(scenario, changes):
    separator = "duet" if scenario == "wall-array" else "none"  # one node alone has nothing to align
    options = {"separator": separator, "align": "none", "driver": "memory", "codec": "pcm16"}
    run = wasn.run(
        scenario, set=json.loads(changes), seed=2000, speech=SPEECH, export=True, out=fresh("input"), **options
    )
    return [run.folder / "recordings" / f"{node.name}.wav" for node in run.nodes]


def recordings(changes=None, scenario="meeting"):
    return _rendered(scenario, json.dumps(changes or {}))


def truth(files):
    return json.loads((files[0].parent / "truth/truth.json").read_text())


def cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def run(words, watch):
    """Wall and CPU seconds, and the exit status."""
    started_s, before_s = time.monotonic(), cpu_s()
    with psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=SCRATCH) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                watch(process)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
    return time.monotonic() - started_s, cpu_s() - before_s, process.returncode


def timed(label, *words, program=WASN, note=lambda result: "", watch=lambda process: None, beside=True):
    """Runs a command, and prints a row. Memory is the peak resident size of its largest process and largest node."""
    peaks, nursed, looked_s = {"any": 0, "node": 0}, [], 0

    def look(process):
        nonlocal nursed, looked_s
        if time.monotonic() > looked_s + 0.3:  # finding children reads every process, so it is done seldom
            nursed, looked_s = (
                [(each, each.ppid() != process.pid) for each in process.children(True)[:4]],
                time.monotonic(),
            )
        for each, is_node in [(process, False), *nursed]:
            size_mb = each.memory_info().rss / 1e6
            peaks["any"], peaks["node"] = max(peaks["any"], size_mb), max(peaks["node"], size_mb * is_node)
        watch(process)

    def given(out):
        return [str(out) if word == "OUT" else str(word) for word in words]

    wall_s, used_s, status = run([*program, *given(out := fresh())], look)
    remark = (note(wasn.Result(out)) if (out / "report.json").exists() else "") + f" (exit {status})" * bool(status)
    other, sizes = "", f"{peaks['any']:.0f} | {peaks['node']:.0f}"
    if BESIDE and beside:
        other_s, _, status = run([BESIDE.with_name(Path(program[0]).name), *given(out := fresh())], look)
        other = f"{other_s:.2f}" + f" (exit {status})" * bool(status)
    print(f"| {label} | {wall_s:.2f} | {other} | {used_s:.2f} | {sizes} | {remark} |", flush=True)
    for folder in SCRATCH.glob("out-*"):
        subprocess.run(["rm", "-rf", folder], check=True)


def costs(result):
    stages = result.report["fusion_center"]["cpu_s"]
    node_percent = np.mean([node.cpu_percent or 0 for node in result.nodes[1:] or result.nodes])
    return f"node {node_percent:.3f}%, align {stages['alignment']:.2f} s, separate {stages['separation']:.2f} s"


def skew_error(files):
    def note(result):
        errors = [
            node.skew_ppm - true["skew_ppm"] for node, true in zip(result.nodes, truth(files)["nodes"], strict=True)
        ]
        return f"skew error {np.sqrt(np.mean(np.square(errors[1:]))):.2f} ppm RMS, {np.abs(errors).max():.2f} at worst"

    return note


def commands():
    files = recordings()
    for words in (["--help"], ["list"], ["init", "OUT"], ["keys", "a", "b", "--out", "OUT"]):
        timed(f"wasn {words[0]}", *words)
    timed("wasn run", "run", "--out", "OUT", beside=False)
    timed("wasn run meeting", "run", "meeting", "--out", "OUT")
    timed("wasn compare", "compare", "--out", "OUT")
    for task in ("align", "sync", "separate"):
        timed(f"wasn {task}, 20 s meeting", task, *files, "--out", "OUT", note=costs)
        call = f"import sys, soundfile, wasn; wasn.{task}([soundfile.read(file) for file in sys.argv[1:]])"
        timed(f"wasn.{task}() on arrays", "-c", call, *files, program=[sys.executable])
    kept = wasn.sync(files)
    timed("wasn replay --task separate", "replay", kept.folder, "--task", "separate", "--out", "OUT", beside=False)
    cases = tomllib.loads((Path(__file__).parent / "separation/meeting.toml").read_text())["cases"]
    (scored,) = (case["methods"]["separator"] for case in cases if case["label"] == "auxiva")
    words = ["separate", *files, "--separator", scored, "--talkers", 3, "--out", "OUT"]
    timed(f"wasn separate with {scored}, the setting that is scored", *words, note=costs, beside=False)


def methods():
    files, pair = recordings(), recordings({"duration_s": 20}, "wall-array")
    for name in [name for name, kind in ALIGNERS.kinds.items() if not issubclass(kind, Oracle)]:
        timed(f"align with {name}", "align", *files, "--align", name, "--out", "OUT", note=costs)
    for name in [name for name, kind in SEPARATORS.kinds.items() if not issubclass(kind, Oracle)]:
        given, talkers = (pair, 2) if name in ("geometry", "small-array") else (files, 3)
        timed(
            f"separate with {name}",
            "separate",
            *given,
            "--separator",
            name,
            "--talkers",
            talkers,
            "--out",
            "OUT",
            note=costs,
        )
    for name in CODECS.kinds:
        timed(f"sync with {name}", "sync", *files, "--codec", name, "--out", "OUT", note=costs)


def nodes():
    for number in (2, 8, 32, 128, 64):
        files = recordings(MONO | {"nodes.count": number})
        timed(f"align, {number} nodes", "align", *files, "--out", "OUT", note=skew_error(files))
    timed("separate, 64 nodes", "separate", *files, "--out", "OUT", note=costs)


def rates():
    for rate in (8000, 48000):
        for task in ("align", "sync", "separate"):
            timed(f"{task}, {rate} Hz", task, *recordings({"rate": rate}), "--out", "OUT", note=costs)


def talker_changes(files):
    def note(result):
        owners, first_s = set(), result.timeline_start_s
        for turn in truth(files)["turns"][:-1]:
            start, stop = (round((max(turn[key], 0) - first_s) * result.rate) for key in ("start_s", "end_s"))
            parts = [
                soundfile.read(result.folder / each["file"], start=start, stop=stop)[0]
                for each in result.report["talkers"]
            ]
            owners.add((turn["talker"], np.argmax([part @ part for part in parts])))
        return f"{len(result.report['talkers'])} files, {len(owners)} pairings of talker and file"

    return note


def durations():
    for seconds in (4, 36, 360, 3600):
        files = recordings(MONO | TURNS | {"nodes.count": 2, "duration_s": seconds})
        for words in (["align"], ["align", "--align", "stle"], ["sync"]):
            timed(f"{' '.join(words)}, 2 x {seconds} s", *words, *files, "--out", "OUT", note=costs)
    for seconds in (180, 1800):
        files = recordings(TURNS | {"duration_s": seconds})
        words = ["separate", *files, "--out", "OUT"]
        timed(f"separate, conversation of {seconds} s", *words, note=talker_changes(files), beside=seconds < 1800)


def realtime():
    files, sizes_mb = recordings(MONO | TURNS | {"nodes.count": 16, "duration_s": 300}), []

    def watch(process):
        if not sizes_mb or time.monotonic() > sizes_mb[-1][0] + 1:
            sizes_mb.extend((time.monotonic(), center.memory_info().rss / 1e6) for center in process.children()[:1])

    def note(result):
        minutes = [
            max(size for at_s, size in sizes_mb if (at_s - sizes_mb[0][0]) // 60 == minute) for minute in range(4)
        ]
        latency = {key: round(value, 1) for key, value in result.report["live"]["latency_s"].items()}
        return f"latency {latency} s; fusion center's peak by minute {np.round(minutes).tolist()} MB"

    timed(
        "separate, 16 nodes, 300 s, real time",
        "separate",
        *files,
        "--pace",
        "realtime",
        "--out",
        "OUT",
        note=note,
        watch=watch,
        beside=False,
    )


def crowds():
    files, sizes_gb = recordings(MONO | {"nodes.count": 250, "duration_s": 60}), [(0, 0)]

    def watch(process):
        if time.monotonic() > sizes_gb[-1][0] + 10:
            size_gb = sum(each.memory_full_info().pss for each in [process, *process.children(True)]) / 1e9
            sizes_gb.append((time.monotonic(), size_gb))

    def note(result):
        delays_s = {key: max(node.delay_s[key] for node in result.nodes[1:]) for key in ("median", "worst")}
        return (
            f"{result.status}; {max(size for _, size in sizes_gb):.2f} GB proportional; slowest node's delay {delays_s}"
        )

    words = ["align", *files, "--pace", "realtime", "--out", "OUT"]
    timed("align, 250 nodes, 60 s, real time", *words, note=note, watch=watch, beside=False)
    words = [
        "run",
        "meeting",
        "--set",
        "nodes.count=1000",
        "--set",
        "nodes.microphones=1",
        "--separator",
        "none",
        "--seed",
        2000,
    ]
    words += ["--driver", "memory", "--out", "OUT", *["--speech", SPEECH] * bool(SPEECH)]
    timed("run, 1,000 nodes in memory", *words, note=lambda result: f"{result.status}; {costs(result)}", beside=False)


def radios():
    for radio in ("ideal", "ieee802154", "ble", "wifi"):
        timed(f"sync over {radio}", "sync", *recordings(), "--radio", radio, "--out", "OUT", beside=False)
    timed("sync in blocks of 8 ms", "sync", *recordings(), "--block-ms", 8, "--out", "OUT", note=costs, beside=False)


def budgets():
    inputs = {"20 s": {}, "20 s at 48 kHz": {"rate": 48000}, "200 s": TURNS | {"duration_s": 200}}
    for label, changes in inputs.items():
        words = ["separate", *recordings(changes), "--budget", 16, "--out", "OUT"]
        timed(f"separate under 16 kbit/s, {label}", *words, note=costs, beside=False)
    call = "import sys, soundfile, wasn; wasn.separate([soundfile.read(file) for file in sys.argv[1:]], budget=16)"
    timed("wasn.separate(budget=16) on arrays", "-c", call, *recordings(), program=[sys.executable], beside=False)
    timed("wasn run noisy with danse", "run", "noisy", "--separator", "danse", "--out", "OUT", beside=False)


def workers():
    (grid := fresh("grid").with_suffix(".toml")).write_text(
        'scenario = "hall"\nseeds = 100\ngrid.methods.align = ["stle", "gcc-phat"]'
    )
    for number in (1, 2):
        timed(
            f"sweep of 200 hall cells, {number} worker{'s' * (number > 1)}",
            "sweep",
            grid,
            "--workers",
            number,
            "--out",
            "OUT",
        )


if __name__ == "__main__":
    sections = {
        section.__name__: section
        for section in (commands, methods, radios, budgets, nodes, crowds, rates, durations, realtime, workers)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--beside", type=Path)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        SCRATCH, SPEECH, BESIDE = Path(folder), arguments.speech, arguments.beside
        print("| job | wall s | beside | CPU s | largest process MB | node MB | |\n|---|---|---|---|---|---|---|")
        for name in arguments.sections or sections:
            sections[name]()
