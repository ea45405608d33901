"""Optimizers, schedules, clipping, class weights and augmentation, against PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

from tests.engine.cases import assert_close, build_network, draw_normal
from tests.engine.oracle import Oracle
from visnet.errors import VisnetError
from visnet.model.engine import Trainer
from visnet.model.engine.augmenter import augment_rows
from visnet.model.recipe import Recipe
from visnet.model.schedules import compute_learning_rates

SMALL = "input 5 | dense 19 tanh | dense 3 softmax"
LARGE = "input 5 | dense 270 tanh | dense 130 tanh | dense 3 softmax"
INPUTS, CLASSES = draw_normal(29, 5), np.arange(29) % 5 % 3


def create_optimizer(recipe, weights, biases):
    decay = 0.01 if recipe.weight_decay is None and recipe.optimizer == "adamw" else recipe.weight_decay or 0
    groups = [{"params": weights, "weight_decay": decay}, {"params": biases, "weight_decay": 0}]
    kind, options = {
        "sgd": (torch.optim.SGD, {}),
        "momentum": (torch.optim.SGD, {"momentum": recipe.momentum}),
        "rmsprop": (torch.optim.RMSprop, {"alpha": recipe.rms_decay}),
        "adam": (torch.optim.Adam, {"betas": recipe.betas}),
        "adamw": (torch.optim.AdamW, {"betas": recipe.betas}),
    }[recipe.optimizer]
    return kind(groups, recipe.learning_rate, **options)


def create_scheduler(recipe, optimizer):
    steps, warmup = recipe.steps, recipe.warmup
    if recipe.schedule == "one-cycle":
        options = {"pct_start": (warmup + 1) / steps} if warmup else {}
        return lr_scheduler.OneCycleLR(
            optimizer, recipe.learning_rate, steps, cycle_momentum=False, **options
        )
    if recipe.schedule == "cosine":
        main = lr_scheduler.CosineAnnealingLR(optimizer, steps - warmup, recipe.final_rate or 0)
    elif recipe.schedule == "step":
        main = lr_scheduler.StepLR(optimizer, recipe.decay_every, recipe.decay_factor)
    else:
        main = lr_scheduler.ConstantLR(optimizer, 1)
    if not warmup:
        return main
    rise = lr_scheduler.LinearLR(optimizer, 1 / (warmup + 1), total_iters=warmup)
    return lr_scheduler.SequentialLR(optimizer, [rise, main], [warmup])


@pytest.mark.parametrize("warmup", [0, 7])
@pytest.mark.parametrize("schedule", ["constant", "step", "cosine", "one-cycle"])
def test_schedules(schedule, warmup):
    recipe = Recipe("sgd", 0.3, steps=53, schedule=schedule, warmup=warmup, decay_every=11, decay_factor=0.4)
    recipe = replace(recipe, final_rate=0.02 if schedule == "cosine" else None)
    optimizer = torch.optim.SGD([torch.zeros(1)], recipe.learning_rate)
    scheduler, expected = create_scheduler(recipe, optimizer), []
    for _ in range(recipe.steps):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    np.testing.assert_allclose(compute_learning_rates(recipe, np.arange(53)), expected, rtol=1e-9)
    repeated = [0.3] * 53 if schedule == "constant" else expected
    np.testing.assert_allclose(compute_learning_rates(recipe, np.arange(53, 106)), repeated, rtol=1e-9)


def assert_run_agrees(text, recipe, thread_count, compute_loss):
    network = build_network(text)
    trainer, oracle = Trainer(network, INPUTS, CLASSES, recipe, thread_count=thread_count), Oracle(network)
    weights, biases = (
        [each[name] for each in oracle.weights.values() if each] for name in ("weight", "bias")
    )
    optimizer = create_optimizer(recipe, weights, biases)
    scheduler = create_scheduler(recipe, optimizer)
    for _ in range(recipe.steps):
        (loss,), _ = trainer.run(1)
        rows = trainer.get_last_rows()
        optimizer.zero_grad()
        oracle(INPUTS[rows])
        expected = compute_loss(oracle.pre_activations["output"], torch.tensor(CLASSES[rows]))
        assert_close(loss, expected, "loss", 1e-4)
        expected.backward()
        if recipe.clip:
            norm = torch.nn.utils.clip_grad_norm_(weights + biases, recipe.clip)
            assert_close(np.linalg.norm([*trainer.compute_gradient_norms().values()]), norm, "norm", 1e-4)
        optimizer.step()
        scheduler.step()
    uninterrupted = Trainer(network, INPUTS, CLASSES, recipe, thread_count=thread_count)
    uninterrupted.run(recipe.steps)
    for layer, name, tensor in trainer.snapshot_network().iter_tensors():
        before = network.weights[layer][name]
        error = tensor - oracle.weights[layer][name].detach().numpy()
        assert np.linalg.norm(error) < 1e-3 * np.linalg.norm(tensor - before), (layer, name)
        np.testing.assert_array_equal(uninterrupted.snapshot_network().weights[layer][name], tensor)


@pytest.mark.parametrize(("text", "thread_count"), [(SMALL, 1), (LARGE, 3)])
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adamw", "learning_rate": 0.01},
        {"optimizer": "adamw", "betas": (0.8, 0.95), "weight_decay": 0.5, "clip": 0.3, "warmup": 3},
        {"optimizer": "adam", "betas": (0.0, 0.9), "weight_decay": 0.1, "schedule": "cosine"},
        {"optimizer": "rmsprop", "rms_decay": 0.9, "weight_decay": 0.1, "schedule": "one-cycle"},
        {"optimizer": "sgd", "learning_rate": 0.3, "clip": 0.1, "weight_decay": 0.01},
        {"optimizer": "momentum", "learning_rate": 0.01, "clip": 1e3, "schedule": "step", "decay_every": 3},
    ],
    ids=str,
)
def test_runs(text, thread_count, settings):
    recipe = Recipe(batch=12, steps=8, **settings)
    assert_run_agrees(text, recipe, thread_count, torch.nn.functional.cross_entropy)


@pytest.mark.parametrize(("text", "thread_count"), [(SMALL, 1), (LARGE, 3)])
@pytest.mark.parametrize(
    ("class_weights", "expected"), [([1, 5, 0.2], [1, 5, 0.2]), ("balanced", [1 / 12, 1 / 11, 1 / 6])]
)
def test_class_weights(text, thread_count, class_weights, expected):
    recipe = Recipe("sgd", 0.1, 12, steps=3, class_weights=class_weights)
    loss = torch.nn.CrossEntropyLoss(torch.tensor(expected, dtype=torch.float64))
    assert_run_agrees(text, recipe, thread_count, loss)


def warp_with_pytorch(images, transforms):
    _, height, width, _ = images.shape
    shift_x, shift_y, flip_x, flip_y, angle, zoom = torch.tensor(transforms, dtype=torch.float64).T
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).reshape(-1, 2, 2)
    linear = (torch.stack([flip_x, flip_y], 1) * zoom[:, None])[..., None] * rotation
    half_size = torch.tensor([width / 2, height / 2])
    offset = -linear @ torch.stack([shift_x, shift_y], 1)[..., None]
    theta = torch.cat([linear * half_size, offset], 2) / half_size[:, None]
    x = torch.tensor(images, dtype=torch.float64).permute(0, 3, 1, 2)
    grid = torch.nn.functional.affine_grid(theta, x.shape, align_corners=False)
    warped = torch.nn.functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False)
    return warped.permute(0, 2, 3, 1)


@pytest.mark.parametrize("shape", [(9, 14, 3), (5, 1, 1)])
@pytest.mark.parametrize("augment", ["shift,flip,vflip,rotate,zoom", "shift=1,rotate=180,zoom=1"])
def test_warps(shape, augment):
    images, rows = np.random.default_rng(0).integers(0, 256, (7, *shape), np.uint8), np.arange(20) % 7
    samples, transforms = augment_rows(Recipe(augment=augment), images, rows)
    assert_close(samples, warp_with_pytorch(images[rows], transforms))


def test_the_distributions_of_the_augmentations():
    images, rows = draw_normal(500, 4, 8, 2) * np.float32([1, 100]), np.zeros(4000, int)
    transforms = augment_rows(Recipe(augment="shift=0.25,flip,vflip=0.1,rotate=90,zoom"), images, rows)[1]
    np.testing.assert_allclose(transforms.min(0), [-2, -1, -1, -1, -np.pi / 2, 0.9], atol=0.01)
    np.testing.assert_allclose(transforms.max(0), [2, 1, 1, 1, np.pi / 2, 1.1], atol=0.01)
    np.testing.assert_allclose(transforms.mean(0), [0, 0, 0, 0.8, 0, 1], atol=0.06)
    assert np.abs(np.corrcoef(transforms.T) - np.eye(6)).max() < 0.06
    flipped = augment_rows(Recipe(augment="flip=1"), images, np.arange(9)).samples
    np.testing.assert_array_equal(flipped, images[:9, :, ::-1])
    noise = augment_rows(Recipe(augment="noise=0.5"), images, rows).samples - images[0]
    np.testing.assert_allclose(noise.std((0, 1, 2)), [0.5, 50], rtol=0.03)
    assert np.abs(np.corrcoef(noise.reshape(4000, -1).T) - np.eye(64)).max() < 0.08


@pytest.mark.parametrize("thread_count", [1, 3])
def test_training_uses_the_augmented_batch_of_each_step(thread_count):
    network = build_network("input 12x12x2 | conv 32 3x3 tanh | flatten | dense 3 softmax")
    recipe, images = Recipe(batch=20, seed=4, augment=["rotate", "noise"]), draw_normal(29, 12, 12, 2)
    trainer = Trainer(network, images, CLASSES, recipe, thread_count=thread_count)
    for step in range(3):
        oracle = Oracle(trainer.snapshot_network())
        (loss,), _ = trainer.run(1)
        rows = trainer.get_last_rows()
        batch = augment_rows(recipe, images, rows, step).samples
        assert not np.allclose(batch, augment_rows(recipe, images, rows, step + 1).samples)
        oracle(batch)
        assert_close(loss, oracle.compute_loss("cross-entropy", CLASSES[rows]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"augment": "blur"}, "no augmentation 'blur'"),
        ({"augment": "rotate=much"}, "from 0 to 180"),
        ({"augment": "flip"}, "flip needs images"),
        ({"class_weights": (1, 2)}, "2 class weights for 3 classes"),
        ({"class_weights": (1, 0, 2)}, "above 0"),
        ({"class_weights": "balanced", "batch": 1}, "at least 2"),
        ({"betas": (0.9,)}, "two numbers"),
    ],
)
def test_invalid_settings(settings, message):
    with pytest.raises(VisnetError, match=message):
        Trainer(build_network(SMALL), INPUTS, CLASSES, Recipe(**settings))
