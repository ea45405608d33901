"""A text file as data for a language model: each position's target is the next token."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from visnet.arrays import Array
from visnet.data.dataset import Dataset, Samples, SlidingWindows
from visnet.data.options import DataOptions
from visnet.data.readers.text_file import describe_encoding, read_text_file
from visnet.data.splits.assignment import assign_split
from visnet.data.text.detect import MAX_LIST_LINE_LENGTH, is_list
from visnet.data.text.matching import attach_reloader
from visnet.data.text.vocabulary import (
    describe_unknown_tokens,
    encode_running_text,
    encode_texts,
    fit_tokenizer,
    hash_texts,
    pad_sequences,
)
from visnet.errors import require
from visnet.formatting import format_count
from visnet.model.encoding import Encoding
from visnet.model.engine.loss import IGNORED_TARGET
from visnet.model.tokenizer import END, UNKNOWN, Tokenizer
from visnet.progress import Progress, ignore_progress

TEXT_TEST_FRACTION = 0.1
DEFAULT_CONTEXT_LENGTHS = {"characters": 64, "words": 32}
MAX_CHARACTER_COUNT, MIN_TOKEN_COUNT = 200_000_000, 20
MAX_HASHED_CHARACTER_COUNT = 1_000_000
_PASSAGE = re.compile(r"[^\n.!?。]{12,200}")


def read_corpus(paths: Sequence[Path], options: DataOptions, progress: Progress) -> Dataset:
    """`paths` is one file to split, or a training file and a test file."""
    progress(f"Reading {paths[0].name}", 0)
    texts, encodings = zip(*(read_text_file(path, options.text_encoding) for path in paths), strict=True)
    dataset = build_text_dataset(paths[0].name, texts, options, progress)
    notes = [] if options.text_encoding else describe_encoding(encodings[0])
    return replace(dataset, notes=(*notes, *dataset.notes))


def build_text_dataset(
    title: str, texts: Sequence[str], options: DataOptions, progress: Progress = ignore_progress
) -> Dataset:
    require(
        sum(map(len, texts)) <= MAX_CHARACTER_COUNT,
        f"{title} has more than the limit of {MAX_CHARACTER_COUNT:,} characters. Use a part of it.",
    )
    texts = [unicodedata.normalize("NFC", re.sub("\r\n?", "\n", text)) for text in texts]
    options = replace(options, test_fraction=options.get_test_fraction(TEXT_TEST_FRACTION))
    if options.lines is not False:
        lines = [[*filter(None, map(str.strip, text.split("\n")))] for text in texts]
        if options.lines or is_list(lines[0]):
            return _build_line_dataset(title, lines, options)
    return _build_running_text_dataset(title, texts, options, progress)


def _build_running_text_dataset(
    title: str, texts: Sequence[str], options: DataOptions, progress: Progress
) -> Dataset:
    unit = options.tokenize or "characters"
    summary = f"Read as running text of {sum(map(len, texts)):,} characters."
    if is_split := len(texts) == 1:
        cut = round(len(texts[0]) * (1 - options.get_test_fraction()))
        texts = [texts[0][:cut], texts[0][cut:]]
        summary += f" The last {100 * options.get_test_fraction():g}% is its test split."
    passages = dict.fromkeys(_PASSAGE.findall(texts[0], 0, MAX_HASHED_CHARACTER_COUNT))
    passage_keys = hash_texts([*passages] or [texts[0]])
    # A character that only the test part has keeps its id, so that it counts against the score.
    fitted = fit_tokenizer(unit, texts if unit == "characters" else texts[:1])
    fitted_ids = [encode_running_text(fitted, text, progress) for text in texts]

    def build_for(tokenizer: Tokenizer, length: int) -> Dataset:
        train_ids, test_ids = (
            fitted_ids if tokenizer == fitted else (encode_running_text(tokenizer, text) for text in texts)
        )
        require(
            len(train_ids) > max(length, MIN_TOKEN_COUNT) and len(test_ids) > 1,
            f"{title} has {format_count(len(train_ids), 'token')} to train on and {len(test_ids):,} to test "
            f"on, too few for a context of {length:,}. Use a longer text, or a shorter context (--context).",
        )
        notes = [summary, *_describe_vocabulary(tokenizer, fitted, "".join(texts))]
        if unknown_count := np.count_nonzero(test_ids == tokenizer.backend.token_to_id(UNKNOWN)):
            notes.append(f"{unknown_count / len(test_ids):.1%} of the test tokens are scored as {UNKNOWN}.")
        windows = sliding_window_view(train_ids, length + 1)
        return Dataset(
            title,
            SlidingWindows(windows[:, :-1], windows[:, 1:]),
            _tile_windows(test_ids, length),
            encoding=Encoding(tokenizer=tokenizer, context_length=length),
            notes=tuple(notes),
            is_split_in_order=is_split,
            passage_keys=passage_keys,
        )

    length = options.context or min(DEFAULT_CONTEXT_LENGTHS[unit], max(1, len(fitted_ids[0]) // 4))
    return attach_reloader(build_for(fitted, length), build_for, options)


def _describe_vocabulary(tokenizer: Tokenizer, fitted: Tokenizer, text: str) -> list[str]:
    """The size of the text's own vocabulary, or what a model's lacks."""
    if tokenizer == fitted:
        return [f"Its own vocabulary has {tokenizer.vocabulary_size:,} tokens, by {tokenizer.unit}."]
    return describe_unknown_tokens(tokenizer, text)


def _tile_windows(ids: Array, length: int) -> Samples:
    """Windows that do not overlap, so that each token after the first is scored once."""
    padding = 0, -(len(ids) - 1) % length
    inputs, targets = np.pad(ids[:-1], padding), np.pad(ids[1:], padding, constant_values=IGNORED_TARGET)
    return Samples(inputs.reshape(-1, length), targets.reshape(-1, length))


def merge_running_text(dataset: Dataset) -> Samples:
    """Test windows for all of a running text that was split in order."""
    train, test = dataset.train, dataset.test
    parts = train.inputs[:, 0], train.targets[-1], test.inputs[0, :1], test.targets[test.targets >= 0]
    return _tile_windows(np.concatenate(parts).astype(np.int32), dataset.shape[0])


def _build_line_dataset(title: str, lines: Sequence[list[str]], options: DataOptions) -> Dataset:
    """Each line is a sample, which starts and ends with the end token. The loss ignores its padding."""
    unit = options.tokenize or "characters"
    require(len(lines[0]) > 1 and all(lines), f"{title} needs lines to train on and lines to test on.")
    strata = np.zeros(len(lines[0]), np.int32)
    assignment = assign_split(hash_texts(lines[0]), strata, options, has_separate_test=len(lines) > 1)
    if len(lines) == 1:
        rows = np.array(lines[0], object)
        lines = [rows[~assignment.is_test].tolist(), rows[assignment.is_test].tolist()]
    all_lines = [*lines[0], *lines[1]]
    fitted = fit_tokenizer(unit, all_lines if unit == "characters" else lines[0], [END])

    def build_for(tokenizer: Tokenizer, length: int, *, is_maximum: bool = False) -> Dataset:
        # A vocabulary of running text has no end token, and separates lines by a line break.
        separators = [tokenizer.end_id] if tokenizer.end_id is not None else [*tokenizer.encode("\n")[-1:]]
        require(bool(separators), f"The vocabulary has no token to end the lines of {title} with.")
        end = np.array(separators, np.int32)
        sequences = encode_texts(tokenizer, all_lines, add_special_tokens=False)
        length = min(length, 1 + max(map(len, sequences))) if is_maximum else length
        samples = Samples(
            pad_sequences([np.concatenate([end, ids]) for ids in sequences], length, end[0]),
            pad_sequences([np.concatenate([ids, end]) for ids in sequences], length, IGNORED_TARGET),
        )
        notes = [f"Read as a list of {len(all_lines):,} separate lines."]
        notes += _describe_vocabulary(
            tokenizer, fitted, (" " if tokenizer.unit == "words" else "").join(all_lines)
        )
        if long_count := sum(len(ids) >= length for ids in sequences):
            notes.append(f"The context of {length:,} tokens truncates {format_count(long_count, 'line')}.")
        return Dataset(
            title,
            samples.take(slice(len(lines[0]))),
            samples.take(slice(len(lines[0]), None)),
            encoding=Encoding(tokenizer=tokenizer, context_length=length),
            notes=tuple(notes),
            split_assignment=assignment,
        )

    dataset = build_for(fitted, options.context or MAX_LIST_LINE_LENGTH + 1, is_maximum=not options.context)
    return attach_reloader(dataset, build_for, options)
