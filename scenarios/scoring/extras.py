"""What is scored only on request."""

from dataclasses import dataclass

from wasn.methods.plugins import Plugins
from wasn.scenarios.scoring.measure import Measure, plugged_in
from wasn.scenarios.scoring.whisper import RECOGNIZERS, Whisper


@dataclass(frozen=True)
class Extras:
    measures: tuple[Measure, ...] = ()
    recognizer: Whisper | None = None

    @classmethod
    def asked(cls, plugins: Plugins, recognizer: str | None = None) -> "Extras":
        """Loads them now, so that a mistake is told before the work and not after it."""
        whisper = RECOGNIZERS.parse(recognizer) if recognizer and recognizer != "none" else None
        if whisper:
            whisper.load()
        return cls(plugged_in(plugins), whisper)


NO_EXTRAS = Extras()
