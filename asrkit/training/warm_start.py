"""Starting from a trained model (`init`), whose tokens and heads may differ from the new one's."""

from collections.abc import Iterable
from dataclasses import asdict, replace

import torch

from asrkit.config.model import ModelConfig
from asrkit.errors import UserError
from asrkit.model.network import Network
from asrkit.text import Tokenizer
from asrkit.text.normalizer import characters

TOKEN_ROWS = ("ctc.out.", "attention.out.", "attention.embed.", "paraformer.out.", "paraformer.embed.")


def inherit_shape(given: ModelConfig, source: Network) -> ModelConfig:
    shape = asdict(replace(source.spec.shape, dropout=given.dropout))
    for name, value in asdict(given).items():
        if value not in (None, shape[name]):
            raise UserError(
                f"model.{name}={value}: the init model has {shape[name]}; use model=auto or that value"
            )
    return ModelConfig(**shape)


def extend(tokenizer: Tokenizer, texts: Iterable[str]) -> Tokenizer:
    """The same tokens under the same ids, followed by the characters that only the new text has."""
    units = {unit for text in texts for unit in tokenizer.cut(tokenizer.normalizer(text))}
    known = set(tokenizer.tokens)
    new = {character for unit in units - known for character in characters(unit)} - known
    return replace(tokenizer, tokens=[*tokenizer.tokens, *sorted(new)])


@torch.no_grad()
def copy_weights(source: Network, target: Network) -> str:
    """Copy all that the two share, and say what was loaded and what is new."""
    theirs = source.state_dict()
    shared = [name for name in target.state_dict() if name in theirs and not name.startswith("tags.")]
    ours = target.state_dict()
    for name in shared:
        (ours[name][: len(theirs[name])] if name.startswith(TOKEN_ROWS) else ours[name]).copy_(theirs[name])
    same_tags = [field for field, spec in target.spec.tags.items() if source.spec.tags.get(field) == spec]
    for field in same_tags:
        target.tag_heads[field].load_state_dict(source.tag_heads[field].state_dict())
    loaded = [
        "tokenizer",
        "normaliser",
        "encoder",
        *(head for head in target.spec.heads if head in source.spec.heads),
        *same_tags,
    ]
    new = [part for part in (*target.spec.heads, *target.spec.tags) if part not in loaded]
    new.append(f"{target.spec.vocabulary - source.spec.vocabulary} tokens")
    return f"Loaded {', '.join(loaded)}. New: {', '.join(new)}."
