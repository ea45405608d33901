import csv
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtWidgets import QFileDialog

from visnet.analysis.view_input import ViewInput
from visnet.analysis.weight_diff import compute_weight_diffs
from visnet.data.dataset import Samples
from visnet.data.open import open_data
from visnet.gui.analysis.figure_view import get_content_rect, get_scale
from visnet.gui.analysis.regression import RegressionFigure
from visnet.gui.inputs.panel import InputPanel
from visnet.gui.theme import DARK
from visnet.gui.training.feature import PanelHost
from visnet.model.element import ElementRef
from visnet.model.encoding import Encoding
from visnet.training.evaluation import Evaluation, evaluate
from visnet.training.interactive import FULL_SPEED
from visnet.training.run import reinitialize_model, train
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController
from visnet.workspace.views import get_exportable_view

TIMEOUT_MS = 120_000
LEFT = Qt.MouseButton.LeftButton


class TrainingDriver:
    """Operates the training controls of a real window with the mouse and keyboard."""

    def __init__(self, window, qtbot, show_view):
        self.window, self.workspace, self._qtbot = window, window.workspace, qtbot
        self.show_view = partial(show_view, window)
        self.trainer, self.runs = (
            self.workspace.get_controller(TrainingController),
            self.workspace.get_controller(RunHistory),
        )

    @property
    def model(self):
        return self.workspace.model.value

    @property
    def panel(self):
        self.window.panels["Training"].show()
        self.wait_until(lambda: self.window.findChild(PanelHost).panel is not None)
        return self.window.findChild(PanelHost).panel

    def wait_until(self, condition):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=TIMEOUT_MS)

    def wait_until_idle(self):
        self.wait_until(lambda: not self.workspace.jobs.is_busy())

    def press_button(self, title):
        button = self.window.toolbar.widgetForAction(self.window.bound_actions[title])
        self.wait_until(button.isEnabled)
        self._qtbot.mouseClick(button, LEFT)

    def click(self, widget, point):
        self._qtbot.mouseClick(widget, LEFT, pos=QPointF(point).toPoint())

    def set_focus(self, widget):
        self.window.activateWindow()
        widget.setFocus()
        self.wait_until(widget.hasFocus)

    def press_key(self, widget, key):
        self.set_focus(widget)
        self._qtbot.keyClick(widget, key)

    def type_setting(self, setting, text):
        line = self.panel.settings.fields[setting].line
        line.selectAll()
        self._qtbot.keyClicks(line, text)
        self._qtbot.keyClick(line, Qt.Key.Key_Return)

    def click_figure(self, widget, point):
        self.click(widget, point * get_scale(widget))

    def train_fully(self):
        self.trainer.step_rate.set(FULL_SPEED)
        self.press_button("Train")
        self.wait_until_idle()

    def train_until(self, step):
        self.press_button("Train")
        self.wait_until(lambda: self.model.state.step >= step)


@pytest.fixture
def open_driver(open_window, qtbot, show_view):
    return lambda *arguments: TrainingDriver(open_window(*arguments), qtbot, show_view)


def test_a_gallery_model_retrains_as_in_a_script_and_undo_restores_it(open_driver, have_same_weights):
    driver = open_driver("iris")
    opened = driver.model
    assert not driver.window.panels["Training"].isVisible()
    driver.train_fully()
    assert have_same_weights(driver.model, train(reinitialize_model(opened), driver.workspace.dataset.value))
    assert driver.window.panels["Training"].isVisible()
    driver.wait_until(lambda: "Step 5,000" in driver.panel.progress.status_label.text())
    assert "Iris" in driver.panel.data_title.text()
    driver.workspace.undo()
    assert driver.model is opened


def test_the_notification_action_trains_from_the_pretrained_weights(open_driver, qtbot, have_same_weights):
    driver = open_driver("iris")
    opened = driver.model
    driver.train_fully()
    qtbot.mouseClick(driver.window.notification_bar.action_button, LEFT)
    driver.wait_until_idle()
    assert have_same_weights(driver.model, train(opened, driver.workspace.dataset.value))


