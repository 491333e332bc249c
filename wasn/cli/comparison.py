"""The table that `wasn compare` prints."""

from wasn.cli.display import printable, show_table
from wasn.experiments.summary import best_trade_offs, number
from wasn.experiments.sweeping import SweepResult

SHORT_HEADINGS = {
    "methods.align": "method",
    "alignment_bps": "align\nbit/s",
    "alignment_wire_bps": "on the\nwire",
    "audio_bps": "audio\nbit/s",
    "node_cpu_percent": "node\nCPU %",
    "alignment_cpu_s": "center\nCPU s",
    "locked_share": "share\nlocked",
    "timing_error_ms": "timing\nerror ms",
    "skew_error_ppm": "skew\nerror ppm",
    "sdr_improvement_db": "SDR\ngain dB",
    "words_percent": "words\n%",
}


def show_comparison(result: SweepResult, scenario: str) -> None:
    header, *rows = result.table()
    measure = "sdr_improvement_db" if "sdr_improvement_db" in result.columns else "timing_error_ms"
    best = best_trade_offs(result.summary, "bps_to_align", measure)
    for row, group in zip(rows, result.summary, strict=True):
        row[0] += " *" * (group in best)
        for column, name in enumerate(header):
            if name in group.measures and name.endswith(("_bps", "_share", "_cpu_s", "_cpu_percent")):
                row[column] = number(group.measures[name].value)  # their intervals are in summary.csv
    print(printable(f"{scenario}; {result.summary[0].runs} seeds; per sending node; ± is the 95% interval\n"))
    show_table([[SHORT_HEADINGS.get(name, name) for name in header], *rows])
    print(f"* Best trade-offs: none has a better {' '.join(SHORT_HEADINGS[measure].split()[:2])} on as few bits.")
    print("  Methods with 0 align bit/s work on the audio and are charged for it, or are baselines.")
