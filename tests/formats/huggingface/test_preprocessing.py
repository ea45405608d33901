"""Tokenizers, image processors and labels against their frameworks, before and after saving."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

import visnet
from tests.formats.huggingface.directories import (
    randomize,
    save_model,
    update_json,
    write_byte_pairs,
    write_sentence_pieces,
    write_word_pieces,
)
from visnet.data.text.prompts import encode_text_input
from visnet.errors import VisnetError
from visnet.explanation.loss import explain_prediction
from visnet.files import get_resource_path
from visnet.model.engine import record
from visnet.workspace.loading import load_document
from visnet.workspace.preparation import read_model_input

TEXTS = ["The capital of France is [MASK]!", "Cafés,  中文 😀\n 12", " a<|endoftext|> warm<extra>film", ""]
PHOTO = get_resource_path("data/coffee.jpg")


def reopen(directory):
    visnet.save(visnet.load(directory), directory / "saved.visnet")
    return visnet.load(directory / "saved.visnet")


@pytest.mark.parametrize(
    ("class_name", "write_vocabulary", "settings"),
    [
        ("BertModel", write_word_pieces, {}),
        ("DistilBertModel", write_word_pieces, {"do_lower_case": False, "tokenize_chinese_chars": False}),
        ("BertModel", write_word_pieces, {"strip_accents": False, "additional_special_tokens": ["<extra>"]}),
        ("LlamaModel", write_sentence_pieces, {"tokenizer_class": "LlamaTokenizer"}),
        ("LlamaModel", write_sentence_pieces, {"tokenizer_class": "LlamaTokenizerFast", "legacy": True}),
        ("GPT2Model", write_byte_pairs, {}),
        (
            "GPT2Model",
            write_byte_pairs,
            {"add_prefix_space": True, "add_bos_token": True, "pad_token": "<extra>"},
        ),
    ],
)
def test_token_ids_match_transformers(tmp_path, class_name, write_vocabulary, settings):
    save_model(tmp_path, class_name, vocab_size=64 if write_vocabulary is write_word_pieces else 300)
    write_vocabulary(tmp_path)
    update_json(tmp_path / "tokenizer_config.json", **settings)
    for _ in ("from the vocabulary", "from tokenizer.json"):
        tokenizer, model = transformers.AutoTokenizer.from_pretrained(tmp_path), reopen(tmp_path)
        assert [model.tokenize(text).tolist() for text in TEXTS] == tokenizer(TEXTS).input_ids
        tokenizer.save_pretrained(tmp_path)


@pytest.mark.parametrize(("vocab_size", "removed_bytes"), [(64, 3), (30, 0), (256, 0)])
def test_truncated_vocabulary_is_refused(tmp_path, vocab_size, removed_bytes):
    save_model(tmp_path, "BertModel", vocab_size=vocab_size)
    write_word_pieces(tmp_path)
    content = (path := tmp_path / "vocab.txt").read_bytes()
    path.write_bytes(content[: len(content) - removed_bytes])
    with pytest.raises(VisnetError, match=f"vocab.txt appears truncated.*vocab_size={vocab_size}"):
        visnet.load(tmp_path)


def test_truncated_merges_are_refused(tmp_path):
    save_model(tmp_path, "GPT2Model", vocab_size=300)
    write_byte_pairs(tmp_path)
    lines = (path := tmp_path / "merges.txt").read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:-1]))
    with pytest.raises(VisnetError, match=r"merges\.txt appears truncated"):
        visnet.load(tmp_path)


def assert_same_pixels(directory, preprocess):
    model = reopen(directory)
    for box in ((0, 0, 600, 400), (200, 10, 331, 399)):
        Image.open(PHOTO).crop(box).save(path := directory / "input.png")
        _, (actual,) = read_model_input(path, model, print)
        expected = preprocess(Image.open(path)).permute(1, 2, 0)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("class_name", "settings"),
    [
        ("ViTModel", {"image_processor_type": "ViTImageProcessor", "size": 16}),
        ("ViTModel", {"image_processor_type": "DeiTImageProcessor", "size": 21, "crop_size": 16}),
        ("ResNetModel", {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 40, "crop_pct": 0.9}),
        ("ResNetModel", {"image_processor_type": "ConvNextImageProcessor", "do_rescale": False}),
        (
            "ResNetModel",
            {
                "image_processor_type": "ViTImageProcessor",
                "size": {"shortest_edge": 50},
                "do_center_crop": True,
                "crop_size": {"height": 31, "width": 44},
                "image_mean": [0.1, 0.2, 0.3],
            },
        ),
    ],
)
def test_image_matches_the_image_processor(tmp_path, class_name, settings):
    save_model(tmp_path, class_name)
    update_json(tmp_path / "preprocessor_config.json", **settings)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    assert_same_pixels(tmp_path, lambda image: processor(image, return_tensors="pt").pixel_values[0])


@pytest.mark.parametrize(
    "settings", [{"crop_pct": 0.95}, {"crop_mode": "squash", "interpolation": "bilinear"}]
)
def test_image_matches_the_timm_transform(tmp_path, settings):
    arguments = {"layers": [1, 1, 1, 1], "channels": [8, 8, 8, 8]}
    module = randomize(timm.create_model("resnet18", pretrained_cfg_overlay=settings, **arguments))
    timm.models._hub.save_for_hf(module, tmp_path, model_args=arguments, safe_serialization=True)
    assert_same_pixels(tmp_path, timm.data.create_transform(**timm.data.resolve_model_data_config(module)))
    assert visnet.load(tmp_path).class_names[967] == "espresso"


def test_unimplemented_preprocessing_is_refused_by_name(tmp_path):
    save_model(tmp_path, "ResNetModel")
    update_json(tmp_path / "preprocessor_config.json", size={"longest_edge": 40})
    with pytest.raises(VisnetError, match=r"preprocessor_config\.json has size=.*longest_edge"):
        visnet.load(tmp_path)


def test_example_pixels_and_tensors_give_one_prediction(tmp_path, cli):
    module = save_model(tmp_path, "ViTForImageClassification", id2label={0: "cat", 1: "cup", 2: "dog"})
    processor = transformers.ViTImageProcessor(size=16)
    processor.save_pretrained(tmp_path)
    logits = module(**processor(Image.open(PHOTO), return_tensors="pt")).logits
    pixels = np.asarray(Image.open(PHOTO).resize((16, 16), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    for model in (visnet.load(tmp_path), visnet.load(tmp_path, normalize="symmetric")):
        np.testing.assert_allclose(model.predict(pixels), logits, atol=0.01)
        np.testing.assert_allclose(model.predict_batch(model.example[None]), logits, atol=0.01)
    name, probability = cli("predict", tmp_path, "--input", PHOTO)[1].split()[:2]
    assert name == module.config.id2label[logits.argmax().item()]
    assert float(probability) == pytest.approx(logits.softmax(1).max().item(), abs=0.01)


@pytest.mark.parametrize(
    ("class_name", "task", "settings"),
    [
        ("BertForMaskedLM", "fill-mask", {"vocab_size": 23}),
        ("BertForSequenceClassification", "text-classification", {"num_labels": 3}),
        (
            "BertForSequenceClassification",
            "text-classification",
            {"num_labels": 3, "problem_type": "multi_label_classification"},
        ),
    ],
)
def test_top_probabilities_match_the_pipeline(tmp_path, cli, class_name, task, settings):
    save_model(tmp_path, class_name, **settings)
    write_word_pieces(tmp_path)
    expected = transformers.pipeline(task, str(tmp_path), device="cpu")(TEXTS[0], top_k=3)
    (top,) = json.loads(cli("predict", tmp_path, "--text", TEXTS[0], "--top", 3, "--json")[1])["top"]
    assert [each["class"] for each in top] == [each.get("label") or each["token_str"] for each in expected]
    assert [each["probability"] for each in top] == pytest.approx(
        [each["score"] for each in expected], abs=1e-4
    )


def test_table_of_texts_is_truncated_and_padded_as_in_transformers(tmp_path):
    save_model(tmp_path, "BertForSequenceClassification", id2label={0: "no", 1: "yes"})
    write_word_pieces(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for row_count in (20, 40):  # Shorter than the 32 positions, and longer.
        texts = ["a warm film" + " !" * index for index in range(row_count)]
        rows = [f"{text},{('no', 'yes')[index % 2]}" for index, text in enumerate(texts)]
        (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows]))
        loaded = load_document(tmp_path, tmp_path / "data.csv")
        expected = tokenizer(texts, padding=True, truncation=True, max_length=32).input_ids
        assert sorted(
            [*loaded.dataset.train.inputs.tolist(), *loaded.dataset.test.inputs.tolist()]
        ) == sorted(expected)
        assert encode_text_input(loaded.model, texts[-1], print).tolist() == expected[-1]


def test_token_classifier_labels_each_token(tmp_path, cli):
    module = save_model(tmp_path, "BertForTokenClassification", id2label={0: "O", 1: "B-LOC", 2: "B-PER"})
    write_word_pieces(tmp_path)
    ids = reopen(tmp_path).tokenize("a warm paris")
    classes = [
        module.config.id2label[index]
        for index in module(torch.tensor(ids[None])).logits[0].argmax(1).tolist()
    ]
    _, output, _ = cli("predict", tmp_path / "saved.visnet", "--text", "a warm paris")
    assert [line.split()[:2] for line in output.splitlines()] == [
        [*pair] for pair in zip(["a", "warm", "paris"], classes[1:-1], strict=True)
    ]


def test_explanation_ranks_the_classes_of_many_logits():
    names = [f"class {index}" for index in range(30)]
    model = visnet.build("input 2 | dense 30", classes=names)
    expected = torch.tensor(model.predict([1, 2])[0]).softmax(0).topk(10)
    rows = explain_prediction(model, record(model.network, [1, 2])).blocks[0].rows
    assert [row.label for row in rows] == [names[index] for index in expected.indices]
    assert [row.numbers[0].value for row in rows] == pytest.approx(expected.values.tolist(), rel=1e-5)


def test_directory_of_images_is_read_like_one_image(tmp_path):
    save_model(tmp_path / "model", "ResNetForImageClassification", id2label={0: "a", 1: "b"})
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(tmp_path / "model")
    for path in (tmp_path / "data" / split / name / "1.jpg" for split in ("train", "test") for name in "ab"):
        path.parent.mkdir(parents=True)
        PHOTO.copy(path)
    loaded = load_document(tmp_path / "model", tmp_path / "data")
    np.testing.assert_allclose(loaded.dataset.test.inputs[0], loaded.model.example, atol=1e-6)


def test_imagenet_names_by_flag(cli):
    architecture = "input 2 | dense 1000 softmax"
    (top,) = json.loads(
        cli("predict", architecture, "--input", "1,2", "--class-names", "imagenet", "--json")[1]
    )["top"]
    assert top[0]["class"] == timm.data.ImageNetInfo().index_to_description(top[0]["index"])
    assert "1,000 values" in cli("predict", "iris", "--input", "1,2,3,4", "--class-names", "imagenet")[2]