def test_pause_and_stop_keep_the_displayed_model_and_do_not_change_the_result(open_driver, have_same_weights):
    driver = open_driver("spiral")
    opened = driver.model
    for button in ("Pause", "Stop"):
        driver.train_until(driver.model.state.step + 3)
        driver.press_button(button)
        displayed = driver.model
        driver.wait_until_idle()
        assert driver.model is displayed and displayed.state.step < 1000
    driver.train_fully()
    assert have_same_weights(driver.model, train(opened, driver.workspace.dataset.value))


def test_an_edit_and_a_new_setting_take_effect_in_mid_run(open_driver):
    driver = open_driver("spiral")
    driver.train_until(3)
    driver.type_setting("learning_rate", "0,000001")
    driver.workspace.set_weight(ElementRef("hidden1", (0, 0), "weight"), 7)
    step = driver.model.state.step
    driver.wait_until(lambda: driver.model.state.step > step + 3)
    assert driver.model.recipe.learning_rate == 1e-6
    assert driver.workspace.network.weights["hidden1"]["weight"][0, 0] == pytest.approx(7, abs=1e-3)
    driver.workspace.undo()
    assert not driver.trainer.active


def test_an_uncommitted_setting_is_applied_on_train(open_driver, qtbot):
    driver = open_driver("spiral")
    field = driver.panel.settings.fields["steps"]
    driver.set_focus(field.widget)
    field.line.selectAll()
    qtbot.keyClicks(field.line, "7")
    driver.train_fully()
    assert driver.model.state.step == 7


def test_a_layer_frozen_in_mid_run_stops_learning(open_driver):
    driver = open_driver("spiral")
    driver.train_until(3)
    menu = driver.panel.settings.frozen.menu()
    menu.aboutToShow.emit()
    menu.actions()[0].trigger()
    before = driver.model
    driver.wait_until(lambda: driver.model.state.step > before.state.step + 3)
    first, second, _ = compute_weight_diffs(before.network, driver.model.network)
    assert first.rms == 0 < second.rms


def test_a_click_on_the_curves_rewinds_to_that_step(open_driver):
    driver = open_driver("spiral")
    driver.train_fully()
    plots = driver.show_view("curves").plots
    driver.wait_until(lambda: plots.figure and plots.figure.charts[0].step == 6000)
    driver.click_figure(plots.viewport(), plots.figure.layout_plots(get_content_rect(plots))[1].center())
    assert driver.model.state.step == pytest.approx(3000, abs=400) and driver.runs.rewound


def test_a_non_numeric_setting_is_reported_and_reverted(open_driver):
    driver = open_driver("spiral")
    driver.type_setting("batch", "many")
    assert "Batch size must be an integer" in driver.workspace.notification.value.text
    assert driver.panel.settings.fields["batch"].line.text() == "100"


def test_reset_is_undone_and_gives_other_weights_when_pressed_again(open_driver, have_same_weights):
    driver = open_driver("iris")
    opened = driver.model
    driver.press_button("Reset")
    first = driver.model
    driver.press_button("Reset")
    assert not have_same_weights(opened, first) and not have_same_weights(first, driver.model)
    driver.workspace.undo()
    driver.workspace.undo()
    assert driver.model is opened


def test_train_is_enabled_after_a_failed_or_cancelled_run(open_driver):
    driver = open_driver("input 2 | dense 1", "circle")
    driver.trainer.change_settings(loss="cross-entropy")
    driver.train_fully()
    assert "binary cross-entropy" in driver.workspace.notification.value.text
    driver.trainer.change_settings(loss=None, steps=10**9)
    driver.train_until(1)
    driver.workspace.jobs.cancel("train")
    driver.wait_until(driver.window.bound_actions["Train"].isEnabled)


def test_training_without_data_shows_an_error(open_driver):
    driver = open_driver("backprop")
    driver.press_button("Train")
    assert "needs data" in driver.workspace.notification.value.text


def test_closing_or_opening_in_mid_run_ends_it(open_driver):
    driver = open_driver("spiral")
    opened, data = driver.model, driver.workspace.dataset.value
    driver.train_until(2)
    driver.workspace.open(opened, data)
    driver.wait_until_idle()
    assert driver.model is opened and not driver.runs.checkpoints.value
    driver.train_until(2)  # The fixture closes the window, and fails on a leaked thread.


