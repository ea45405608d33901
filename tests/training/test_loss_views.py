"""The loss curve, the loss surface and the batch statistics, against PyTorch."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PySide6.QtGui import QGuiApplication
from torch.nn import functional

import visnet
from visnet.analysis import loss_surface
from visnet.analysis.batch_statistics import apply_batch_statistics
from visnet.analysis.run_paths import list_path_sources
from visnet.analysis.view_input import RunPath, ViewInput
from visnet.errors import Cancelled
from visnet.model.element import ElementRef
from visnet.progress import ignore_progress
from visnet.workspace.preparation import prepare_model_and_data
from visnet.workspace.training import TrainingController
from visnet.workspace.views import get_exportable_view


def compute_view(view_id, model, dataset=None, **fields):
    return get_exportable_view(view_id).compute_result(ViewInput(model, dataset, **fields)).value


def prepare_iris(model="iris", **settings):
    model, dataset = prepare_model_and_data(visnet.load(model), visnet.load_data("iris"))
    return replace(model, recipe=replace(model.recipe, **settings)), dataset


def to_tensors(model):
    return {name: torch.tensor(array.copy(), dtype=torch.float64) for name, array in model.weights.items()}


def compute_iris_loss(weights, inputs, labels):
    hidden = (torch.tensor(inputs).double() @ weights["hidden.weight"] + weights["hidden.bias"]).tanh()
    logits = hidden @ weights["output.weight"] + weights["output.bias"]
    return functional.cross_entropy(logits, torch.tensor(labels).long())


def test_the_loss_curve_and_its_step_match_pytorch():
    model, _ = prepare_iris(optimizer="sgd", learning_rate=0.1)
    selection = ElementRef("hidden", (2, 0), "weight")
    curve = compute_view("descent", model, values=model.example, target=1, selection=selection)

    def compute_loss(value):
        weights = to_tensors(model)
        weights["hidden.weight"][2, 0] = value
        return compute_iris_loss(weights, model.example[None], [1])

    for value, loss in (*curve.overview, *curve.close_up, (curve.new_weight, curve.new_loss)):
        assert loss == pytest.approx(compute_loss(value).item(), rel=1e-4)
    weight = torch.tensor(-1.0855, dtype=torch.float64, requires_grad=True)
    compute_loss(weight).backward()
    assert curve.gradient == pytest.approx(weight.grad.item(), rel=1e-4)
    assert curve.new_weight == pytest.approx(-1.0855 - 0.1 * weight.grad.item(), rel=1e-4)


def test_the_surface_over_two_weights_matches_pytorch():
    model, dataset = prepare_iris()
    options = {"paths": "none", "x": "output.bias[2]", "y": "hidden.weight[3, 1]"}
    surface = compute_view("loss-surface", model, dataset, options=options)
    assert surface.current == pytest.approx([-0.8595, -0.7244])
    us, vs = np.linspace(surface.low, surface.high, len(surface.losses)).T
    for row, column in list(np.ndindex(surface.losses.shape))[::12]:
        weights = to_tensors(model)
        weights["output.bias"][2], weights["hidden.weight"][3, 1] = us[column], vs[row]
        expected = compute_iris_loss(weights, dataset.train.inputs, dataset.train.targets)
        assert surface.losses[row, column] == pytest.approx(expected.item(), rel=1e-4)


def test_the_principal_plane_is_that_of_pytorch_and_its_losses_match():
    model, dataset = prepare_iris(steps=30)
    surface = compute_view("loss-surface", model, dataset, options={"paths": "preview"})
    ((path, points),) = surface.paths
    vectors = torch.tensor(
        np.array([np.concatenate([*each.parameters.values()], None) for each in path.networks])
    )
    left, singular_values, _ = torch.linalg.svd(vectors - vectors[-1], full_matrices=False)
    np.testing.assert_allclose(abs(points), abs(left * singular_values)[:, :2], atol=1e-5)
    assert len(points) == 31 and surface.current == pytest.approx(points[0])
    corner = vectors[-1] + torch.tensor(surface.high @ surface.plane.directions)
    weights = to_tensors(model)
    torch.nn.utils.vector_to_parameters(corner, weights.values())
    expected = compute_iris_loss(weights, dataset.train.inputs, dataset.train.targets)
    assert surface.losses[-1, -1] == pytest.approx(expected.item(), rel=1e-4)


def test_the_surface_can_be_cancelled_midway():
    def cancel(activity, fraction):
        if (fraction or 0) > 0.01:
            raise Cancelled

    with pytest.raises(Cancelled):
        get_exportable_view("loss-surface").compute_result(
            ViewInput(*prepare_iris(), options={"paths": "none"}), cancel
        )


def test_a_draft_surface_is_not_reused_for_the_final_one(monkeypatch):
    monkeypatch.setattr(loss_surface, "MULTIPLICATION_BUDGET", 3e6)
    model, dataset = prepare_iris()
    compute_surface = partial(compute_view, "loss-surface", model, dataset, options={"paths": "none"})
    draft, final = compute_surface(quality="draft"), compute_surface()
    assert len(draft.losses) == len(final.losses) and draft.sample_count < final.sample_count
    np.testing.assert_array_equal(compute_surface(previous_value=draft).losses, final.losses)


def test_a_run_keeps_its_path_when_the_sample_has_another_length():
    model = visnet.load("input T=4x1 | rnn 2 last | dense 1")
    path = RunPath("this run", 0, (model.network, model.network))
    assert list_path_sources(ViewInput(model.bind(T=6), run_paths=(path,)))[0] == "runs"


def test_batch_statistics_hold_one_chunk_of_feature_maps_at_a_time():
    model = visnet.load("input 32x32x1 | conv 64 1x1 | batchnorm | batchnorm | globalavgpool | dense 2")
    images = np.random.default_rng(0).normal(size=(256, 32, 32, 1)).astype(np.float32)
    compute_statistics = partial(apply_batch_statistics, model.network, ["norm1"], images, ignore_progress)
    compute_statistics()  # Compiles the plans.
    tracemalloc.start()
    try:
        statistics = compute_statistics().weights["norm1"]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    weights = model.network.weights[model.network.graph.layers[1].name]["weight"].ravel()
    np.testing.assert_allclose(statistics["variance"], images.var() * weights**2, rtol=1e-4)
    assert peak_bytes < images.nbytes * 64


def test_batch_statistics_match_pytorch_in_training_mode():
    model, dataset = prepare_iris("input 4 | batchnorm | dense 3 tanh | batchnorm | dense 3 softmax", batch=8)
    model = model.with_weights({"norm2.weight": [1, 2, 3], "norm2.bias": [0, -1, 1]})
    statistics = compute_view("batch", model, dataset, options={"layer": "norm2", "channel": 1})
    weights, normalization = to_tensors(model), model.network.normalization
    inputs = (dataset.train.inputs[statistics.rows] - np.array(normalization.mean)) / normalization.deviation

    def normalize(values, layer):
        return functional.batch_norm(
            values, None, None, weights[f"{layer}.weight"], weights[f"{layer}.bias"], True
        )

    hidden = (
        normalize(torch.tensor(inputs), "norm1") @ weights["hidden.weight"] + weights["hidden.bias"]
    ).tanh()
    assert statistics.variance == pytest.approx(hidden[:, 1].var(correction=0).item(), rel=1e-4)
    np.testing.assert_allclose(statistics.outputs[:, 0], normalize(hidden, "norm2")[:, 1], atol=1e-4)


def test_the_window_draws_each_run_on_the_surface(open_window, show_view, wait_until_idle):
    window = open_window("spiral")
    trainer = window.workspace.get_controller(TrainingController)
    for optimizer in ("sgd", "adam"):
        trainer.change_settings(optimizer=optimizer, steps=4)
        window.bound_actions["Reset"].trigger()
        window.bound_actions["Train"].trigger()
        wait_until_idle(window)
    widget = show_view(window, "loss-surface")
    wait_until_idle(window)
    (current, points), (earlier, _) = widget.result.value.paths
    assert current.title == "this run" and earlier.title.startswith("run 1: sgd")
    assert widget.result.value.current == pytest.approx(points[-1])
    window.bound_actions["Copy Figure"].trigger()
    wait_until_idle(window)
    assert b"run 1: sgd" in QGuiApplication.clipboard().mimeData().data("image/svg+xml").data()


@pytest.mark.parametrize(
    ("view", "model", "arguments", "expected"),
    [
        ("descent", "backprop", {"label": [1.0, 0.0], "node": "w5", "textbook_names": True}, "−0.0640"),
        ("loss-surface", "backprop", {"label": [1.0, 0.0]}, "SGD at 0.5"),
        (
            "loss-surface",
            "backprop",
            {"label": [1.0, 0.0], "options": {"paths": "optimizers"}},
            "RMSProp at 0.5",
        ),
        ("batch", "input 4 | batchnorm | dense 3 softmax", {"data": "iris"}, "x̂ = (x − μ) / √(σ² + ε)"),
    ],
)
def test_each_view_is_exported(view, model, arguments, expected):
    assert expected in visnet.render_svg(model, view=view, **arguments)
