"""What a run is asked to do."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Literal, get_args

from wasn.fusion_center.budgeting import with_budget
from wasn.methods import ALIGNERS, CODECS, SEPARATORS
from wasn.methods.aligners.base import Aligner
from wasn.methods.codecs.base import Codec
from wasn.methods.codecs.budget import Budget
from wasn.methods.oracle import Oracle
from wasn.methods.plugins import Plugins, load_plugins
from wasn.methods.separators.base import Goal, RenderAt, Separator
from wasn.protocol.connection import PATIENCE_S
from wasn.protocol.errors import BadInput, unknown
from wasn.protocol.faults import assign
from wasn.protocol.limits import MAX_BLOCK_MS, MAX_DURATION_S, MAX_NODES, MAX_RATE, MAX_TALKERS, MIN_BLOCK_MS, MIN_RATE
from wasn.protocol.messages import Delivery
from wasn.protocol.meter import Channel
from wasn.protocol.method import Method
from wasn.radio.models import RADIOS, Radio, check_faults

Task = Literal["align", "sync", "separate"]
Pace = Literal["fast", "realtime"]
TimelineKind = Literal["all", "reference"]
BitDepth = Literal[16, 24, 32]

LONGEST_BEAT_S = 5.0


@dataclass(frozen=True)
class Job:
    """Plain values only, so that it travels as JSON. Empty method names ask for the default."""

    task: Task
    nodes: list[str]  # the first is the reference
    align: str = ""
    separator: str = ""
    codec: str = ""
    reference_codec: str = ""  # if it differs
    budget_kbps: float | None = None
    talkers: int | None = None
    max_offset_s: float | None = None
    render_at: RenderAt = "nearest"
    fallback: bool = True  # a node that features cannot place is asked for its audio
    timeline: TimelineKind = "all"
    output_rate: int | None = None  # by default the highest of the placed nodes'
    bit_depth: BitDepth = 32
    multichannel: bool = False
    rest: bool = True  # off where the talkers are only scored
    delivery: Delivery = "reliable"
    pace: Pace = "fast"
    radio: str = "ideal"
    block_ms: int = MAX_BLOCK_MS
    gather_s: float | None = None  # how long small frames wait to share a packet
    faults: list[str] = field(default_factory=list)
    seed: int = 0
    timeout_s: float = 10.0  # how long a node may be overdue before it counts as lost
    patience_s: float = PATIENCE_S  # how long either end waits for the other to turn up
    given_maps: dict[str, list[list[list[float]]]] = field(default_factory=dict)  # for the oracle baselines

    @cached_property
    def aligner(self) -> Aligner:
        return ALIGNERS.parse(self.align)

    @cached_property
    def separation(self) -> Separator:
        return SEPARATORS.parse(self.separator)

    @cached_property
    def audio_codec(self) -> Codec:
        return CODECS.parse(self.codec or "flac")

    @property
    def budget(self) -> Budget | None:
        """Under one, nodes send only the audio that it allows, and none is asked of them afterwards."""
        return self.audio_codec if isinstance(self.audio_codec, Budget) else None

    def codec_of(self, node: str) -> Codec:
        is_own = node == self.nodes[0] and self.reference_codec
        return CODECS.parse(self.reference_codec) if is_own else self.audio_codec

    @cached_property
    def radio_model(self) -> Radio:
        return RADIOS.parse(self.radio)

    @cached_property
    def methods(self) -> dict[int, Method]:
        """By the channel that their halves talk on."""
        methods: dict[int, Method] = {Channel.ALIGNMENT: self.aligner, Channel.AUDIO: self.audio_codec}
        return methods | ({Channel.SEPARATION: self.separation} if self.task == "separate" else {})

    @property
    def node_halves(self) -> set[int]:
        """The channels, other than audio, on which the nodes run a half."""
        separates_in_nodes = self.task == "separate" and not self.separation.works_on_audio
        return {*[Channel.ALIGNMENT] * (not self.aligner.works_on_audio), *[Channel.SEPARATION] * separates_in_nodes}

    @property
    def goal(self) -> Goal:
        return Goal(self.talkers, self.render_at, self.seed, self.audio_codec)

    @property
    def mixtures_needed(self) -> bool:
        return self.task == "sync" or (self.task == "separate" and self.separation.works_on_audio)

    @property
    def beat_s(self) -> float:
        """The longest that a node stays quiet. It leaves time to try again before the timeout."""
        return min(max(LONGEST_BEAT_S, self.gather_s or 0), self.timeout_s / 2)

    @property
    def gathering_s(self) -> float:
        """By default frames are gathered unless live output waits for them, or one loss would cost them all."""
        usual_s = self.beat_s if (self.pace, self.delivery) == ("fast", "reliable") else 0
        return usual_s if self.gather_s is None else self.gather_s

    @property
    def silence_s(self) -> float:
        """After which a node is given up. While it gathers frames, it is not yet overdue."""
        return self.gathering_s + self.timeout_s

    def streams_audio(self, node: str) -> bool:
        return node == self.nodes[0] or self.mixtures_needed or self.aligner.works_on_audio

    def streams_all_audio(self, node: str) -> bool:
        """Whether any sound that it has not sent is missing. Under a budget, the fusion center may not want it."""
        is_steered = self.budget and self.budget.senders is not None and node != self.nodes[0]
        return self.streams_audio(node) and not is_steered

    def resolved(self, plugins: Plugins, *, simulated: bool = False) -> "Job":
        """Checked, and with every default spelled out."""
        load_plugins(plugins)
        for what, value, kind in (
            ("task", self.task, Task),
            ("--render-at", self.render_at, RenderAt),
            ("delivery", self.delivery, Delivery),
            ("pace", self.pace, Pace),
            ("timeline", self.timeline, TimelineKind),
        ):
            if value not in get_args(kind):
                raise unknown(what, value, get_args(kind))
        if self.bit_depth not in get_args(BitDepth):
            raise BadInput(f"the bit depth must be 16, 24, or 32 for float, not {self.bit_depth!r}")
        if self.output_rate is not None and self.output_rate not in range(MIN_RATE, MAX_RATE + 1):
            raise BadInput(f"the output rate must be {MIN_RATE} to {MAX_RATE} whole Hz, not {self.output_rate!r}")
        fewest = 1 if self.task == "separate" else 2
        if not fewest <= len(self.nodes) <= MAX_NODES:
            raise BadInput(f"{self.task} takes {fewest} to {MAX_NODES} nodes, not {len(self.nodes)}")
        if self.talkers is not None and not 1 <= self.talkers <= MAX_TALKERS:
            raise BadInput(f"talkers must be between 1 and {MAX_TALKERS}, not {self.talkers}")
        if self.max_offset_s is not None and not 0 < self.max_offset_s <= MAX_DURATION_S:
            raise BadInput(f"the maximum offset must be above 0 and at most {MAX_DURATION_S} s")
        if not all(0 < seconds <= MAX_DURATION_S for seconds in (self.timeout_s, self.patience_s)):
            raise BadInput(f"timeout and patience must be above 0 and at most {MAX_DURATION_S} s")
        if self.block_ms not in range(MIN_BLOCK_MS, MAX_BLOCK_MS + 1):
            raise BadInput(f"a block must last {MIN_BLOCK_MS} to {MAX_BLOCK_MS} whole ms, not {self.block_ms!r}")
        if self.gather_s is not None and not 0 <= self.gather_s <= self.timeout_s / 2:
            raise BadInput(f"frames may be gathered for 0 to {self.timeout_s / 2:g} s, which is half the timeout")
        check_faults(self.radio_model, chain(*assign(self.faults, self.nodes).values()), self.nodes[0])
        separator = SEPARATORS.parse(self.separator or "auto")
        job = with_budget(replace(self, separator=str(separator) if self.task == "separate" else ""))
        codec, own = job.audio_codec, job.audio_codec.for_reference()
        job = replace(job, codec=str(codec), reference_codec="" if own == codec else str(own))
        aligner = ALIGNERS.parse(job.align or ("waveform" if job.mixtures_needed else "sparse-phase"))
        for method in (aligner, separator):
            if isinstance(method, Oracle) and not simulated:
                raise BadInput(f"{method.name} needs the ground truth, so it works only on a scenario")
        # A separator that keeps the mixtures in the nodes may have been chosen for just that.
        fallback = self.fallback and (self.task != "separate" or separator.works_on_audio)
        return replace(
            job,
            align=str(aligner),
            radio=str(self.radio_model),
            block_ms=int(self.block_ms),
            fallback=fallback,
            output_rate=self.output_rate and int(self.output_rate),
        )
