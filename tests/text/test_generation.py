import json

import numpy as np
import pytest
import torch

import visnet
from visnet.analysis.generation import Sampling

LOGITS = np.array([1, 3, -2, 2.5, 0], np.float32)


def test_temperature_and_top_k_match_pytorch():
    expected = torch.softmax(torch.tensor(LOGITS).masked_fill(torch.tensor(LOGITS) < 1, -np.inf) / 0.7, 0)
    np.testing.assert_allclose(Sampling(0.7, 3).compute_probabilities(LOGITS), expected, atol=1e-6)
    draws = np.bincount(
        [Sampling(0.7, 3).draw_token(LOGITS, position) for position in range(2000)], minlength=5
    )
    np.testing.assert_allclose(draws / 2000, expected, atol=0.03)
    for temperature in (0, 1e-320):
        assert Sampling(temperature).compute_probabilities(LOGITS).tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize("name", ["char-gpt", "char-lstm"])
@pytest.mark.parametrize(
    "prompt", ["HAMLET:\nTo be", "What is the matter, my lord? Between who? I mean the matter tha"]
)
def test_greedy_generation_repeats_the_prediction_on_one_context(name, prompt):
    model = visnet.load(name)
    ids = model.tokenize(prompt).tolist()
    for _ in range(3):
        ids.append(int(model.predict([ids[-64:]])[0, -1].argmax()))
    text = visnet.generate(model, prompt, tokens=3, temperature=0)
    assert (text, text.token_ids) == (model.tokenizer.decode(ids), tuple(ids[-3:]))


def test_a_seed_fixes_the_text(cli):
    def generate(*options):
        return json.loads(cli("generate", "char-lstm", "--text", "O, ", "--json", *options)[1])

    short, long, other = (
        generate("--tokens", 10),
        generate("--tokens", 30),
        generate("--tokens", 30, "--seed", 1),
    )
    assert (len(short["token_ids"]), len(short["text"])) == (10, 13)
    assert long["text"].startswith(short["text"]) and long != other


def test_sort_gpt_sorts_every_held_out_sequence():
    model, dataset = visnet.load("sort-gpt"), visnet.load_data("sort")
    problems = [{tuple(row[:6]) for row in split.inputs.tolist()} for split in (dataset.train, dataset.test)]
    assert len(problems[0] | problems[1]) == sum(map(len, problems)) == 3**6
    scores = visnet.evaluate(model, dataset)
    assert (scores.held_out, scores.correct_sequence_count) == (True, 182)
    assert visnet.generate(model, "201021", temperature=0) == "201021001122"


@pytest.mark.parametrize(("name", "max_loss"), [("char-lstm", 1.7), ("char-gpt", 1.75)])
def test_the_character_models_match_their_text(name, max_loss):
    from visnet.training.evaluation import evaluate

    model, dataset = visnet.load(name), visnet.load_data("shakespeare")
    assert model.encoding == dataset.encoding
    scores = evaluate(model, dataset, max_count=500)
    assert scores.held_out and scores.loss < max_loss


def test_a_model_of_lines_stops_at_the_end_of_one(tmp_path):
    (tmp_path / "lines.txt").write_text("abc\nxy\n" * 20)
    model = visnet.train(None, tmp_path / "lines.txt", steps=100, batch=8)
    assert [visnet.generate(model, start, temperature=0) for start in "ax"] == ["abc", "xy"]


def test_top_lists_next_tokens_and_classes(cli):
    (top,) = json.loads(cli("predict", "char-lstm", "--text", "my lord, the", "--top", 2, "--json")[1])["top"]
    model = visnet.load("char-lstm")
    expected = np.sort(model.predict(model.tokenize("my lord, the")[None])[0, -1])[::-1][:2]
    assert (top[0]["class"], top[0]["index"]) == (" ", 1)
    assert [each["probability"] for each in top] == pytest.approx(expected)
    probabilities = visnet.load("iris").predict([6.9, 3.1, 4.6, 1.3])[0]
    output = cli("predict", "iris", "--input", "6.9,3.1,4.6,1.3", "--top", 2)[1]
    assert output.split() == ["versicolor", f"{probabilities[1]:.3f}", "setosa", f"{probabilities[0]:.3f}"]


def test_explain_and_render_take_text(cli, tmp_path):
    output = json.loads(cli("explain", "sort-gpt", "--text", "210", "--node", "output[2, 0]", "--json")[1])[
        "output"
    ]
    np.testing.assert_allclose(output, visnet.load("sort-gpt").predict([[2, 1, 0]])[0], atol=1e-5)
    path = tmp_path / "text.svg"
    assert cli("render", "sort-gpt", "--text", "210021", "--view", "generation", "--out", path)[0] == 0
    assert "Token 6 was drawn from" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("generate", "iris", "--text", "a"), "has no tokenizer"),
        (
            ("generate", "sort-gpt", "--text", "9"),
            "no tokens. The vocabulary lacks 1 character, omitted: '9'",
        ),
        (("generate", "sort-gpt", "--text", "1", "--temperature", -1), "temperature must be 0 or more"),
        (("generate", "sort-gpt", "--text", "1", "--top-k", 0), "top-k must be at least 1"),
        (
            ("predict", "xor", "--input", "1,0", "--top", 1),
            "--top needs outputs that are class probabilities",
        ),
    ],
)
def test_errors_name_their_cause(cli, arguments, message):
    code, _, error = cli(*arguments)
    assert code == 1 and message in error


def test_a_tokens_saliency_is_the_derivative_for_scaling_its_embedding():
    model, ids = visnet.load("char-lstm"), [20, 40, 50]

    def compute_logit(token_id, scale):
        table = model.weights["embedding.weight"].copy()
        table[token_id] *= scale
        return visnet.record(model.with_weights({"embedding.weight": table}), ids).before["output"][2, 7]

    expected = [(compute_logit(each, 1.005) - compute_logit(each, 0.995)) / 0.01 for each in ids]
    np.testing.assert_allclose(visnet.attribute(model, ids, "output[2, 7]").saliency, expected, atol=5e-3)
    assert min(map(abs, expected)) > 0.01
