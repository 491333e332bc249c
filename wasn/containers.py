"""The three services of docker-compose.yml. They hand each other files in two volumes.

The stage leaves a launch file for the fusion center and one for each node. A node container takes the first
that is free out of the volume, key and all, so the same image serves any number of nodes.
"""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from wasn.drivers.child import as_line
from wasn.drivers.launch import for_center, for_node, launch
from wasn.protocol.errors import BadInput, WasnError
from wasn.protocol.faults import FAULTS, FUSION_CENTER, Kill, only
from wasn.protocol.keys import make_keys
from wasn.protocol.sockets import DEFAULT_PORT

CENTER, NODES, RESULTS = Path("/center"), Path("/nodes"), Path("/results")
READY, OWN_LAUNCH = Path("/tmp/wasn-ready"), Path("/tmp/launch.json")
SERVICE_USER = 10001
USUAL_REPLICAS = 6  # of the node service, in docker-compose.yml
OPTIONS = {
    "align": str,
    "separator": str,
    "codec": str,
    "budget": float,
    "pace": str,
    "delivery": str,
    "seed": int,
    "timeout": float,
    "radio": str,
}


def _options() -> dict[str, Any]:
    options: dict[str, Any] = {"faults": os.environ.get("WASN_FAULTS", "").split() or None}
    for name, kind in (OPTIONS | {"nodes": int}).items():
        text = os.environ.get(f"WASN_{name.upper()}")
        try:
            options[name] = kind(text) if text else None
        except ValueError:
            raise BadInput(f"WASN_{name.upper()} must be a number, not {text!r}") from None
    return options


def _prepare_folders() -> Path:
    """The one step that needs root. Afterwards this process is the project's owner, in the new results folder.

    It may then be unable to enter the project, so whatever the scenario names must have been read.
    """
    from wasn.results import fresh_folder

    owner = Path("/project/docker-compose.yml").stat()
    user, group = owner.st_uid or SERVICE_USER, owner.st_gid or SERVICE_USER
    if RESULTS.stat().st_uid == 0:  # Docker made it
        os.chown(RESULTS, owner.st_uid, owner.st_gid)
    out = fresh_folder("compose", RESULTS)
    os.chown(out, user, group)
    for volume in (CENTER, NODES):
        for entry in volume.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        os.chown(volume, user, SERVICE_USER)
        volume.chmod(0o2770)
    os.chdir(out)  # the way to it may be closed too
    os.setgroups([SERVICE_USER])
    os.setgid(group)
    os.setuid(user)
    os.environ["HOME"] = "/tmp"
    return out


def stage() -> None:
    from wasn.api import Arguments
    from wasn.cli.display import show_result
    from wasn.fusion_center.process import CenterSetup
    from wasn.reference_alone import reference_alone
    from wasn.scenarios.loading import parse_assignment
    from wasn.scenarios.scene import Materials
    from wasn.staging import Stage, prepare

    options, name, speech = _options(), os.environ.get("WASN_SCENARIO", "wireless"), os.environ.get("WASN_SPEECH")
    overrides = dict(map(parse_assignment, shlex.split(os.environ.get("WASN_SET", ""))))
    overrides |= {"nodes.count": count} if (count := options.pop("nodes")) else {}
    arguments = Arguments(options)
    scenario, job = prepare(name, overrides, arguments.job, {})
    if len(job.nodes) > (count or USUAL_REPLICAS):
        raise BadInput(
            f"{name} has {len(job.nodes)} nodes; set WASN_NODES={len(job.nodes)} to start as many containers"
        )
    if kills := only(Kill, map(FAULTS.parse, job.faults)):
        raise BadInput(f"in containers, use docker kill or docker restart in place of the fault {kills[0].name}")
    materials = Materials.gather(scenario, Path("/speech") if speech else None)
    shown = Path("results", _prepare_folders().name)
    arguments.out = out = Path()
    staged, keys = Stage(scenario, materials, job), make_keys(job.nodes)
    plan = staged.plan(NODES, {})
    for number, setup in enumerate(plan.node_setups().values()):
        (NODES / f"{number:03}.free").write_bytes(
            as_line(launch(setup, keys[setup.name], f"{FUSION_CENTER}:{DEFAULT_PORT}"))
        )
    center = CenterSetup(staged.job, str(CENTER / "out"), plan.stepped, plan.site)
    (CENTER / "launch.json").write_bytes(as_line(launch(center, keys[FUSION_CENTER], f"0.0.0.0:{DEFAULT_PORT}")))
    READY.touch()
    print(f"{name} is staged for {len(job.nodes)} nodes")
    try:
        report = _await_center(job.patience_s)
    finally:
        if (CENTER / "out").exists():
            shutil.copytree(CENTER / "out", out, dirs_exist_ok=True)
    arguments.given |= {"set": overrides, "speech": speech}
    report = staged.score(report, out)
    report["scores"] |= reference_alone(staged, plan)
    result = arguments.result(report, job, out, ["run", name], scenario=scenario.model_dump(mode="json"), speech=speech)
    show_result(result, shown)


