"""Array maths that both ends of the network need.

Signals are (samples, channels) and spectra are (bins, frames, channels).
"""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

Reader = Callable[[int, int], Array]
"""Gives samples `start` to `stop` of a signal, with zeros outside it."""
