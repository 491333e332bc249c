"""The tables that `wasn compare` prints."""

from wasn.cli.display import printable, show_table
from wasn.experiments.comparing import Comparison
from wasn.experiments.summary import number, with_interval

SHORT_HEADINGS = {
    "methods.align": "method",
    "alignment_bps": "align\nbit/s",
    "audio_bps": "audio\nbit/s",
    "wire_bps": "all on\nthe wire",
    "node_cpu_percent": "node\nCPU %",
    "alignment_cpu_s": "center\nCPU s",
    "locked_share": "share\nlocked",
    "timing_error_ms": "timing\nerror ms",
    "drift_error_samples": "drift error\nsamples",
    "skew_error_ppm": "skew\nerror ppm",
    "sdr_improvement_db": "SDR\ngain dB",
    "words_percent": "words\n%",
}
COSTS = ("alignment_bps", "audio_bps", "wire_bps", "node_cpu_percent", "alignment_cpu_s", "locked_share")
INTERVALS_THAT_FIT = 2  # in 80 columns; summary.csv has them all


def _show(result: Comparison, names: list[str], with_intervals: list[str]) -> None:
    rows, best = [[SHORT_HEADINGS.get(name, name) for name in ("methods.align", *names)]], result.best
    for group in result.summary:
        marks = (
            " *" * (group in best) + " (baseline)" * group.baseline + f" ({group.failed} failed)" * bool(group.failed)
        )
        found = {name: group.measures.get(name) for name in names}
        cells = [
            number(each.value) if each and name not in with_intervals else with_interval(each)
            for name, each in found.items()
        ]
        rows.append([group.label + marks, *cells])
    show_table(rows)


def show_comparison(result: Comparison, scenario: str) -> None:
    seeds, best = result.summary[0].runs, result.best
    intervals = f"{seeds} seeds, with 95% intervals" if seeds > 1 else "1 seed"
    print(printable(f"{scenario}; {intervals}; bit/s and CPU per sending node\n"))
    scores = [name for name in result.columns if name not in COSTS]
    asked = [result.measure, *(bound.measure for bound in result.bounds if bound.measure in scores)]
    _show(result, [name for name in result.columns if name in COSTS], [])
    _show(result, scores, scores if len(scores) <= INTERVALS_THAT_FIT else asked)
    measure = " ".join(SHORT_HEADINGS[result.measure].split()[:2])
    if best:
        print("* Best trade-offs: of the methods that lock most often, each has a clearly")
        print(f"  better {measure} than any that puts fewer bits on the wire.")
    else:
        print(f"No best trade-off: no method locks, never fails, and has a better {measure} than doing nothing.")
    if choice := result.choice:
        print(printable(f"\n{choice}"))
