from itertools import pairwise

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

import visnet
from visnet.analysis.decision_boundary import compute_plot_domain
from visnet.analysis.view_input import ViewInput
from visnet.errors import VisnetError
from visnet.gui.analysis.figure_view import get_scale
from visnet.gui.export.feature import _create_export_factory
from visnet.gui.inputs.panel import InputPanel
from visnet.gui.main_area.area import MainArea
from visnet.model.element import ElementRef
from visnet.workspace.training import TrainingController
from visnet.workspace.views import get_exportable_view

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def window(open_window):
    window = open_window("spiral")
    window.resize(1366, 768)
    return window


@pytest.fixture
def controls(window):
    return window.findChild(InputPanel).playground


@pytest.fixture
def train(window, wait_until_idle):
    def train_model(**settings):
        trainer = window.workspace.get_controller(TrainingController)
        trainer.change_settings(steps=5, **settings)
        trainer.train()
        wait_until_idle(window)
        return window.model

    return train_model


def test_only_toy_data_has_the_controls(open_window):
    assert open_window().findChild(InputPanel).playground is None


def test_clicks_change_the_features_and_layers_and_can_be_undone(window, controls):
    original = window.model
    for button in (
        *controls.feature_buttons[4:6],
        controls.unit_steppers[0].plus,
        controls.layer_stepper.minus,
    ):
        QTest.mouseClick(button, LEFT)
    assert (
        window.model.architecture
        == "input 2 | features 'x1,x2,x1*x2,sin(6*x1)' | dense 9 tanh | dense 2 softmax"
    )
    expected = original.network.weights["hidden1"]["weight"]
    np.testing.assert_array_equal(window.model.network.weights["hidden"]["weight"][:2, :8], expected)
    for _ in range(4):
        window.bound_actions["Undo"].trigger()
    assert window.model is original
    assert [button.isChecked() for button in controls.feature_buttons] == [True] * 2 + [False] * 5


def test_the_last_feature_stays_on(window, controls):
    for button in controls.feature_buttons[:2]:
        QTest.mouseClick(button, LEFT)
    assert controls.feature_buttons[1].isChecked()
    assert "at least one feature" in window.workspace.notification.value.text


def test_the_data_changes_in_place_and_keeps_the_hidden_weights(window, controls, train):
    expected = train().network.weights["hidden2"]["weight"]
    for slider, fraction in ((controls.samples, 0.43), (controls.split, 0.28)):
        QTest.mouseClick(slider, LEFT, pos=QPoint(round(slider.width() * fraction), slider.height() // 2))
    for name, output in (("gaussians", "dense 1"), ("circle", "dense 2 softmax")):
        QTest.mouseClick(controls.dataset_buttons[name], LEFT)
        dataset = window.workspace.dataset.value
        assert (dataset.name, len(dataset.train), len(dataset.test)) == (name, 140, 60)
        assert window.model.architecture.endswith(f"tanh | {output}")
        np.testing.assert_array_equal(window.model.network.weights["hidden2"]["weight"], expected)
    assert train().state.step == 5


def test_neurons_display_their_responses_and_the_boundary_enlarges_one(window, train, show_view):
    model, canvas = train(), window.findChild(MainArea).canvas
    page, scene = show_view(window, "boundary", 1), canvas.controller.scene
    actual, weights = scene.responses.activations["hidden1"], model.network.weights["hidden1"]
    domain, offset = compute_plot_domain(window.workspace.dataset.value), 0.5 / actual.shape[1]
    top_left = domain.to_inputs(np.array([[offset, 1 - offset]]))[0]
    np.testing.assert_allclose(
        actual[:, 0, 0], np.tanh(top_left @ weights["weight"] + weights["bias"]), atol=1e-5
    )
    assert scene.diagram.layout_input.is_narrow
    assert canvas.camera.zoom >= 1
    titles = [box.captions[0].box for box in scene.diagram.layer_boxes.values()]
    assert all(left.right <= right.x for left, right in pairwise(titles))
    neuron = ElementRef("hidden2", (3,))
    QTest.mouseClick(canvas, LEFT, pos=canvas.locate_element(neuron).toPoint())
    window.workspace.hover.set(None)
    page.refresh()
    assert page.view.figure.enlarged_neuron == neuron
    window.bound_actions["Neuron Responses"].trigger()
    assert canvas.controller.scene.responses is None


def test_runs_are_compared_exported_and_restored(window, controls, train, show_view, tmp_path):
    first, first_dataset = train(), window.workspace.dataset.value
    QTest.mouseClick(controls.dataset_buttons["xor"], LEFT)
    second = train(learning_rate=0.1)
    view = show_view(window, "runs").view
    comparison = view.figure.comparison
    assert comparison.list_differences() == ["Data", "Learning rate"]
    for run, model, data in zip(comparison.runs, (first, second), ("spiral", "xor"), strict=True):
        assert run.step_count == 5
        assert run.get_final_score("test loss") == pytest.approx(visnet.evaluate(model, data).loss, rel=1e-4)
    _create_export_factory(window)(get_exportable_view("runs"), False).save(tmp_path / "runs.svg")
    assert "Learning rate" in (tmp_path / "runs.svg").read_text()
    button = view.figure.layout_columns(view.area)[0].button
    QTest.mouseClick(view, LEFT, pos=(button.center() * get_scale(view)).toPoint())
    assert window.model.network is first.network
    assert window.workspace.dataset.value is first_dataset
    runs = show_view(window, "runs").view.figure.comparison.runs
    assert [(run.summary.settings["Data"], run.summary.is_current) for run in runs] == [
        ("Spiral", True),
        ("XOR", False),
    ]
    window.bound_actions["Undo"].trigger()
    assert window.model is second


def test_an_export_draws_the_responses_unless_they_are_off(cli, tmp_path):
    for value, image_count in (("true", 20), ("false", 0)):
        path = tmp_path / f"{value}.svg"
        assert cli("render", "spiral", "--out", path, "--option", f"responses={value}")[0] == 0
        assert path.read_text().count("<image") == image_count


def test_the_axes_of_the_boundary_are_options():
    view, dataset = get_exportable_view("boundary"), visnet.load_data("iris")
    view_input, names = ViewInput(visnet.load("iris"), dataset, quality="draft"), dataset.feature_names

    def get_feature_pair(**options):
        return view.compute_result(view.apply_options(view_input, options)).value.domain.feature_pair

    assert get_feature_pair(x=names[1], y=names[0].upper()) == (1, 0)
    assert get_feature_pair(x=names[3]) == (3, 2)
    with pytest.raises(VisnetError, match="two different features"):
        get_feature_pair(x=names[0], y=names[0])


def test_presenting_the_boundary_keeps_the_controls(window, controls, show_view):
    show_view(window, "boundary", 1)
    window.bound_actions["Present"].trigger()
    assert controls.isVisible()
    assert window.panels["Inspector"].isHidden()
    window.bound_actions["End Presentation"].trigger()
    assert not window.panels["Inspector"].isHidden()
