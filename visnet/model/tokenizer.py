"""The mapping between text and token ids, over the `tokenizers` package, and the labels of tokens."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from visnet.arrays import Array
from visnet.errors import VisnetError, require

if TYPE_CHECKING:
    import tokenizers

TokenUnit = Literal["characters", "words"]
PADDING, UNKNOWN, END = "<pad>", "<unk>", "<end>"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
WORD_PATTERN = rf"{UNKNOWN}|[{_UNSPACED}]|[\w&&[^{_UNSPACED}]]+(?:'\w+)*|\S|\n"
"""A word, a punctuation mark or a line break. Chinese and Japanese have no spaces, and split by character."""

_WHITESPACE_LABELS = {" ": "␣", "\n": "↵", "\t": "⇥"}
_VISIBLE_BYTES = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTES_BY_LETTER = {chr(byte): byte for byte in _VISIBLE_BYTES} | {
    chr(256 + index): byte for index, byte in enumerate(sorted({*range(256)} - {*_VISIBLE_BYTES}))
}
"""A byte-level vocabulary spells a visible byte as itself, and the others in order from U+0100."""


@dataclass(frozen=True)
class Tokenizer:
    definition: str = field(repr=False)
    """The content of a tokenizer.json file. Its padding and truncation settings are ignored."""
    unit: TokenUnit | None = None
    """Set if visnet built the vocabulary from the training text."""
    padding_id: int | None = None
    """Fills an input up to the length of a network that takes only one length."""
    end_id: int | None = None
    """Generation stops at this token."""
    mask_id: int | None = None
    """Set for a masked-word model, which predicts the tokens that this one replaces."""
    other_end_ids: tuple[int, ...] = ()
    """Generation also stops at these, such as a chat model's end of turn."""

    @cached_property
    def backend(self) -> tokenizers.Tokenizer:
        import tokenizers

        try:
            backend = tokenizers.Tokenizer.from_str(self.definition)
        except Exception as error:  # The library raises Exception itself.
            raise VisnetError(f"The tokenizer could not be read: {error}.") from None
        backend.no_padding()
        backend.no_truncation()
        # In the user's own text, "<end>" is five characters.
        backend.encode_special_tokens = self.unit is not None
        return backend

    @cached_property
    def vocabulary_size(self) -> int:
        return max(self.backend.get_vocab().values(), default=-1) + 1

    @cached_property
    def special_ids(self) -> frozenset[int]:
        added_tokens = self.backend.get_added_tokens_decoder()
        return frozenset(token_id for token_id, token in added_tokens.items() if token.special)

    @cached_property
    def separator_id(self) -> int | None:
        """The token that ends each text of a pair, if the tokenizer encloses a text as in `[CLS] A [SEP]`."""
        ids = self.encode("")
        return int(ids[-1]) if len(ids) > 1 else None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The label of each id in the vocabulary."""
        return tuple(map(self.get_label, range(self.vocabulary_size)))

    def encode(self, text: str, *, add_special_tokens: bool = True) -> Array:
        """[time] int32 ids. A token that the vocabulary lacks becomes its unknown token, or is omitted."""
        encoding = self.backend.encode(_require_unicode(text), add_special_tokens=add_special_tokens)
        return np.array(encoding.ids, np.int32)

    def truncate(self, token_ids: Array, length: int) -> Array:
        """The first `length` ids. As in transformers, a final special token such as [SEP] stays last."""
        if len(token_ids) > length > 1 and self.unit is None and token_ids[-1] in self.special_ids:
            return np.append(token_ids[: length - 1], token_ids[-1])
        return token_ids[:length]

    def decode(self, token_ids: ArrayLike) -> str:
        """The text of `token_ids`, with no special tokens but unknown ones, masks and a pair's separator."""
        unknown_ids = map(self.backend.token_to_id, (UNKNOWN, "[UNK]"))
        omitted, ids = self.special_ids - {*unknown_ids, self.mask_id}, _list_ids(token_ids)
        separators = set([index for index, each in enumerate(ids) if each == self.separator_id][:-1])
        included = [each for index, each in enumerate(ids) if each not in omitted or index in separators]
        return str(self.backend.decode(included, skip_special_tokens=False))

    def split(self, text: str) -> list[str]:
        """The characters or words of `text`, as a vocabulary with a `unit` spells them."""
        if self.backend.normalizer:
            text = self.backend.normalizer.normalize_str(_require_unicode(text))
        if self.unit == "characters":
            return [*text]
        return [word for word, _ in self.backend.pre_tokenizer.pre_tokenize_str(text)]

    def find_unknown(self, text: str) -> list[str]:
        """The distinct characters or words of `text` that a vocabulary with a `unit` lacks."""
        tokens = dict.fromkeys(self.split(text)) if self.unit else {}
        return [token for token in tokens if self.backend.token_to_id(token) is None]

    def get_text(self, token_id: int) -> str:
        """The token's own text. Bytes that are only part of a character are escaped, as in `\\xe4`."""
        return self._get_bytes(int(token_id)).decode(errors="backslashreplace")

    def get_label(self, token_id: int) -> str:
        """One visible line of plain text. Bytes that are only part of a character are shown as ‹E4›‹BD›."""
        content = self._get_bytes(int(token_id))
        return format_token(content.decode(errors="surrogateescape"))

    def list_labels(self, token_ids: ArrayLike) -> list[str]:
        """The labels of a sequence. Where several tokens share a character, they read `😀 1/2`, `😀 2/2`."""
        ids = _list_ids(token_ids)
        contents, labels, start = [*map(self._get_bytes, ids)], [*map(self.get_label, ids)], 0
        joined, offsets = b"".join(contents), [0, *accumulate(map(len, contents))]
        for end in range(1, len(ids) + 1):
            if offsets[end] < len(joined) and joined[offsets[end]] & 0xC0 == 0x80:
                continue  # The next token starts with a UTF-8 continuation byte.
            text, count = joined[offsets[start] : offsets[end]].decode(errors="replace"), end - start
            if count > 1 and "\ufffd" not in text:
                labels[start:end] = (f"{format_token(text)} {part + 1}/{count}" for part in range(count))
            start = end
        return labels

    def _get_bytes(self, token_id: int) -> bytes:
        token = self.backend.id_to_token(token_id) if 0 <= token_id < 2**32 else None
        if token is None:  # An embedding may have more rows than the vocabulary has tokens.
            return f"#{token_id}".encode()
        if self.unit or token_id in self.special_ids:
            return token.encode()
        if '"ByteLevel"' in self._decoder_definition and {*token} <= _BYTES_BY_LETTER.keys():
            return bytes(map(_BYTES_BY_LETTER.__getitem__, token))
        if byte_fallback := re.fullmatch(r"<0x([0-9A-F]{2})>", token):
            return bytes.fromhex(byte_fallback[1])
        return (token.replace("▁", " ") if "▁" in self._decoder_definition else token).encode()

    @cached_property
    def _decoder_definition(self) -> str:
        return msgspec.json.encode(msgspec.json.decode(self.definition).get("decoder")).decode()


