"""Makes the bundled speech, which is synthetic: three Piper voices read the sentences below.

pip install piper-tts huggingface_hub soundfile soxr
python scenarios/speech/synthesize.py
"""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

RATE = 16000
SCRIPTS = {
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium": """
        The ferry left before sunrise, and nobody on the quay seemed to mind the cold.
        She packed six jars of plum jam between the folded shirts.
        If the bridge is shut, we can follow the towpath as far as the old mill.
        A thin grey cat watched the painters from the top of the wall.
        By Thursday the river had dropped enough to show the stepping stones.
        Please check the oven twice, because the timer sticks.
        His sister teaches geography at the school behind the station.
        We counted fourteen swifts above the church, then lost sight of them.
        The second drawer holds string, spare fuses and a broken compass.
        Fresh snow makes the whole valley sound much smaller than it is.
    """,
    "en/en_US/john/medium/en_US-john-medium": """
        Move the ladder a little to the left, and hand me the shorter brush.
        Every clock in that shop tells a slightly different time.
        The coach wants us on the field at seven, whether it rains or not.
        I found the missing receipt inside a cookbook about soups.
        Those yellow apples keep until March in a dry cellar.
        Our neighbor built a canoe in his kitchen and could not get it out.
        Turn right at the bakery, and look for a green gate with no handle.
        The engine coughed, shook the whole shed, and finally settled down.
        Nobody has watered the fig tree since the end of June.
        A good map shows the marshes as well as the roads.
    """,
    "en/en_GB/cori/high/en_GB-cori-high": """
        Would you rather walk along the cliffs, or wait here for the bus?
        The museum keeps its oldest kite in a long glass case.
        After supper we sorted the buttons by size, colour and shine.
        Thick fog rolled over the harbour just as the choir began.
        You will need two eggs, a pinch of salt and plenty of patience.
        The librarian stamped each card with great ceremony.
        Somewhere upstairs a window was banging in the wind.
        They measured the garden three times and got three answers.
        Bring a torch, since the last mile runs through the woods.
        Next autumn the market moves to the square beside the theatre.
    """,
}


def read_aloud(model: str, script: str) -> np.ndarray:
    weights, config = (hf_hub_download("rhasspy/piper-voices", model + end) for end in (".onnx", ".onnx.json"))
    voice = PiperVoice.load(weights, config)
    sentences = [chunk.audio_float_array for chunk in voice.synthesize(" ".join(script.split()))]
    speech = soxr.resample(np.concatenate(sentences), voice.config.sample_rate, RATE)
    return 0.25 * speech / np.abs(speech).max()


if __name__ == "__main__":
    for model, script in SCRIPTS.items():
        soundfile.write(Path(__file__).with_name(model.split("/")[2] + ".flac"), read_aloud(model, script), RATE)
