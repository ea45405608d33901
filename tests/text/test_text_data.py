import json
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import visnet
from visnet.data.dataset import Samples
from visnet.data.open import detect_data_format, is_data_file
from visnet.data.splits.assignment import split_validation

LSTM = "input T=8 int | embedding 40 8 | lstm 16 | dense 40 softmax"
WORDS = ("the", "cat", "sat,", "on", "a", "mat.", "Dogs", "bark", "at", "it!")


def make_prose(line_count=60):
    generator = random.Random(0)
    return "".join(
        " ".join(generator.choices(WORDS, k=generator.randint(3, 12))) + "\n" for _ in range(line_count)
    )


def make_names():
    return [
        start + end
        for start in ("an", "bel", "cor", "d", "emi", "flo")
        for end in ("a", "ia", "o", "us", "y")
    ]


@pytest.fixture
def write(tmp_path):
    def write_text(text, name="text.txt", **options):
        (tmp_path / name).write_text(text, **{"encoding": "utf-8"} | options)
        return tmp_path / name

    return write_text


def decode_targets(dataset, samples):
    return [dataset.encoding.tokenizer.decode(row[row >= 0]) for row in samples.targets]


def test_the_last_tenth_is_scored_once_and_never_trained_on(write):
    text = make_prose()
    dataset, cut = visnet.load_data(write(text), context=8), round(0.9 * len(text))
    windows = decode_targets(dataset, dataset.train)
    assert windows == [text[start : start + 8] for start in range(1, cut - 7)]
    assert dataset.encoding.tokenizer.decode(dataset.train.inputs[-1]) == text[cut - 9 : cut - 1]
    assert "".join(decode_targets(dataset, dataset.test)) == text[cut + 1 :]


def test_validation_windows_share_no_target_with_training(write):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 300)))  # Each character occurs once.
    train, validation = split_validation(visnet.load_data(write(text), context=8).train, 40)
    assert train.targets.max() + 1 == validation.targets.min()
    assert len(np.unique(validation.targets)) == validation.targets.size == 40


@pytest.mark.parametrize("options", [{"newline": "\r\n"}, {"encoding": "utf-16"}, {"encoding": "utf-8-sig"}])
def test_line_endings_and_encodings_change_nothing(write, options):
    expected, actual = (visnet.load_data(write(make_prose(), **each)) for each in ({}, options))
    assert actual.encoding == expected.encoding
    np.testing.assert_array_equal(actual.test.inputs, expected.test.inputs)


def test_training_does_not_copy_the_windows(write):
    dataset = visnet.load_data(write(make_prose(5000)), context=256)
    model = visnet.build("input T=256 int | embedding 40 4 | dense 40")
    visnet.train(model, dataset, steps=1, batch=1)
    tracemalloc.start()
    visnet.train(model, dataset, steps=1, batch=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < dataset.train.inputs.size  # A copy takes four bytes for each element.


def test_strided_windows_train_as_their_copies_do(write, have_same_weights):
    dataset = visnet.load_data(write(make_prose()), context=8)
    copied = replace(dataset, train=Samples(dataset.train.inputs.copy(), dataset.train.targets.copy()))
    assert have_same_weights(*(visnet.train(LSTM, each, steps=5) for each in (dataset, copied)))


def test_a_list_ignores_padding_and_scores_as_pytorch_does(write):
    path = write("\n\n".join(make_names()))
    model, dataset = visnet.train(LSTM, path, steps=30, learning_rate=0.02), visnet.load_data(path)
    assert sorted(decode_targets(dataset, dataset.train) + decode_targets(dataset, dataset.test)) == sorted(
        make_names()
    )
    scores, test = visnet.evaluate(model, path), dataset.test
    log_probabilities = torch.tensor(model.predict(test.inputs)).log().transpose(1, 2)
    expected = torch.nn.functional.nll_loss(
        log_probabilities, torch.tensor(test.targets).long(), ignore_index=-1
    )
    assert scores.loss == pytest.approx(expected.item(), rel=1e-5)
    assert scores.target_count == sum(len(name) + 1 for name in decode_targets(dataset, test))
    assert scores.right == (log_probabilities.argmax(1).numpy() == test.targets).sum()
    assert scores.held_out


def test_a_saved_model_keeps_its_vocabulary_and_names_what_it_lacks(write, cli, tmp_path):
    saved, path = tmp_path / "model.visnet", write(make_prose())
    trained = json.loads(cli("train", LSTM, "--data", path, "--steps", 20, "--out", saved, "--json")[1])
    again = json.loads(cli("evaluate", saved, "--data", path, "--json")[1])
    assert (again["held_out"], again["test_loss"]) == (True, pytest.approx(trained["test_loss"]))
    assert not json.loads(cli("evaluate", saved, "--data", path, "--test-fraction", 0.5, "--json")[1])[
        "held_out"
    ]
    other = write("€" + make_prose(40).replace("\n", "!?\n", 3), "other.txt")
    _, output, notes = cli("evaluate", saved, "--data", other)
    assert "lacks 2 characters, omitted: '€', '?'" in notes
    assert output.startswith("Unverified")


def test_new_weights_take_the_vocabulary_of_the_data(write):
    text = make_prose()
    model = visnet.train("sort-gpt", write(text), fresh=True, steps=1, batch=2)
    assert model.tokenizer.decode(model.tokenize(text)) == text
    assert model.network.graph.output_shape == (11, len(set(text)))


def test_a_word_vocabulary_comes_from_the_training_text_alone(write):
    dataset = visnet.load_data(write(make_prose() + "zebra"), tokenize="words")
    assert dataset.encoding.tokenizer.find_unknown("Dogs bark, zebra") == ["zebra"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("iris", "takes no token ids"),
        ("input T=8 int | embedding 5 8 | dense 5", "embeds 5 tokens"),
        ("input T=8 int | embedding 40 8 | lstm 4 last | dense 40", "one for each token at each position"),
        ("input T=8 int | embedding 40 8 | transformer 8 heads 1 | dense 40", "would read its target"),
        ("input T=8 int | embedding 40 8 | lstm 8 reverse | dense 40", "would read its target"),
    ],
)
def test_a_network_that_cannot_learn_the_text_is_refused(write, model, message):
    with pytest.raises(visnet.VisnetError, match=message):
        visnet.train(model, write(make_prose()), steps=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (make_prose(), "text"),
        ("\n".join(make_names()), "text"),
        ("\n".join(f"{name} {name}son" for name in make_names()), "text"),
        ("Roses are red,\nviolets, blue,\nand sugar is sweet,\n" * 9, "text"),
        ("\n".join(f"ham\t{line}" for line in make_prose().splitlines()), "table"),
        ("\n".join(f"{name} {index}.5" for index, name in enumerate(make_names())), "table"),
        ("sunny,hot,high,no\nrainy,mild,high,yes\n" * 9, "table"),
        ("input 4\ndense 3 softmax\n", "table"),
    ],
)
def test_prose_is_told_from_a_table(write, text, expected):
    assert detect_data_format(write(text)) == expected
    assert is_data_file(write(text)) == (expected == "text")


