"""Scores a finished run against a folder of references. See docs/scoring.md."""

import math
from collections.abc import Iterable
from pathlib import Path

from wasn.dsp.intervals import Span, union
from wasn.methods.plugins import read_plugins
from wasn.protocol.errors import BadInput, system_errors_named
from wasn.protocol.limits import MAX_DURATION_S
from wasn.results import Result
from wasn.scenarios.scoring import whisper
from wasn.scenarios.scoring.diarization import Turns, diarization_errors, moved, speech_in, within
from wasn.scenarios.scoring.extras import Extras
from wasn.scenarios.scoring.separation import Output, Scores, mean_scores, score_talkers
from wasn.scenarios.scoring.words import transcript, word_errors
from wasn.scoring.folder import TruthFolder
from wasn.scoring.references import References
from wasn.scoring.run import Run
from wasn.scoring.timing import timing_errors

LATEST_TURN = 10  # times the recordings' length


@system_errors_named()
def score(
    results: str | Path | Result,
    truth: str | Path,
    *,
    clock: str | None = None,
    offset: float | None = None,
    recognizer: str | None = None,
    plugins: Iterable[str | Path] | None = None,
) -> Scores:
    """A run's scores against whatever `truth` holds, named as in `Result.scores`, and `notes` on how they were taken.

    The references are on the clock of the first recording, or of the one that `clock` names, and start `offset`
    seconds into it. With no offset, that of each talker's audio is searched for.
    """
    if offset is not None and not abs(offset) <= MAX_DURATION_S:
        raise BadInput(f"the offset must be within ±{MAX_DURATION_S} s, not {offset}")
    result, folder = results if isinstance(results, Result) else Result(results), TruthFolder.open(Path(truth))
    run = Run(result, min([result.rate, *(file.rate for file in folder.audio.values())]))
    if folder.time_maps:  # an export, whose clock is known
        clock, offset = clock or next(iter(folder.time_maps)), offset or 0
    references, notes = References(folder, run, clock, offset), list(folder.notes)
    scores: Scores = timing_errors(run, folder.time_maps)
    if result.report["settings"]["task"] != "separate":
        if not scores:
            raise BadInput(f"{result.folder} has no talkers to score: it is not the result of `wasn separate`")
        return scores | {"notes": notes}

    turns, texts = folder.annotations(references.clock)
    if recognizer is None and texts:
        if whisper.installed() or not (turns or folder.audio):
            recognizer = "whisper"
        else:
            notes.append(f"The transcripts were not scored, since {whisper.NO_EXTRA}.")
    extras = Extras.asked(read_plugins([plugins] if isinstance(plugins, str | Path) else plugins or []), recognizer)
    turns = moved(turns, references.to_files)
    scored = _scored(references, turns)
    if folder.audio:
        scores |= _separation(references, run, extras)
    if turns:
        scores |= diarization_errors(turns, run.turns, scored)
        if any(stop_s > LATEST_TURN * references.span[1] for own in turns.values() for _, stop_s in own):
            notes.append("Some true turns lie far beyond the recordings, and count as missed. Are they in seconds?")
        if scores["der_percent"] is None:
            raise BadInput(f"{truth}: none of its turns lies in the time that is scored")
    if extras.recognizer:
        scores |= _words(extras.recognizer, references, run, within(turns, scored), texts, scored)
    if not scores:
        raise BadInput(f"{truth} holds only transcripts, and they need a recognizer")
    return scores | {"notes": notes + references.notes}


def _scored(references: References, turns: Turns) -> list[Span]:
    """In the files' time: what a UEM file says, or else the references' span, drawn out to take in every turn."""
    if spans := references.folder.scored(references.clock):
        return moved({"": spans}, references.to_files)[""]
    spans = union([references.span, *(span for own in turns.values() for span in own)])
    return [(spans[0][0], spans[-1][1])]


def _separation(references: References, run: Run, extras: Extras) -> Scores:
    names, entries = list(references.folder.audio), run.report["talkers"]
    outputs = [Output(run.reader(entry["file"]), run.names.index(entry["node"])) for entry in entries]
    first, last = (math.floor(time_s * run.rate + 0.5) for time_s in references.span)
    talkers = score_talkers(
        references.hear, len(names), outputs, (first, last), run.rate, node=references.node, measures=extras.measures
    )
    if not talkers:
        raise BadInput(f"{references.folder.path}: its audio is silent in the time that is scored")
    if unscored := [name for number, name in enumerate(names, 1) if number not in {each["talker"] for each in talkers}]:
        references.notes.append(f"Silent or 30 dB under the loudest talker, and so not scored: {', '.join(unscored)}.")
    for talker in talkers:
        output = talker.pop("output")
        talker |= {"name": names[talker["talker"] - 1], "file": None if output is None else entries[output]["file"]}
    speaking = sum(references.has_sound(name) for name in names)
    return mean_scores(talkers, max(len(outputs) - speaking, 0), extras.measures) | {"talkers": talkers}


def _words(
    recognizer: whisper.Whisper,
    references: References,
    run: Run,
    turns: Turns,
    texts: dict[str, str],
    scored: list[Span],
) -> Scores:
    """A talker with audio and no transcript is model-labelled, unless the transcripts name other talkers."""
    audio, labelled = references.folder.audio, {}
    for name in audio if texts.keys() <= audio.keys() else []:
        if name not in texts:
            read = references.dry(name)
            own = (
                turns.get(name)
                or within({name: speech_in(read, round(scored[-1][1] * run.rate), run.rate)}, scored)[name]
            )
            labelled[name] = transcript(recognizer, read, own, run.rate)
    if not texts and not labelled:
        raise BadInput(f"{references.folder.path} holds neither transcripts nor audio to compare words with")
    found = {
        label: transcript(recognizer, run.reader(f"talkers/{label}.wav"), own, run.rate)
        for label, own in within(run.turns, scored).items()
    }
    return word_errors(recognizer, texts | labelled, found, list(labelled))
