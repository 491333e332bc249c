"""The tables that `wasn compare` prints."""

from collections.abc import Iterator, Sequence
from textwrap import fill

from wasn.cli.display import printable, show_table
from wasn.experiments.comparing import Comparison
from wasn.experiments.measures import ALONE, MEASURES
from wasn.experiments.summary import Group, number, with_interval
from wasn.report.figures import length

SHORT_HEADINGS = {
    "methods.align": "method",
    "alignment_bps": "align\nbit/s",
    "audio_bps": "audio\nbit/s",
    "wire_bps": "wire\nbit/s",
    "airtime_share": "air\n%",
    "delay_median_s": "delay\ns",
    "power_mw": "energy\nmW",
    "battery_h": "battery\nh",
    "node_cpu_percent": "node\nCPU %",
    "alignment_cpu_s": "center\nCPU s",
    "locked_share": "share\nlocked",
    "timing_error_ms": "timing\nerror ms",
    "drift_error_samples": "drift error\nsamples",
    "skew_error_ppm": "skew\nerror ppm",
    "sdr_improvement_db": "SDR\ngain dB",
    "sdr_improvement_db_alone": "reference\nalone dB",
    "words_percent": "words %\nby STOI",
    "words_percent_alone": "reference\nalone %",
}
ON_THE_RADIO = ("wire_bps", "airtime_share", "delay_median_s", "power_mw", "battery_h")
OTHER_COSTS = ("alignment_bps", "audio_bps", "node_cpu_percent", "alignment_cpu_s", "locked_share")
WIDTH = 80
INTERVALS_THAT_FIT = 2  # in that width; summary.csv has them all


def _say(line: str) -> None:
    print(fill(printable(line), WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False))


def _cell(group: Group, name: str, *, interval: bool) -> str:
    found = group.measures.get(name)
    if interval or not found:
        return with_interval(found)
    return number(100 * found.value, 2) if name == "airtime_share" else number(found.value)


def _show(result: Comparison, names: Sequence[str], with_intervals: Sequence[str] = ()) -> None:
    names, best = [name for name in names if name in result.columns], result.best
    rows = [[SHORT_HEADINGS.get(name, name) for name in ("methods.align", *names)]]
    for group in result.summary:
        marks = "*" * (group in best) + "!" * bool(group.behind) + "x" * bool(group.failed)
        label = f"{group.label}{' (baseline)' * group.baseline} {marks}".strip()
        rows.append([label, *(_cell(group, name, interval=name in with_intervals) for name in names)])
    show_table(rows)


def _legend(result: Comparison) -> Iterator[str]:
    measure = MEASURES[result.measure].label.split(" (")[0]
    if result.best:
        yield (
            f"* Best trade-offs: of the methods that lock most often and keep up, each has a clearly better {measure} "
            "than any that puts fewer bits on the wire."
        )
    else:
        rival = "the reference alone" if result.measure in ALONE else "doing nothing"
        yield f"No best trade-off: no method locks, keeps up, never fails, and beats {rival} in {measure}."
    if behind_s := [group.measures["behind_s"].most for group in result.summary if group.behind]:
        yield f"! Its load was not carried, and fell up to {length(max(behind_s))} behind. It is never chosen."
    if any(group.failed for group in result.summary):
        yield "x Some of its runs failed. It is never chosen."


def show_comparison(result: Comparison, scenario: str) -> None:
    seeds = result.summary[0].runs
    intervals = f"{seeds} seeds, with 95% intervals" if seeds > 1 else "1 seed"
    job = "separating" if result.measure == "sdr_improvement_db" else "aligning"
    default = f", the default for {job}; --radio names another" * (not result.radio_named)
    _say(f"{scenario}; {intervals}")
    _say(f"Radio: {result.radio}{default}.")
    _say("Costs are per sending node; airtime is of all, and battery life the shortest.")
    print()
    scores = [name for name in result.columns if name not in ON_THE_RADIO + OTHER_COSTS]
    asked = [result.measure, *(bound.measure for bound in result.bounds)]
    _show(result, [result.measure, *ON_THE_RADIO])
    _show(result, OTHER_COSTS)
    _show(result, scores, scores if len(scores) <= INTERVALS_THAT_FIT else asked)
    for line in _legend(result):
        _say(line)
    if choice := result.choice:
        print()
        for line in str(choice).splitlines():
            _say(line)