def test_a_column_of_text_is_classified(write, cli, tmp_path):
    lines = make_prose(200).splitlines()
    rows = [
        f'{i},"{line} {["awful", "Lovely"][i % 2]}",{["bad", "good"][i % 2]}' for i, line in enumerate(lines)
    ]
    path, saved = (
        write("\n".join(["id,review,verdict", *rows, "200,,good"]), "reviews.csv"),
        tmp_path / "m.visnet",
    )
    _, output, notes = cli("train", "auto", "--data", path, "--out", saved, "--json")
    result = json.loads(output)
    assert (result["features"], result["test_accuracy"], result["held_out"]) == (["review"], 1, True)
    assert "Dropped for having no review: row 202" in notes
    assert json.loads(cli("evaluate", saved, "--data", path, "--json")[1])["held_out"]
    _, output, notes = cli("predict", saved, "--text", "A lovely zebra", "--json")
    assert json.loads(output)["top"][0][0]["class"] == "good"
    assert "read as <unk>: 'zebra'" in notes
    frame = pl.DataFrame({"review": ["the awful cat", "a lovely mat"]})
    assert visnet.load(saved).predict(frame).argmax(axis=1).tolist() == [0, 1]


@pytest.fixture
def fixed_length_model(tmp_path):
    (tmp_path / "own.txt").write_text("The cat sat on the mat, and then it ran to a barn. " * 9)
    return visnet.train(
        "input 8 int | embedding 20 4 | rnn 4 | dense 20 softmax", tmp_path / "own.txt", steps=2
    )


def test_all_of_another_text_is_scored_but_only_the_end_of_the_training_text(fixed_length_model, tmp_path):
    (tmp_path / "other.txt").write_text(text := "a rat ate the ham and the beans at the barn, then hid. " * 4)
    targets = visnet.evaluate(fixed_length_model, tmp_path / "other.txt").samples.targets
    assert targets[targets >= 0].tolist() == fixed_length_model.tokenize(text)[1:].tolist()
    visnet.save(fixed_length_model, tmp_path / "net.visnet")
    own = visnet.evaluate(tmp_path / "net.visnet", tmp_path / "own.txt")
    assert own.held_out
    assert np.count_nonzero(own.samples.targets >= 0) == 45


def test_text_that_was_trained_on_is_not_used_for_validation(fixed_length_model, tmp_path):
    with pytest.raises(visnet.VisnetError, match="already trained on"):
        visnet.train(fixed_length_model, tmp_path / "own.txt", steps=2, validation_fraction=0.2)


def test_a_fixed_length_language_model_predicts_after_a_shorter_text(fixed_length_model, tmp_path, cli):
    visnet.save(fixed_length_model, tmp_path / "net.visnet")
    result = json.loads(cli("predict", tmp_path / "net.visnet", "--text", "the", "--json")[1])
    expected = fixed_length_model.predict(fixed_length_model.tokenize("the barn")[None])[0, 2]
    assert result["top"][0][0]["probability"] == pytest.approx(expected.max(), rel=1e-5)
