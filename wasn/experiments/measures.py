"""What a sweep measures, and for each measure which way is better and what values it can take."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Literal

from wasn.protocol.errors import BadInput
from wasn.scenarios.scoring import METRICS
from wasn.scenarios.scoring.measure import Measure as PluggedIn
from wasn.scenarios.truth import BEFORE

LOWER, NEITHER, HIGHER = -1, 0, 1


@dataclass(frozen=True)
class Measure:
    label: str
    better: int
    span: tuple[float, float] = (-inf, inf)
    pooling: Literal["mean", "rms", "successes"] = "mean"  # over seeds
    before: str | None = None  # the same measure when nothing is done
    separating: bool = False  # only runs that separate have it
    radio: bool = False  # the ideal radio has none


def _cost(label: str, *, separating: bool = False) -> Measure:
    return Measure(label, LOWER, (0, inf), separating=separating)


_ERRORS = {
    "timing_error_ms": "timing error (ms RMS)",
    "drift_error_samples": "timing error less a constant (samples RMS)",
    "skew_error_ppm": "skew error (ppm RMS)",
}
_LABELS = {"words_percent": "words predicted from STOI (%)"}
_SPANS = {"stoi": (0, 1), "words_percent": (0, 100)}

MEASURES = {
    "locked_share": Measure("share of nodes locked", HIGHER, (0, 1), "successes"),
    "placed_share": Measure("share of time placed", HIGHER, (0, 1)),
    **{name: Measure(label, LOWER, (0, inf), "rms", BEFORE[name]) for name, label in _ERRORS.items()},
    **{BEFORE[name]: Measure(f"unaligned {label}", NEITHER, (0, inf), "rms") for name, label in _ERRORS.items()},
    "within_one_sample": Measure("share of time within one sample", HIGHER, (0, 1)),
    "alignment_bps": _cost("alignment payload (bit/s per node)"),
    "alignment_wire_bps": _cost("alignment channel on the wire (bit/s per node)"),
    "audio_bps": _cost("audio payload (bit/s per node)"),
    "separation_bps": _cost("separation payload (bit/s per node)"),
    "wire_bps": _cost("total on the wire (bit/s per node)"),
    "bps_to_align": _cost("payload that alignment needs (bit/s per node)"),
    "delay_median_s": _cost("median delay (s)"),
    "delay_p95_s": _cost("95th percentile of delay (s)"),
    "airtime_share": Measure("share of time on the air", LOWER, (0, inf), radio=True),
    "power_mw": Measure("energy per second of sound (mW per node)", LOWER, (0, inf), radio=True),
    "battery_h": Measure("shortest battery life (h)", HIGHER, (0, inf), radio=True),
    "hops": Measure("hops to the fusion center", LOWER, (1, inf), radio=True),
    "kept_up_share": Measure("share of runs that kept up", HIGHER, (0, 1), "successes"),
    "behind_s": _cost("how far a node fell behind (s)"),
    "talkers_found": Measure("talkers found", NEITHER, (0, inf), separating=True),
    "talker_count_right": Measure("share of talker counts right", HIGHER, (0, 1), "successes", separating=True),
    "sdr_improvement_db": Measure("SDR improvement (dB)", HIGHER, separating=True),
    "worst_sdr_improvement_db": Measure("the worst talker's SDR improvement (dB)", HIGHER, separating=True),
    "der_percent": _cost("diarization error rate (%)", separating=True),
    "missed_percent": _cost("missed speech (%)", separating=True),
    "false_alarm_percent": _cost("false alarm (%)", separating=True),
    "confusion_percent": _cost("talker confusion (%)", separating=True),
    "cpwer_percent": _cost("cpWER, model-labelled (%)", separating=True),
    **{
        name: Measure(_LABELS.get(name, name), HIGHER, _SPANS.get(name, (-inf, inf)), "mean", f"{name}_before", True)
        for name in METRICS
    },
    **{
        f"{name}_before": Measure(f"{name}_before", NEITHER, _SPANS.get(name, (-inf, inf)), separating=True)
        for name in METRICS
    },
    "node_cpu_percent": _cost("node CPU (% of a core)"),
    "alignment_cpu_s": _cost("alignment CPU (s per node)"),
    "separation_cpu_s": _cost("separation CPU (s)", separating=True),
}
ALONE = {
    name: f"{name}_alone"
    for name in ("sdr_improvement_db", "worst_sdr_improvement_db", "der_percent", "cpwer_percent", *METRICS)
}
"""Each separation score, and the name of the same for the reference alone."""
MEASURES |= {
    alone: Measure(f"{MEASURES[name].label}, reference alone", NEITHER, MEASURES[name].span, separating=True)
    for name, alone in ALONE.items()
}
TIMINGS = ("node_cpu_percent", "alignment_cpu_s", "separation_cpu_s")
BUILT_IN = tuple(MEASURES)
OTHER_COLUMNS = {"status", "error", "seed", "label", "scenario"}


def columns_with(plugged_in: Iterable[PluggedIn]) -> list[str]:
    """The measures of a sweep with these plug-ins', which it also enters in `MEASURES` and `ALONE`."""
    columns = list(BUILT_IN)
    for each in plugged_in:
        name, before, alone = names = each.name, f"{each.name}_before", f"{each.name}_alone"
        if {*names} & {*OTHER_COLUMNS, *columns}:
            raise BadInput(f"a sweep has a column {name} already, so give that measure another name")
        MEASURES[name] = Measure(name, HIGHER if each.better == "higher" else LOWER, before=before, separating=True)
        MEASURES[before] = Measure(before, NEITHER, separating=True)
        MEASURES[alone] = Measure(f"{name}, reference alone", NEITHER, separating=True)
        ALONE[name] = alone
        columns += names
    return columns
