"""DXCP-PhaT (fgnt/asnsig) and DWACD (fgnt/paderwasn) as plug-in aligners. Put their modules on PYTHONPATH.

Both need a coarse offset, so they are given scenes whose nodes start together.
"""

import numpy as np

import wasn

RATE = 16000


def signals(pair):
    length = min(len(pair.reference.mono(RATE)), len(pair.node.mono(RATE)))
    return (take.mono(RATE).read(0, length).astype(float) for take in (pair.reference, pair.node))


def from_track(pair, skews_ppm, step):
    """A time map that integrates a track of skews, one every `step` samples."""
    node_s = np.arange(len(skews_ppm) + 1) * step / RATE
    time_map = wasn.TimeMap(node_s, np.r_[0, np.cumsum(step / RATE / (1 + 1e-6 * np.asarray(skews_ppm)))])
    return wasn.Placement(time_map.cut(0, pair.node.seconds), True, None, True)


class DxcpPhat(wasn.Aligner):
    """Its last estimate, which has seen the whole recording."""

    name = "dxcp-phat"
    needs = "audio"

    def estimate(self, pair):
        from sro_estimation import DXCPPhaT

        estimator, both = DXCPPhaT(), np.column_stack(list(signals(pair)))
        for start in range(0, len(both) - 2047, 2048):
            skew_ppm = estimator.process_data(both[start : start + 2048])["SROppm_est_out"]
        return pair.placed(0.0, -float(skew_ppm))


class Dwacd(wasn.Aligner):
    """Its whole track."""

    name = "dwacd"
    needs = "audio"

    def estimate(self, pair):
        from paderwasn.synchronization.sro_estimation import DynamicWACD
        from paderwasn.synchronization.utils import VoiceActivityDetector

        reference, node = signals(pair)
        activity = []
        for signal in (node, reference):
            energies = (signal[: len(signal) // 1024 * 1024].reshape(-1, 1024) ** 2).sum(axis=1)
            threshold = min(3 * energies.min(), np.quantile(energies, 0.1))
            activity.append(VoiceActivityDetector(threshold)(signal))
        return from_track(pair, DynamicWACD()(node, reference, *activity), 2048)
