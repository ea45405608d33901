"""The tokenizer of a model directory: tokenizer.json, or one assembled from a bare vocabulary."""

import json
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from visnet.errors import require
from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.directory import find_file, read_json, read_text
from visnet.model.tokenizer import Tokenizer

TOKENIZER_SETTINGS_NAME = "tokenizer_config.json"
GENERATION_NAME = "generation_config.json"
_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_GPT2_TOKENS = {f"{role}_token": "<|endoftext|>" for role in ("unk", "bos", "eos")}
_BERT_CLASSES, _GPT2_CLASSES = ("BertTokenizer", "DistilBertTokenizer"), ("GPT2Tokenizer",)
_DEFAULT_CLASSES = {"bert": "BertTokenizer", "distilbert": "BertTokenizer", "gpt2": "GPT2Tokenizer"}
_ADDED_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
_TABLE_ALIGNMENTS = 8, 16, 32, 64, 128
"""The multiples to which checkpoints pad `vocab_size`."""
_TRUNCATION_HINT = "Download it again or, if it is complete, add tokenizer.json by save_pretrained."


def read_tokenizer(directory: Path, config: Config) -> Tokenizer | None:
    """None if `directory` has no vocabulary. The model then takes token ids."""
    values = read_json(directory, TOKENIZER_SETTINGS_NAME)
    if "added_tokens_decoder" not in values:
        values |= read_json(directory, "special_tokens_map.json")
    settings = Config(values, TOKENIZER_SETTINGS_NAME)
    default_class = config.get("tokenizer_class", _DEFAULT_CLASSES.get(config.get("model_type", ""), ""))
    class_name = settings.get("tokenizer_class", default_class).removesuffix("Fast")
    defaults = (
        _BERT_TOKENS if class_name in _BERT_CLASSES else _GPT2_TOKENS if class_name in _GPT2_CLASSES else {}
    )
    tokens = defaults | {
        key: token
        for key, value in values.items()
        if key.endswith("_token") and (token := _get_content(value))
    }
    vocabulary = None
    if (definition := read_text(directory, "tokenizer.json")) is not None:
        backend = Tokenizer(definition).backend
    elif class_name in _BERT_CLASSES and (vocabulary := find_file(directory, "vocab.txt")):
        backend = _build_word_piece(vocabulary, tokens)
    elif class_name in _GPT2_CLASSES and (vocabulary := find_file(directory, "vocab.json")):
        backend = _build_byte_pair(vocabulary, settings, tokens)
    else:
        for name in ("vocab.txt", "vocab.json", "tokenizer.model"):
            require(
                not (directory / name).exists(),
                f"visnet cannot build a {class_name or 'tokenizer'} from {name}. "
                "Add tokenizer.json, which the tokenizer's save_pretrained writes.",
            )
        return None
    _apply_settings(backend, class_name, settings)
    _add_tokens(backend, directory, settings, tokens)
    if vocabulary and vocabulary.name == "vocab.txt":
        _require_complete_vocabulary(backend, vocabulary, config.get_count("vocab_size", 30522))
    elif vocabulary:
        _require_complete_merges(backend)
    ids = {key: backend.token_to_id(token) for key, token in tokens.items()}
    own_end_id = ids.get("eos_token")
    end_ids = sorted(_read_end_ids(directory, config), key=lambda each: each != own_end_id)
    return Tokenizer(
        backend.to_str(),
        # A decoder's padding token is often its end token, which is part of the text.
        padding_id=ids.get("pad_token") if "cls_token" in ids else None,
        end_id=end_ids[0] if end_ids else own_end_id,
        mask_id=ids.get("mask_token"),
        other_end_ids=tuple(end_ids[1:]),
    )


def _require_complete_vocabulary(backend: tokenizers.Tokenizer, path: Path, table_size: int) -> None:
    """Fewer tokens than `table_size` are accepted only as alignment padding, and after a complete line."""
    count = max(backend.get_vocab().values()) + 1
    is_padded = any(count + -count % alignment == table_size for alignment in _TABLE_ALIGNMENTS)
    require(
        count >= table_size or (is_padded and path.read_bytes().endswith(b"\n")),
        f"{path.name} appears truncated: the tokenizer has {count:,} tokens, "
        f"but config.json has vocab_size={table_size}. {_TRUNCATION_HINT}",
    )


