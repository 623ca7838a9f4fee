"""Text to tokens and back: the normaliser and the tokenizers."""

from asrkit.text.normalizer import SPACE, Normalizer
from asrkit.text.tokenizer import BLANK, UNKNOWN, Tokenizer
from asrkit.text.vocabulary import TokenizerConfig, train_tokenizer

__all__ = ["BLANK", "SPACE", "UNKNOWN", "Normalizer", "Tokenizer", "TokenizerConfig", "train_tokenizer"]
