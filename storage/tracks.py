"""A media file's sound tracks: what they hold, and their samples on the file's time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from wasn.dsp import Array
from wasn.dsp.framing import convert_rate, spans
from wasn.protocol.errors import BadInput
from wasn.protocol.limits import MAX_DURATION_S
from wasn.storage.media import open_media
from wasn.storage.time_stamps import Stamped, with_gaps

UNSTAMPED = {"aac", "ac3", "eac3", "loas", "mp3", "wav"}  # FFmpeg makes up their stamps, wrongly if the rate changes
SURVEY_STRIDE = 16  # one packet in so many is decoded, to find changes of format
MAX_PACKET_S = 1  # a longer one spans a gap
MAX_ENCODER_DELAY = 2112  # samples; Apple's AAC has the longest
STAMP_ROUNDING_S = 0.0015
SILENCE_ALLOWANCE_S = 1800  # stamps that would add more silence than this plus the sound so far are wrong


@dataclass(frozen=True)
class SoundTrack:
    index: int  # of the stream
    rate: int  # the highest that it has
    channels: int  # the most that it has
    start_s: float  # of its first sample, on the file's time


def too_long(path: Path) -> BadInput:
    return BadInput(f"{path}: lasts more than {MAX_DURATION_S // 3600} hours, which is the limit")


@dataclass
class _Survey:
    """What has been seen of one track."""

    start_s: float | None = None
    formats: Counter[tuple[int, int]] = field(default_factory=Counter)  # rate and channels
    packets: int = 0
    packet_s: float = 0  # of the last one decoded
    sound_s: float = 0

    def add(self, packet: av.Packet, stamped: bool) -> None:
        if not self.formats or self.packets % SURVEY_STRIDE == 0:
            frames = _decode(packet)
            if self.start_s is None and frames != []:
                self.start_s = _time_s(frames[0].pts if frames else packet.pts, packet)
            self.formats.update((frame.rate, frame.layout.nb_channels) for frame in frames or [])
            self.packet_s = sum(frame.samples / frame.rate for frame in frames or []) or self.packet_s
        self.packets += 1
        self.sound_s += min(_time_s(packet.duration, packet) or 0, MAX_PACKET_S) if stamped else self.packet_s

    def widest(self) -> tuple[int, int]:
        """A later format that was seen only once may be a damaged packet's."""
        seen = [each for number, (each, count) in enumerate(self.formats.items()) if count > 1 or not number]
        return max(rate for rate, _ in seen), max(channels for _, channels in seen)


def has_audio(path: Path) -> bool:
    with open_media(path) as (container, _):
        return bool(container.streams.audio)


def find_tracks(path: Path) -> list[SoundTrack]:
    """The tracks that can be decoded. Their length is counted, since FFmpeg's may be a guess from the bit rate."""
    with open_media(path) as (container, size):
        if not container.streams.audio:
            raise BadInput(f"{path}: holds no audio")
        streams = [stream for stream in container.streams.audio if stream.codec_context]
        if not streams:
            raise BadInput(f"{path}: its sound is in a format that FFmpeg cannot decode")
        surveys, stamped = {stream.index: _Survey() for stream in streams}, container.format.name not in UNSTAMPED
        # Plain samples never change their format, and their size tells their length.
        plain = len(container.streams) == 1 and streams[0].codec_context.name.startswith("pcm_")
        for packet in _packets(container, streams):
            assert packet.stream  # not `stream_index`, which older PyAV leaves at 0 in a track's last, empty packet
            (survey := surveys[packet.stream.index]).add(packet, stamped)
            sized = plain and survey.formats and streams[0].codec_context.bit_rate
            if (8 * size / sized if sized else survey.sound_s) >= MAX_DURATION_S + 1:
                raise too_long(path)
            if sized:
                break
        if not (streams := [stream for stream in streams if surveys[stream.index].formats]):
            raise BadInput(f"{path}: holds no samples")
        found = [(stream, *surveys[stream.index].widest(), surveys[stream.index].start_s or 0) for stream in streams]
        zero_s = min(start_s for *_, start_s in found)
        # Time zero is the picture's. Only an encoder's delay is cut for that: earlier sound moves the zero.
        if (picture_s := _picture_start_s(container)) is not None and all(
            picture_s - start_s
            <= STAMP_ROUNDING_S + (0 if stream.codec_context.codec.lossless else MAX_ENCODER_DELAY / rate)
            for stream, rate, _, start_s in found
        ):
            zero_s = picture_s
        return [
            SoundTrack(
                stream.index, rate, channels, start_s - zero_s if abs(start_s - zero_s) > STAMP_ROUNDING_S else 0
            )
            for stream, rate, channels, start_s in found
        ]


