"""A results folder as the scores read it: at one rate, and in the time of its output files."""

from functools import cached_property
from pathlib import Path

from wasn.dsp import Reader
from wasn.dsp.framing import convert_rate
from wasn.dsp.time_map import TimeMap
from wasn.protocol.errors import BadInput
from wasn.results import Result
from wasn.scenarios.scoring.diarization import Turns
from wasn.scenarios.scoring.simulated import found_turns
from wasn.storage.audio_files import AudioFile
from wasn.storage.tape import Tape


def first_sound(file: AudioFile, rate: int) -> Tape:
    """The first channel that is not all zeros, (samples,)."""
    for channel in range(file.channels):
        tape, has_sound = Tape(), False
        for block in convert_rate((block[:, channel] for block in file.blocks()), file.rate, rate):
            tape.append(block)
            has_sound = has_sound or bool(block.any())
        if has_sound:
            break
    return tape


class Run:
    def __init__(self, result: Result, rate: int) -> None:
        self.folder, self.report, self.rate = result.folder, result.report, rate
        self.names: list[str] = [node["name"] for node in self.report["nodes"]]
        self._tapes: dict[Path, Tape] = {}

    def tape(self, path: Path) -> Tape:
        if path not in self._tapes:
            self._tapes[path] = first_sound(AudioFile.open(path), self.rate)
        return self._tapes[path]

    def reader(self, file: str) -> Reader:
        return self.tape(self.folder / file).read

    def recording(self, node: int) -> Tape | None:
        """What a node heard, if it sent that."""
        file = self.report["nodes"][node]["file"]
        return self.tape(self.folder / file) if file and (self.folder / file).exists() else None

    def time_map(self, node: int) -> TimeMap:
        """From a node's seconds to those of the files."""
        if not (knots := self.report["nodes"][node]["time_map"]):
            raise BadInput(f"{self.names[node]} has no place in that run, so name another clock for the references")
        return TimeMap.from_knots(knots).shifted(reference_s=-self.report["timeline_start_s"])

    @cached_property
    def seconds(self) -> float:
        """Of the files."""
        return max(self.time_map(n).end_s for n, node in enumerate(self.report["nodes"]) if node["time_map"])

    @cached_property
    def turns(self) -> Turns:
        return found_turns(self.folder)
