"""The image method for scenes with many microphones or places, or with talkers who face one way.

pyroomacoustics adds a sinc of 81 taps for each image and microphone. Here the images are summed on a fine grid of
delays, which is filtered once.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wasn.dsp import Array
from wasn.dsp.directivity import PATTERNS, SPEED_OF_SOUND_M_PER_S, Pattern

# As pyroomacoustics has them, so that a room sounds the same either way.
SINC_TAPS, STEPS_PER_SAMPLE, HIGH_PASS_HZ = 81, 20, 10
LEFT_OUT_ENERGY = 1e-6  # the share that the weakest images have


class Aim(NamedTuple):
    pattern: Pattern
    axis: Array  # a unit vector


@dataclass(frozen=True)
class ImageSources:
    source_m: Array
    places_m: Array  # (3, images)
    mirrored: Array  # (3, images): -1 along the axes on which an image is the source's mirror image, else 1
    gains: Array  # what the walls leave of each
    rate: int
    sincs: Array  # (taps, steps): a pulse that comes so many steps after a sample
    high_pass: Array

    @classmethod
    def of(cls, room: Any) -> "ImageSources":
        """Of a pyroomacoustics room with one source and no microphone yet."""
        from scipy.signal import butter

        room.add_microphone(centre_m := np.array(room.shoebox_dim) / 2)
        room.image_source_model()
        places_m, gains = room.sources[0].images, room.sources[0].damping[0]
        energy = (gains / np.maximum(np.linalg.norm(places_m.T - centre_m, axis=1), np.linalg.norm(centre_m))) ** 2
        weakest = np.argsort(energy)
        kept = np.sort(weakest[np.cumsum(energy[weakest]) > LEFT_OUT_ENERGY * energy.sum()])
        lags = np.arange(SINC_TAPS)[:, None] - SINC_TAPS // 2 - np.arange(STEPS_PER_SAMPLE) / STEPS_PER_SAMPLE
        sincs = (np.hanning(SINC_TAPS)[:, None] * np.sinc(lags)).astype(np.float32)
        high_pass = butter(2, HIGH_PASS_HZ, "highpass", fs=room.fs, output="sos")
        mirrored = (1 - 2 * (room.sources[0].orders_xyz[:, kept] % 2)).astype(np.float32, order="C")
        places_m = np.ascontiguousarray(places_m[:, kept])
        return cls(room.sources[0].position, places_m, mirrored, gains[kept], room.fs, sincs, high_pass)

    def moved_to(self, source_m: Array) -> "ImageSources":
        shift_m = (source_m - self.source_m).astype(np.float32)[:, None]
        return replace(self, source_m=source_m, places_m=self.places_m + self.mirrored * shift_m)

    def heard_at(self, microphone_m: Array, microphone: Aim, source: Aim) -> tuple[Array, Array]:
        """The frequencies in either pattern's table, and the response at each: (taps, frequencies)."""
        from scipy.signal import sosfiltfilt

        paths_m = self.places_m - microphone_m.astype(np.float32)[:, None]
        lengths_m = np.sqrt(np.einsum("ij,ij->j", paths_m, paths_m))
        amplitudes = (self.gains / lengths_m)[None]
        tables_hz = [aim.pattern.frequency_hz for aim in (microphone, source) if len(aim.pattern.frequency_hz) > 1]
        rows_hz = np.unique(np.concatenate(tables_hz or [(0.0,)]))
        for (pattern, axis), is_source in ((microphone, False), (source, True)):
            if pattern != PATTERNS["omni"]:
                ways_m = -self.mirrored * paths_m if is_source else paths_m  # as the sound left, or whence it comes
                amplitudes = amplitudes * (pattern.blend(rows_hz) @ pattern.gains(axis @ ways_m / lengths_m))
        delays = lengths_m * (self.rate * STEPS_PER_SAMPLE / SPEED_OF_SOUND_M_PER_S)
        whole = np.floor(delays)
        steps, late, samples = whole.astype(np.intp), delays - whole, int(whole.max()) // STEPS_PER_SAMPLE + 2
        rows = np.zeros((len(amplitudes), samples + SINC_TAPS))
        for row, own in zip(rows, amplitudes, strict=True):
            grid = np.zeros(samples * STEPS_PER_SAMPLE, np.float32)
            np.add.at(grid, steps, (own * (1 - late)).astype(np.float32))
            np.add.at(grid[1:], steps, (own * late).astype(np.float32))
            for tap, part in enumerate(self.sincs @ grid.reshape(samples, -1).T):
                row[tap : tap + samples] += part
        return rows_hz, sosfiltfilt(self.high_pass, rows).T
