from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QContextMenuEvent, QImage, QWheelEvent
from PySide6.QtWidgets import QApplication, QMenu

import visnet
from visnet.explanation.steps import Phase
from visnet.formatting import format_number
from visnet.gui.canvas.static_layer import PixmapCache
from visnet.model.element import ElementRef
from visnet.model.network import Network
from visnet.ops import Unsupported
from visnet.workspace.changes import ChangeReason
from visnet.workspace.stepper import Stepper

LEFT = Qt.MouseButton.LeftButton


def repaint_texts(canvas, painted):
    """Repaint with an empty cache, so that every visible string is recorded."""
    canvas._pixmap_cache = PixmapCache()
    painted.clear()
    canvas.grab()
    return painted.texts


def grab_pixels(canvas):
    image = canvas.grab().toImage().convertToFormat(QImage.Format.Format_RGB32)
    return np.frombuffer(image.constBits(), np.uint8).reshape(-1, 4).astype(int)


def wait_for_camera(qtbot, canvas):
    qtbot.waitUntil(lambda: not canvas.controller.camera_controller.is_animating)


def test_iris_fits_beside_every_panel_and_each_number_can_be_clicked(open_canvas, qtbot, painted):
    window, workspace, canvas = open_canvas()
    window.panels["Training"].show()
    QApplication.processEvents()
    texts = repaint_texts(canvas, painted)
    assert not painted.find_overlaps()
    assert not painted.find_outside(canvas.rect())
    for layer, tensor, array in workspace.network.iter_tensors():
        for index in np.ndindex(array.shape):
            assert format_number(array[index]) in texts
            qtbot.mouseClick(
                canvas, LEFT, pos=canvas.locate_element(ElementRef(layer, index, tensor)).toPoint()
            )
            assert workspace.selection.value == ElementRef(layer, index, tensor)
    qtbot.keyClick(canvas, Qt.Key.Key_Escape)
    assert workspace.selection.value is None


def test_inputs_and_weights_are_edited_in_place(open_canvas, qtbot, wait_until_idle):
    window, workspace, canvas = open_canvas("tiny-conv")

    def enter_text(text, key=Qt.Key.Key_Return):
        qtbot.keyClicks(canvas.editor, text)
        qtbot.keyClick(canvas.editor, key)
        wait_until_idle(window)
        return workspace.recording.value.before["conv"][0, 0, 0]

    weight = canvas.locate_element(ElementRef("conv", (1, 1, 0, 0), "weight")).toPoint()
    qtbot.mouseDClick(canvas, LEFT, pos=weight)
    assert enter_text("2") == 3 + 2 * 3
    qtbot.mouseClick(canvas, LEFT, pos=canvas.locate_element(ElementRef("input", (1, 1, 0))).toPoint())
    qtbot.keyClicks(canvas, "-")
    assert enter_text("1.5") == 3 - 2 * 1.5
    qtbot.mouseDClick(canvas, LEFT, pos=weight)
    assert enter_text("7", Qt.Key.Key_Escape) == 0
    qtbot.mouseDClick(canvas, LEFT, pos=weight)
    assert enter_text("seven") == 0
    assert workspace.notification.value.is_error
    workspace.undo()
    assert workspace.network.weights["conv"]["weight"][1, 1, 0, 0] == 0


def test_one_weight_of_millions_can_be_revealed_and_fit_restores_the_camera(open_canvas, qtbot, painted):
    window, workspace, canvas = open_canvas("mnist-cnn")
    repaint_texts(canvas, painted)
    fitted_camera = canvas.camera
    for element in (
        ElementRef("hidden", (3000, 1001), "weight"),
        ElementRef("conv2", (4, 0, 31, 63), "weight"),
    ):
        workspace.reveal_element(element)
        wait_for_camera(qtbot, canvas)
        assert canvas.find_element(QPointF(*canvas.viewport.center)) == element
        assert format_number(
            workspace.network.weights[element.layer]["weight"][element.index]
        ) in repaint_texts(canvas, painted)
    window.bound_actions["Fit"].trigger()
    wait_for_camera(qtbot, canvas)
    assert canvas.camera == fitted_camera