def test_divergence_pauses_and_its_action_restarts_at_a_lower_rate(open_driver, qtbot):
    driver = open_driver("input 4 | dense 6 | dense 3", "iris")
    driver.trainer.change_settings(optimizer="sgd", learning_rate=3.0, loss="squared-error")
    driver.train_fully()
    assert (
        driver.trainer.status.value == "paused"
        and "stopped being finite" in driver.workspace.notification.value.text
    )
    for view_id in ("curves", "boundary", "confusion", "layers", "changes"):
        driver.show_view(view_id).grab()
    qtbot.mouseClick(driver.window.notification_bar.action_button, LEFT)
    driver.wait_until_idle()
    assert driver.model.state.step == driver.model.recipe.steps


def test_rewinding_displays_a_checkpoint_and_training_branches_from_it(open_driver, have_same_weights):
    driver = open_driver("spiral")
    opened, data = driver.model, driver.workspace.dataset.value
    driver.train_fully()
    end, timeline = driver.model, driver.panel.progress.timeline
    # At full speed, only a few early checkpoints are independent of the machine's load.
    driver.wait_until(lambda: timeline.value() > 2)
    driver.press_key(timeline, Qt.Key.Key_Left)
    assert driver.runs.rewound
    timeline.setValue(timeline.maximum() // 2)
    earlier = train(opened, data, steps=driver.model.state.step)
    assert 0 < driver.model.state.step < end.state.step and have_same_weights(driver.model, earlier)
    driver.wait_until(lambda: driver.workspace.recording.value.network is driver.model.network)
    driver.type_setting("learning_rate", "0.002")
    driver.train_fully()
    assert have_same_weights(driver.model, train(replace(earlier, recipe=driver.model.recipe), data))
    (retained,) = driver.runs.overlaid
    assert retained.network is end.network
    lines = driver.show_view("curves").plots.figure.charts[0].lines
    assert "run 1: rate 0.015" in [line.name for line in lines]
    page = driver.show_view("changes")
    driver.press_key(page.fields["reference"].widgets[-1], Qt.Key.Key_Down)
    driver.wait_until(
        lambda: np.array_equal(
            page.view.figure.differences[0].before, end.network.weights["hidden1"]["weight"]
        )
    )


def test_a_confusion_cell_opens_its_samples_most_confident_first(open_driver, qtbot):
    driver = open_driver("spiral")
    page, data = driver.show_view("confusion"), driver.workspace.dataset.value
    probabilities = driver.model.predict(data.test.inputs)
    rows = [
        row
        for row in np.argsort(-probabilities[:, 0])
        if data.test.targets[row] == 1 and probabilities[row, 0] > 0.5
    ]
    driver.click_figure(page.view, page.view.figure.get_cell_rect(page.view.area, 1, 0).center())
    assert driver.workspace.sample.value.row == ("test", rows[0])
    driver.press_key(page.samples, Qt.Key.Key_Down)
    assert driver.workspace.sample.value.row == ("test", rows[1])
    assert page.heading.text() == f"B predicted as A, {len(rows)} times"
    qtbot.mouseClick(page.back, LEFT)
    misclassified = np.flatnonzero(probabilities.argmax(axis=1) != data.test.targets)
    assert page.samples.model().rowCount() == len(misclassified)
    driver.click(page.samples.viewport(), page.samples.visualRect(page.samples.model().index(0)).center())
    assert driver.workspace.sample.value.row == (
        "test",
        misclassified[probabilities[misclassified].max(axis=1).argmax()],
    )


def test_an_action_shows_the_most_confident_misclassification(open_driver, qtbot):
    driver = open_driver("iris")
    driver.window.bound_actions["Most Confident Mistake"].trigger()
    driver.wait_until_idle()
    assert driver.workspace.sample.value.row == ("test", 18)
    assert "versicolor predicted as" in driver.workspace.notification.value.text
    qtbot.mouseClick(driver.window.notification_bar.action_button, LEFT)
    assert driver.workspace.sample.value.row != ("test", 18)
    assert "Mistake 2 of 2" in driver.workspace.notification.value.text


def test_the_decision_boundary_handles_clicks_added_points_and_noise(open_driver, qtbot):
    driver = open_driver("spiral")
    page, before = driver.show_view("boundary"), driver.workspace.dataset.value
    figure = page.view.figure
    corner = figure.get_plot_rect(page.view.area).topRight() + QPointF(-4, 4)
    driver.click_figure(page.view, corner)
    assert (driver.workspace.sample.value.values > 0.8).all()
    driver.click_figure(
        page.view, figure.layout_thumbnails(page.view.area)[ElementRef("hidden2", (3,))].center()
    )
    assert driver.workspace.selection.value == ElementRef("hidden2", (3,))
    for _ in range(2):
        driver.press_key(page.tool, Qt.Key.Key_Down)
    assert page.tool.currentText() == "Add B"
    driver.click_figure(page.view, corner)
    driver.window.findChild(InputPanel).playground.noise.setValue(12)
    after = driver.workspace.dataset.value.train
    assert len(after) == len(before.train) + 1 and after.targets[-1] == 1 and (after.inputs[-1] > 0.8).all()
    assert not np.array_equal(after.inputs[:-1], before.train.inputs)
    assert np.array_equal(open_data(*driver.workspace.dataset.value.origin).train.inputs, after.inputs)
    driver.wait_until(page.remove_button.isVisible)
    qtbot.mouseClick(page.remove_button, LEFT)
    assert len(driver.workspace.dataset.value.train) == len(before.train)


def test_a_regression_shows_predicted_against_actual_in_its_own_units(open_driver, prices):
    driver = open_driver("input 2 | dense 8 tanh | dense 1", str(prices))
    driver.train_fully()
    page = driver.show_view("confusion")
    driver.wait_until(
        lambda: (
            page.view.figure.evaluation.loss == evaluate(driver.model, driver.workspace.dataset.value).loss
        )
    )
    actual, predicted = page.view.figure.pairs.T
    assert actual.min() > 30_000 and np.corrcoef(actual, predicted)[0, 1] > 0.95


def test_metrics_are_exported(open_driver, tmp_path):
    driver = open_driver("iris")
    driver.train_fully()
    driver.wait_until(driver.window.bound_actions["Export Metrics…"].isEnabled)
    driver.window.bound_actions["Export Metrics…"].trigger()
    driver.window.findChild(QFileDialog).fileSelected.emit(str(tmp_path / "metrics.csv"))
    driver.wait_until_idle()
    *_, last = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert last["step"] == "5000" and float(last["test accuracy"]) >= 0.93


@pytest.mark.parametrize("view_id", ["curves", "layers", "confusion", "boundary"])
def test_a_figure_is_painted_with_no_window_and_stays_in_its_area(qapp, untrained, view_id):
    model, data = untrained()
    view = get_exportable_view(view_id)
    figure = view.load_painter()(view.compute_result(ViewInput(train(model, data, steps=200), data)))
    area = QRectF(QPointF(20, 20), figure.get_export_size())
    image = QImage(area.adjusted(-20, -20, 20, 20).size().toSize(), QImage.Format.Format_ARGB32)
    image.fill(0)
    with QPainter(image) as painter:
        figure.paint(painter, area, DARK)
    painted = np.frombuffer(image.constBits(), np.uint32).reshape(image.height(), image.width()) != 0
    assert painted[18:-18, 18:-18].sum() == painted.sum() > 2000


@pytest.mark.parametrize("targets", [[1, np.inf], [np.inf, -np.inf], [1e30, 1e30]])
def test_the_regression_plot_contains_its_points_for_extreme_targets(qapp, targets):
    samples = Samples(np.zeros((2, 1), np.float32), np.array(targets, np.float32)[:, None])
    figure = RegressionFigure(Evaluation(samples, np.ones((2, 1), np.float32), 0), Encoding())
    image = QImage(400, 300, QImage.Format.Format_ARGB32)
    with QPainter(image) as painter:
        figure.paint(painter, area := QRectF(image.rect()), DARK)
    assert any(
        figure.find_point(area, QPointF(x, y)) == 0 for x in range(0, 400, 8) for y in range(0, 300, 8)
    )
