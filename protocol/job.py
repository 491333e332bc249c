"""What a run is asked to do."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from wasn.protocol.aligners import ALIGNERS, Aligner
from wasn.protocol.codecs import CODECS, Codec
from wasn.protocol.errors import BadInput, unknown
from wasn.protocol.faults import assign
from wasn.protocol.limits import MAX_DURATION_S, MAX_NODES, MAX_RATE, MAX_TALKERS, MIN_RATE
from wasn.protocol.plugins import Plugins, load_plugins
from wasn.protocol.separators import SEPARATORS, Separator

Task = Literal["align", "sync", "separate"]
RenderAt = Literal["nearest", "reference"]
Delivery = Literal["reliable", "best-effort"]
Pace = Literal["fast", "realtime"]
TimelineKind = Literal["all", "reference"]
BitDepth = Literal[16, 24, 32]

PATIENCE_S = 60.0


@dataclass(frozen=True)
class Job:
    """Plain values only, so that it travels as JSON. Empty method names ask for the default."""

    task: Task
    nodes: list[str]  # the first is the reference
    align: str = ""
    separator: str = ""
    codec: str = "flac"
    talkers: int | None = None
    max_offset_s: float | None = None
    render_at: RenderAt = "nearest"
    fallback: bool = True  # a node that sparse-phase cannot place is asked for its audio
    timeline: TimelineKind = "all"
    output_rate: int | None = None  # by default the highest of the placed nodes'
    bit_depth: BitDepth = 32
    multichannel: bool = False
    delivery: Delivery = "reliable"
    pace: Pace = "fast"
    faults: list[str] = field(default_factory=list)
    seed: int = 0
    timeout_s: float = 10.0  # the silence after which a node counts as lost
    patience_s: float = PATIENCE_S  # how long either end waits for the other to turn up
    given_maps: dict[str, list[list[list[float]]]] = field(default_factory=dict)  # for the oracle baselines

    @property
    def aligner(self) -> Aligner:
        return ALIGNERS.parse(self.align)

    @property
    def separation(self) -> Separator:
        return SEPARATORS.parse(self.separator)

    @property
    def audio_codec(self) -> Codec:
        return CODECS.parse(self.codec)

    @property
    def mixtures_needed(self) -> bool:
        return self.task == "sync" or (self.task == "separate" and self.separation.needs_audio)

    def streams_audio(self, node: str) -> bool:
        return node == self.nodes[0] or self.mixtures_needed or self.aligner.needs == "audio"

    def streams_features(self, node: str) -> bool:
        return node != self.nodes[0] and self.aligner.needs == "features" and not self.aligner.at_node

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
        assign(self.faults, self.nodes)
        separator = SEPARATORS.parse(self.separator or "auto")
        job = replace(self, separator=str(separator) if self.task == "separate" else "", codec=str(self.audio_codec))
        aligner = ALIGNERS.parse(self.align or ("waveform" if job.mixtures_needed else "sparse-phase"))
        for method, needs_truth in ((aligner, aligner.needs == "truth"), (separator, separator.needs_truth)):
            if needs_truth and not simulated:
                raise BadInput(f"{method.name} needs the ground truth, so it works only on a scenario")
        # A separator that keeps the mixtures in the nodes may have been chosen for just that.
        fallback = self.fallback and (self.task != "separate" or separator.needs_audio)
        return replace(
            job, align=str(aligner), fallback=fallback, output_rate=self.output_rate and int(self.output_rate)
        )
