"""A seeded random walk over the whole window. VISNET_WALK=10000 VISNET_WALK_SEED=1 runs a long one."""

import collections
import os
import random

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QApplication,
    QComboBox,
    QDialog,
    QFileDialog,
    QLineEdit,
    QWidget,
)

from visnet.analysis.neuron_responses import compute_responses
from visnet.errors import VisnetError
from visnet.formats.gallery import GALLERY
from visnet.gui.analysis.figure_view import get_scale
from visnet.gui.canvas.static_layer import PixmapCache
from visnet.gui.canvas.widget import Canvas
from visnet.gui.inputs.panel import InputPanel
from visnet.gui.main_area.area import MainArea
from visnet.gui.training.rewind_bar import RewindBar
from visnet.model.engine import record
from visnet.workspace.documents import DocumentController
from visnet.workspace.responses import ResponseController
from visnet.workspace.training import TrainingController
from visnet.workspace.view_results import ViewResultController

STEPS = int(os.environ.get("VISNET_WALK", "300"))
SEED = int(os.environ.get("VISNET_WALK_SEED", "0"))
CHECK_EVERY = 50
MODELS = [
    *(name for name in GALLERY if name != "mnist-cnn"),
    "input 5x7x3 | conv 3 2x2 same stride 2 | batchnorm relu | avgpool 2 | flatten | dropout 0.3 | dense 1",
    "input 3 | '<b>&x</b>' = dense 3 gelu | multiply from input '<b>&x</b>' | dense 2 logsoftmax",
    "input 4 | dense 3 | unsupported 3 op LSTM | dense 2",
]
TYPED_TEXTS = ["0", "1", "3", "-2.5", "0.3", "1e30", "nan", "", "hidden", "<i>é</i>", "2x2", "1,5"]
KEYS = [
    Qt.Key.Key_Right,
    Qt.Key.Key_Left,
    Qt.Key.Key_Up,
    Qt.Key.Key_Down,
    Qt.Key.Key_Space,
    Qt.Key.Key_Escape,
]
LEFT, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


class RandomWalker:
    def __init__(self, window, directory):
        self.window, self.directory, self.rng = window, directory, random.Random(SEED)
        self.history = collections.deque(maxlen=12)
        self.triggered = set()

    def take_step(self):
        dialogs = [each for each in self.window.findChildren(QDialog) if each.isVisible()]
        if popup := QApplication.activePopupWidget():
            popup.close()
        elif dialogs:
            self.answer_dialog(dialogs[-1])
        else:
            moves = {
                self.trigger_action: 40,
                self.click_widget: 30,
                self.move_pointer: 14,
                self.type_text: 8,
                self.press_key: 6,
                self.open_model: 2,
            }
            moves |= {
                self.rewind_training: 3,
                self.choose_view: 6,
                self.edit_toy_problem: 5,
                self.restore_run: 2,
            }
            self.rng.choices(list(moves), list(moves.values()))[0](self.window)
        QTest.qWait(1)

    def pick_widget(self, root, kind):
        usable = [each for each in root.findChildren(kind) if each.isVisible() and each.isEnabled()]
        widget = self.rng.choice(usable) if usable else root
        self.history.append(
            f"{type(widget).__name__} {widget.accessibleName()} in {type(widget.parent()).__name__}"
        )
        return widget

    def pick_point(self, widget):
        return QPoint(self.rng.randint(0, widget.width()), self.rng.randint(0, widget.height()))

    def trigger_action(self, window):
        usable = [
            each for title, each in window.bound_actions.items() if each.isEnabled() and title != "Quit"
        ]
        action = self.rng.choice(usable)
        self.history.append(action.text())
        self.triggered.add(action.text())
        action.trigger()

    def click_widget(self, root):
        widget = self.pick_widget(root, self.rng.choice([QAbstractButton, QComboBox, QWidget, QWidget]))
        if isinstance(widget, QComboBox):
            QTest.keyClick(widget, self.rng.choice([Qt.Key.Key_Down, Qt.Key.Key_Up]))
        elif isinstance(widget, QAbstractButton):
            if not (hasattr(widget, "menu") and widget.menu()):  # Its menu would block.
                QTest.mouseClick(widget, LEFT)
        else:
            QTest.mousePress(widget, LEFT, NO_MODIFIER, self.pick_point(widget))
            QTest.mouseRelease(widget, LEFT, NO_MODIFIER, self.pick_point(widget))

    def move_pointer(self, window):
        """Hover, zoom, click or double-click on the central widget."""
        center = window.centralWidget()
        global_position = center.mapToGlobal(self.pick_point(center))
        widget = center.childAt(center.mapFromGlobal(global_position)) or center
        position, wheel_delta = (
            widget.mapFromGlobal(global_position),
            QPoint(0, self.rng.choice([-480, 120, 480])),
        )
        self.history.append(f"point at {position}")
        QTest.mouseMove(widget, position)
        if (move := self.rng.choice([None, QTest.mouseClick, QTest.mouseClick, QTest.mouseDClick])) is None:
            rest = Qt.MouseButton.NoButton, NO_MODIFIER, Qt.ScrollPhase.NoScrollPhase, False
            QApplication.sendEvent(
                widget, QWheelEvent(QPointF(position), QPointF(global_position), QPoint(), wheel_delta, *rest)
            )
        elif not isinstance(widget, QAbstractButton):
            move(widget, LEFT, NO_MODIFIER, position)

    def type_text(self, root):
        if isinstance(field := self.pick_widget(root, QLineEdit), QLineEdit):
            field.selectAll()
            field.insert(self.rng.choice(TYPED_TEXTS))
            QTest.keyClick(field, Qt.Key.Key_Return)

    def press_key(self, window):
        QTest.keyClick(window.focusWidget() or window, self.rng.choice(KEYS))

    def open_model(self, window):
        model = self.rng.choice(MODELS)
        self.history.append(f"open {model}")
        window.workspace.get_controller(DocumentController).open(model)

    def choose_view(self, window):
        area = window.findChild(MainArea)
        pane_index, view_id = self.rng.randrange(2), self.rng.choice(list(area.get_titles()))
        self.history.append(f"show {view_id} in pane {pane_index}")
        area.choose_view(pane_index, view_id)

    def edit_toy_problem(self, window):
        controls = window.findChild(InputPanel).playground
        if controls and controls.isVisible():
            self.click_widget(controls)
        elif self.rng.random() < 0.2:
            self.history.append("open spiral")
            window.workspace.get_controller(DocumentController).open("spiral")

    def restore_run(self, window):
        area = window.findChild(MainArea)
        if "runs" in area.get_titles():
            self.history.append("restore a run")
            area.choose_view(0, "runs")
            if (view := area.view_widgets["runs"].view).figure:
                boxes = self.rng.choice(list(view.figure.layout_columns(view.area).values()))
                QTest.mouseClick(view, LEFT, NO_MODIFIER, (boxes.button.center() * get_scale(view)).toPoint())

    def rewind_training(self, window):
        position = self.rng.randrange(3)
        self.history.append(f"rewind to {position}")
        documents = window.workspace.get_controller(DocumentController)
        expected = window.model, documents.revision, documents.modified
        window.workspace.get_controller(TrainingController).rewind(position)
        assert (window.model, documents.revision, documents.modified) == expected

    def answer_dialog(self, dialog):
        self.history.append(f"answer {dialog.windowTitle()}")
        if not isinstance(dialog, QFileDialog):
            self.rng.choice([self.click_widget, self.click_widget, self.type_text, QDialog.reject])(dialog)
            return
        saving = dialog.acceptMode() is QFileDialog.AcceptMode.AcceptSave
        existing = sorted(path for path in self.directory.iterdir() if not path.name.startswith("."))
        if saving or existing:
            is_new = saving and (not existing or self.rng.random() < 0.7)
            path = self.directory / f"file{len(existing)}" if is_new else self.rng.choice(existing)
            dialog.setOption(QFileDialog.Option.DontConfirmOverwrite)
            dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
            if saving or dialog.fileMode() is QFileDialog.FileMode.ExistingFile:
                dialog.accept()
        dialog.reject()


