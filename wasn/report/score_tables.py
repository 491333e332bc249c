"""Scores as tables of text, for the terminal and the page alike."""

from typing import Any

from wasn.report.tables import Rows, shown

Scores = dict[str, Any]

QUALITY = {
    "sdr_db": ("SDR\ndB", ".1f"),
    "sir_db": ("SIR\ndB", ".1f"),
    "sar_db": ("SAR\ndB", ".1f"),
    "si_sdr_db": ("SI-SDR\ndB", ".1f"),
    "mask_sir_db": ("mask SIR\ndB", ".1f"),
    "stoi": ("STOI", ".2f"),
    "words_percent": ("words %, as\nSTOI predicts", ".1f"),
}
TURNS = {
    "der_percent": ("DER %", ".1f"),
    "missed_percent": ("missed", ".1f"),
    "false_alarm_percent": ("false alarm", ".1f"),
    "confusion_percent": ("confusion", ".1f"),
}
WORDS = {
    "cpwer_percent": ("cpWER %", ".1f"),
    "substitution_percent": ("substituted", ".1f"),
    "deletion_percent": ("deleted", ".1f"),
    "insertion_percent": ("inserted", ".1f"),
}
TIMING = {
    "timing_error_before_ms": ("timing error\nbefore, ms", ".2f"),
    "timing_error_ms": ("timing error\nafter, ms", ".2f"),
    "drift_error_samples": ("less a constant,\nsamples", ".3f"),
    "skew_error_ppm": ("skew error,\nppm", ".3f"),
}


def _rows(corner: str, columns: dict[str, tuple[str, str]], sides: dict[str, Scores]) -> Rows:
    """Without the sides and the columns that have no score."""
    keys = [key for key in columns if any(key in own for own in sides.values())]
    return [[corner, *(columns[key][0] for key in keys)]] + [
        [side, *(shown(own.get(key), columns[key][1]) for key in keys)]
        for side, own in sides.items()
        if own.keys() & keys
    ]


def score_tables(scores: Scores) -> list[Rows]:
    alone = scores.get("reference_alone", {})
    sides = {side: scores.get(side, {}) for side in ("before", "after")} | {"reference alone": alone.get("after", {})}
    runs = {"this run": scores, "reference alone": alone}
    return [
        _rows("mean of talkers", QUALITY, sides),
        _rows("mean of talkers", {name: (name, ".4g") for name in sides["after"] if name not in QUALITY}, sides),
        _rows("who spoke when", TURNS, runs),
        _rows("who said what", WORDS, runs),
    ]


def talker_rows(scores: Scores) -> Rows:
    return [["talker", "file", "SDR dB\nbefore", "SDR dB\nafter", "SI-SDR dB\nafter", "STOI\nafter"]] + [
        [talker["name"], talker["file"] or "none", shown(talker["before"]["sdr_db"], ".1f")]
        + [shown(talker["after"][key], QUALITY[key][1]) for key in ("sdr_db", "si_sdr_db", "stoi")]
        for talker in scores.get("talkers", [])
    ]


def pooled_timing_rows(scores: Scores) -> Rows:
    return _rows("", TIMING, {"RMS of nodes": scores})


def words_lines(scores: Scores) -> list[str]:
    """What goes with the table of cpWER."""
    if not (texts := scores.get("transcripts")):
        return []
    lines = [f"Transcribed by {texts['recognizer']}."]
    if labelled := texts["model_labelled"]:
        whose = "" if len(labelled) == len(texts["true"]) else f" of {', '.join(labelled)}"
        lines.append(f"The true words{whose} are model-labelled: its text of each talker alone.")
    return lines
