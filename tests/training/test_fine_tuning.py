"""Fine-tuning: a new head on a frozen backbone, whose features are computed once."""

import json

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt

import visnet
from visnet.training import feature_cache
from visnet.training.divergence import DivergenceError

ARCHITECTURE = "input 8x8x3 | conv 8 3 relu | batchnorm | flatten | dense 64 relu | dropout 0.3 | dense 5"
COLORS = ("red", "green", "blue")


@pytest.fixture
def pretrained():
    model = visnet.build(ARCHITECTURE, classes=list("abcde"))
    return visnet.load(model.with_weights({"output.bias": np.ones(5)}), normalize="imagenet")


@pytest.fixture
def image_directory(tmp_path):
    rng = np.random.default_rng(0)
    for channel, color in enumerate(COLORS):
        (directory := tmp_path / "colors" / color).mkdir(parents=True)
        for index in range(10):
            pixels = rng.integers(0, 100, (12, 12, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(directory / f"{index}.png")
    return tmp_path / "colors"


def test_the_head_trains_as_in_pytorch():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 64), nn.ReLU()
    module = nn.Sequential(*layers, nn.Dropout(0.3), nn.Linear(64, 5))
    # Balanced classes would give the bias a zero gradient, whose rounding error Adam amplifies.
    inputs, targets = torch.randn(25, 3, 8, 8), torch.arange(25) % 3
    module(inputs)  # Moves the running statistics.
    arrays = inputs.numpy(), targets.numpy()
    model = visnet.load(module.eval(), arrays[0][:1])
    tuned = visnet.train(model, visnet.load_data(arrays, test=arrays), fine_tune=True, steps=20)

    module.requires_grad_(False)[-1] = head = nn.Linear(64, 3)
    for tensor in head.parameters():
        nn.init.zeros_(tensor)
    optimizer = torch.optim.Adam(head.parameters(), 0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for _ in range(20):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(inputs), targets).backward()
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(tuned.predict(arrays[0]), module(inputs).detach(), atol=1e-5)


def test_the_command_keeps_the_backbone_and_resumes(cli, pretrained, image_directory, tmp_path):
    visnet.save(pretrained, source := tmp_path / "source.visnet")
    output_path = tmp_path / "tuned.visnet"
    code, output, _ = cli(
        "train", source, "--data", image_directory, "--fine-tune", "--out", output_path, "--json"
    )
    assert (code, json.loads(output)["test_accuracy"]) == (0, 1)
    tuned = visnet.load(output_path)
    assert tuned.class_names == tuple(sorted(COLORS))
    assert tuned.network.normalization == pretrained.network.normalization
    for name, array in pretrained.weights.items():
        assert name.startswith("output.") or np.array_equal(array, tuned.weights[name])
    assert visnet.train(tuned, image_directory, steps=5).state.step == 1005


@pytest.mark.parametrize("settings", [{}, {"patience": 10}])
def test_the_cache_changes_no_result(pretrained, image_directory, monkeypatch, settings):
    sample_counts, compute = [], feature_cache.FeatureCache._compute_features

    def count_samples(cache, backbone, samples):
        sample_counts.append(len(samples))
        return compute(cache, backbone, samples)

    monkeypatch.setattr(feature_cache.FeatureCache, "_compute_features", count_samples)
    cached = visnet.train(pretrained, image_directory, fine_tune=True, steps=30, **settings)
    monkeypatch.setattr(feature_cache, "MAX_FEATURE_VALUES", 0)
    uncached = visnet.train(pretrained, image_directory, fine_tune=True, steps=30, **settings)
    assert sum(sample_counts) == 30
    np.testing.assert_allclose(cached.weights["output.weight"], uncached.weights["output.weight"], atol=1e-4)


def test_a_diverged_head_keeps_its_backbone(pretrained, image_directory):
    with pytest.raises(DivergenceError) as raised:
        visnet.train(pretrained, image_directory, fine_tune=True, optimizer="sgd", learning_rate=1e38)
    assert raised.value.model.weights.keys() == pretrained.weights.keys()


def test_an_untrained_model_is_refused(image_directory):
    with pytest.raises(visnet.VisnetError, match="untrained"):
        visnet.train(ARCHITECTURE, image_directory, fine_tune=True)


def test_the_window_recommends_it_for_new_classes(
    open_window, wait_until_idle, qtbot, pretrained, image_directory, tmp_path
):
    from visnet.gui.data_import.dialog import DataDialog
    from visnet.gui.data_import.feature import show_data_dialog

    visnet.save(pretrained, source := tmp_path / "source.visnet")
    window = open_window(source)
    show_data_dialog(window, image_directory)
    wait_until_idle(window)
    dialog = window.findChild(DataDialog)
    assert dialog.network.currentText().startswith("Fine-tune")
    qtbot.mouseClick(dialog.train_button, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: window.workspace.model.value.state.step > 0, timeout=120_000)
    model = window.workspace.model.value
    assert model.class_names == tuple(sorted(COLORS))
    np.testing.assert_array_equal(model.weights["hidden.weight"], pretrained.weights["hidden.weight"])
