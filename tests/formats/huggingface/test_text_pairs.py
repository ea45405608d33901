"""Pairs of texts, and question answering."""

import json

import onnxruntime
import pytest
import torch
import transformers

import visnet
from tests.formats.huggingface.directories import assert_same_output, save_model, write_word_pieces

QUESTION, PASSAGE = "the capital of france", "a warm cafe is paris"


def encode_pair(directory):
    return transformers.AutoTokenizer.from_pretrained(directory)(QUESTION, PASSAGE, return_tensors="pt")


def test_second_text_has_type_1(tmp_path):
    module = save_model(tmp_path, "BertModel")
    write_word_pieces(tmp_path)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(tmp_path), visnet.load(tmp_path)
    pair = encode_pair(tmp_path)
    assert model.tokenize(f"{QUESTION} [SEP] {PASSAGE}").tolist() == pair.input_ids[0].tolist()
    batch = tokenizer([(QUESTION, PASSAGE), ("a", "film"), "paris"], padding=True, return_tensors="pt")
    ids = batch.pop("input_ids").numpy()
    assert_same_output(model, module, ids, **batch)
    for name in ("copy.visnet", "copy.onnx"):
        visnet.save(model, tmp_path / name)
        assert_same_output(visnet.load(tmp_path / name), module, ids, **batch)
    (states,) = onnxruntime.InferenceSession(tmp_path / "copy.onnx").run(None, {"input": ids})
    assert states == pytest.approx(model.predict(ids), abs=1e-4)


@pytest.mark.parametrize("family", ["Bert", "DistilBert"])
def test_answer_is_the_most_probable_span_of_the_passage(tmp_path, cli, family):
    module = save_model(tmp_path, f"{family}ForQuestionAnswering")
    write_word_pieces(tmp_path)
    output = module(**encode_pair(tmp_path))
    joint = torch.outer(*(logits[0, 6:11].softmax(0) for logits in (output.start_logits, output.end_logits)))
    start, end = divmod(joint.triu().argmax().item(), 5)
    result = json.loads(cli("predict", tmp_path, "--text", f"{QUESTION} [SEP] {PASSAGE}", "--json")[1])
    assert result["answers"][0][0] == {
        "text": " ".join(PASSAGE.split()[start : end + 1]),
        "start": 6 + start,
        "end": 6 + end,
        "probability": pytest.approx(joint[start, end].item(), rel=1e-4),
    }
    assert "then [SEP], then the passage" in cli("predict", tmp_path, "--text", QUESTION)[2]
