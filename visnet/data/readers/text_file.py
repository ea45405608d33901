"""Reads text files of any encoding, and lists of class names."""

import re
import statistics
from itertools import permutations
from pathlib import Path

from visnet.data.readers.delimiters import detect_delimiter, split_fields
from visnet.errors import VisnetError, require

MAX_TEXT_BYTES = 1_000_000_000
_ASCII_SAMPLE_BYTES = 200_000
_MAX_NAME_COLUMN_COUNT = 10
_NUMBER = re.compile(r"\d{1,6}(\.\d+)?")


def read_text_file(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """Return a file's text, and the name of its encoding."""
    content, encoding = read_as_utf8(path, encoding)
    return content.decode(), encoding


def read_as_utf8(path: Path, encoding: str | None = None) -> tuple[bytes, str]:
    """Return a file's text as UTF-8, and the name of the encoding that it was saved in."""
    import chardet  # Imported lazily, to keep startup fast.

    try:
        require(path.stat().st_size <= MAX_TEXT_BYTES, f"{path.name} is larger than the limit of 1 GB.")
        content = path.read_bytes()
    except OSError as error:
        raise VisnetError(f"Could not read {path}: {error.strerror}.") from None
    # The only non-ASCII character may be in the last row. For pure ASCII, a prefix is sufficient.
    is_ascii = content.isascii()
    max_bytes = _ASCII_SAMPLE_BYTES if is_ascii else len(content)
    encoding = encoding or chardet.detect(content, max_bytes=max_bytes)["encoding"]
    if encoding is None:
        raise VisnetError(f"{path.name} is not text, nor Excel, Parquet, .mat, .npz, IDX or an image.")
    if is_ascii and encoding == "ascii":  # Already UTF-8, so a large copy is avoided.
        return content, encoding
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode(errors="replace"), encoding
    except UnicodeError, LookupError:
        raise VisnetError(f"{path.name} could not be read as {encoding}. Save it as UTF-8.") from None


def describe_encoding(encoding: str) -> list[str]:
    """A note, if the detected `encoding` is a guess."""
    if encoding.lower().startswith(("utf", "ascii")):
        return []
    return [f"The text was read as {encoding}. If letters look wrong, name its encoding (--encoding)."]


def read_class_names(path: Path, count: int) -> tuple[str, ...]:
    """One name per line, in output order or numbered; or all names on one line, comma-separated."""
    names = [line.strip() for line in read_text_file(path)[0].splitlines() if line.strip()]
    delimiter = detect_delimiter(names)
    if len(names) == 1:
        (names,) = split_fields(names, delimiter)
    elif delimiter not in (None, " ") and (
        column := _find_name_column(split_fields(names, delimiter), count)
    ):
        names = column
    else:
        numbered = [re.fullmatch(r"(\d{1,6})[\s:,;.)]+(.+)", name) for name in names]
        names = _sort_by_number([(match[1], match[2]) for match in numbered if match], count) or names
    if len(names) == count + 1 and names[0].startswith("#"):
        del names[0]
    require(
        len(names) == count,
        f"{path.name} has {len(names):,} names, but the network has {count:,} classes. Write one per line.",
    )
    # ImageNet's list puts a WordNet id before each name.
    return tuple(re.sub(r"^n\d{8}\s+", "", name).strip("\"'") for name in names)


def _find_name_column(rows: list[list[str]], count: int) -> list[str]:
    """Return the names in a table with a column of class numbers, or [] if `rows` is no such table."""
    width = statistics.mode(map(len, rows))
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    columns.sort(key=lambda column: not re.search(r"(?i)name|label|class", column[0]))
    candidates = (
        _sort_by_number(list(zip(numbers, names, strict=True)), count)
        for names, numbers in permutations(columns[:_MAX_NAME_COLUMN_COUNT], 2)
    )
    return next(
        (
            names
            for names in candidates
            if all(names) and len({*names}) > 1 and not all(map(_NUMBER.fullmatch, names))
        ),
        [],
    )


def _sort_by_number(pairs: list[tuple[str, str]], count: int) -> list[str]:
    """Return the names if their numbers count from 0 or 1, or else []. A pair with no number is a heading."""
    by_number = {float(number): name for number, name in pairs if _NUMBER.fullmatch(number)}
    is_complete = sorted(by_number) in ([*range(count)], [*range(1, count + 1)])
    return [by_number[number] for number in sorted(by_number)] if is_complete else []
