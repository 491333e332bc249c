"""The work that a sweep's cells share."""

from wasn import reference_alone
from wasn.scenarios.scene import Materials
from wasn.staging import Stage, prepare


def test_the_reference_alone_is_scored_once_for_a_scene_whenever_it_was_rendered(tmp_path):
    scenario, job = prepare("hall", {"duration_s": 1, "room.reflection": 0.1}, {}, {})
    stage = Stage(scenario, Materials.gather(scenario, None), job)
    plan = stage.plan(tmp_path, {})
    first = reference_alone.reference_alone(stage, plan, stoi=False)["reference_alone"]
    data = bytearray(plan.sources[0].read_bytes())
    data[data.index(b"PEAK") + 12] ^= 1  # its time stamp
    plan.sources[0].write_bytes(data)
    assert reference_alone.reference_alone(stage, plan, stoi=False)["reference_alone"] is first
