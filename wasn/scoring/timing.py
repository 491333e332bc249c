"""A run's time maps against those of an export."""

import numpy as np

from wasn.dsp.time_map import TimeMap
from wasn.protocol.keys import file_names
from wasn.scenarios.truth import BEFORE, errors_before, map_errors, unplaced_errors
from wasn.scoring.run import Run


def timing_errors(run: Run, true_maps: dict[str, TimeMap]) -> dict[str, float]:
    """The RMS over the nodes, if the run has the export's reference. One that was lost or has no place is unaligned."""
    true_maps = dict(zip(file_names(list(true_maps)), true_maps.values(), strict=True))
    first, *others = zip(file_names(run.names), run.report["nodes"], strict=True)
    if not true_maps or first[0] != next(iter(true_maps)) or not first[1]["time_map"]:
        return {}
    to_first, rate, nodes = TimeMap.from_knots(first[1]["time_map"]).inverse(), run.report["rate"], []
    for name, node in others:
        if true := true_maps.get(name):
            errors = errors_before(true, rate)
            if node["time_map"] and node["state"] != "lost":
                errors |= map_errors(
                    TimeMap.from_knots(node["time_map"]).then(to_first), node["skew_ppm"] or 0, true, rate
                )
            else:
                least = unplaced_errors(true.node_s[-1], rate)
                errors |= {key: max(least[key], abs(errors[before])) for key, before in BEFORE.items()}
            nodes.append(errors)
    keys = (*BEFORE, *BEFORE.values()) if nodes else ()
    return {key: float(np.sqrt(np.mean([errors[key] ** 2 for errors in nodes]))) for key in keys}
