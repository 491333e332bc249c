"""The table that `wasn compare` prints."""

from wasn.cli.display import printable, show_table
from wasn.experiments.comparing import Comparison
from wasn.experiments.summary import number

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
WITHOUT_INTERVAL = ("_bps", "_share", "_cpu_s", "_cpu_percent")  # to save width; summary.csv has them


def show_comparison(result: Comparison, scenario: str) -> None:
    (header, *rows), best = result.table(), result.best
    for row, group in zip(rows, result.summary, strict=True):
        row[0] += " *" * (group in best) + " (baseline)" * group.baseline
        for column, name in enumerate(header):
            if name in group.measures and name.endswith(WITHOUT_INTERVAL):
                row[column] = number(group.measures[name].value)
    seeds = result.summary[0].runs
    intervals = f"{seeds} seeds, with 95% intervals" if seeds > 1 else "1 seed"
    print(printable(f"{scenario}; {intervals}; bit/s and CPU per sending node\n"))
    show_table([[SHORT_HEADINGS.get(name, name) for name in header], *rows])
    measure = " ".join(SHORT_HEADINGS[result.measure].split()[:2])
    if best:
        print(f"* Best trade-offs: of the methods that lock most often, each has a clearly better {measure}")
        print("  than any that puts fewer bits on the wire.")
    else:
        print(f"No best trade-off: no method locks, never fails, and has a better {measure} than doing nothing.")
    if choice := result.choice:
        print(printable(f"\n{choice}"))
