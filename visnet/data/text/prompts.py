"""Text as one input of a model."""

from collections.abc import Callable

import numpy as np

from visnet.arrays import Array
from visnet.data.text.vocabulary import describe_unknown_tokens, pad_sequences
from visnet.errors import VisnetError, require
from visnet.model.language import get_context_length, is_language_model
from visnet.model.model import Model


def encode_prompt(model: Model, text: str, on_note: Callable[[str], None]) -> Array:
    """[time] The ids of all of `text`. `on_note` receives the tokens that the vocabulary lacks."""
    tokenizer = model.require_tokenizer()
    ids, notes = tokenizer.encode(text), describe_unknown_tokens(tokenizer, text)
    require(len(ids) > 0, " ".join(["The text has no tokens.", *notes]))
    for note in notes:
        on_note(note)
    return ids


def encode_text_input(
    model: Model, text: str, on_note: Callable[[str], None], *, allow_shorter: bool = False
) -> Array:
    """[time] The ids of `text` as the network takes them: within its context, and padded as in training."""
    tokenizer, graph = model.require_tokenizer(), model.network.graph
    ids, length = encode_prompt(model, text, on_note), get_context_length(model)
    if len(ids) > length:
        end = "last" if is_language_model(model) else "first"
        on_note(f"The {end} {length:,} of {len(ids):,} tokens are read.")
        return ids[-length:] if is_language_model(model) else tokenizer.truncate(ids, length)
    is_trained_padded = tokenizer.unit and tokenizer.padding_id is not None and not is_language_model(model)
    if len(ids) == length or allow_shorter or (graph.sizes and not is_trained_padded):
        return ids
    if tokenizer.padding_id is None or is_language_model(model):
        raise VisnetError(
            f"The network takes exactly {length:,} tokens, but the text has {len(ids):,}. "
            f"For any length, start its architecture with: input T={length} int"
        )
    return np.asarray(pad_sequences([ids], length, tokenizer.padding_id)[0])


def strip_padding(model: Model, values: Array) -> Array:
    """The ids in a sample's `values`, without the padding at their end. The first is always kept."""
    ids = values.ravel().astype(np.int32)
    (positions,) = np.nonzero(ids != model.require_tokenizer().padding_id)
    return ids[: positions.max(initial=0) + 1]
