import subprocess
import sys
import threading
from dataclasses import dataclass

import pytest
from PySide6.QtCore import QSizeF, Qt
from PySide6.QtGui import QColor, QImage
from PySide6.QtTest import QTest

import visnet
from visnet.cli import main
from visnet.errors import VisnetError
from visnet.gui.export.dialog import ExportDialog
from visnet.workspace import views
from visnet.workspace.view_definition import View
from visnet.workspace.view_requirements import HAS_DATASET

IRIS_COLOR = QColor(150, 0, 0)
"""The color that SampleCountFigure paints for the 150 samples of iris."""


@dataclass
class SampleCountFigure:
    result: object

    def get_export_size(self):
        return QSizeF(100, 50)

    def paint(self, painter, area, theme):
        painter.fillRect(area, QColor(self.result.value, 0, 0))


def count_samples(view_input, progress):
    return len(view_input.dataset.train) + len(view_input.dataset.test)


@pytest.fixture
def register_view(monkeypatch):
    def register_view(compute=count_samples):
        painter = f"{__name__}:SampleCountFigure"
        view = View("samples", "Sample count", painter, requirements=(HAS_DATASET,), compute=compute)
        monkeypatch.setattr(views, "VIEWS", [*views.VIEWS, view])

    return register_view


def get_center_color(image):
    return image.pixelColor(image.rect().center())


def test_a_registered_view_is_in_the_view_bar_and_is_computed_in_a_job_once_visible(
    register_view, open_window, show_view
):
    threads = []
    register_view(lambda *arguments: threads.append(threading.current_thread()) or count_samples(*arguments))
    window = open_window("iris", "iris")
    assert not threads
    assert get_center_color(show_view(window, "samples").grab().toImage()) == IRIS_COLOR
    assert threading.main_thread() not in threads


def test_a_view_displays_the_error_of_its_computation(register_view, open_window, show_view):
    def raise_error(view_input, progress):
        raise VisnetError("Too few samples.")

    register_view(raise_error)
    assert show_view(open_window("iris", "iris"), "samples").view.placeholder == "Too few samples."


def test_a_registered_view_is_in_the_export_dialog(register_view, open_window, wait_until_idle):
    register_view()
    window = open_window("iris", "iris")
    window.bound_actions["Export Figure…"].trigger()
    dialog = window.findChild(ExportDialog)
    (item,) = dialog.list.findItems("Sample count", Qt.MatchFlag.MatchExactly)
    QTest.mouseClick(
        dialog.list.viewport(), Qt.MouseButton.LeftButton, pos=dialog.list.visualItemRect(item).center()
    )
    wait_until_idle(window)
    assert get_center_color(dialog.image_label.pixmap().toImage()) == IRIS_COLOR


def test_a_registered_view_is_rendered_by_the_api_and_the_command(qapp, register_view, tmp_path):
    register_view()
    api_path, command_path = tmp_path / "api.png", tmp_path / "command.png"
    visnet.render("iris", api_path, data="iris", view="samples")
    main(["render", "iris", "--data", "iris", "--view", "samples", "--out", str(command_path)])
    assert [get_center_color(QImage(str(path))) for path in (api_path, command_path)] == [IRIS_COLOR] * 2


def test_a_view_whose_requirement_is_unmet_is_not_offered(register_view, open_window, tmp_path):
    register_view()
    window = open_window("tiny-conv")
    window.bound_actions["Export Figure…"].trigger()
    assert not window.findChild(ExportDialog).list.findItems("Sample count", Qt.MatchFlag.MatchExactly)
    with pytest.raises(VisnetError, match="The samples view needs data"):
        visnet.render("tiny-conv", tmp_path / "figure.png", view="samples")


@pytest.mark.parametrize("view", views.VIEWS, ids=lambda view: view.id)
def test_every_painter_reference_resolves(view):
    assert callable(view.load_painter())


def test_the_help_lists_the_views_without_importing_qt_or_numba():
    command = [sys.executable, "-X", "importtime", "-m", "visnet", "render", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "boundary" in result.stdout
    assert not [name for name in ("numba", "PySide6") if name in result.stderr]
