"""All scores in the window describe the same weights and samples."""

from dataclasses import replace

import numpy as np
import pytest

import visnet
from visnet.gui.analysis.charts import get_header_scores
from visnet.gui.frame_timer import FrameTimer
from visnet.gui.training.feature import PanelHost
from visnet.model.element import ElementRef
from visnet.training.evaluation import evaluate
from visnet.training.interactive import FULL_SPEED
from visnet.workspace.misclassified_samples import MisclassifiedSamples
from visnet.workspace.training import TrainingController

TIMEOUT_MS = 120_000


class PanelDriver:
    def __init__(self, window, qtbot, show_view):
        self.window, self.workspace, self._qtbot = window, window.workspace, qtbot
        self.trainer = self.workspace.get_controller(TrainingController)
        window.panels["Training"].show()
        self.wait_until(lambda: window.findChild(PanelHost).panel is not None)
        self.panel = window.findChild(PanelHost).panel
        self.confusion, self.curves = show_view(window, "confusion"), show_view(window, "curves", 1)

    def refresh(self):
        self.window.findChild(FrameTimer).frame_due.emit()

    def wait_until(self, condition):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=TIMEOUT_MS)

    def trigger(self, title):
        action = self.window.bound_actions[title]
        self.wait_until(action.isEnabled)
        action.trigger()

    def get_accuracies(self):
        lines = self.curves.plots.figure.charts[0].lines
        return {line.name: line.header_value for line in lines if line.header_value is not None}

    def assert_scores_are_current(self, name="test"):
        self.wait_until(lambda: not self.workspace.jobs.is_busy())
        self.refresh()
        model, samples = self.workspace.model.value, self.workspace.dataset.value.test
        mistake_count = np.count_nonzero(model.predict(samples.inputs).argmax(axis=1) != samples.targets)
        assert self.get_accuracies()[name] == pytest.approx(1 - mistake_count / len(samples))
        assert self.panel.scores["accuracy"].value.text() == f"{1 - mistake_count / len(samples):.1%}"
        assert self.confusion.heading.text().split()[0::3] == [f"{mistake_count:,}", f"{len(samples):,}"]
        assert self.panel.data_counts.text().endswith(f"{len(samples):,} {name}")


@pytest.fixture
def open_panel(open_window, qtbot, show_view):
    return lambda *arguments: PanelDriver(open_window(*arguments), qtbot, show_view)


@pytest.fixture
def large_table(tmp_path):
    """It has more test rows than a running measurement scores."""
    inputs = np.random.default_rng(0).normal(size=(12_000, 3)).astype(np.float32)
    np.savez(tmp_path / "large.npz", x=inputs, y=inputs[:, 0] * inputs[:, 1] > inputs[:, 2])
    return tmp_path / "large.npz"


def test_scores_are_current_after_pause_stop_rewind_and_edit(open_panel, large_table):
    driver = open_panel("input 3 | dense 8 tanh | dense 2 softmax", large_table)
    workspace = driver.workspace
    for title in ("Pause", "Stop"):
        target_step = workspace.model.value.state.step + 15
        driver.trigger("Train")
        driver.wait_until(lambda step=target_step: workspace.model.value.state.step >= step)
        driver.refresh()
        displayed = driver.confusion.view.figure.evaluation
        assert driver.get_accuracies()["test"] == displayed.accuracy
        assert f"800 scored at step {displayed.step}" in driver.panel.progress.status_label.text()
        driver.trigger(title)
        driver.assert_scores_are_current()
        assert "scored at" not in driver.panel.progress.status_label.text()
    driver.panel.progress.timeline.setValue(2)
    driver.assert_scores_are_current()
    workspace.set_weight(ElementRef.parse("output.bias[0]", workspace.network.graph), 3)
    driver.assert_scores_are_current()
    assert "training" not in driver.get_accuracies()


def test_the_window_keeps_the_best_weights_as_a_script_does(open_panel, have_same_weights):
    driver = open_panel("input 2 | dense 32 relu | dense 2 softmax", "spiral")
    driver.trainer.change_settings(patience=50, learning_rate=0.3)
    expected = visnet.train(driver.workspace.model.value, driver.workspace.dataset.value)
    driver.trainer.step_rate.set(FULL_SPEED)
    driver.trigger("Train")
    driver.assert_scores_are_current()
    assert have_same_weights(driver.workspace.model.value, expected)
    assert (
        f"best weights, from step {expected.state.step - 50:,}" in driver.panel.progress.status_label.text()
    )
    assert list(driver.get_accuracies()) == ["training", "validation", "test"]
    assert driver.panel.data_counts.text() == "320 train, 80 val, 100 test"
    driver.trigger("Train One Batch")
    driver.assert_scores_are_current()
    assert not have_same_weights(driver.workspace.model.value, expected)


def test_weights_of_unknown_origin_are_unverified_until_reset(open_panel):
    driver = open_panel(visnet.build("input 4 | dense 3 softmax", {"output.bias": [0, 1, 0]}), "iris")
    driver.trigger("Train One Batch")
    driver.assert_scores_are_current("unverified")
    assert [line.name for line in driver.curves.plots.figure.charts[0].lines] == [
        "training",
        "unverified",
    ]
    assert driver.confusion.baseline.text() == "Majority baseline 33.3%"
    driver.trigger("Reset")
    driver.assert_scores_are_current("test")


def test_an_edit_clears_the_misclassification_notification(open_panel):
    workspace = (driver := open_panel("mnist-dense", "mnist-sample")).workspace
    workspace.get_controller(MisclassifiedSamples).show_next()
    driver.wait_until(
        lambda: workspace.notification.value and "1,000 test samples" in workspace.notification.value.text
    )
    workspace.set_weight(ElementRef.parse("output.bias[0]", workspace.network.graph), 3)
    assert workspace.notification.value is None


def test_recorded_values_are_not_shown_for_other_weights(untrained):
    model, data = untrained(steps=100)
    trained = visnet.train(model, data)
    assert get_header_scores(trained)["test loss"] == pytest.approx(evaluate(trained, data).loss)
    edited = replace(trained, network=trained.network.with_tensor("output", "bias", [3, 0, 0]))
    assert set(get_header_scores(edited, evaluate(edited, data))) == {"test loss", "test accuracy"}