def build_tokenizer(
    unit: TokenUnit, vocabulary: Iterable[str], special_tokens: Sequence[str] = (), *, lowercase: bool = False
) -> Tokenizer:
    """The ids count through `special_tokens`, then `vocabulary`. END also starts every encoded text."""
    from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors
    from tokenizers import Tokenizer as Backend

    special_tokens = [*special_tokens, *[UNKNOWN] * (unit == "words" and UNKNOWN not in special_tokens)]
    ids = {token: index for index, token in enumerate([*special_tokens, *vocabulary])}
    if unit == "characters":
        backend = Backend(models.BPE(ids, [], unk_token=UNKNOWN if UNKNOWN in ids else None))
        backend.decoder = decoders.Fuse()
    else:
        backend = Backend(models.WordLevel(ids, UNKNOWN))
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(WORD_PATTERN), "removed", invert=True)
        remove_spaces = decoders.Replace(Regex(r" (?=[.,;:!?)\n\p{Han}])|(?<=[(\n]) "), "")
        backend.decoder = decoders.Sequence(
            [decoders.WordPiece(cleanup=False), decoders.Fuse(), remove_spaces]
        )
    steps = [normalizers.NFC(), *[normalizers.Lowercase()] * lowercase]
    if unit == "words":
        steps += normalizers.Replace(Regex("[‘’]"), "'"), normalizers.Replace(Regex("[“”]"), '"')
    backend.normalizer = normalizers.Sequence(steps)
    backend.add_special_tokens(special_tokens)
    if END in ids:
        backend.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, ids[END])])
    return Tokenizer(backend.to_str(), unit, ids.get(PADDING, ids.get(END)), ids.get(END))


def format_token(text: str) -> str:
    """`text` with whitespace, control characters and undecodable bytes made visible."""
    base = "◌" if text and unicodedata.category(text[0]).startswith("M") else ""
    return base + "".join(map(_format_character, text)) or "∅"


def _format_character(character: str) -> str:
    if 0xDC80 <= ord(character) <= 0xDCFF:  # A byte, as surrogateescape decodes it.
        return f"‹{ord(character) - 0xDC00:02X}›"
    if character in _WHITESPACE_LABELS:
        return _WHITESPACE_LABELS[character]
    return character if character.isprintable() else f"‹U+{ord(character):04X}›"


def _list_ids(token_ids: ArrayLike) -> list[int]:
    """Recorded inputs hold their ids as floats."""
    ids: list[int] = np.ravel(token_ids).astype(np.int64).tolist()
    return ids


def _require_unicode(text: str) -> str:
    """A command line argument in another encoding contains lone surrogates."""
    require(not re.search("[\ud800-\udfff]", text), "The text is not valid Unicode. Give it as UTF-8.")
    return text
