"""docker-compose.yml on a real engine, in a copy of the project."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import RATE, eventually, voice

pytestmark = pytest.mark.containers
ROOT = Path(__file__).parents[1]
OWNER = os.getuid() or 4321
LIVE = {
    "WASN_SCENARIO": "meeting",
    "WASN_NODES": "3",
    "WASN_PACE": "realtime",
    "WASN_SEPARATOR": "none",
    "WASN_SET": "duration_s=16 room.rt60_s=0.25",
    "WASN_TIMEOUT": "5",
}


def docker(*words, cwd=None, **variables):
    done = subprocess.run(
        ["docker", *words], cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    if not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode:
        pytest.skip("no Docker engine")
    folder = tmp_path_factory.mktemp("compose") / "wasn"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*_cache", ".git", ".venv", "results"))
    os.chown(folder / "docker-compose.yml", OWNER, -1)
    docker("compose", "build", cwd=folder)
    yield folder
    docker("compose", "down", "--volumes", cwd=folder)


@pytest.fixture(autouse=True)
def no_containers_left(project):
    """A reused container's log would still name the node that it was before."""
    yield
    docker("compose", "down", "--timeout", "1", cwd=project)


def latest_report(project):
    return json.loads((max((project / "results").iterdir()) / "report.json").read_text())


def containers(project, service):
    return docker("compose", "ps", "--all", "--quiet", service, cwd=project).split()


def container_of(project, name):
    return eventually(
        lambda: next((each for each in containers(project, "node") if f"node {name}\n" in docker("logs", each)), None)
    )


def test_up_runs_a_scenario_twice_and_leaves_the_results_to_the_user(project):
    docker("compose", "up", "--build", cwd=project)
    report = latest_report(project)
    assert report["status"] == "ok" and len(report["nodes"]) == 6 and report["scores"]["sdr_improvement_db"] > 12
    assert report["radio"]["kept_up"] and report["scores"]["reference_alone"]["sdr_improvement_db"] < 12
    assert {path.stat().st_uid for path in [project / "results", *(project / "results").rglob("*")]} == {OWNER}
    docker("compose", "up", cwd=project)
    assert latest_report(project)["scores"] == report["scores"] and len(list((project / "results").iterdir())) == 2


def test_variables_choose_the_run_and_the_ledger_matches_the_interfaces(project):
    """At the fast pace the sockets also carry the scheduler's steps, which are no part of the network."""
    chosen = {"WASN_SCENARIO": "hall", "WASN_NODES": "4", "WASN_ALIGN": "stle", "WASN_CODEC": "pcm16"}
    docker("compose", "up", cwd=project, WASN_PACE="realtime", **chosen)
    report = latest_report(project)
    assert len(report["nodes"]) == 4 and report["settings"]["align"].startswith("stle") and report["rate"] == 8000
    for node in report["nodes"]:
        counters = json.loads(re.findall(r"eth0 (.*)", docker("logs", container_of(project, node["name"])))[-1])
        headers = 66 * (counters["rx_packets"] + counters["tx_packets"])  # Ethernet, IPv4, and TCP with timestamps
        carried = counters["rx_bytes"] + counters["tx_bytes"] - headers
        counted = sum(channel["wire"] for channel in node["bytes"].values())
        print(f"{node['name']}: ledger {counted}, interface less headers {carried}")
        assert counted == pytest.approx(carried, rel=0.02)


@pytest.mark.parametrize(
    ("action", "state"), [("kill", "lost"), ("pause", "locked"), ("disconnect", "lost"), ("reconnect", "locked")]
)
def test_a_disturbed_node_ends_in_the_right_report(project, action, state):
    docker("compose", "up", "--detach", cwd=project, **LIVE)
    victim, (center,), (stage,) = (
        container_of(project, "c"),
        containers(project, "fusion-center"),
        containers(project, "stage"),
    )

    def heard_s():  # the reference's audio fills the spool at about 44 kB a second
        return int(docker("exec", center, "sh", "-c", "cat /center/out/frames.spool | wc -c")) / 44_000

    eventually(lambda: heard_s() > 7)
    for each in (victim, center, stage):
        assert "root" not in [
            line.split()[0] for line in docker("top", each).splitlines() if "python -m" in line and "init" not in line
        ]
        assert docker("port", each) == "" and docker("inspect", "-f", "{{.State.Health.Status}}", each) == "healthy\n"
    docker(*{"kill": ["kill"], "pause": ["pause"]}.get(action, ["network", "disconnect", "wasn_default"]), victim)
    if state == "locked":
        eventually(lambda: heard_s() > 10)
        docker(
            *(["unpause"] if action == "pause" else ["network", "connect", "--alias", "node", "wasn_default"]), victim
        )
    assert docker("wait", stage) == "0\n"
    report = latest_report(project)
    assert [node["state"] for node in report["nodes"]] == ["reference", "locked", state]
    assert (report["nodes"][2]["seconds"] == 16) == (state == "locked")
    assert all(node["truth"]["timing_error_ms"] < 8 for node in report["nodes"])


def test_a_private_checkout_runs_the_images_code_on_its_own_files(project, tmp_path):
    """As cloned under umask 077. When root runs this, the stage's user cannot enter it."""
    private = shutil.copytree(project, tmp_path / "private", ignore=shutil.ignore_patterns("results"))
    for folder in ("results", "voices", "rooms"):
        (private / folder).mkdir()
    for number, name in enumerate(["john", "cori"]):
        soundfile.write(private / f"voices/{name}.wav", voice(name), RATE)
        response = np.zeros((64, 3))
        response[[5 + 20 * number, 15, 25 - 20 * number], [0, 1, 2]] = 0.5
        soundfile.write(private / f"rooms/{number}.wav", response, RATE)
    (private / "rooms/mine.toml").write_text(
        'duration_s = 6\nroom.impulse_responses = ["0.wav", "1.wav"]\ntalkers.count = 2\nnodes.microphones = 1\n'
    )
    for path in [private, *private.rglob("*")]:
        path.chmod(0o700 if path.is_dir() else 0o600)
    try:
        docker("compose", "build", cwd=private)
        (private / "wasn/__init__.py").write_text("raise SystemExit('the code of the checkout ran')")
        log = docker("compose", "up", cwd=private, WASN_SCENARIO="rooms/mine.toml", WASN_SPEECH="./voices")
    finally:
        docker("compose", "down", "--volumes", cwd=private)
    assert list(private.glob("results/*/report.html")), log
    report = latest_report(private)
    assert report["status"] == "ok" and report["settings"]["speech"] == "./voices"
    assert len(report["settings"]["scenario"]["room"]["impulse_responses"]) == len(report["talkers"]) == 2
