"""Suggests an architecture and hyperparameters for text or a series."""

import numpy as np

from visnet.arrays import format_shape
from visnet.data.dataset import Dataset, SlidingWindows
from visnet.model.recipe import Recipe

MIN_STEP_COUNT, MAX_STEP_COUNT = 300, 2000
LANGUAGE_EPOCH_COUNT, TEXT_EPOCH_COUNT = 8, 8
TOKENS_PER_BATCH = 1024


def suggest_sequence_layers(dataset: Dataset) -> tuple[list[str], Recipe]:
    """The input and the hidden layers."""
    tokenizer, length, row_count = dataset.encoding.tokenizer, dataset.shape[0], len(dataset.train)
    if tokenizer is None:
        # An autoregression. Unlike a saturating hidden layer, it follows a trend beyond the training range.
        recipe = Recipe(learning_rate=0.01, batch=min(row_count, 256), steps=5000, schedule="cosine")
        return [f"input {format_shape(dataset.shape)} axes time,features", "flatten"], recipe
    layers = [f"input T={length} int", f"embedding {tokenizer.vocabulary_size} 32"]
    if not dataset.train.is_per_token:
        step_count = _limit_steps(TEXT_EPOCH_COUNT * row_count / 32)
        recipe = Recipe("adamw", 0.01, steps=step_count, schedule="cosine", weight_decay=0.1)
        pooling = "timemean" if tokenizer.unit == "words" else "gru 64 last"
        return [*layers, f"{pooling} padding {tokenizer.padding_id} from embedding input"], recipe
    batch_size = max(1, min(64, TOKENS_PER_BATCH // length))
    disjoint_count = row_count / (length if isinstance(dataset.train, SlidingWindows) else 1)
    step_count = _limit_steps(LANGUAGE_EPOCH_COUNT * disjoint_count / batch_size)
    recipe = Recipe("adamw", 0.01, batch_size, step_count, schedule="cosine", weight_decay=0.1, clip=1.0)
    return [*layers, f"lstm {128 if tokenizer.vocabulary_size <= 1000 else 64}"], recipe


def _limit_steps(step_count: float) -> int:
    return int(np.clip(round(step_count, -2), MIN_STEP_COUNT, MAX_STEP_COUNT))