def _require_complete_merges(backend: tokenizers.Tokenizer) -> None:
    """A token that concatenates two others must be the result of a merge, or an added token."""
    vocabulary = backend.get_vocab(with_added_tokens=False)
    reachable = {"".join(pair) for pair in json.loads(backend.to_str())["model"]["merges"]}
    reachable |= {token.content for token in backend.get_added_tokens_decoder().values()}
    for token in sorted(vocabulary.keys() - reachable):
        require(
            not any(token[:end] in vocabulary and token[end:] in vocabulary for end in range(1, len(token))),
            f"merges.txt appears truncated: no merge gives the token {token!r} of vocab.json. "
            f"{_TRUNCATION_HINT}",
        )


def _read_end_ids(directory: Path, config: Config) -> list[int]:
    """As in transformers' `generate`, generation_config.json overrides config.json."""
    value: int | list[int] = []
    for source in (config, Config(read_json(directory, GENERATION_NAME), GENERATION_NAME)):
        value = source.get("eos_token_id", value, int | list[int])
    return value if isinstance(value, list) else [value]


def _apply_settings(backend: tokenizers.Tokenizer, class_name: str, settings: Config) -> None:
    """As in transformers, the class and its settings override how tokenizer.json splits text."""
    if class_name in _BERT_CLASSES and isinstance(backend.model, models.WordPiece):
        settings.require_defaults(do_basic_tokenize=True)
        backend.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents", None, bool),
            lowercase=settings.get("do_lower_case", True),
        )
    elif class_name in _GPT2_CLASSES:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(
            add_prefix_space=settings.get("add_prefix_space", False)
        )
    elif class_name == "LlamaTokenizer" and "ByteLevel" not in str(backend.decoder):
        scheme = "always" if settings.get("legacy", False) else "first"
        scheme = scheme if settings.get("add_prefix_space", True) else "never"
        backend.normalizer = None
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    settings.require_defaults(split_special_tokens=False)


def _get_content(token: object) -> str | None:
    """A token is saved as its text, or as an object with that text and its flags."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else None


def _build_word_piece(vocabulary: Path, tokens: dict[str, str]) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece.from_file(str(vocabulary), unk_token=tokens["unk_token"]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend.post_processor = _create_template(backend, [tokens["cls_token"]], [tokens["sep_token"]])
    return backend


def _build_byte_pair(vocabulary: Path, settings: Config, tokens: dict[str, str]) -> tokenizers.Tokenizer:
    merges = find_file(vocabulary.parent, "merges.txt")
    require(merges is not None, "vocab.json needs merges.txt beside it.")
    backend = tokenizers.Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
    backend.decoder = decoders.ByteLevel()
    first, last = (
        [tokens[f"{end}_token"]] * settings.get(f"add_{end}_token", False) for end in ("bos", "eos")
    )
    backend.post_processor = _create_template(backend, first, last)
    return backend


def _create_template(
    backend: tokenizers.Tokenizer, first: list[str], last: list[str]
) -> processors.PostProcessor:
    """Puts the tokens `first` and `last` around each text. A second text has type 1, and only `last`."""
    ids = {token: backend.token_to_id(token) for token in (*first, *last)}
    for token, token_id in ids.items():
        require(token_id is not None, f"The vocabulary lacks the special token {token}.")
    single = [*first, "$A", *last]
    pair = [*single, *(f"{token}:1" for token in ("$B", *last))]
    return processors.TemplateProcessing(single, pair, special_tokens=list(ids.items()))


def _add_tokens(
    backend: tokenizers.Tokenizer, directory: Path, settings: Config, tokens: dict[str, str]
) -> None:
    """Registers the tokens that are matched before splitting, in the order of their ids."""
    added: dict[str, dict[str, Any]] = settings.get(
        "added_tokens_decoder", {}, dict[str, dict[str, Any]]
    ) or {
        str(token_id): {"content": token}
        for token, token_id in read_json(directory, "added_tokens.json").items()
    }
    extra: list[object] = settings.get("additional_special_tokens", [])
    special = [*tokens.values(), *filter(None, map(_get_content, extra))]
    entries = [added[key] for key in sorted(added, key=int)] + [{"content": token} for token in special]
    known = {token.content for token in backend.get_added_tokens_decoder().values()}
    for entry in entries:
        if (content := entry["content"]) not in known:
            flags = {"special": content in special} | {
                key: entry[key] for key in _ADDED_TOKEN_FLAGS if key in entry
            }
            backend.add_tokens([AddedToken(content, **flags)])
            known.add(content)
