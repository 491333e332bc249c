"""The fusion center's state machine, under messages that are well-formed but make no sense."""

import random
from dataclasses import fields

import pytest
from support import RATE, voice

from wasn.fusion_center import pipeline
from wasn.fusion_center.machine import Center
from wasn.fusion_center.network import Network
from wasn.fusion_center.spool import Spool
from wasn.protocol.codecs import CODECS
from wasn.protocol.job import Job
from wasn.protocol.messages import Ack, Frame, Heartbeat, Hello, decode, encode
from wasn.protocol.meter import Stopwatch


def nonsense(draw, run):
    kind = draw.choice([Hello, Frame, Frame, Frame, Heartbeat, Ack])
    usual = {
        "run": run,
        "incarnation": 0,
        "rate": RATE,
        "channels": 1,
        "traffic": [0] * 8,
        "cpu_s": [0.0] * 7,
        "missing": [],
        "request": 0,
    }
    numbers = [0, 0, 1, 1, 2, 3, 700, RATE, RATE + 384, 2 * RATE, 2**40, 2**62 - 1, 2**64 - 1]
    makers = {int: lambda: draw.choice(numbers), bool: lambda: draw.random() < 0.3, str: lambda: "em"}
    makers[bytes] = lambda: draw.randbytes(draw.choice([0, 8, 127]))
    return kind(
        *(
            usual[spec.name]
            if spec.name in usual and (spec.type not in makers or draw.random() < 0.9)
            else makers[spec.type]()
            for spec in fields(kind)
        )
    )


@pytest.mark.parametrize("seed", range(25))
def test_a_senseless_node_cannot_harm_the_run(tmp_path, seed):
    draw, codec = random.Random(seed), CODECS.parse("flac")
    job = Job(draw.choice(["align", "sync"]), ["good", "bad"], align=draw.choice(["", "stle", "gcc-phat"])).resolved({})
    with Spool.for_writing(tmp_path, job) as spool:
        center = Center(spool)
        for name in job.nodes:
            run = decode(center.receive(name, encode(Hello(b"1", 1, RATE, 1)), 0)).run
        for second in range(2):
            data = codec.encode(voice()[second * RATE :][:RATE, None], RATE)
            center.receive("good", encode(Frame(run, 0, second, 1, 0, second * RATE, RATE, data)), 0)
            for _ in range(15):
                center.receive("bad", encode(nonsense(draw, run)), 0)
        center.receive("good", encode(Heartbeat(run, 0, 1, 0, 2, 2 * RATE, True, 0, 0, False, [0] * 8, [0.0] * 7)), 0)
        network, watch = Network(center, None), Stopwatch()
        report = pipeline.conclude(
            pipeline.process(job, center.snapshot(), network, tmp_path, watch, lambda *_: None),
            network,
            tmp_path,
            watch,
            1,
        )
        good, bad = report["nodes"]
        assert good["state"] == "reference" and good["rejected"] == {} and bad["rejected"]
        assert bad["state"] != "locked" and bad["seconds"] < 2000
        restored, kept = (each.snapshot()[1].takes for each in (Center(spool), center))
        assert [take.samples for take in restored] == [take.samples for take in kept]
