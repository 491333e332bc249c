"""Blind voice activity: the talker's power in each frame, with a mean of 1.

It starts from the energy. A filter fitted to that hears the talker more clearly, which gives a better activity, and
so on. Of several talkers this settles on one.
"""

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import power
from wasn.methods.separators.danse.gevd import Gevd
from wasn.methods.separators.danse.view import View

BAND_HZ, BINS = (100, 4000), 250
CONTRAST = 1.0  # more would hold on to the first guess
ITERATIONS = 6
COMMON_SHARE = 0.6  # of the frames, that the channels in use must all have
RANGE_DB, STEP_DB = (-60, 40), 0.5


def band(view: View) -> slice:
    """A sample of the bins that speech fills."""
    low, high = (round(hz * view.size / view.rate) for hz in BAND_HZ)
    return slice(low, high, max(1, (high - low) // BINS))


def normalized(activity: Array) -> Array:
    return np.clip(activity / (activity.mean() + 1e-30), *10 ** (np.array(RANGE_DB) / 10))


def refined(view: View, activity: Array | None, most: int | None = None) -> Array:
    """From the view's channels, or the first so many. Frames that those lack keep the activity that they had."""
    activity = np.ones(len(view.present)) if activity is None else activity.copy()
    channels, frames = view.learnable(np.arange(view.present.shape[1])[:most], COMMON_SHARE)
    if len(frames):
        spectra, own = view.part(channels, frames, band(view)), activity[frames]
        if not np.ptp(own):
            energy = power(spectra)
            own = normalized((energy / (energy.mean(axis=1, keepdims=True) + 1e-30)).mean(axis=(0, 2)))
        for _ in range(ITERATIONS):
            own = normalized(Gevd.fit(spectra, own, CONTRAST).activity(spectra))
        activity[frames] = own * activity[frames].mean()
    return normalized(activity)


def encode_activity(activity: Array) -> bytes:
    return np.rint((10 * np.log10(activity) - RANGE_DB[0]) / STEP_DB).astype(np.uint8).tobytes()


def decode_activity(data: bytes) -> Array:
    return 10 ** ((np.frombuffer(data, np.uint8) * STEP_DB + RANGE_DB[0]) / 10)
