"""A truth folder's audio, moved to the time of a run's output files."""

from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np

from wasn.dsp import Array, Reader
from wasn.dsp.framing import spans
from wasn.dsp.intervals import Span
from wasn.dsp.resample import warp
from wasn.dsp.time_map import TimeMap
from wasn.protocol.errors import BadInput, unknown
from wasn.protocol.limits import MAX_DURATION_S
from wasn.scenarios.scoring.exporting import DRY, MIXTURE
from wasn.scoring.folder import TruthFolder, audio_in
from wasn.scoring.placing import Lag, find_lag
from wasn.scoring.run import Run
from wasn.storage.tape import Tape

OUTPUT = "output"
TRAVEL_S = 0.02  # a dry reference leads the recording by the sound's way, which SDR's filter takes up
ON_TIME = 0.25  # samples
SAME_OFFSET_S = 0.05
KNOTS_PER_S = 4


def _onward(lag: Lag, clock: TimeMap) -> TimeMap:
    """From a reference's seconds, through a clock's, to the files'."""
    ends_s = np.array([0.0, MAX_DURATION_S])
    return TimeMap(ends_s, ends_s * (1 + lag.drift) + lag.offset_s).then(clock)


class References:
    def __init__(self, folder: TruthFolder, run: Run, clock: str | None, offset_s: float | None) -> None:
        if clock not in (None, OUTPUT, *run.names):
            raise unknown("clock", str(clock), [*run.names, OUTPUT])
        self.folder, self._run, self._offset_s = folder, run, offset_s
        if clock == OUTPUT and OUTPUT not in run.names:
            self.clock, self._clock = run.report["time_axis"]["node"], TimeMap.linear(0, 0, run.seconds)
        else:
            self.clock = clock or run.names[0]
            self._clock = run.time_map(run.names.index(self.clock))
        self.node = run.names.index(self.clock)
        self._lags: dict[tuple[str, int], Lag] = {}
        self._heard: dict[int, tuple[list[Reader], Reader]] = {}
        self.notes: list[str] = []

    @cached_property
    def to_files(self) -> TimeMap:
        """For the annotations. They move with the audio, if all of that has one offset."""
        lags = [self._lag(name, self.node) for name in self.folder.audio if self.has_sound(name)]
        offsets_s = [lag.offset_s for lag in lags] or [self._offset_s or 0]
        if np.ptp(offsets_s) > SAME_OFFSET_S or (self._offset_s is None and abs(median(offsets_s)) < SAME_OFFSET_S):
            return _onward(Lag(0), self._clock)
        return _onward(Lag(median(offsets_s), median([lag.drift for lag in lags] or [0])), self._clock)

    @cached_property
    def span(self) -> Span:
        """In the files' seconds: what both the audio and the clock's recording cover."""
        if not self.folder.audio:
            return self._clock.start_s, self._clock.end_s
        ends_s = [
            _onward(self._lag(name, self.node), self._clock).to_reference(
                np.array([0, len(self._tape(name)) / self._run.rate])
            )
            for name in [name for name in self.folder.audio if self.has_sound(name)] or self.folder.audio
        ]
        is_lost = self._run.report["nodes"][self.node]["state"] == "lost"  # which must not shorten what is scored
        start_s = max(float(np.min(ends_s)), self._clock.start_s)
        stop_s = min(float(np.max(ends_s)), np.inf if is_lost else self._clock.end_s)
        if stop_s - start_s < 1:
            raise BadInput(f"{self.folder.path}: its audio shares less than a second with the run")
        return start_s, stop_s

    def has_sound(self, name: str) -> bool:
        tape = self._tape(name)
        return any(tape.read(*span).any() for span in spans(0, len(tape), self._run.rate))

    def hear(self, node: int, start: int, stop: int) -> tuple[Array, Array]:
        """The talkers (talkers, samples), and the mixture."""
        if node not in self._heard:
            self._heard[node] = self._readers(node)
        talkers, mixture = self._heard[node]
        return np.array([read(start, stop) for read in talkers]), mixture(start, stop)

    def dry(self, name: str) -> Reader:
        """The cleanest audio that there is of a talker."""
        if path := audio_in(self.folder.path / DRY).get(name):
            return self._moved(path, self.to_files)
        return self._placed(name, self.node)

    def _readers(self, node: int) -> tuple[list[Reader], Reader]:
        run = self._run
        paths, to_own = self.folder.heard_at(run.names[node])
        if paths:
            time_map = run.time_map(node)
            if to_own:
                times_s = np.linspace(0, time_map.node_s[-1] - 1e-6, 2 + int(KNOTS_PER_S * time_map.node_s[-1]))
                time_map = TimeMap(to_own.to_reference(times_s), time_map.to_reference(times_s))
            talkers = [self._moved(paths[name], time_map) for name in self.folder.audio]
        else:
            talkers, time_map = [self._placed(name, node) for name in self.folder.audio], self.to_files
            paths = audio_in(self.folder.path) if node == self.node else {}
            if node != self.node:
                self.notes.append(
                    f"A talker's file is heard at {run.names[node]}. If the references are as {self.clock} heard them, "
                    "the difference counts as error: separate with --render-at reference."
                )
        if MIXTURE in paths:
            return talkers, self._moved(paths[MIXTURE], time_map)
        if recording := run.recording(node):
            return talkers, recording.read
        self.notes.append(f"The run has no audio from {run.names[node]}, so 'before' is the sum of the references.")
        return talkers, lambda start, stop: np.sum([read(start, stop) for read in talkers], axis=0)

    def _tape(self, name: str) -> Tape:
        return self._run.tape(self.folder.audio[name].path)

    def _placed(self, name: str, node: int) -> Reader:
        return self._moved(self.folder.audio[name].path, _onward(self._lag(name, node), self._clock))

    def _moved(self, path: Path, time_map: TimeMap) -> Reader:
        tape, rate = self._run.tape(path), self._run.rate
        whole = time_map.cut(0, len(tape) / rate)
        return lambda start, stop: warp(
            lambda *span: tape.read(*span)[:, None], whole, start, stop, rate=rate, channels=1
        )[:, 0]

    def _lag(self, name: str, node: int) -> Lag:
        """Against the recordings and never the talkers' files, so that no score has a say in it."""
        if (name, node) not in self._lags:
            self._lags[name, node] = self._searched(name, node) if self._offset_s is None else Lag(self._offset_s)
        return self._lags[name, node]

    def _searched(self, name: str, node: int) -> Lag:
        rate, recording, file = self._run.rate, self._run.recording(node), self.folder.audio[name].path.name
        if not self.has_sound(name):
            return Lag(0)
        if not (lag := recording and find_lag(self._tape(name), recording, self._clock, rate)):
            if node != self.node:
                return self._lag(name, self.node)
            self.notes.append(f"{file} was not found in what {self.clock} recorded, so it is taken to start with it.")
            return Lag(0)
        if not lag.drift and -ON_TIME / rate <= lag.offset_s <= TRAVEL_S:
            return Lag(0)
        if node == self.node:
            skew = f", with a skew of {1e6 * (1 / (1 + lag.drift) - 1):+.1f} ppm" * bool(lag.drift)
            self.notes.append(f"{file} was found at an offset of {lag.offset_s:+.4f} s{skew}, and is scored there.")
        return lag
