"""Distinguishes running text from a table, and a list of lines from running text."""

import re
from collections import Counter
from collections.abc import Sequence

from visnet.data.options import DataOptions
from visnet.data.readers.file_types import is_text

MAX_LIST_LINE_LENGTH, MAX_LIST_WORD_COUNT, MIN_LIST_LINE_COUNT = 63, 3, 10
_SAMPLE_LINE_COUNT = 200
_MIN_REGULAR_FRACTION = 0.7
_QUOTED = re.compile(r'"[^"\t]*"')
_NUMBER = re.compile(r"[-+(\[]*\.?\d[-+\d.:/eE]*[)\]%]*")


def is_running_text(header: bytes, options: DataOptions) -> bool:
    """Whether a file that starts with `header`, and has no table's suffix, is read as text to continue."""
    import chardet

    if options.task or options.target or options.features or options.header is not None:
        return options.task == "next-token"
    if not is_text(header) or not (encoding := chardet.detect(header)["encoding"]):
        return False
    lines = [line.strip() for line in header.decode(encoding, "ignore").splitlines()]
    lines = [line for line in lines if line and line[0] not in "#%"][:_SAMPLE_LINE_COUNT]
    if options.lines is not None:
        return True
    return bool(lines) and not (re.match(r"(?i)input\s+[\w=]*\d", lines[0]) or _is_table(lines))


def _is_table(lines: Sequence[str]) -> bool:
    fields = [field for line in lines for field in re.split(r"[\s,;|]+", line)]
    if 2 * sum(map(bool, map(_NUMBER.fullmatch, fields))) >= len(fields) or lines[0].startswith("@"):
        return True
    # Verse ends most of its lines with a comma.
    rows = [_QUOTED.sub("x", line).rstrip(",;") for line in lines]
    if len(rows) > 1 and any(_find_dominant_count([row.count(mark) for row in rows]) for mark in "\t;|,"):
        return True
    # Two words on every line are more often names than columns, unless one is a number.
    word_count = _find_dominant_count([len(row.split()) for row in rows])
    has_numbers = 2 * sum(any(map(_NUMBER.fullmatch, row.split())) for row in rows) > len(rows)
    return len(rows) > 1 and word_count > (1 if has_numbers else MAX_LIST_WORD_COUNT)


def _find_dominant_count(counts: Sequence[int]) -> int:
    """The value that most of `counts` share, or 0 if they vary."""
    count, frequency = Counter(counts).most_common(1)[0]
    return count if frequency >= _MIN_REGULAR_FRACTION * len(counts) else 0


def is_list(lines: Sequence[str]) -> bool:
    """Whether the non-empty `lines` are separate short items, such as names."""
    return (
        len(lines) >= MIN_LIST_LINE_COUNT
        and sum(len(line) > MAX_LIST_LINE_LENGTH for line in lines) <= len(lines) // 100
        and sum(len(line.split()) for line in lines) <= MAX_LIST_WORD_COUNT * len(lines)
    )
