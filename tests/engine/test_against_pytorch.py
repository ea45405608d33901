"""Values, gradients and whole training steps agree with PyTorch, for every op and activation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.engine.cases import (
    ACTIVATIONS,
    ARCHITECTURES,
    SEQUENCE_ARCHITECTURES,
    assert_close,
    build_network,
    draw_normal,
    generate_architecture,
)
from tests.engine.oracle import Oracle
from visnet.model.architecture_text import parse_architecture
from visnet.model.engine import Trainer, apply_gradients, predict, record
from visnet.model.network import Normalization
from visnet.model.recipe import Recipe
from visnet.ops import OPS
from visnet.ops.conv.tiled import iter_tilings

RANDOM_ARCHITECTURES = [generate_architecture(seed) for seed in range(12)]


def test_every_op_has_a_case():
    used = {
        layer.op.keyword
        for text in ARCHITECTURES + SEQUENCE_ARCHITECTURES
        for layer in parse_architecture(text)
    }
    assert used == set(OPS) - {"unsupported"}


def assert_recording_agrees(network, sample, target, loss):
    recording = record(network, sample, target=target, loss=loss, dropout_seed=3)
    oracle = Oracle(network)
    oracle(sample[None], dropout=recording.dropout)
    expected = oracle.compute_loss(loss, np.asarray(target)[None])
    expected.backward()
    assert_close(recording.loss, expected)
    gradients = recording.gradients
    for name, z in oracle.pre_activations.items():
        assert_close(recording.before[name], z[0], f"z of {name}")
        assert_close(recording.after[name], oracle.activations[name][0], f"a of {name}")
        if network.graph.get_spec(name).is_integer:
            continue
        assert_close(gradients.before[name], z.grad[0], f"dz of {name}")
        if oracle.activations[name].grad is not None:
            assert_close(gradients.after[name], oracle.activations[name].grad[0], f"da of {name}")
        for tensor, value in oracle.weights[name].items():
            if value.requires_grad:
                assert_close(gradients.weights[name][tensor], value.grad, f"d{tensor} of {name}")


@pytest.mark.parametrize("text", ARCHITECTURES + ACTIVATIONS + RANDOM_ARCHITECTURES)
def test_recorded_values_and_gradients(text):
    network = build_network(text)
    sample = draw_normal(*network.graph.input_shape) * (4 if text in ACTIVATIONS else 1)
    assert_recording_agrees(
        network, sample, draw_normal(*network.graph.output_shape, seed=1), "squared-error"
    )


@pytest.mark.parametrize(
    ("output", "target", "loss"),
    [
        ("dense 11 softmax", 9, "cross-entropy"),
        ("dense 3", np.float32([0.2, 0.5, 0.3]), "cross-entropy"),
        ("dense 3 softmax", 2, "squared-error"),
        ("dense 1 sigmoid", 1, "binary-cross-entropy"),
        ("dense 1 sigmoid", 0, "binary-cross-entropy"),
        ("dense 9 sigmoid", 4, "binary-cross-entropy"),
    ],
)
@pytest.mark.parametrize("size", [1, 300])
def test_losses_even_of_saturated_outputs(output, target, loss, size):
    network = build_network(f"input 4 | {output}", Normalization((1.0, 2.0, 0.5, 0.0), (2.0,)))
    if size == 1 or loss != "squared-error":
        assert_recording_agrees(network, draw_normal(4) * size, target, loss)


@pytest.mark.parametrize(
    ("output", "logits", "loss"),
    [("softmax", [16, 0, -1], "cross-entropy"), ("sigmoid", [16, -17, -18], "binary-cross-entropy")],
)
def test_a_tiny_loss_keeps_its_relative_precision(output, logits, loss):
    network = build_network(f"input 3 | z = activation {output}")
    recording, oracle = record(network, logits, target=0, loss=loss), Oracle(network)
    oracle([logits])
    expected = oracle.compute_loss(loss, [0])
    expected.backward()
    np.testing.assert_allclose(recording.loss, expected.item(), rtol=1e-5)
    np.testing.assert_allclose(
        recording.gradients.before["z"], oracle.pre_activations["z"].grad[0], rtol=1e-5
    )


def test_networks_that_differ_only_in_normalization_share_plans_but_not_outputs():
    batch = draw_normal(3, 4)
    for normalization in (
        Normalization((0.5,), (1.5,)),
        Normalization(),
        Normalization((1.0, 2.0, 0.5, 0.0), (2.0,)),
    ):
        network = build_network(ARCHITECTURES[0], normalization)
        assert_close(predict(network, batch), Oracle(network)(batch))


@pytest.mark.parametrize("text", ARCHITECTURES + RANDOM_ARCHITECTURES)
@pytest.mark.parametrize(("count", "thread_count"), [(1, 2), (3, 4), (37, 1), (37, 3)])
def test_predictions(text, count, thread_count):
    network = build_network(text, Normalization((0.5,), (1.5,)))
    batch = draw_normal(count, *network.graph.input_shape)
    assert_close(predict(network, batch, thread_count=thread_count), Oracle(network)(batch))


def assert_training_agrees(network, recipe, inputs, targets, thread_count=None, steps=3):
    """Each step starts from the engine's own weights, so that rounding errors cannot accumulate."""
    trainer, oracle = Trainer(network, inputs, targets, recipe, thread_count=thread_count), Oracle(network)
    trainable = [
        (layer.name, name, tensor)
        for layer in network.graph
        for name, tensor in oracle.weights[layer.name].items()
        if tensor.requires_grad and not layer.frozen and name not in layer.frozen_tensors
    ]
    kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.SGD
    options = {"momentum": recipe.momentum} if recipe.optimizer == "momentum" else {}
    optimizer = kind([*dict.fromkeys(tensor for _, _, tensor in trainable)], recipe.learning_rate, **options)
    for _ in range(steps):
        start = trainer.snapshot_network()
        (loss,), _ = trainer.run(1)
        rows = trainer.get_last_rows()
        optimizer.zero_grad()
        oracle(inputs[rows], training=True)
        expected = oracle.compute_loss(recipe.loss, targets[rows])
        assert_close(loss, expected)
        expected.backward()
        for layer, norm in trainer.compute_gradient_norms().items():
            squares = sum(tensor.grad.square().sum() for name, _, tensor in trainable if name == layer)
            assert_close(norm, squares.sqrt(), f"gradient norm of {layer}", 1e-4)
        for _, name, tensor in trainable:
            if name == "weight":
                tensor.grad += recipe.l1 * tensor.detach().sign() + recipe.l2 * tensor.detach()
        optimizer.step()
        for layer, name, tensor in trainer.snapshot_network().iter_tensors():
            before, expected_weights = start.weights[layer][name], oracle.weights[layer][name].detach()
            assert_close(
                tensor - before, expected_weights.numpy() - before, f"change of {layer} {name}", 1e-4
            )
            expected_weights.copy_(torch.tensor(tensor))