def _await_center(patience_s: float) -> dict[str, Any]:
    """The fusion center touches its launch file while it lives, so a dead one does not hold the stage for ever."""
    while not (outcome := CENTER / "outcome.json").exists():
        if time.time() - (CENTER / "launch.json").stat().st_mtime > patience_s:
            raise WasnError(f"the fusion center has been away for {patience_s:g} s; what it received is in the results")
        time.sleep(0.1)
    event = json.loads(outcome.read_bytes())
    if "error" in event:
        raise WasnError(event["error"])
    return event["report"]


def fusion_center() -> None:
    import threading

    from wasn.fusion_center.process import run_center

    def show_life() -> None:
        while True:
            (CENTER / "launch.json").touch()
            time.sleep(1)

    setup, key, address = for_center(json.loads((CENTER / "launch.json").read_bytes()))
    Path(setup.out).mkdir(exist_ok=True)
    threading.Thread(target=show_life, daemon=True).start()
    READY.touch()
    outcome: dict[str, Any] = {"error": "the fusion center failed; see its log"}
    try:
        outcome = {"report": run_center(setup, key, address, lambda _: None)}
    except WasnError as error:
        outcome = {"error": str(error)}
        raise
    finally:
        if sys.exc_info()[0] is not SystemExit:  # a stopped container may be started again, and resume
            (CENTER / "outcome.part").write_text(json.dumps(outcome))
            (CENTER / "outcome.part").rename(CENTER / "outcome.json")


def node() -> None:
    from wasn.node.process import run_node

    claim = NODES / f"{os.uname().nodename}.claim"
    for free in sorted(NODES.glob("*.free")):
        if claim.exists():  # this container has been restarted
            break
        with suppress(FileNotFoundError):  # another container was quicker
            free.rename(claim)
            OWN_LAUNCH.write_bytes(claim.read_bytes())
            claim.write_bytes(b"")
    if not claim.exists():
        print("the scenario has no node left for this container")
        return
    setup, key, address = for_node(json.loads(OWN_LAUNCH.read_bytes()))
    READY.touch()
    print(f"node {setup.name}")
    run_node(setup, key, address)
    counters = Path("/sys/class/net/eth0/statistics")
    with suppress(OSError):
        print(
            "eth0",
            json.dumps(
                {
                    name: int((counters / name).read_text())
                    for name in ("rx_bytes", "tx_bytes", "rx_packets", "tx_packets")
                }
            ),
        )


if __name__ == "__main__":
    os.umask(0o002)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    READY.unlink(missing_ok=True)
    try:
        {"stage": stage, FUSION_CENTER: fusion_center, "node": node}[sys.argv[1]]()
    except WasnError as error:
        print("wasn:", error, file=sys.stderr)
        sys.exit(error.exit_status)
