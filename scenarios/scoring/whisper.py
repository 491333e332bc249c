"""Speech to text with Whisper (Radford et al. 2022), which needs the `words` extra."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from threading import Lock
from typing import Any

import numpy as np
import soxr

from wasn.dsp import Array
from wasn.protocol.errors import BadInput, unknown
from wasn.protocol.settings import Registry, Settings, setting

EXTRA = ("meeteval", "torch", "transformers")
NO_EXTRA = "transcribing needs the words extra: run `pip install '.[words]'` in wasn's folder"
RATE = 16000
TOKENS_PER_S, SPARE_TOKENS = 10, 10  # more than anybody says, which cuts a loop of repeats short
_ONE_AT_A_TIME = Lock()


def installed() -> bool:
    return all(map(find_spec, EXTRA))


@dataclass(frozen=True)
class Whisper(Settings):
    """Transcribes each talker's file, for cpWER."""

    name = "whisper"
    model: str = setting("openai/whisper-small", "a name on the Hugging Face hub, or a folder")
    language: str = setting("", "such as en; detected if left out")

    def __str__(self) -> str:
        return super().__str__().removesuffix(",language=")

    def load(self) -> tuple[Any, Any]:
        """The processor and the network."""
        if not installed():
            raise BadInput(NO_EXTRA)
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        if self.language and self.language not in LANGUAGES:
            raise unknown("language", self.language, LANGUAGES)
        return _loaded(self.model)

    def transcribe(self, speech: Array, rate: int) -> str:
        """Of up to 30 s, (samples,)."""
        with _ONE_AT_A_TIME:
            return _transcribed(self, soxr.resample(speech.astype(np.float32), rate, RATE).tobytes())

    def normalized(self, text: str) -> str:
        """By Whisper's own rules: no case or punctuation, and in English one spelling of each word and number."""
        tokenizer = self.load()[0].tokenizer
        return " ".join(
            (tokenizer.normalize if self.language in ("", "en") else tokenizer.basic_normalize)(text).split()
        )


RECOGNIZERS: Registry[Whisper] = Registry("recognizer")
RECOGNIZERS.add(Whisper)


@lru_cache(1)
def _loaded(model: str) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if (kind := transformers.AutoConfig.from_pretrained(model, trust_remote_code=False).model_type) != "whisper":
            raise ValueError(f"it is a {kind} model")
        return (
            transformers.WhisperProcessor.from_pretrained(model),
            transformers.WhisperForConditionalGeneration.from_pretrained(model).float(),
        )
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot load the Whisper model {model}: {str(error).strip().partition(chr(10))[0]}") from None


@lru_cache(64)  # a scene's dry talkers are the same for the reference alone, and for each method of a sweep
def _transcribed(whisper: Whisper, samples: bytes) -> str:
    (processor, network), speech = whisper.load(), np.frombuffer(samples, np.float32)
    if not speech.any():
        return ""
    features = processor(speech / np.abs(speech).max(), sampling_rate=RATE, return_tensors="pt").input_features
    is_multilingual = getattr(network.generation_config, "is_multilingual", False)
    task = {"task": "transcribe", "language": whisper.language or None} if is_multilingual else {}
    with warnings.catch_warnings(action="ignore"):
        tokens = network.generate(features, max_new_tokens=TOKENS_PER_S * len(speech) // RATE + SPARE_TOKENS, **task)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
