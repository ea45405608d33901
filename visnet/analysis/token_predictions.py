"""What a masked-word model or a token classifier predicts at the positions of a text."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from visnet.analysis.class_probabilities import (
    RankedClass,
    convert_to_probabilities,
    get_class_label,
    rank_classes,
)
from visnet.arrays import Array, Floats
from visnet.model.language import is_masked_word_model, is_token_classifier
from visnet.model.model import Model

OUTSIDE_CLASS = "O"
"""In IOB tagging, the class of a token that belongs to no entity."""


@dataclass(frozen=True)
class TokenPrediction:
    position: int
    ranking: list[RankedClass]


def predicts_tokens(model: Model) -> bool:
    return is_masked_word_model(model) or is_token_classifier(model)


def list_predicted_positions(model: Model, ids: Array) -> list[int]:
    """The masks of a masked-word model. For a token classifier, all but those that its tokenizer adds."""
    tokenizer = model.require_tokenizer()
    if is_masked_word_model(model):
        is_predicted = ids == tokenizer.mask_id
    else:
        is_predicted = ~np.isin(ids, tokenizer.encode("")) & (ids != tokenizer.padding_id)
    positions: list[int] = np.flatnonzero(is_predicted).tolist()
    return positions


def predict_tokens(model: Model, ids: Array, outputs: Floats, count: int) -> list[TokenPrediction]:
    """The `count` most probable tokens or classes at each predicted position. `outputs` is [time, class]."""
    distributions = (
        (position, convert_to_probabilities(model, outputs[position]))
        for position in list_predicted_positions(model, ids)
    )
    return [
        TokenPrediction(position, rank_classes(probabilities, count, partial(get_class_label, model)))
        for position, probabilities in distributions
        if probabilities is not None and np.isfinite(probabilities).all()
    ]
