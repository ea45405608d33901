"""The properties of a model that reads sequences."""

import numpy as np

from visnet.model import engine
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress

_PROBE_LENGTH = 8


def is_language_model(model: Model) -> bool:
    """Whether it takes token ids, and scores its whole vocabulary as the successor of each."""
    return _scores_vocabulary(model) and not is_masked_word_model(model)


def is_masked_word_model(model: Model) -> bool:
    """Whether it scores its whole vocabulary as the replacement of a mask token."""
    return _scores_vocabulary(model) and model.require_tokenizer().mask_id is not None


def is_token_classifier(model: Model) -> bool:
    """Whether it scores named classes at each position of a text."""
    graph, names = model.network.graph, model.encoding.token_classes
    return model.tokenizer is not None and graph.output_shape == (*graph.input_shape, len(names))


def _scores_vocabulary(model: Model) -> bool:
    graph, tokenizer = model.network.graph, model.tokenizer
    return (
        tokenizer is not None
        and len(graph.input_shape) == 1
        and graph.output_shape[:-1] == graph.input_shape
        and graph.output_shape[-1] >= tokenizer.vocabulary_size
    )


def get_context_length(model: Model) -> int:
    """The number of time steps that it is trained on, whatever sample it is bound to."""
    graph = model.network.graph
    return (graph.sizes and model.encoding.context_length) or graph.input_shape[0]


def reads_later_tokens(model: Model, progress: Progress = ignore_progress) -> bool:
    """Whether a language model's output at a position changes with the tokens after it."""
    graph = model.network.graph
    length = min(_PROBE_LENGTH, get_context_length(model)) if graph.sizes else graph.input_shape[0]
    batch = np.zeros((2, length), np.int32)
    batch[1, length // 2 :] = min(1, model.require_tokenizer().vocabulary_size - 1)
    first, second = engine.predict(model.network, batch, pre_activation=True, progress=progress)
    difference = np.abs(first - second)[: length // 2].max(initial=0)
    return bool(difference > 1e-5 * np.abs(first).max())
