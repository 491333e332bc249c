"""A plug-in codec: each node sends one delay-and-sum beam, which the fusion center steers at the loudest talker.

wasn run meeting --plugin examples/beam.py --codec beam --set nodes.microphones=4 --radio ble
"""

import numpy as np

import wasn

GLIMPSE = 256  # samples of every microphone that come with each frame, for the center to steer by
REACH = 32  # the longest delay between two microphones, in samples


class Beam(wasn.Codec):
    """One steered beam from all of a node's microphones, in 16 bits."""

    name = "beam"

    def channels(self, microphones):
        return 1

    def node_half(self, device):
        return Beamformer(device.microphones)

    def center_half(self):
        return Steering()

    def decode(self, data, rate, samples, channels):
        return np.frombuffer(data, "<i2", samples)[:, None] / 2**15


class Beamformer(wasn.NodeHalf):
    def __init__(self, microphones):
        self.delays, self.heard = np.zeros(microphones, int), 0
        self.past = np.zeros((max(2 * REACH, GLIMPSE), microphones))

    def hear(self, block):
        sound = np.vstack([self.past, block])
        rows = len(self.past) - REACH + np.arange(len(block))[:, None] + self.delays  # the beam runs REACH late
        beam = np.take_along_axis(sound, rows, axis=0).mean(axis=1)
        self.past, self.heard = sound[len(block) :], self.heard + len(block)
        data = (32767 * np.r_[beam, sound[-GLIMPSE:].ravel()].clip(-1, 1)).round().astype("<i2").tobytes()
        yield wasn.Message(data, first=self.heard - len(block), samples=len(block))

    def receive(self, message):
        self.delays = np.frombuffer(message.data, np.int8)


class Steering(wasn.CenterHalf):
    def __init__(self):
        self.spectra, self.told = {}, {}

    def join(self, device):
        self.spectra[device.number], self.told[device.number] = 0, None

    def receive(self, message):
        node, glimpse = message.sender, np.frombuffer(message.data, "<i2")[message.samples :].reshape(GLIMPSE, -1)
        spectra = np.fft.rfft(glimpse, 2 * GLIMPSE, axis=0)
        self.spectra[node] += spectra * spectra[:, :1].conj()
        correlation = np.fft.irfft(self.spectra[node] / (np.abs(self.spectra[node]) + 1) ** 0.5, axis=0)
        delays = (np.roll(correlation, REACH, axis=0)[: 2 * REACH + 1].argmax(axis=0) - REACH).astype(np.int8).tobytes()
        if delays != self.told[node]:
            self.told[node] = delays
            yield wasn.Message(delays, to=node)
