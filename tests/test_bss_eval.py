"""Our BSS Eval beside fast_bss_eval's, and the work that a sweep's cells share."""

import numpy as np
import pytest
from fast_bss_eval.numpy import bss_eval_sources
from scipy.signal import lfilter

from wasn import reference_alone
from wasn.scenarios.scene import Materials
from wasn.scenarios.scoring import bss_eval
from wasn.staging import Stage, prepare


@pytest.mark.parametrize("samples", [3584, 9001])
def test_the_ratios_are_those_of_fast_bss_eval(samples):
    random = np.random.default_rng(0)
    images = lfilter([1], [1, -0.95], random.standard_normal((2, samples)))
    estimates = lfilter([0, 1, 0.5], [1], images) + 0.2 * np.roll(images[::-1], 40, axis=1)
    estimates += 0.1 * random.standard_normal(images.shape)
    due = bss_eval_sources(images, estimates, load_diag=1e-9)[:3]
    assert np.diagonal(bss_eval(images, estimates), axis1=1, axis2=2) == pytest.approx(np.array(due), abs=1e-4)


def test_the_reference_alone_is_scored_once_for_a_scene_whenever_it_was_rendered(tmp_path):
    scenario, job = prepare("hall", {"duration_s": 1, "room.reflection": 0.1}, {}, {})
    stage = Stage(scenario, Materials.gather(scenario, None), job)
    plan = stage.plan(tmp_path, {})
    first = reference_alone.reference_alone(stage, plan, stoi=False)["reference_alone"]
    data = bytearray(plan.sources[0].read_bytes())
    data[data.index(b"PEAK") + 12] ^= 1  # its time stamp
    plan.sources[0].write_bytes(data)
    assert reference_alone.reference_alone(stage, plan, stoi=False)["reference_alone"] is first
