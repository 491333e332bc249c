"""What a plug-in implements to add a measure."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Literal

from wasn.dsp import Array
from wasn.methods.plugins import FILE_MODULE, Plugins, load_installed_plugins, load_plugins, module_name
from wasn.protocol.errors import BadInput, MethodError, describe
from wasn.scenarios.scoring.signals import METRICS

_DEFINED: list[type["Measure"]] = []


@dataclass(frozen=True)
class Measure:
    """A score of one talker's signal. Like SDR it is taken before and after, and averaged over the talkers."""

    name: ClassVar[str]
    better: ClassVar[Literal["higher", "lower"]] = "higher"

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        if not re.fullmatch(r"\w[\w-]*", cls.name) or cls.name in METRICS:
            raise BadInput(f"a measure needs a new name of letters, digits, _ and -, not {cls.name!r}")
        if cls.better not in ("higher", "lower"):
            raise BadInput(f"the measure {cls.name}: better must be 'higher' or 'lower', not {cls.better!r}")
        _DEFINED.append(cls)

    def score(self, reference: Array, estimate: Array, rate: int) -> float:
        """From two signals of (samples,)."""
        raise NotImplementedError("it has no score(reference, estimate, rate)")


def checked_score(measure: Measure, reference: Array, estimate: Array, rate: int) -> float:
    """A talker with no value would drop out of the mean, so there must be one."""
    try:
        value = measure.score(reference.copy(), estimate.copy(), rate)
    except Exception as error:
        raise MethodError(f"the measure {measure.name} failed: {describe(error)}") from error
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise MethodError(f"the measure {measure.name} must return a finite number, not {value!r:.40}")
    return float(value)


def plugged_in(plugins: Plugins) -> tuple[Measure, ...]:
    """The measures of these files, of installed plug-ins and of the program itself, but not of an earlier call's."""
    load_plugins(plugins)
    load_installed_plugins()
    given = {*map(module_name, plugins.values())}
    kinds = (kind for kind in _DEFINED if kind.__module__ in given or not kind.__module__.startswith(FILE_MODULE))
    return tuple({kind.name: kind() for kind in kinds}.values())
