from dataclasses import replace

import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, pre_tokenizers

import visnet
from visnet.model.encoding import Encoding
from visnet.model.tokenizer import END, Tokenizer, build_tokenizer, format_token


def build_byte_tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Backend(models.BPE({token: i for i, token in enumerate([*letters, "Ġa"])}, [("Ġ", "a")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|end|>"])
    backend.enable_padding(length=64)
    return Tokenizer(backend.to_str())


def test_characters_round_trip_and_unknown_ones_are_listed():
    tokenizer = build_tokenizer("characters", "ab <>end\n", [END])
    ids = tokenizer.encode("ab z<end>\n")
    assert tokenizer.list_labels(ids) == ["<end>", *"ab␣<end>↵"]
    assert tokenizer.decode(ids) == "ab <end>\n"
    assert tokenizer.find_unknown("zaéz") == ["z", "é"]


def test_words_split_at_punctuation_and_between_chinese_characters():
    tokenizer = build_tokenizer("words", ["it's", "a", ",", "\n", "你"], lowercase=True)
    ids = tokenizer.encode("It's a, b\na你好")
    assert tokenizer.list_labels(ids) == ["it's", "a", ",", "<unk>", "↵", "a", "你", "<unk>"]
    assert tokenizer.decode(ids[:6]) == "it's a, <unk>\na"
    assert tokenizer.encode(tokenizer.decode(ids)).tolist() == ids.tolist()


def test_equivalent_spellings_have_the_same_ids():
    assert build_tokenizer("characters", "aé").encode("e\u0301a").tolist() == [1, 0]
    assert build_tokenizer("words", ["it's", '"']).encode("“it’s”").tolist() == [2, 1, 2]


def test_byte_level_tokens_are_labeled_by_the_character_that_they_share():
    tokenizer = build_byte_tokenizer()
    ids = tokenizer.encode(" aé😀\n<|end|>")
    assert tokenizer.list_labels(ids) == [
        *("␣a", "é 1/2", "é 2/2", "😀 1/4", "😀 2/4", "😀 3/4", "😀 4/4", "↵", "<|end|>")
    ]
    assert tokenizer.list_labels(ids[:4]) == ["␣a", "é 1/2", "é 2/2", "‹F0›"]
    assert tokenizer.get_label(9999) == "#9999"


@pytest.mark.parametrize(
    ("token", "label"),
    [("<b>", "<b>"), ("\u200d", "‹U+200D›"), ("\u0301", "◌\u0301"), ("\t", "⇥"), ("", "∅")],
)
def test_every_label_is_visible(token, label):
    assert format_token(token) == label


@pytest.mark.parametrize("suffix", ["visnet", "safetensors"])
def test_the_tokenizer_is_saved_with_the_model(tmp_path, suffix):
    model = replace(visnet.build("input 2 | dense 2"), encoding=Encoding(tokenizer=build_byte_tokenizer()))
    expected = model.tokenize("a é").tolist()
    visnet.save(model, tmp_path / f"model.{suffix}")
    assert visnet.load(tmp_path / f"model.{suffix}").tokenize("a é").tolist() == expected


def test_errors_name_the_cause():
    with pytest.raises(visnet.VisnetError, match="has no tokenizer"):
        visnet.load("xor").tokenize("a")
    with pytest.raises(visnet.VisnetError, match="could not be read"):
        Tokenizer("{}").encode("a")