@pytest.mark.parametrize("text", ARCHITECTURES + RANDOM_ARCHITECTURES)
@pytest.mark.parametrize(("batch_size", "thread_count"), [(21, 1), (21, 3), (2, 4)])
def test_training_steps_with_a_short_last_batch(text, batch_size, thread_count):
    network = build_network(text.replace("dropout 0.3", "dropout 0").replace("noise 0.3", "noise 0"))
    count = batch_size + 5
    inputs = draw_normal(count, *network.graph.input_shape)
    targets = draw_normal(count, *network.graph.output_shape, seed=1)
    if batch_size == 2 and "batchnorm" in text:
        batch_size = 4  # Two samples always normalize to ±1, so their gradient is only rounding error.
    recipe = Recipe("sgd", 0.1 / targets[0].size, batch_size, loss="squared-error")
    assert_training_agrees(network, recipe, inputs, targets, thread_count, steps=2)


@pytest.mark.parametrize(
    ("tile_size", "image", "kernel"),
    [
        (4, "9x6", "3x3 same"),
        (6, "30x25", "3x3 valid"),
        (8, "13x18", "5x5 same"),
        (16, "14x11", "5x5 same"),
        (16, "15x27", "5x5 same"),
        (6, "23x12", "5x5 same stride 2"),
        (6, "7x19", "7x7 pad=4,0,1,2 stride 3"),
        (16, "28x21", "9x9 same stride 2"),
    ],
)
@pytest.mark.parametrize(("full_batch", "batch_size"), [(True, 9), (True, 2), (False, 9)])
def test_every_convolution_tiling(monkeypatch, tile_size, image, kernel, full_batch, batch_size):
    def choose_tiling(context, window):
        if window.rows.kernel == 1:
            return None
        return next(
            each
            for each in iter_tilings(window)
            if (each.input_size, each.full_batch) == (tile_size, full_batch)
        )

    monkeypatch.setattr("visnet.ops.conv.choose_tiling", choose_tiling)
    test_training_steps_with_a_short_last_batch(
        f"input {image}x2 | conv 19 1x1 | conv 35 {kernel}", batch_size, 3
    )


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_optimizers_on_packed_weights(optimizer, activation):
    network = build_network(f"input 9 | dense 270 | dense 130 {activation} | dense 4 softmax")
    # Adam scales a gradient that is only rounding error to a full step, unless a penalty dominates it.
    recipe = Recipe(optimizer, 0.02, 18, loss="cross-entropy", l1=1.0, l2=0.01)
    assert_training_agrees(network, recipe, draw_normal(36, 9), np.arange(36) % 4, steps=2)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("penalty", [0.0, 0.01])
def test_optimizers_penalties_and_frozen_layers(optimizer, penalty):
    network = build_network(
        "input 6x6x1 | conv 5 3x3 tanh | conv 4 1x1 frozen | batchnorm frozen | flatten | dense 7 softmax",
        Normalization(deviation=(255.0,)),
    )
    random = np.random.default_rng(0)
    inputs, classes = random.integers(0, 256, (23, 6, 6, 1), np.uint8), random.integers(0, 7, 23)
    recipe = Recipe(optimizer, 0.02, 10, loss="cross-entropy", momentum=0.8, l1=penalty, l2=2 * penalty)
    assert_training_agrees(network, recipe, inputs, classes, steps=5)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
def test_a_single_update_equals_training_on_that_sample(optimizer):
    network, state, sample = build_network(ARCHITECTURES[0]), None, draw_normal(4)
    recipe = replace(Recipe(optimizer, 0.1), l2=0.1)
    trainer = Trainer(network, sample[None], np.array([2]), recipe)
    for _ in range(3):
        network, state = apply_gradients(
            network, record(network, sample, target=2).gradients.weights, recipe, state
        )
    trainer.run(3)
    assert state.step == 3
    for layer, name, tensor in trainer.snapshot_network().iter_tensors():
        assert_close(network.weights[layer][name], tensor)


@pytest.mark.parametrize("full_batch", [True, False])
def test_a_tiled_convolution_with_only_its_bias_trained(monkeypatch, full_batch):
    def choose_tiling(context, window):
        return next(each for each in iter_tilings(window) if each.full_batch == full_batch)

    monkeypatch.setattr("visnet.ops.conv.choose_tiling", choose_tiling)
    text = "input 9x6x2 | conv 19 3x3 same frozen bias | conv 35 3x3 same frozen weight"
    test_training_steps_with_a_short_last_batch(text, 9, 3)
