"""The built-in data for language models."""

import lzma
import string
from dataclasses import replace
from itertools import product

import numpy as np

from visnet.data.dataset import Dataset, Samples
from visnet.data.options import DataOptions
from visnet.data.splits.assignment import hash_to_unit_interval
from visnet.data.text.corpus import DEFAULT_CONTEXT_LENGTHS, build_text_dataset
from visnet.files import get_resource_path
from visnet.model.encoding import Encoding
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.tokenizer import build_tokenizer

SORT_SYMBOLS, SORT_LENGTH, SORT_TEST_FRACTION = "012", 6, 0.25
SHAKESPEARE_CHARACTERS = f"\n !&',-.:;?{string.ascii_uppercase}[]{string.ascii_lowercase}"


def generate_sort_dataset() -> Dataset:
    """Every sequence of six digits from 0 to 2, then the same digits in order, which alone are scored."""
    problems = np.array([*product(range(len(SORT_SYMBOLS)), repeat=SORT_LENGTH)], np.int32)
    problems = problems[np.argsort(hash_to_unit_interval(np.arange(len(problems), dtype=np.uint64), 0))]
    sequences = np.hstack([problems, np.sort(problems, axis=1)])
    samples = Samples(sequences[:, :-1].copy(), sequences[:, 1:].copy())
    samples.targets[:, : SORT_LENGTH - 1] = IGNORED_TARGET
    test_count = round(SORT_TEST_FRACTION * len(samples))
    train, test = samples.take(slice(test_count, None)), samples.take(slice(test_count))
    return Dataset("Sorting", train, test, encoding=build_sort_encoding(), name="sort")


def build_sort_encoding() -> Encoding:
    tokenizer = build_tokenizer("characters", SORT_SYMBOLS)
    return Encoding(tokenizer=tokenizer, context_length=2 * SORT_LENGTH - 1, sequence_length=2 * SORT_LENGTH)


def build_shakespeare_encoding() -> Encoding:
    """Equal to the encoding of `load_shakespeare`, without reading the text."""
    tokenizer = build_tokenizer("characters", SHAKESPEARE_CHARACTERS)
    return Encoding(tokenizer=tokenizer, context_length=DEFAULT_CONTEXT_LENGTHS["characters"])


def load_shakespeare(options: DataOptions) -> Dataset:
    """Eight plays, whose last tenth is always the test split."""
    text = lzma.decompress(get_resource_path("data/shakespeare.txt.xz").read_bytes()).decode()
    options = DataOptions(tokenize=options.tokenize, context=options.context, lines=False)
    return replace(build_text_dataset("Shakespeare", [text], options), name="shakespeare")
