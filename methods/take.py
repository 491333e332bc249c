"""What one process of a node had sent at one moment, read back from the spool. A restarted node has several takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from wasn.dsp import Array, levels
from wasn.dsp.framing import convert_rate, spans
from wasn.methods.aligners.features import Listener
from wasn.methods.codecs.base import Codec, coding_noise, decoded
from wasn.protocol.limits import CENTER
from wasn.protocol.method import Device, Message, checked, feature_rate
from wasn.storage.tape import Tape

if TYPE_CHECKING:
    from wasn.methods.aligners.base import Aligner


class Entry(NamedTuple):
    """A frame: the samples that it stands for, and where its bytes lie in the spool."""

    first: int
    samples: int
    offset: int
    size: int


@dataclass(frozen=True)
class Store:
    """The spool, and the methods that made its frames."""

    read: Callable[[int, int], bytes]
    aligner: "Aligner"
    codec: Codec


@dataclass(frozen=True, eq=False)
class Take:
    name: str
    number: int
    incarnation: int
    rate: int
    channels: int  # as its codec decodes them
    samples: int  # that it spans, whether or not they arrived
    audio_entries: tuple[Entry, ...]
    feature_entries: tuple[Entry, ...]
    separation_entries: tuple[Entry, ...]
    store: Store
    owes: Literal["audio", "features", "nothing"] = "nothing"  # the frames by which its missing sound is counted
    microphone: int | None = None  # that `mono` reads; by default the one that the node's features come from
    speed: float = 1.0  # its true rate over `rate`, where that label is wrong
    undecodable: set[Entry] = field(default_factory=set)  # noted as the audio is read
    tapes: dict[tuple[object, ...], Tape] = field(default_factory=dict)  # shared with its other readings

    @property
    def seconds(self) -> float:
        return self.samples / self.rate / self.speed

    @property
    def process(self) -> tuple[str, int]:
        """The same for all readings of one take."""
        return self.name, self.incarnation

    @property
    def missing_s(self) -> float:
        """How much of it never arrived."""
        samples = sum(entry.samples for entry in {*self.audio_entries} - self.undecodable)
        if self.owes != "audio":
            featured = sum(entry.samples for entry in self.feature_entries) * self.rate / feature_rate(self.rate)
            samples = max(samples, round(featured)) if self.owes == "features" else self.samples
        return (self.samples - samples) / self.rate if self.samples - samples > self.rate / 1000 else 0.0

    def excerpt(self, start_s: float, stop_s: float) -> tuple["Take", float]:
        """The whole blocks of audio that cover these times as a take of their own, and where that starts."""
        first, last = (int(time_s * self.speed) * self.rate for time_s in (max(start_s, 0), stop_s + 1))
        entries = tuple(
            each._replace(first=each.first - first) for each in self.audio_entries if first <= each.first < last
        )
        part = replace(
            self,
            samples=min(last, self.samples) - first,
            audio_entries=entries,
            feature_entries=(),
            undecodable=set(),
            tapes={},
        )
        return part, first / self.rate / self.speed

    def message(self, entry: Entry) -> Message:
        return Message(self.store.read(entry.offset, entry.size), entry.first, entry.samples, sender=self.number)

    def messages(self) -> list[Message]:
        """What the separator's node half sent unasked."""
        return [self.message(entry) for entry in self.separation_entries]

    def audio(self) -> Iterator[Array]:
        """All microphones in blocks, silent where frames are missing."""
        position = 0
        for entry in self.audio_entries:
            if position <= entry.first <= self.samples - entry.samples:
                try:
                    block = decoded(self.store.codec, self.message(entry).data, self.rate, entry.samples, self.channels)
                except ValueError:
                    self.undecodable.add(entry)
                    continue
                yield from self._silence(position, entry.first)
                yield block
                position = entry.first + entry.samples
        yield from self._silence(position, self.samples)

    @property
    def is_lossy(self) -> bool:
        """Whether its codec says how much noise it adds."""
        return self.store.codec.brings("noise", Codec)

    def noise(self, times_s: Array) -> Array:
        """The power per sample that a lossy codec has added at these times, and infinity where there is no audio."""
        firsts, ends, powers = self._noise_by_frame
        places = times_s * self.speed * self.rate
        frames = np.searchsorted(firsts, places, "right") - 1
        return np.where(places < ends[frames], powers[frames], np.inf)

    @cached_property
    def _noise_by_frame(self) -> Array:
        codec, entries = self.store.codec, [each for each in self.audio_entries if each not in self.undecodable]
        rows = [
            (each.first, each.first + each.samples, coding_noise(codec, self.message(each).data)) for each in entries
        ]
        return np.array([(-np.inf, -np.inf, np.inf), *rows]).T

    def _silence(self, start: int, stop: int) -> Iterator[Array]:
        return (np.zeros((last - first, self.channels), np.float32) for first, last in spans(start, stop, self.rate))

    def tape(self, rate: int) -> Tape:
        """All microphones at a nominal rate."""
        own_rate = self.rate * self.speed
        if rate == own_rate:
            return self._decoded()
        if (key := ("all", rate, own_rate)) not in self.tapes:
            self.tapes[key] = Tape.of(
                convert_rate(self.blocks(), own_rate, rate, channels=self.channels), self.channels
            )
        return self.tapes[key]

    def _decoded(self) -> Tape:
        if () not in self.tapes:
            self.tapes[()] = Tape.of(self.audio(), self.channels)
        return self.tapes[()]

    def blocks(self) -> Iterator[Array]:
        tape = self._decoded()
        return (tape.read(start, stop) for start, stop in spans(0, len(tape), self.rate))

    @cached_property
    def powers(self) -> Array:
        """Of each microphone over time, by the labelled rate."""
        return levels.powers(self.blocks(), self.rate)

    def _chosen_blocks(self) -> Iterator[Array]:
        return self.blocks() if self.microphone is None else (block[:, [self.microphone]] for block in self.blocks())

    def mono(self, rate: int) -> Tape:
        """One microphone at a nominal rate."""
        if (key := ("mono", rate, self.speed, self.microphone)) not in self.tapes:
            listener = Listener(self.rate * self.speed, rate)
            self.tapes[key] = tape = Tape.of(map(listener.hear, self._chosen_blocks()))
            tape.append(listener.rest())
        return self.tapes[key]

    def features(self, method: "Aligner", rate: int) -> list[Message]:
        """What the node's half sent, if it was this method's; otherwise what that half makes of its audio."""
        as_sent = self.microphone is None and self.speed == 1 and rate == feature_rate(self.rate)
        if self.feature_entries and method == self.store.aligner and as_sent:
            return [self.message(entry) for entry in self.feature_entries]
        if not self.audio_entries:
            return []
        sender = Device(1, 2, self.rate * self.speed, self.channels if self.microphone is None else 1, rate)
        half, made = method.node_half(sender), list[Message]()
        for block in self._chosen_blocks():
            made += checked(half.hear(block), method, sender.nodes, rate)
        made += checked(half.end(), method, sender.nodes, rate)
        return [message for message in made if message.to == CENTER]
