"""The settings popup, and the marks of frozen layers."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt

from tests.training.test_window import LEFT, TrainingDriver
from visnet.gui.features.layer_tree import LayerTree
from visnet.model.element import ElementRef


@pytest.fixture
def open_settings(open_window, qtbot, show_view):
    def open_page(title, *arguments):
        driver = TrainingDriver(open_window(*arguments), qtbot, show_view)
        settings = driver.panel.settings
        qtbot.mouseClick(settings.more_button, LEFT)
        bar = settings.tabs.tabBar()
        index = next(index for index in range(bar.count()) if bar.tabText(index) == title)
        driver.click(bar, bar.tabRect(index).center())
        return driver, settings

    return open_page


def test_epochs_set_the_steps_and_the_schedule_is_drawn(open_settings):
    driver, settings = open_settings("Schedule", "iris")
    assert not settings.fields["final_rate"].widget.isVisible()
    settings.fields["schedule"].widget.textActivated.emit("Cosine")
    for name, text in {
        "epochs": "2",
        "warmup": "9",
        "betas": "0.8, 0.95",
        "class_weights": "Balanced",
    }.items():
        driver.type_setting(name, text)
    driver.wait_until(settings.fields["final_rate"].widget.isVisible)
    recipe = driver.model.recipe
    assert (recipe.steps, recipe.betas, recipe.class_weights) == (48, (0.8, 0.95), "balanced")
    driver.wait_until(lambda: settings.schedule_preview.figure.charts[0].lines[0].header_value < 0.01)
    rates = settings.schedule_preview.figure.charts[0].lines[0].points[:, 1]
    assert (len(rates), rates.argmax(), rates[0]) == (48, 9, pytest.approx(0.001))
    driver.type_setting("steps", "30")
    assert (driver.model.recipe.steps, driver.model.recipe.epochs) == (30, None)
    settings.popup.close()


def test_the_preview_shows_the_chosen_augmentation(open_settings, qtbot):
    driver, settings = open_settings("Augmentation", "mnist-dense")
    page = settings.augmentation
    driver.click(page.boxes["flip"], QPoint(8, page.boxes["flip"].height() // 2))
    assert driver.model.recipe.augment == ("flip",)
    for text in ("1", "7"):
        page.amounts["flip"].selectAll()
        qtbot.keyClicks(page.amounts["flip"], text)
        qtbot.keyClick(page.amounts["flip"], Qt.Key.Key_Return)
    assert "from 0 to 1" in driver.workspace.notification.value.text and page.amounts["flip"].text() == "1"
    driver.wait_until_idle()
    images = page.preview.figure.images
    np.testing.assert_array_equal(images[0, 0], driver.workspace.dataset.value.train.inputs[0])
    np.testing.assert_array_equal(images[:, 3], images[:, 0, :, ::-1])
    settings.popup.close()


def test_freezing_marks_the_layer_list_and_the_canvas(open_window, qtbot, show_view):
    driver = TrainingDriver(open_window("iris"), qtbot, show_view)
    items, canvas = driver.window.findChild(LayerTree).items, driver.show_view("graph")
    driver.wait_until_idle()
    before = canvas.grab().toImage()
    driver.trainer.set_frozen("hidden", True)
    marked = {element for element, item in items.items() if not item.icon(0).isNull()}
    assert marked == {ElementRef("hidden", (), tensor) for tensor in (None, "weight", "bias")}
    driver.wait_until(lambda: canvas.grab().toImage() != before)
