"""From the channels at one place to the talker, block by block. `danse` and `gevd-mwf` differ only in the channels."""

import numpy as np

from wasn.dsp import Array
from wasn.methods.separators.danse.activity import band, normalized, refined
from wasn.methods.separators.danse.gevd import Gevd, filtered
from wasn.methods.separators.danse.view import View

CONTRAST = 1.5


class Enhancer:
    """It keeps to one talker: a beam of its own microphones, from the block before, gives the first guess."""

    def __init__(self) -> None:
        self._beam: tuple[Array, Gevd] | None = None  # and its channels

    def first_guess(self, own: View) -> Array:
        """The activity, from the microphones of the node where the talker is wanted."""
        activity = np.ones(len(own.present))
        if self._beam and len(frames := np.flatnonzero(own.present[:, self._beam[0]].all(axis=1))):
            activity[frames] = normalized(self._beam[1].activity(own.part(self._beam[0], frames, band(own))))
            return activity
        return refined(own, activity)

    def enhanced(self, view: View, microphones: int, activity: Array) -> Array:
        """The talker at the first channel, (samples, 1). The first channels are the node's own microphones."""
        activity = refined(view, activity)
        channels, frames = view.learnable(np.arange(microphones))
        if len(frames):
            self._beam = channels, Gevd.fit(view.part(channels, frames, band(view)), activity[frames], CONTRAST)
        talker = np.zeros((view.samples, 1), np.float32)
        for present, samples, frames in view.stretches():
            channels, weights = _wiener(view, present, activity)
            spectrum = np.zeros(view.spectra.shape[:2], np.complex64)
            spectrum[:, frames] = filtered(view.part(channels, frames), weights)
            talker[samples] = view.signal(spectrum)[samples]
        return talker


def _wiener(view: View, present: Array, activity: Array) -> tuple[Array, Array]:
    """For a stretch that has just these channels: those to use, and their weights.

    The first channel is estimated even where it is missing, if it shares enough frames with them.
    """
    channels, frames = view.learnable(np.union1d(0, present))
    if not np.isin(channels, present).any():
        channels, frames = view.learnable(present)
    wanted, channels = view.spectra[:, frames, channels[0]], np.intersect1d(channels, present)
    spectra = view.part(channels, frames)
    return channels, Gevd.fit(spectra, activity[frames], CONTRAST).wiener(spectra, wanted)
