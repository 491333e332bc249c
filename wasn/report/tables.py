"""A report's tables as text, for the terminal and the page alike. The first row is the header."""

from typing import Any

from wasn.drivers import Report

Rows = list[list[str]]

QUALITY = {
    "sdr_db": "SDR dB",
    "sir_db": "SIR dB",
    "sar_db": "SAR dB",
    "mask_sir_db": "mask SIR dB",
    "stoi": "STOI",
    "words_percent": "words %",
}


def shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style.replace(".", "z."))  # no negative zero


def node_rows(nodes: list[dict[str, Any]]) -> Rows:
    header = [
        "node",
        "state",
        "offset\ns",
        "skew\nppm",
        "match\n%",
        "align\nbit/s",
        "audio\nbit/s",
        "all wire\nbit/s",
        "loss\n%",
        "CPU\n%",
    ]
    separating = any(node["bits_per_s"]["separation"]["payload"] for node in nodes)
    rows = [header[:7] + ["EM\nbit/s"] * separating + header[7:]]
    for node in nodes:
        bits, frames = node["bits_per_s"], node["frames"]
        payloads = [bits[channel]["payload"] for channel in ("alignment", "audio", "separation")[: 2 + separating]]
        rows.append(
            [node["name"], node["state"], shown(node["offset_s"], "+.4f"), shown(node["skew_ppm"], "+.2f")]
            + [shown(node.get("matched_share") and 100 * node["matched_share"], ".0f")]
            + [f"{rate:,.0f}" for rate in (*payloads, sum(channel["wire"] for channel in bits.values()))]
            + [f"{100 * (frames['resent'] + frames['lost']) / max(frames['received'] + frames['lost'], 1):.0f}"]
            + [shown(node["cpu_percent"], ".2f")]
        )
    return rows


def timing_rows(report: Report) -> Rows:
    columns = {
        "timing_error_before_ms": ("timing error\nbefore, ms", ".2f"),
        "timing_error_ms": ("timing error\nafter, ms", ".2f"),
        "drift_error_samples": ("less a constant,\nsamples", ".3f"),
        "skew_error_ppm": ("skew error,\nppm", "+.3f"),
    }
    scored = [node for node in report["nodes"] if node.get("truth") and node["name"] != report["time_axis"]["node"]]
    return [["node", *(heading for heading, _ in columns.values())]] + [
        [node["name"], *(shown(node["truth"][key], style) for key, (_, style) in columns.items())] for node in scored
    ]


def quality_rows(report: Report) -> Rows:
    scores = report.get("scores", {})
    return [["mean of talkers", *QUALITY.values()]] + [
        [side, *(shown(scores[side][key], ".2f" if key == "stoi" else ".1f") for key in QUALITY)]
        for side in ("before", "after")
        if side in scores
    ]


def bits_rows(report: Report) -> Rows:
    channels = list(report["network_bits_per_s"])
    tables = [(node["name"], node["bits_per_s"]) for node in report["nodes"]] + [
        ("network", report["network_bits_per_s"])
    ]
    return [["payload / wire bit/s", *channels]] + [
        [name, *(f"{bits[channel]['payload']:,.0f} / {bits[channel]['wire']:,.0f}" for channel in channels)]
        for name, bits in tables
    ]


def cpu_rows(stages_by_name: dict[str, dict[str, float]]) -> Rows:
    stages = list(next(iter(stages_by_name.values())))
    return [["CPU s", *stages]] + [
        [name, *(f"{own[stage]:.3f}" for stage in stages)] for name, own in stages_by_name.items()
    ]
