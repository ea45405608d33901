"""The Generate view: a continuation of the current input, with the distribution behind each token."""

import time
from dataclasses import dataclass, replace

import numpy as np

from visnet.analysis.generation import GenerationStep, Sampling, generate_steps, get_start_ids
from visnet.analysis.view_input import ViewInput
from visnet.data.text.prompts import strip_padding
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.model import Model
from visnet.progress import Progress

TEMPERATURES = ("0", "0.25", "0.5", "0.8", "1", "1.25", "1.5", "2")
TOP_K_CHOICES = ("all", "1", "2", "3", "5", "10", "20", "40")
SAMPLE_TOKEN_COUNTS = {5_000_000: 240, 20_000_000: 60, np.inf: 24}
"""By the largest parameter count that each applies to."""
MAX_DRAFT_TOKEN_COUNT = 120
TRAINING_TIME_FRACTION = 0.1
"""During training, a new sample is generated only as often as fits in this fraction of the time."""


@dataclass(frozen=True, eq=False)
class TextSample:
    model: Model
    prompt_ids: tuple[int, ...]
    sampling: Sampling
    steps: tuple[GenerationStep, ...]
    is_draft: bool
    expiry_time: float
    """The `time.monotonic` until which it stands in for later weights during training."""


def count_sample_tokens(view_input: ViewInput) -> int:
    model = view_input.model
    if length := model.encoding.sequence_length:
        return max(1, length - len(_get_prompt(view_input)))
    parameter_count = model.network.graph.count_parameters()
    return next(count for limit, count in SAMPLE_TOKEN_COUNTS.items() if parameter_count <= limit)


def compute_text_sample(view_input: ViewInput, progress: Progress) -> TextSample:
    model, options, previous = view_input.model, view_input.options, view_input.previous_value
    top_k = None if options["top-k"] == "all" else int(options["top-k"])
    prompt, sampling = (
        _get_prompt(view_input),
        Sampling(float(options["temperature"]), top_k, int(options["seed"])),
    )
    is_draft, started, started_cpu = view_input.quality == "draft", time.monotonic(), time.thread_time()
    if (
        isinstance(previous, TextSample)
        and (previous.prompt_ids, previous.sampling) == (prompt, sampling)
        and previous.is_draft == is_draft
        and (previous.model is model or (is_draft and started < previous.expiry_time))
    ):
        return previous
    count, tokenizer = count_sample_tokens(view_input), model.require_tokenizer()
    if is_draft:
        count = min(count, MAX_DRAFT_TOKEN_COUNT)
    steps = [*generate_steps(model, prompt, count, sampling, progress)]
    while len(steps) < count and tokenizer.unit:  # A model of separate lines starts another.
        line_sampling = replace(sampling, seed=sampling.seed * count + len(steps))
        steps += generate_steps(
            model, get_start_ids(model).tolist(), count - len(steps), line_sampling, progress
        )
    expiry_time = started + (time.thread_time() - started_cpu) / TRAINING_TIME_FRACTION
    return TextSample(model, prompt, sampling, tuple(steps), is_draft, expiry_time)


def _get_prompt(view_input: ViewInput) -> tuple[int, ...]:
    """The input without its padding and, for a problem that is followed by its answer, without that."""
    model, values, target = view_input.model, view_input.values, view_input.target
    ids = get_start_ids(model) if values is None else strip_padding(model, values)
    if model.encoding.sequence_length and isinstance(target, np.ndarray) and target[0] == IGNORED_TARGET:
        ids = ids[: 1 + np.argmax(target != IGNORED_TARGET)]
    return tuple(ids.tolist())
