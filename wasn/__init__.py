"""A distributed simulator and toolkit for wireless acoustic sensor networks. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusion_center.aligners import Pair, Placement
    from protocol.aligners import Aligner
    from protocol.errors import BadInput, WasnError
    from protocol.separators import Separator
    from protocol.settings import setting
    from wasn.api import align, replay, run, separate, sync
    from wasn.experiments.comparing import compare
    from wasn.experiments.sweeping import SweepResult, sweep
    from wasn.results import NodeResult, Result
    from wasn_dsp.time_map import TimeMap

__all__ = [
    "Aligner", "BadInput", "NodeResult", "Pair", "Placement", "Result", "Separator", "SweepResult", "TimeMap",
    "WasnError", "align", "compare", "replay", "run", "separate", "setting", "sweep", "sync",
]  # fmt: skip

# Names load on first use, so that `wasn --help` and a plug-in's node half stay light.
_HOMES = {
    "fusion_center.aligners": ("Pair", "Placement"),
    "protocol.aligners": ("Aligner",),
    "protocol.errors": ("BadInput", "WasnError"),
    "protocol.separators": ("Separator",),
    "protocol.settings": ("setting",),
    "wasn.api": ("align", "replay", "run", "separate", "sync"),
    "wasn.experiments.comparing": ("compare",),
    "wasn.experiments.sweeping": ("SweepResult", "sweep"),
    "wasn.results": ("NodeResult", "Result"),
    "wasn_dsp.time_map": ("TimeMap",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'wasn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
