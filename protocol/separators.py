"""Separation methods and their settings. `part` names the module of `fusion_center.separators`."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wasn.dsp.directivity import PatternName
from wasn.protocol.settings import Registry, Settings, setting

SEPARATORS: Registry["Separator"] = Registry("separator")


@dataclass(frozen=True)
class Separator(Settings):
    part: ClassVar[str] = ""
    needs_audio: ClassVar[bool] = True
    needs_truth: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        SEPARATORS.add(cls)


class Auto(Separator):
    """Counts the talkers, picks its own frame length, and filters with a full-rank spatial model."""

    name = "auto"
    part = "auto"


@dataclass(frozen=True)
class MixingMatrix(Separator):
    """The thesis's two stages: estimate the mixing matrix, then unmix."""

    part = "mixing_matrix"

    frame_ms: float = setting(128, "STFT frame length, for windows=one", 16, 1024)
    unmix: Literal["mask", "l1"] = setting("mask", "binary mask or l1 minimization")
    windows: Literal["one", "mix3", "mix7"] = setting("one", "average over 3 or 7 frame lengths")


class GccMask(MixingMatrix):
    """Delays from GCC-PHAT peaks, for any number of microphones (thesis 4.3)."""

    name = "gcc-mask"


class Duet(MixingMatrix):
    """Levels and delays from a weighted histogram, the same at all frequencies (thesis 2.3.4)."""

    name = "duet"


class Histogram(MixingMatrix):
    """A multi-dimensional histogram of levels and phases in each bin (thesis 2.3.6)."""

    name = "histogram"


class Lost(MixingMatrix):
    """LOST-style EM for the line orientations in each bin (thesis 2.3.7)."""

    name = "lost"


@dataclass(frozen=True)
class Geometry(MixingMatrix):
    """A known microphone pair: delays from GCC-PHAT, levels from its geometry (thesis 3.3.3)."""

    name = "geometry"

    spacing_m: float = setting(0.2, "distance between the two microphones", 0.005, 5)
    angle_deg: float = setting(60, "angle between their axes", 0, 180)
    microphone: PatternName = setting("c20", "their directivity")


class SmallArray(Geometry):
    """As geometry, with the delays fitted in the frequency domain (thesis 3.3.4)."""

    name = "small-array"


@dataclass(frozen=True)
class Clustering(Separator):
    """The bin-wise clustering of Uezu et al."""

    frame_ms: float = setting(64, "STFT frame length", 16, 1024)


@dataclass(frozen=True)
class GlobalEm(Clustering):
    """EM on the normalized vector of all microphones (Uezu 3.1, 3.3)."""

    name = "global-em"
    part = "global_em"

    feature: Literal["full", "amplitude", "phase"] = setting("full", "what is clustered")
    iterations: int = setting(20, "EM iterations", 1, 1000)


@dataclass(frozen=True)
class BestLocal(Clustering):
    """Simulation only: EM at each node alone, keeping the results that score best."""

    name = "best-local"
    part = "best_local"
    needs_truth = True

    iterations: int = setting(20, "EM iterations", 1, 1000)


@dataclass(frozen=True)
class DistributedEm(Clustering):
    """EM inside the nodes, which exchange only quantized posteriors (Uezu 3.2)."""

    name = "distributed-em"
    part = "distributed_em"
    needs_audio = False

    bits: int = setting(2, "bits per posterior", 1, 8)
    exchanges: int = setting(5, "rounds of fusion and feedback", 1, 100)


@dataclass(frozen=True)
class Peer(Separator):
    part = "peers"

    frame_ms: float = setting(256, "STFT frame length", 16, 2048)
    iterations: int = setting(30, "iterations", 1, 1000)


@dataclass(frozen=True)
class AuxIva(Peer):
    """AuxIVA from pyroomacoustics."""

    name = "auxiva"

    frame_ms: float = setting(512, "STFT frame length", 16, 2048)
    model: Literal["gauss", "laplace"] = setting("gauss", "source model")
    outputs: Literal["talkers", "all"] = setting("talkers", "one per talker (OverIVA), or per microphone")


class Ilrma(Peer):
    """ILRMA from pyroomacoustics."""

    name = "ilrma"


class FastMnmf2(Peer):
    """FastMNMF2 from pyroomacoustics."""

    name = "fastmnmf2"
