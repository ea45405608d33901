"""A table whose feature is one column of text."""

from dataclasses import replace

import numpy as np

from visnet.data.dataset import Dataset, Samples
from visnet.data.options import DataOptions
from visnet.data.readers.arrays import round_to_float32
from visnet.data.splits.assignment import assign_split
from visnet.data.tables.fields import TableField
from visnet.data.tables.rows import TableSplit, encode_targets, format_row_numbers, select_usable_rows
from visnet.data.tables.selection import ColumnSelection, select_task, select_test_columns
from visnet.data.tables.table import DataTable
from visnet.data.text.matching import attach_reloader
from visnet.data.text.vocabulary import encode_texts, fit_tokenizer, hash_texts, pad_sequences
from visnet.errors import require
from visnet.formatting import format_count
from visnet.model.encoding import Encoding
from visnet.model.model import Model
from visnet.model.tokenizer import PADDING, UNKNOWN, Tokenizer

MIN_MEAN_WORD_COUNT = 2.5
MAX_DEFAULT_LENGTH, LENGTH_PERCENTILE = 256, 98
"""The default context holds this percentile of the training texts in full."""
MAX_TOKEN_COUNT = 500_000_000


def is_free_text(field: TableField) -> bool:
    """Whether its cells have several words and, unlike categories, mostly differ."""
    if field.is_mostly_numeric or field.is_temporal or not len(field.sample):
        return False
    word_count = field.sample.str.count_matches(r"\p{Han}|[^\s\p{Han}]+").sum()
    return word_count >= MIN_MEAN_WORD_COUNT * len(field.sample) and (
        2 * field.distinct_count > field.value_count or field.distinct_count > 100
    )


def read_text_column(
    table: DataTable,
    test: DataTable | None,
    options: DataOptions,
    model: Model | None,
    text: TableField,
    target: TableField,
) -> Dataset:
    task, task_notes = select_task(table, options, target)
    notes = [*table.notes, *task_notes]
    selection = ColumnSelection(target, task, (), frozenset())
    splits = [_select_rows(selection, text, options, notes)]
    if test is not None:
        has_names = table.has_header and test.has_header
        test_text = test.get_field(text.name if has_names else table.fields.index(text) + 1)
        splits.append(_select_rows(select_test_columns(selection, table, test), test_text, options, notes))
    targets, class_names = encode_targets([split for split, _ in splits], model, notes)
    texts = [split_texts for _, split_texts in splits]
    assignment = assign_split(
        hash_texts(texts[0]), round_to_float32(targets[0]), options, has_separate_test=test is not None
    )
    if test is None:
        masks, rows = (~assignment.is_test, assignment.is_test), np.array(texts[0], object)
        texts, targets = [rows[mask].tolist() for mask in masks], [targets[0][mask] for mask in masks]
    unit = options.tokenize or "words"
    fitted = fit_tokenizer(unit, texts[0], [PADDING, UNKNOWN], lowercase=unit == "words")

    def build_for(tokenizer: Tokenizer, length: int | None) -> Dataset:
        require(tokenizer.padding_id is not None, "The vocabulary has no token to pad texts with.")
        sequences = [encode_texts(tokenizer, split_texts) for split_texts in texts]
        lengths = np.array([len(ids) for split in sequences for ids in split])
        percentile_length = np.percentile(lengths[: len(texts[0])], LENGTH_PERCENTILE, method="higher")
        length = length or int(np.clip(percentile_length, 2, MAX_DEFAULT_LENGTH))
        if tokenizer.unit is None and not options.context:  # A pretrained model masks its padding.
            length = min(length, int(lengths.max()))
        require(length * len(lengths) <= MAX_TOKEN_COUNT, "Choose a shorter context (--context).")
        summary = (
            f"{text.name} is read by {tokenizer.unit or 'tokens'}, with a vocabulary of "
            f"{tokenizer.vocabulary_size:,}, and padded to {length:,}."
        )
        if long_count := np.count_nonzero(lengths > length):
            summary += f" That truncates {format_count(int(long_count), 'row')} (--context)."
            sequences = [[tokenizer.truncate(ids, length) for ids in split] for split in sequences]
        train, held_out = (
            Samples(pad_sequences(split, length, tokenizer.padding_id or 0), split_targets)
            for split, split_targets in zip(sequences, targets, strict=True)
        )
        encoding = Encoding(
            target_name=target.name, tokenizer=tokenizer, context_length=length, sequence_columns=(text.name,)
        )
        return Dataset(table.title, train, held_out, (), class_names, encoding, (*notes, summary), assignment)

    return attach_reloader(build_for(fitted, options.context), build_for, options)


def _select_rows(
    selection: ColumnSelection, text: TableField, options: DataOptions, notes: list[str]
) -> tuple[TableSplit, list[str]]:
    rows, cells = select_usable_rows(selection, replace(options, missing="fill"), notes), text.list_cells()
    has_text = np.array([bool(cells[row]) for row in rows.tolist()])
    require(bool(has_text.any()), f"{text.name} is empty in {text.source.title}.")
    if not has_text.all():
        notes.append(f"Dropped for having no {text.name}: {format_row_numbers(text, rows[~has_text])}.")
    return TableSplit(selection, rows[has_text]), [cells[row] for row in rows[has_text].tolist()]