def assert_nothing_is_stale(window):
    workspace = window.workspace
    displayed, sample = workspace.recording.value, workspace.sample.value
    assert displayed.network is workspace.network
    expected_recording = record(workspace.network, sample.values, dropout_seed=workspace.dropout_seed.value)
    for layer, values in expected_recording.after.items():
        np.testing.assert_array_equal(displayed.after[layer], values)
    is_latest = window.model is workspace.model.value
    assert window.findChild(RewindBar).isHidden() == (is_latest or workspace.notification.value is not None)
    documents = workspace.get_controller(DocumentController)
    assert window.isWindowModified() == documents.modified == bool(documents.describe_unsaved_work())
    area, results = window.findChild(MainArea), workspace.get_controller(ViewResultController)
    assert [view_id for view_id in area.view_ids if area.view_widgets[view_id].isVisible()] == area.view_ids
    for result in filter(None, map(results.get_result, results.displayed_views.value)):
        assert result.input.model.network is workspace.network
        assert result.input.dataset is workspace.dataset.value
    response_controller = workspace.get_controller(ResponseController)
    if response_controller.is_active:
        expected = compute_responses(workspace.network, workspace.dataset.value)
        np.testing.assert_equal(response_controller.responses.value.activations, expected.activations)
    for canvas in filter(Canvas.isVisible, window.findChildren(Canvas)):
        cached = grab_pixels(canvas)
        canvas._pixmap_cache = PixmapCache()
        # Regions that were painted separately differ slightly along their boundaries.
        assert (np.abs(cached - grab_pixels(canvas)) > 64).mean() < 0.001


def grab_pixels(widget):
    image = widget.grab().toImage()
    return np.frombuffer(image.constBits(), np.uint8).astype(int)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # It types numbers that overflow float32.
def test_random_walk(open_window, wait_until_idle, tmp_path, monkeypatch):
    def refuse_download(*_):
        raise VisnetError("Downloads are disabled in this test.")

    monkeypatch.setattr("visnet.data.open.download_dataset", refuse_download)
    window = open_window()
    walker, workspace = RandomWalker(window, tmp_path), window.workspace

    def assert_exists(element):
        assert element is None or element.exists_in(workspace.network.graph), element

    workspace.selection.changed.connect(assert_exists)
    workspace.hover.changed.connect(assert_exists)
    try:
        for step in range(1, STEPS + 1):
            walker.take_step()
            assert_exists(workspace.selection.value)
            if step % CHECK_EVERY == 0:
                window.bound_actions["Stop"].trigger()
                wait_until_idle(window)
                assert_nothing_is_stale(window)
    finally:
        print(f"After {step} steps, ending with:", *walker.history, sep="\n")
        print("Never triggered:", sorted(window.bound_actions.keys() - walker.triggered))
