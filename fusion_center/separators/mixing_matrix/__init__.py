"""The thesis's separators: any estimator of the mixing matrix, with any unmixing, over one or more windows.

A mixing matrix is (bins, channels, talkers).
"""

from collections.abc import Callable

import numpy as np

from wasn.dsp import Array
from wasn.dsp.stft import istft, stft
from wasn.fusion_center.separators.blocks import Talkers, blockwise, order_like
from wasn.fusion_center.separators.mixing_matrix import by_bin, by_delay, unmixing
from wasn.fusion_center.timeline import Timeline
from wasn.protocol.errors import BadInput
from wasn.protocol.job import Job
from wasn.protocol.separators import MixingMatrix

WINDOWS_MS = {"mix3": (64, 128, 256), "mix7": (64, 80, 88, 128, 160, 176, 256)}  # thesis 3.4.2
ONCE: dict[str, Callable[..., by_delay.MixingAt]] = {
    "gcc-mask": by_delay.gcc_peaks,
    "geometry": by_delay.geometry,
    "small-array": by_delay.small_array,
}
PER_WINDOW = {"duet": by_delay.duet, "histogram": by_bin.histogram, "lost": by_bin.lost}


def separate(settings: MixingMatrix, timeline: Timeline, job: Job) -> Talkers:
    if len(timeline.owners) < 2:
        raise BadInput(f"{settings.name} needs at least two microphones")

    def method(mixture: Array, rate: int, talkers: int) -> Array:
        mixing_at = ONCE[settings.name](settings, mixture, rate, talkers) if settings.name in ONCE else None
        results: list[Array] = []
        for frame_ms in WINDOWS_MS.get(settings.windows, (settings.frame_ms,)):
            hop = round(frame_ms * rate / 2000)
            spectra = stft(mixture, 2 * hop, hop)
            mixing = mixing_at(2 * hop) if mixing_at else PER_WINDOW[settings.name](spectra, talkers)
            sources = getattr(unmixing, settings.unmix)(spectra, mixing)
            images = np.stack(
                [istft(sources * row[:, None], hop, len(mixture)) for row in mixing.swapaxes(0, 1)], axis=-1
            )
            results.append(images[:, order_like(results[0][..., 0], images[..., 0])] if results else images)
        return np.mean(results, axis=0)

    return blockwise(timeline, job, method)
