"""N-gram language models: estimating them, reading ARPA files, and the table that searches use."""

from asrkit.lm.model import LanguageModel, TextScore, load_lm

__all__ = ["LanguageModel", "TextScore", "load_lm"]
