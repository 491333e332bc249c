"""A distributed simulator and toolkit for wireless acoustic sensor networks. See docs/python.md."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if not Path(__file__).with_name("protocol").is_dir():  # in a checkout, the subpackages lie beside this folder
    __path__.append(str(Path(__file__).parents[1]))

if TYPE_CHECKING:
    from wasn.api import align, replay, run, separate, sync
    from wasn.dsp.time_map import TimeMap
    from wasn.experiments.comparing import compare
    from wasn.experiments.sweeping import SweepResult, sweep
    from wasn.methods.aligners.base import Aligner, Pair, Placement, Tracker
    from wasn.methods.codecs.base import Codec
    from wasn.methods.rounds import Request
    from wasn.methods.separators.base import Separator, Talkers
    from wasn.protocol.errors import BadInput, WasnError
    from wasn.protocol.limits import CENTER, EVERYONE
    from wasn.protocol.method import CenterHalf, Device, Message, NodeHalf, Status
    from wasn.protocol.settings import setting
    from wasn.results import NodeResult, Result
    from wasn.scenarios.scoring.measure import Measure
    from wasn.scoring import score

__all__ = [
    "CENTER", "EVERYONE", "Aligner", "BadInput", "CenterHalf", "Codec", "Device", "Measure", "Message", "NodeHalf",
    "NodeResult", "Pair", "Placement", "Request", "Result", "Separator", "Status", "SweepResult", "Talkers", "TimeMap",
    "Tracker", "WasnError", "align", "compare", "replay", "run", "score", "separate", "setting", "sweep", "sync",
]  # fmt: skip

# Names load on first use, so that `wasn --help` and a plug-in's node half stay light.
_HOMES = {
    "wasn.methods.aligners.base": ("Aligner", "Pair", "Placement", "Tracker"),
    "wasn.methods.codecs.base": ("Codec",),
    "wasn.methods.rounds": ("Request",),
    "wasn.methods.separators.base": ("Separator", "Talkers"),
    "wasn.protocol.errors": ("BadInput", "WasnError"),
    "wasn.protocol.limits": ("CENTER", "EVERYONE"),
    "wasn.protocol.method": ("CenterHalf", "Device", "Message", "NodeHalf", "Status"),
    "wasn.protocol.settings": ("setting",),
    "wasn.api": ("align", "replay", "run", "separate", "sync"),
    "wasn.experiments.comparing": ("compare",),
    "wasn.experiments.sweeping": ("SweepResult", "sweep"),
    "wasn.results": ("NodeResult", "Result"),
    "wasn.scenarios.scoring.measure": ("Measure",),
    "wasn.scoring": ("score",),
    "wasn.dsp.time_map": ("TimeMap",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'wasn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
