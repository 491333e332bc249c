"""Real processes and real sockets."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest
import soundfile
import zmq
from hosts import free_port, hearing_ctrl_c
from support import QUICK, RATE, alive, command, eventually, heard, simulate, start, voice

import wasn
from wasn.protocol.keys import Key, make_keys
from wasn.protocol.limits import MAX_MESSAGE_BYTES
from wasn.protocol.messages import Flag, Frame, Hello, Packet, decode, encode, seal
from wasn.protocol.sockets import Address, connect


@contextmanager
def relay(target):
    """Forwards a port, and keeps every byte that passes in either direction."""
    port, seen = free_port(), []

    def pump(source, sink):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                seen.append(chunk)
                sink.sendall(chunk)

    def serve(server, onward):
        with suppress(OSError), server.accept()[0] as near, socket.create_connection(("127.0.0.1", onward)) as far:
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
            pump(near, far)

    with socket.create_server(("127.0.0.1", port)) as server:
        threading.Thread(target=serve, args=(server, target), daemon=True).start()
        yield port, seen


@pytest.mark.parametrize(
    "words", [("align", "--align", "stle"), ("sync", "--codec", "pcm16")], ids=["features", "audio"]
)
def test_the_ledger_agrees_with_a_tcp_relay_which_sees_no_audio(hosts, files, words):
    center = hosts.center(*words)
    eventually(hosts.spooled)
    with relay(hosts.port) as (port, seen):
        nodes = [hosts.node("a", files[0]), hosts.node("b", files[1], port=port)]
        center.communicate(timeout=60)
        assert [node.wait(30) for node in nodes] == [0, 0]
    counted = json.loads((hosts.out / "report.json").read_text())["nodes"][1]["bytes"]
    assert sum(channel["wire"] for channel in counted.values()) == pytest.approx(len(b"".join(seen)), rel=0.02)
    assert soundfile.read(files[1], dtype="int16")[0][100:108].tobytes() not in b"".join(seen)


@pytest.mark.parametrize(
    "options",
    [
        {
            "separator": "none",
            "align": "gcc-phat",
            "faults": ["loss:rate=0.3", "restart:node=c,at=3"],
            "radio": "ieee802154",
        },
        {
            "faults": ["delay:ms=300,jitter_ms=900", "loss:rate=0.1"],
            "delivery": "best-effort",
            "talkers": 3,
            "radio": "wifi",
        },
        {"separator": "distributed-em", "talkers": 3},
    ],
    ids=["features", "best-effort", "distributed-em"],
)
@pytest.mark.slow
def test_both_drivers_give_the_same_results(options):
    memory, processes = (simulate(driver=driver, **options) for driver in ("memory", "processes"))
    for here, there in zip(memory.report["nodes"], processes.report["nodes"], strict=True):
        assert (here["state"], here["time_map"]) == (there["state"], there["time_map"])
        assert [each["payload"] for each in here["bytes"].values()] == [
            each["payload"] for each in there["bytes"].values()
        ]
        assert all(here[key] == there[key] for key in ("energy_j", "delay_s", "airtime_s", "frames"))
    assert np.allclose(memory.talkers, processes.talkers, atol=1e-6)
    pids = {node["pid"] for node in processes.report["nodes"]} | {processes.report["fusion_center"]["pid"]}
    assert len(pids - {os.getpid()}) == 4 and not any(map(psutil.pid_exists, pids))


def test_roles_start_in_any_order_and_take_pcm_on_standard_input(hosts, files, exported):
    piped = hosts.node("b", "-", "--channels", 2, stdin=subprocess.PIPE)
    piped.stdin.write(soundfile.read(files[1], dtype="int16")[0].tobytes())
    piped.stdin.close()
    center = hosts.center("sync")
    eventually(hosts.spooled)
    hosts.node("a", files[0])
    truth = json.loads((exported / "truth/truth.json").read_text())["nodes"][1]
    assert hosts.report(center)["nodes"][1]["skew_ppm"] == pytest.approx(truth["skew_ppm"], abs=0.5)
    assert piped.wait(30) == 0 and (hosts.folder / "b.key").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_nodes_can_play_their_part_of_a_scenario(hosts):
    center = hosts.center("align", "--align", "waveform")
    for name in "ab":
        hosts.node(name, "hall", "--seed", 2)
    assert (
        hosts.report(center)["nodes"][1]["offset_s"]
        == simulate("hall", seed=2, align="waveform", separator="none").nodes[1].offset_s
    )


@pytest.mark.slow
def test_a_killed_fusion_center_resumes_and_loses_nothing(hosts, files):
    center, pcm = hosts.center("sync"), soundfile.read(files[1], dtype="int16")[0].tobytes()
    nodes = [hosts.node("a", files[0]), hosts.node("b", "-", "--channels", 2, stdin=subprocess.PIPE)]
    nodes[1].stdin.write(pcm[:300_000])
    eventually(lambda: hosts.spooled() > 500_000)
    center.kill()
    center.wait()
    with (hosts.out / "frames.spool").open("ab") as spool:
        spool.write(b"\0\1\0\0\1\0torn")
    nodes[1].stdin.write(pcm[300_000:])
    nodes[1].stdin.close()
    report = hosts.report(hosts.center("sync"))
    assert report["fusion_center"]["resumed"] and [node.wait(30) for node in nodes] == [0, 0]
    assert report["nodes"][1]["time_map"] == wasn.sync(files[:2], driver="memory").report["nodes"][1]["time_map"]


@pytest.mark.slow
def test_a_recorder_may_pause_for_longer_than_the_timeout(hosts, files):
    center, pcm = hosts.center("align", "--timeout", 2), soundfile.read(files[1], dtype="int16")[0].tobytes()
    nodes = [hosts.node("a", files[0]), hosts.node("b", "-", "--channels", 2, stdin=subprocess.PIPE)]
    nodes[1].stdin.write(pcm[:200_000])
    with pytest.raises(subprocess.TimeoutExpired):
        center.wait(5)
    nodes[1].communicate(pcm[200_000:], timeout=30)
    assert hosts.report(center)["nodes"][1]["seconds"] == 10


@pytest.mark.slow
def test_a_late_refusal_keeps_the_only_copy_of_the_sound(hosts, files):
    center = hosts.center("separate", "--separator", "geometry", "--talkers", 2)
    for name, file in zip("ab", files, strict=False):
        hosts.node(name, file)
    assert b"wasn replay" in center.communicate(timeout=60)[1] and center.returncode == 2
    assert len(wasn.replay(hosts.out, task="sync").synced) == 2


@pytest.mark.slow
def test_a_node_gives_up_without_a_fusion_center(hosts, files):
    node = hosts.node("a", files[0], "--patience", 0.5)
    assert b"no answer from the fusion center" in node.communicate(timeout=30)[1] and node.returncode == 1


def test_a_node_that_never_comes_is_lost(hosts, files):
    center = hosts.center("align", "--patience", 1)
    hosts.node("a", files[0])
    assert [node["state"] for node in hosts.report(center, 3)["nodes"]] == ["reference", "lost"]


def test_strangers_can_neither_send_nor_receive(hosts, files):
    center, address = hosts.center(), Address("127.0.0.1", hosts.port)
    before, hello = eventually(hosts.spooled), encode(Hello(b"nonce", 16000, 1, []))
    assert {each.laddr.ip for each in psutil.Process(center.pid).net_connections()} == {"127.0.0.1"}
    stranger = replace(make_keys(["b"])["b"], peers=Key.load(hosts.folder / "b.key", for_center=False).peers)
    with connect(stranger, address) as unknown, zmq.Context() as context:
        keyless = context.socket(zmq.DEALER)
        keyless.connect(f"tcp://{address}")
        keyless.send(hello, zmq.NOBLOCK)
        unknown.send([hello])
        eventually(lambda: not unknown.receive(0.1) and unknown.refused)
        assert hosts.spooled() == before
        for name, file in zip("ab", files, strict=False):
            hosts.node(name, file)
        report = hosts.report(center)
        assert not keyless.poll(0) and not unknown.receive(0)
        context.destroy(linger=0)
    assert report["fusion_center"]["refused_connections"] >= 1 and report["nodes"][1]["rejected"] == {}


def test_bad_frames_are_counted_against_their_sender_and_do_no_harm(hosts, files):
    center = hosts.center()
    eventually(hosts.spooled)
    with connect(Key.load(hosts.folder / "b.key", for_center=False), Address("127.0.0.1", hosts.port)) as rogue:
        eventually(lambda: rogue.receive(0.1) or rogue.just_connected())
        rogue.send([encode(Hello(b"nonce", 16000, 2, []))])
        session = decode(eventually(lambda: rogue.receive(0.1))[0][0]).session
        packet = Packet(session, 1, 0, 0, 1, 0, [], 0, 0, [frame := Frame(0, 0, 0, 0, 16384, b"too short")])
        good = encode(packet)
        for data in (
            good,
            good,
            good[:-1],
            encode(replace(packet, session=session - 1)),
            encode(replace(packet, frames=[frame._replace(sequence=1, first=2**60)])),
            bytes(MAX_MESSAGE_BYTES + 1),
            seal([1, 0, b"nonce", 7, 16000, 2]),
            encode(replace(packet, flags=Flag.ASK.value, frames=[])),
        ):
            rogue.send([data])
        assert decode(eventually(lambda: rogue.receive(0.1))[0][0]).received == 2
    for name, file in zip("ab", files, strict=False):
        hosts.node(name, file)
    reference, node = hosts.report(center)["nodes"]
    assert reference["rejected"] == {} and node["state"] == "locked"
    assert node["rejected"] == {"malformed": 3, "replayed": 2, "oversized": 1, "wrong_version": 1}


@pytest.fixture
def running(tmp_path, files):
    """A real-time run, once its fusion center, its three nodes and their parent have met."""
    with start("sync", *files, "--pace", "realtime", "--out", tmp_path / "out", preexec_fn=hearing_ctrl_c) as launcher:
        eventually(lambda: (spool := tmp_path / "out/frames.spool").exists() and spool.stat().st_size > 200_000)
        children = psutil.Process(launcher.pid).children(recursive=True)
        assert len(children) == 5
        yield launcher, children
        launcher.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process(running, number):
    launcher, children = running
    launcher.send_signal(number)
    assert b"Traceback" not in launcher.communicate(timeout=20)[1] and launcher.returncode not in (0, 3)
    eventually(lambda: not any(map(alive, children)), 10)


def test_a_dead_fusion_center_ends_the_run(running):
    launcher, children = running
    next(child for child in children if child.cmdline()[-1] == "wasn.drivers.center").kill()
    assert launcher.communicate(timeout=20)[1].strip() == b"wasn: the fusion center died (status -9)"
    assert launcher.returncode == 1 and not any(map(alive, children))


def test_a_crash_in_a_node_ends_the_run(tmp_path, files):
    (plugin := tmp_path / "broken.py").write_text(
        "import wasn\nclass Broken(wasn.Aligner):\n    name = 'broken'\n"
        "    def encode(self, samples, rate): return 1 / 0\n    def estimate(self, pair): ...\n"
    )
    done = command("align", *files, "--plugin", plugin, "--align", "broken", "--out", tmp_path / "out")
    assert done.returncode == 1 and "crashed: ZeroDivisionError" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_real_time_pace_writes_as_it_goes(tmp_path):
    sizes, tables = [], []

    def watch(event):
        if "nodes" in event:
            tables.append([node["state"] for node in event["nodes"]])
            sizes.append(
                sum(
                    soundfile.info(path).frames for path in tmp_path.glob("live/talkers/*") if path.stat().st_size > 999
                )
            )

    changes = QUICK | {"duration_s": 14}
    result = wasn.run(
        set=changes,
        pace="realtime",
        talkers=3,
        faults=["partition:node=b,at=2,duration=2"],
        out=tmp_path,
        on_event=watch,
    )
    assert ["reference", "locked", "locked"] in tables and len(set(sizes)) > 3
    assert np.allclose(result.talkers, simulate(changes=changes, talkers=3).talkers, atol=1e-6)
    first = round((result.report["live"]["start_s"] - result.timeline_start_s) * result.rate)
    for path in (tmp_path / "live/talkers").iterdir():
        live = soundfile.read(path)[0]
        assert (
            max(
                np.corrcoef(live, talker[first : first + len(live)])[0, 1]
                for talker in simulate(changes=changes, talkers=3, render_at="reference").talkers
            )
            > 0.7
        )


def test_many_nodes_are_aligned_on_all_cores_with_the_same_result():
    sounds = [heard(voice(), number / 10, 5, 10 * number, seed=number) for number in range(10)]
    memory, processes = (wasn.align(sounds, rate=RATE, driver=driver) for driver in ("memory", "processes"))
    assert [node.offset_s for node in memory.nodes] == pytest.approx(np.arange(10) / 10, abs=1e-3)
    assert [node.time_map.knots for node in memory.nodes] == [node.time_map.knots for node in processes.nodes]
