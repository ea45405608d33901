"""Fits a vocabulary to training text, and encodes large amounts of text with any tokenizer."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from visnet.arrays import Array
from visnet.data.names import format_names
from visnet.formatting import format_count
from visnet.model.tokenizer import UNKNOWN, Tokenizer, TokenUnit, build_tokenizer, format_token
from visnet.progress import Progress, ignore_progress

MAX_WORD_COUNT = 5000
MIN_SINGLE_WORD_VOCABULARY = 100
"""With more distinct words than this, one that occurs once is unknown, and so trains the unknown token."""
_CHUNK = re.compile(r"(?s).{1,50000}\S{0,100}")
"""Ends before a space, so that no word is cut."""
_BATCH_LENGTH = 500_000


def fit_tokenizer(
    unit: TokenUnit, texts: Sequence[str], special_tokens: Sequence[str] = (), *, lowercase: bool = False
) -> Tokenizer:
    """Every character of `texts` in code point order, or its most frequent words, in `lowercase` if set."""
    if unit == "characters":
        return build_tokenizer(unit, sorted(set().union(*map(_compose, texts))), special_tokens)
    splitter, counts = build_tokenizer(unit, (), lowercase=lowercase), Counter[str]()
    for chunk in _CHUNK.findall(" ".join(texts)):
        counts.update(splitter.split(chunk))
    del counts[UNKNOWN]
    min_count = 1 + (len(counts) > MIN_SINGLE_WORD_VOCABULARY)
    words = sorted((word for word in counts if counts[word] >= min_count), key=lambda w: (-counts[w], w))
    return build_tokenizer(unit, words[:MAX_WORD_COUNT], special_tokens, lowercase=lowercase)


def encode_running_text(tokenizer: Tokenizer, text: str, progress: Progress = ignore_progress) -> Array:
    """[token] int32 ids, without special tokens."""
    if tokenizer.unit == "characters":
        return _look_up_characters(tokenizer, text)
    parts = encode_texts(tokenizer, _CHUNK.findall(text), progress, add_special_tokens=False)
    return np.concatenate([np.empty(0, np.int32), *parts])


def _look_up_characters(tokenizer: Tokenizer, text: str) -> Array:
    """Equal to `tokenizer.encode`, without the library's object for each character."""
    unknown_id = tokenizer.backend.token_to_id(UNKNOWN)
    table = np.full(0x110000, -1 if unknown_id is None else unknown_id, np.int32)
    for token, token_id in tokenizer.backend.get_vocab().items():
        if len(token) == 1:
            table[ord(token)] = token_id
    ids = table[np.frombuffer(_compose(text).encode("utf-32-le"), "<u4")]
    return np.asarray(ids[ids >= 0])


def _compose(text: str) -> str:
    """A letter and its combining accent become one character, as in the tokenizer's own normalizer."""
    return unicodedata.normalize("NFC", text)


def encode_texts(
    tokenizer: Tokenizer,
    texts: Sequence[str],
    progress: Progress = ignore_progress,
    *,
    add_special_tokens: bool = True,
) -> list[Array]:
    batch_size, ids = max(1, _BATCH_LENGTH * len(texts) // max(1, sum(map(len, texts)))), list[Array]()
    for start in range(0, len(texts), batch_size):
        progress("Tokenizing", start / len(texts))
        batch = [*texts[start : start + batch_size]]
        encodings = tokenizer.backend.encode_batch_fast(batch, add_special_tokens=add_special_tokens)
        ids += (np.array(encoding.ids, np.int32) for encoding in encodings)
    return ids


def pad_sequences(sequences: Sequence[Array], length: int, fill: int) -> Array:
    """[sequence, length] int32: each sequence truncated, or padded at its end with `fill`."""
    padded = np.full((len(sequences), length), fill, np.int32)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence[:length]
    return padded


def hash_texts(texts: Sequence[str]) -> Array:
    """[text] uint64 for the split, so that it depends on neither the vocabulary nor the rows' order."""
    return np.array([zlib.crc32(_compose(text).casefold().encode()) for text in texts], np.uint64)


def describe_unknown_tokens(tokenizer: Tokenizer, text: str) -> list[str]:
    """A note, if a vocabulary that visnet built lacks some characters or words of `text`."""
    chunks = _CHUNK.findall(text) if tokenizer.unit == "words" else dict.fromkeys(_compose(text))
    unknown = [*dict.fromkeys(token for chunk in chunks for token in tokenizer.find_unknown(chunk))]
    if not unknown or not tokenizer.unit:
        return []
    outcome = "omitted" if tokenizer.backend.token_to_id(UNKNOWN) is None else f"read as {UNKNOWN}"
    return [
        f"The vocabulary lacks {format_count(len(unknown), tokenizer.unit.removesuffix('s'))}, "
        f"{outcome}: {format_names([f"'{format_token(token)}'" for token in unknown])}."
    ]
