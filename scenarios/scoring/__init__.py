"""How well a run separated its talkers, and told who spoke when."""

from wasn.scenarios.scoring.separation import Output, mean_scores
from wasn.scenarios.scoring.signals import METRICS, bss_eval, correct_words
from wasn.scenarios.scoring.simulated import images_on_timeline, score_separation, score_speech, summed_up

__all__ = [
    "METRICS", "Output", "bss_eval", "correct_words", "images_on_timeline", "mean_scores", "score_separation",
    "score_speech", "summed_up",
]  # fmt: skip