def test_the_wheel_zooms_at_the_pointer_and_a_drag_pans(open_canvas, qtbot):
    _, workspace, canvas = open_canvas("mnist-cnn")
    displayed = canvas.controller.scene.diagram.find_value_panel("conv1").axes[0].order
    element = ElementRef("conv1", (14, 14, displayed[2]))
    point = canvas.locate_element(element)
    no_buttons = (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier)
    for _ in range(12):
        notch = QWheelEvent(
            point, point, QPoint(), QPoint(0, 120), *no_buttons, Qt.ScrollPhase.NoScrollPhase, False
        )
        QApplication.sendEvent(canvas, notch)
    assert canvas.camera.zoom > 10
    assert workspace.hover.value == element
    before = canvas.camera
    qtbot.mousePress(canvas, LEFT, pos=QPoint(300, 200))
    qtbot.mouseMove(canvas, QPoint(340, 170))
    qtbot.mouseRelease(canvas, LEFT, pos=QPoint(340, 170))
    assert canvas.camera == before.translate(40, -30)
    assert workspace.selection.value is None


@pytest.mark.parametrize("model", ["iris", "tiny-conv", "mnist-resnet"])
def test_incremental_repainting_matches_a_full_repaint(open_canvas, model):
    _, workspace, canvas = open_canvas(model)
    stepper, camera_controller = workspace.get_controller(Stepper), canvas.controller.camera_controller
    canvas.controller.zoom_by(1.3, canvas.viewport.center)
    for index, fraction in enumerate([0.2, 0.21, 0.25, 0.3, 0.6, 0.61, 0.63]):
        stepper.seek(fraction * stepper.timeline.duration)
        camera_controller.pan(23 * (-1) ** index, -7)
        cached = grab_pixels(canvas)
        canvas._pixmap_cache = PixmapCache()
        assert (np.abs(cached - grab_pixels(canvas)).max(axis=1) > 90).mean() < 2e-4


def test_the_update_step_shows_the_new_weights(open_canvas, wait_until_idle, painted):
    window, workspace, canvas = open_canvas()
    workspace.set_model_without_undo(
        replace(workspace.model.value, recipe=replace(workspace.model.value.recipe, optimizer="sgd")),
        ChangeReason.EDIT,
    )
    workspace.sample.set(replace(workspace.sample.value, target=1))
    wait_until_idle(window)
    stepper = workspace.get_controller(Stepper)
    stepper.go_to(stepper.timeline.find_step(ElementRef("hidden", (), "weight"), Phase.UPDATE))
    wait_until_idle(window)
    gradient = workspace.recording.value.gradients.weights["hidden"]["weight"][0, 0]
    assert format_number(0.61 - workspace.model.value.recipe.learning_rate * gradient) in repaint_texts(
        canvas, painted
    )


def test_an_unsupported_layer_is_drawn_and_those_before_it_have_values(open_canvas, painted):
    model = visnet.load("lenet")
    graph = model.network.graph
    graph = graph.with_layer("conv2", op=Unsupported(shape=graph.shapes["conv2"], kind="DeformConv"))
    network = Network(graph, model.network.weights, model.network.normalization)
    _, workspace, canvas = open_canvas(replace(model, network=network))
    assert any(text.startswith("DeformConv") for text in repaint_texts(canvas, painted))
    assert set(workspace.recording.value.after) == {"input", "conv1", "pool1"}


def test_the_context_menu_acts_on_what_was_clicked(open_canvas, wait_until_idle, painted):
    window, workspace, canvas = open_canvas()
    point = canvas.locate_element(ElementRef("hidden", (1,))).toPoint()
    QApplication.sendEvent(canvas, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, point))
    menu = canvas.findChild(QMenu)
    next(action for action in menu.actions() if action.text() == "Ablate").trigger()
    menu.close()
    wait_until_idle(window)
    assert workspace.network.graph["hidden"].ablated_units == {1}
    assert "off" in repaint_texts(canvas, painted)


def test_hovering_over_a_term_highlights_both_of_its_factors(open_canvas):
    _, workspace, canvas = open_canvas("tiny-conv")
    workspace.selection.set(ElementRef("conv", (1, 2, 0)))

    def grab_element():
        box = canvas.camera.map_box(canvas.controller.diagram.find_box(ElementRef("input", (2, 3, 0))))
        return canvas.grab(QRectF(*box).toRect()).toImage()

    plain = grab_element()
    workspace.hover.set(ElementRef("conv", (1, 1, 0, 0), "weight"))
    assert grab_element() != plain
    workspace.hover.set(ElementRef("conv", (0,), "bias"))
    assert grab_element() == plain


@pytest.mark.parametrize("width", [170, 320, 400, 480])
def test_the_legend_of_a_narrow_canvas_stays_clear_of_the_zoom_buttons(open_canvas, painted, width):
    _, _, canvas = open_canvas()
    canvas.resize(width, canvas.height())
    repaint_texts(canvas, painted)
    boxes = [each.outline.boundingRect() for each in painted if each.text in ("weights", "values")]
    assert min((box.left() for box in boxes), default=width) >= canvas.note_indent
    assert boxes or width < 320
