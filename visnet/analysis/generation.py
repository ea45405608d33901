"""Continues a text with a language model, one token at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats
from visnet.data.text.prompts import encode_prompt
from visnet.errors import require
from visnet.model import engine
from visnet.model.engine.decoder import Decoder, supports_decoding
from visnet.model.language import get_context_length, is_language_model, reads_later_tokens
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress

DEFAULT_TOKEN_COUNT, MAX_TOKEN_COUNT = 200, 100_000
MIN_PADDED_LENGTH = 16
MIN_DECODER_PARAMETER_COUNT = 2_000_000
"""A smaller model predicts its whole context in less time than a key-value cache takes to plan."""


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    """Divides the logits. 0 always takes the most probable token."""
    top_k: int | None = None
    """Only this many of the most probable tokens can be drawn."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            0 <= self.temperature < math.inf, f"The temperature must be 0 or more, not {self.temperature:g}."
        )
        require(self.top_k is None or self.top_k >= 1, f"top-k must be at least 1, not {self.top_k}.")
        require(self.seed >= 0, f"The seed must be 0 or more, not {self.seed}.")

    def compute_probabilities(self, logits: Floats) -> Array:
        """[token] softmax(logits / temperature) over the `top_k` largest logits, and 0 for the others."""
        count = self.top_k if self.temperature else 1
        candidates = slice(None) if count is None else np.argsort(-logits, kind="stable")[:count]
        weights = np.zeros(len(logits))
        with np.errstate(over="ignore"):
            weights[candidates] = np.exp(
                (logits[candidates].astype(np.float64) - logits.max()) / (self.temperature or 1)
            )
        return np.asarray(weights / weights.sum())

    def draw_token(self, logits: Floats, position: int) -> int:
        """The random number depends only on the seed and `position`, so a longer text extends a shorter."""
        probabilities = self.compute_probabilities(logits)
        return int(np.random.default_rng([self.seed, position]).choice(len(logits), p=probabilities))


@dataclass(frozen=True, eq=False)
class GenerationStep:
    token_id: int
    logits: Floats
    """[token] The model's scores, from which `token_id` was drawn."""


class GeneratedText(str):
    """A prompt with its continuation."""

    token_ids: tuple[int, ...]
    """The new tokens only."""


def generate_text(
    model: Model,
    prompt: str,
    token_count: int | None,
    sampling: Sampling,
    on_note: Callable[[str], None],
    progress: Progress = ignore_progress,
) -> GeneratedText:
    tokenizer = model.require_tokenizer()
    prompt_ids = encode_prompt(model, prompt, on_note) if prompt else get_start_ids(model)
    steps = generate_steps(model, prompt_ids.tolist(), token_count, sampling, progress)
    token_ids = tuple(step.token_id for step in steps)
    # Decoded together, since a token's text may depend on the one before it.
    continuation = tokenizer.decode([*prompt_ids, *token_ids])[len(tokenizer.decode(prompt_ids)) :]
    text = GeneratedText(prompt + continuation)
    text.token_ids = token_ids
    return text


def get_start_ids(model: Model) -> Array:
    """The prompt for a text from nothing: the end token, or else a line break."""
    tokenizer = model.require_tokenizer()
    ids = tokenizer.encode("\n") if tokenizer.end_id is None else np.array([tokenizer.end_id])
    require(len(ids) > 0, f"{model.title} has no token that starts a text. Give it a prompt (--text).")
    return ids


def generate_steps(
    model: Model,
    prompt_ids: Sequence[int],
    token_count: int | None,
    sampling: Sampling,
    progress: Progress = ignore_progress,
) -> Iterator[GenerationStep]:
    """Yield up to `token_count` tokens, ending after an end token. None completes a fixed-length sequence."""
    tokenizer, ids = model.require_tokenizer(), [*prompt_ids]
    require(
        is_language_model(model) and not reads_later_tokens(model, progress),
        f"{model.title} does not predict the next token, so it cannot generate text.",
    )
    if token_count is None:
        total = model.encoding.sequence_length
        token_count = max(0, total - len(ids)) if total else DEFAULT_TOKEN_COUNT
    require(
        0 <= token_count <= MAX_TOKEN_COUNT,
        f"The number of tokens must be from 0 to {MAX_TOKEN_COUNT:,}, not {token_count:,}.",
    )
    decoder = _create_decoder(model, len(ids) + token_count, progress)
    for index in range(token_count):
        progress("Generating", index / token_count)
        logits = compute_next_logits(model, ids, decoder)
        ids.append(sampling.draw_token(logits, len(ids)))
        yield GenerationStep(ids[-1], logits)
        if ids[-1] in (tokenizer.end_id, *tokenizer.other_end_ids):
            return


def _create_decoder(model: Model, total_length: int, progress: Progress) -> Decoder | None:
    network = model.network
    if network.count_parameters() < MIN_DECODER_PARAMETER_COUNT or not supports_decoding(network.graph):
        return None
    return Decoder(network, min(total_length, get_context_length(model)), progress=progress)


def compute_next_logits(model: Model, ids: Sequence[int], decoder: Decoder | None = None) -> Floats:
    """[token] The scores of a causal model for the token after `ids`, of which it reads one context."""
    length = get_context_length(model)
    window = ids[-length:]
    if decoder:
        logits = decoder.predict_last(window, pre_activation=True)
    else:
        # Later positions change no earlier output, so padding to a power of two lets a few plans serve all.
        if model.network.graph.sizes:
            length = min(length, max(MIN_PADDED_LENGTH, 1 << (len(window) - 1).bit_length()))
        batch = np.pad(np.array([window], np.int32), ((0, 0), (0, length - len(window))))
        logits = engine.predict(model.network, batch, pre_activation=True)[0, len(window) - 1]
    require(bool(np.isfinite(logits).all()), "The network's output is not finite. Start from new weights.")
    return np.array(logits[: model.require_tokenizer().vocabulary_size])
