"""Every aligner, separator and codec, each whole in one file or folder. Importing one registers it."""

# ruff: noqa: F401, I001 - in the order of `wasn list`
from wasn.methods.aligners import tracking, feature_correlation, delay_estimators, baselines
from wasn.methods.separators import auto, mixing_matrix, global_em, best_local, distributed_em, danse, peers
from wasn.methods.codecs import pcm16, flac, opus, mdct, budget
from wasn.methods.aligners.base import ALIGNERS
from wasn.methods.separators.base import SEPARATORS
from wasn.methods.codecs.base import CODECS

__all__ = ["ALIGNERS", "CODECS", "SEPARATORS"]
