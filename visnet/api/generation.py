"""Generating text."""

import logging

from visnet.analysis.generation import GeneratedText, Sampling, generate_text
from visnet.api.models import AnyModel, load


def generate(
    model: AnyModel,
    text: str = "",
    *,
    tokens: int | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    seed: int = 0,
) -> GeneratedText:
    """Return `text` continued by up to `tokens` tokens: a string whose `token_ids` are the new tokens.

    A `temperature` of 0 always takes the most probable token. `top_k` draws among that many of them.
    """
    sampling = Sampling(temperature, top_k, seed)
    return generate_text(load(model), text, tokens, sampling, logging.getLogger(__name__).warning)
