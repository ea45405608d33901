"""Keras's attention layers and norms predict and train as in Keras, from every form of file."""

import numpy as np
import pytest

import visnet
from tests.formats.graphs.checks import (
    LEARNING_RATE,
    STEP_COUNT,
    assert_close,
    format_layers,
    list_unsupported_kinds,
    sample_normal,
    train_steps,
)
from tests.formats.graphs.keras_models import keras, layers, run_keras
from tests.formats.graphs.test_keras import import_all_formats

SEQUENCES = sample_normal(3, 5, 4)
IDS = np.array([[1, 4, 2, 0, 0], [0, 0, 3, 3, 6], [6, 5, 4, 3, 2]])


def create_model(function, x):
    keras.utils.set_random_seed(0)
    source = keras.Input((None, *x.shape[2:]), dtype=x.dtype.name)
    embedded = layers.Embedding(7, 4, mask_zero=True)(source) if x is IDS else source
    model = keras.Model(source, function(embedded))
    model.set_weights([each + 0.2 * sample_normal(*each.shape) for each in model.get_weights()])
    return model


def apply_block(x):
    attended = layers.MultiHeadAttention(2, 3, value_dim=5)(x, x, use_causal_mask=True)
    return layers.LayerNormalization()(x + attended)


def apply_cross_attention(x):
    attention = layers.GroupQueryAttention(2, 4, 2, use_bias=False)
    return layers.RMSNormalization()(attention(key=layers.Dense(3)(x), query=x[:, 1:], value=x))


def apply_dots(x):
    weights = layers.Softmax()(layers.Dot(2)([x, layers.Dense(4)(x)]))
    return layers.Dot((2, 1))([weights, x])


@pytest.mark.parametrize(
    ("function", "expected_layers"),
    [
        (
            apply_block,
            "dense 6 | dense 6 | dense 10 | attention 2 causal | dense 4 | add | layernorm epsilon",
        ),
        (apply_cross_attention, "dense 4 nobias | dense 4 nobias | attention 4 | dense 4 nobias | rmsnorm"),
        (lambda x: layers.Attention()([layers.Dense(4)(x), x]), "dense 4 | attention 1 scale 1.0"),
        (apply_dots, "dense 4 | attention 1 scale 1.0"),
    ],
)
def test_a_model_predicts_at_any_length_and_trains_as_in_keras(function, expected_layers, tmp_path):
    source = create_model(function, SEQUENCES)
    for model in import_all_formats(source, tmp_path):
        assert expected_layers in format_layers(model)
        assert model.network.count_parameters() == source.count_params()
        assert_close(model.predict(SEQUENCES), run_keras(source, SEQUENCES))
    targets = sample_normal(*run_keras(source, SEQUENCES).shape)
    source.compile(keras.optimizers.SGD(LEARNING_RATE), lambda y, a: keras.ops.sum((y - a) ** 2, (1, 2)) / 2)
    for _ in range(STEP_COUNT):
        source.train_on_batch(SEQUENCES, targets)
    assert_close(train_steps(model, SEQUENCES, targets).predict(SEQUENCES), run_keras(source, SEQUENCES))


def pool_residual(attention):
    return lambda x: layers.GlobalAveragePooling1D()(layers.Add()([x, attention()(x, x)]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        lambda x: layers.MultiHeadAttention(2, 3, dropout=0.1)(x, x),
        lambda x: layers.Attention()([x, x]),
        pool_residual(lambda: layers.MultiHeadAttention(2, 3)),
        pool_residual(lambda: layers.GroupQueryAttention(2, 4, 2)),
    ],
)
def test_masks_give_the_values_of_keras_even_at_padding(function, tmp_path):
    source = create_model(function, IDS)
    source.save(tmp_path / "masked.keras")
    model = visnet.load(tmp_path / "masked.keras")
    assert any(layer.op.keyword == "attention" and layer.op.padding == 0 for layer in model.network.graph)
    assert_close(model.predict(IDS), run_keras(source, IDS))


@pytest.mark.parametrize("returns_scores", [False, True])
def test_a_mask_input_with_fully_masked_rows(returns_scores):
    x, mask = keras.Input((5, 4)), keras.Input((5, 5))
    outputs = layers.MultiHeadAttention(2, 3)(
        x, x, attention_mask=mask, return_attention_scores=returns_scores
    )
    source, inputs = keras.Model([x, mask], outputs), (SEQUENCES, np.tri(5, k=-1)[None].repeat(3, 0))
    actual, expected = visnet.load(source).predict(inputs), source.predict(list(inputs), verbose=0)
    for pair in zip(actual.values(), expected, strict=True) if returns_scores else [(actual, expected)]:
        assert_close(*pair)


@pytest.mark.parametrize(
    ("function", "expected_kind"),
    [
        (lambda x: layers.MultiHeadAttention(2, 3, use_gate=True)(x, x), "with use_gate True"),
        (lambda x: layers.MultiHeadAttention(2, 3, sliding_window=2)(x, x), "the setting sliding_window"),
        (lambda x: layers.Attention(score_mode="concat")([x, x]), "with score_mode concat"),
        (lambda x: layers.Dot(2, normalize=True)([x, x]), "Dot with normalize True"),
    ],
)
def test_a_setting_that_is_not_implemented_is_named(function, expected_kind):
    assert list_unsupported_kinds(visnet.load(create_model(function, SEQUENCES)))[0].endswith(expected_kind)