def _picture_start_s(container: InputContainer) -> float | None:
    starts_s = [
        float(stream.start_time * stream.time_base)
        for stream in container.streams.video
        if stream.start_time is not None and stream.time_base and not stream.disposition & Disposition.attached_pic
    ]
    return min(starts_s, default=None)


def _packets(container: InputContainer, streams: list[av.AudioStream]) -> Iterator[av.Packet]:
    for stream in container.streams:
        if stream not in streams:
            stream.discard = Discard.all  # so that a film's pictures are not even read
    return container.demux(tuple(streams))


def _decode(packet: av.Packet) -> list[av.AudioFrame] | None:
    """None if the packet is damaged."""
    try:
        return [frame for frame in packet.decode() if isinstance(frame, av.AudioFrame) and frame.samples]
    except av.FFmpegError:
        return None


def _time_s(ticks: int | None, packet: av.Packet) -> float | None:
    unit = packet.time_base
    return None if ticks is None or not unit else ticks * unit.numerator / unit.denominator


def _frames(container: InputContainer, track: SoundTrack) -> Iterator[tuple[Stamped, av.AudioFrame | None]]:
    """The decoded frames. A damaged first packet comes as None, so that the gap after it is seen."""
    (stream,) = streams = [stream for stream in container.streams.audio if stream.index == track.index]
    stamped, counted_s, length_s = container.format.name not in UNSTAMPED, 0.0, 0.0
    unit_s = float(stream.time_base or 0)
    for packet in _packets(container, streams):
        if (frames := _decode(packet)) is None:
            if not counted_s:
                yield Stamped(_time_s(packet.pts, packet) if stamped else 0, 0), None
            counted_s += length_s or (packet.duration or 0) * unit_s
        for frame in frames or []:
            length_s, stamp_s = frame.samples / frame.rate, None if frame.pts is None else frame.pts * unit_s
            yield Stamped(stamp_s if stamped else counted_s, length_s), frame
            counted_s += length_s


def _placed(container: InputContainer, track: SoundTrack) -> Iterator[tuple[float, av.AudioFrame]]:
    """Each frame, after the seconds of silence that lie before it in all."""
    silence_s, sound_s = (track.start_s if 0 < track.start_s <= SILENCE_ALLOWANCE_S else 0), 0.0
    for gap_s, frame in with_gaps(_frames(container, track)):
        if silence_s + gap_s <= SILENCE_ALLOWANCE_S + sound_s:
            silence_s += gap_s
        if frame:
            sound_s += frame.samples / frame.rate
            yield silence_s, frame


def read_track(path: Path, track: SoundTrack, rate: int) -> Iterator[Array]:
    """Blocks of (samples, track.channels) at `rate`, from the file's time zero, with silence for what is missing."""

    def stretch(placed: tuple[float, av.AudioFrame]) -> tuple[float, int, str, str]:
        silence_s, frame = placed
        return silence_s, frame.rate, frame.format.name, frame.layout.name

    with open_media(path) as (container, _):
        silent, early = 0, max(0, round(-track.start_s * rate))
        for (silence_s, own_rate, *_), placed in groupby(_placed(container, track), stretch):
            for start, stop in spans(silent, silent := round(silence_s * rate), rate):
                yield np.zeros((stop - start, track.channels), np.float32)
            blocks = (_fit(block, track.channels) for block in _samples((frame for _, frame in placed), own_rate))
            for block in convert_rate(blocks, own_rate, rate, channels=track.channels):
                yield block[early:]
                early = max(0, early - len(block))


def _samples(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[Array]:
    """Frames of one format as finite floats, a second at a time."""
    to_float = av.AudioResampler("flt", frame_size=rate)
    for frame in chain(frames, [None]):
        if frame:
            frame.pts = None  # only the sample count matters from here on
        for second in to_float.resample(frame):
            samples = second.to_ndarray().reshape(second.samples, -1)
            yield samples if np.isfinite(samples).all() else np.where(np.isfinite(samples), samples, 0)


def _fit(block: Array, channels: int) -> Array:
    """Mono goes to every channel, missing channels are silent, and surplus ones are mixed down."""
    if block.shape[1] == channels:
        return block
    if 1 < block.shape[1] < channels:
        return np.pad(block, [(0, 0), (0, channels - block.shape[1])])
    return np.repeat(block.mean(axis=1, keepdims=True), channels, axis=1)
