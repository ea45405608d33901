"""The window with several inputs and outputs, and with an input of any size."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPoint, Qt

import visnet
from tests.data.test_window import drop_file
from visnet.gui.data_import.dialog import DataDialog
from visnet.training.run import train
from visnet.workspace.documents import DocumentController
from visnet.workspace.images import ImageInputController
from visnet.workspace.lessons import LessonController
from visnet.workspace.preparation import prepare_model_and_data
from visnet.workspace.sample import InputSample
from visnet.workspace.stepper import Stepper

TEXT = (
    "image = input 8x8x1 | conv 2 3x3 relu | globalavgpool | age = input 2 | first = dense 2 | "
    "second = dense 2 tied to first from pool | joined = concat from first second | "
    "kind = dense 3 softmax output | size = dense 1 from joined"
)


def test_each_input_has_an_editor_and_each_output_a_prediction(open_window, qtbot, wait_until_idle):
    window = open_window(visnet.load(TEXT))
    workspace, panel = window.workspace, window.panels["Input"].widget()
    field, pad = panel.editor.editors["age"].fields[1], panel.editor.editors["image"].pad
    field.selectAll()
    qtbot.keyClicks(field, "7")
    qtbot.mouseClick(pad, Qt.MouseButton.LeftButton, pos=QPoint(pad.width() // 2, pad.height() // 2))
    wait_until_idle(window)
    image = workspace.get_input("image")
    assert np.ptp(image) > 0 and list(workspace.get_input("age")) == [0, 7]
    expected = workspace.model.value.predict((image, [0, 7]))
    kind, size = (card.summary for card in panel.predictions if card.isVisible())
    np.testing.assert_allclose(kind.probabilities, expected["kind"][0], atol=1e-6)
    assert float(size.prediction.replace("−", "-")) == pytest.approx(expected["size"].item(), abs=1e-3)


def test_it_steps_both_ways_and_trains(open_window, qtbot, wait_until_idle, have_same_weights):
    rng = np.random.default_rng(0)
    data = (rng.random((40, 8, 8)), rng.random((40, 2))), (np.arange(40) % 3, rng.random(40))
    model, dataset = prepare_model_and_data(visnet.build(TEXT, steps=30), visnet.load_data(data))
    window = open_window(model)
    workspace, stepper = window.workspace, window.workspace.get_controller(Stepper)
    workspace.attach_dataset(model, dataset)
    wait_until_idle(window)
    window.bound_actions["Go to Start"].trigger()
    stages = []
    while stepper.step and stepper.step.stage != stepper.timeline.stages[-1]:
        stages.append(stepper.step.stage)
        window.bound_actions["Step Over"].trigger()
        wait_until_idle(window)
    backward = {stage.layer for stage in stages if stage.phase.name == "BACKWARD"}
    assert backward == set(model.network.graph.shapes) - {"image", "age"}
    window.bound_actions["Train"].trigger()
    qtbot.waitUntil(lambda: workspace.model.value.state.step == 30, timeout=60_000)
    wait_until_idle(window)
    assert have_same_weights(workspace.model.value, train(model, dataset))


def test_a_dropped_npz_file_with_the_layers_names_is_data(open_window, qtbot, wait_until_idle, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "data.npz"
    kinds = np.array(["a", "b", "c"])[np.arange(30) % 3]
    np.savez(path, image=rng.random((30, 8, 8)), age=rng.random((30, 2)), kind=kinds, size=rng.random(30))
    window = open_window(visnet.load(TEXT))
    drop_file(window, path)
    wait_until_idle(window)
    qtbot.mouseClick(window.findChild(DataDialog).open_button, Qt.MouseButton.LeftButton)
    wait_until_idle(window)
    assert window.workspace.model.value.select_output("kind").class_names == ("a", "b", "c")
    assert list(window.workspace.recording.value.output_scores) == ["kind", "size"]


def test_training_keeps_a_sample_of_another_length(open_window, qtbot, wait_until_idle, have_same_weights):
    inputs = np.random.default_rng(0).normal(size=(30, 5, 2))
    model = visnet.build("input T=4x2 | gru 2 last | dense 1", steps=20)
    model, dataset = prepare_model_and_data(model, visnet.load_data((inputs, inputs[:, -1, 0])))
    window = open_window(model)
    workspace = window.workspace
    workspace.attach_dataset(model, dataset)
    workspace.sample.set(InputSample(np.ones((9, 2), np.float32)))
    window.bound_actions["Train"].trigger()
    qtbot.waitUntil(lambda: workspace.model.value.state.step == 20, timeout=60_000)
    wait_until_idle(window)
    assert workspace.dataset.value is dataset and workspace.recording.value.network.graph.sizes == {"T": 9}
    assert have_same_weights(workspace.document_model, train(model, dataset))


def test_a_lesson_keeps_a_sample_of_another_length(open_window, wait_until_idle, tmp_path):
    window, path = open_window(visnet.load("input T=4x2 | dense 3")), tmp_path / "lesson.visnet"
    workspace = window.workspace
    workspace.sample.set(InputSample(np.ones((7, 2), np.float32), np.zeros((7, 3), np.float32)))
    wait_until_idle(window)
    expected = workspace.recording.value.loss
    lessons, documents = (
        workspace.get_controller(LessonController),
        workspace.get_controller(DocumentController),
    )
    lessons.add_page()
    assert not lessons.needs_page
    documents.save(path)
    wait_until_idle(window)
    documents.open(path)
    wait_until_idle(window)
    assert workspace.notification.value is None
    assert (workspace.network.graph.sizes, workspace.recording.value.loss) == ({"T": 7}, expected)


def test_an_open_size_follows_the_image_without_changing_the_document(open_window, wait_until_idle, tmp_path):
    model = visnet.load("input H=16xW=16x1 | conv 2 3x3")
    model = replace(model, encoding=replace(model.encoding, follows_image_size=True))
    window = open_window(model)
    workspace = window.workspace
    Image.new("L", (20, 12), 90).save(tmp_path / "wide.png")
    workspace.get_controller(ImageInputController).open_file(tmp_path / "wide.png")
    wait_until_idle(window)
    assert (
        workspace.recording.value.after["output"].shape == workspace.network.graph.output_shape == (10, 18, 2)
    )
    assert workspace.document_model is model and not workspace.get_controller(DocumentController).modified
