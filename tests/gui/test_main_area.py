"""Choosing the views of the main area, and what a registered view can depend on."""

from dataclasses import dataclass, replace
from itertools import combinations

import msgspec
import numpy as np
import pytest
from PySide6.QtCore import QPoint, QSizeF, Qt
from PySide6.QtGui import QColor, QImage, QKeySequence
from PySide6.QtTest import QTest

import visnet
from visnet.formats.gallery import get_guided_lesson_path
from visnet.formats.visnet.lesson_archive import write_lesson
from visnet.formats.visnet.page_schema import PageSchema
from visnet.gui.export.slides import ExportSlide
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.inputs.sample_browser import SampleBrowser
from visnet.gui.main_area.area import MainArea
from visnet.gui.theme import THEMES
from visnet.gui.training.panel import TrainingPanel
from visnet.gui.training.rewind_bar import RewindBar
from visnet.model.element import ElementRef
from visnet.workspace import views
from visnet.workspace.lessons import LessonController
from visnet.workspace.training import TrainingController
from visnet.workspace.view_controls import Choice, Slider
from visnet.workspace.view_definition import Dependency, View

LEFT = Qt.MouseButton.LeftButton
NEURON = ElementRef("hidden", (1,))


@dataclass
class ActivationFigure:
    """Fills its area with a red level of 100 times the activation."""

    result: object

    def get_export_size(self):
        return QSizeF(100, 50)

    def paint(self, painter, area, theme):
        painter.fillRect(area, QColor(round(100 * abs(self.result.value)), 0, 0))

    def find_element(self, area, point):
        return NEURON if area.contains(point) else None


def get_activation(view_input, progress):
    return view_input.recording.after[view_input.options["layer"]][view_input.options["unit"]]


@pytest.fixture
def activation_view(monkeypatch):
    view = View(
        "activation",
        "One activation",
        f"{__name__}:ActivationFigure",
        compute=get_activation,
        uses=Dependency.RECORDING,
        controls=(Choice("layer", "Layer", ("hidden", "output")), Slider("unit", "Unit", 0, 1)),
    )
    monkeypatch.setattr(views, "VIEWS", [*views.VIEWS, view])


def activate_window(window):
    window.activateWindow()
    assert QTest.qWaitForWindowActive(window)


def press_keys(window, *shortcuts):
    activate_window(window)
    for keys in shortcuts:
        QTest.keySequence(window, QKeySequence(keys))
        QTest.qWait(1)


def get_red_level(image):
    return image.pixelColor(image.rect().center()).red()


def test_only_the_views_that_apply_are_offered(open_window):
    with_kernels = set(open_window("tiny-conv").findChild(MainArea).get_titles())
    with_data = set(open_window("iris").findChild(MainArea).get_titles())
    assert {"kernels", "maps"} <= with_kernels - with_data
    assert {"curves", "boundary", "confusion"} <= with_data - with_kernels


def test_the_keyboard_chooses_one_view_or_two(open_window):
    area = (window := open_window("iris")).findChild(MainArea)
    first, second, third, *_ = area.get_titles()
    for keys, expected in (
        ("F6", [second]),
        ("F7", [second, first]),
        ("F8", [second, third]),
        ("Shift+F6", [first, third]),
        ("F7", [first]),
    ):
        press_keys(window, keys)
        assert area.view_ids == expected
        assert {view_id for view_id, widget in area.view_widgets.items() if widget.isVisible()} == {*expected}
    assert area.canvas.hasFocus()


def test_choosing_the_view_of_the_other_pane_swaps_them_and_either_can_be_closed(open_window, show_view):
    area = (window := open_window("iris")).findChild(MainArea)
    show_view(window, "boundary", 1)
    show_view(window, "boundary", 0)
    assert area.view_ids == ["boundary", "graph"]
    QTest.mouseClick(area.panes[0].bar.split_button, LEFT)
    assert area.view_ids == ["graph"] and area.canvas.isVisible()


def test_a_narrow_view_bar_keeps_the_current_tab_and_lists_the_rest_under_more(open_window, show_view):
    area = (window := open_window("iris")).findChild(MainArea)
    show_view(window, "changes", 1)
    bar = area.panes[1].bar
    area.setOrientation(Qt.Orientation.Horizontal)
    area.setSizes([500, 290])
    tabs = [tab for tab in bar.tabs.values() if tab.isVisible()]
    titles = [each.text() for each in (*tabs, *bar.more_button.menu().actions())]
    assert bar.tabs["changes"] in tabs and sorted(titles) == sorted(area.get_titles().values())
    assert sum(each.sizeHint().width() for each in (*tabs, bar.more_button, bar.split_button)) <= bar.width()


@pytest.mark.parametrize(
    ("model", "chosen_id", "expected"),
    [
        ("spiral", None, ["graph", "boundary"]),
        ("iris", None, ["graph", "curves"]),
        ("iris", "graph", ["graph"]),
    ],
)
def test_training_opens_a_second_view_unless_the_user_chose_the_layout(
    open_window, show_view, wait_until_idle, model, chosen_id, expected
):
    window = open_window(model)
    if chosen_id:
        show_view(window, chosen_id)
    window.bound_actions["Train One Batch"].trigger()
    wait_until_idle(window)
    assert window.findChild(MainArea).view_ids == expected
    (panel := window.findChild(TrainingPanel)).refresh()
    assert panel.scores["accuracy"].isVisible() == ("curves" not in expected)


def test_a_view_follows_the_sample_and_its_controls_and_a_click_selects(
    activation_view, open_window, show_view
):
    window = open_window("iris")
    widget, workspace = show_view(window, "activation"), window.workspace
    assert get_red_level(widget.view.grab().toImage()) == 19  # tanh(0.1903)
    activate_window(window)
    (box := widget.fields["layer"].widgets[-1]).setFocus()
    QTest.keyClick(box, Qt.Key.Key_Down)
    slider = widget.fields["unit"].widgets[-1]
    QTest.mouseClick(slider, LEFT, pos=QPoint(slider.width() - 2, slider.height() // 2))
    workspace.set_input((2,), 5.0)
    show_view(window, "activation")
    expected = workspace.model.value.predict(workspace.sample.value.values)[0, 1]
    assert get_red_level(widget.view.grab().toImage()) == round(100 * expected) != 68
    QTest.mouseClick(widget.view, LEFT, pos=QPoint(50, 50))
    assert workspace.selection.value == NEURON


def test_a_page_keeps_its_views_and_options_in_the_window_and_on_its_slide(
    activation_view, open_window, show_view, tmp_path
):
    window = open_window("iris")
    show_view(window, "activation").set_options({"layer": "output", "unit": 1})
    show_view(window, "boundary", 1)
    write_lesson((window.workspace.get_controller(LessonController).capture_page(),), tmp_path / "a.visnet")
    window = open_window(tmp_path / "a.visnet")
    area, page = window.findChild(MainArea), window.workspace.get_controller(LessonController).page
    area.refresh()
    assert area.view_ids == ["activation", "boundary"]
    assert get_red_level(area.view_widgets["activation"].view.grab().toImage()) == 68
    slide = ExportSlide(ExportSnapshot(page), None, is_lesson=True).to_renderable().to_image(1)
    assert slide.pixelColor(200, 360) == QColor(68, 0, 0)


def test_render_takes_a_views_options(qapp, activation_view, cli, tmp_path):
    path = tmp_path / "figure.png"
    arguments = "render", "iris", "--view", "activation", "--out", path
    assert cli(*arguments, "--option", "layer=output", "--option", "unit=1")[0] == 0
    assert get_red_level(QImage(str(path))) == 68
    visnet.render("iris", path, view="activation", options={"unit": 1})
    assert get_red_level(QImage(str(path))) == 100
    for option, message in (
        ("layer=conv", "hidden, output"),
        ("unit=2", "from 0 to 1"),
        ("a=1", "layer, unit"),
    ):
        code, _, error = cli(*arguments, "--option", option)
        assert code and message in error


def test_a_version_1_page_with_the_training_panel_keeps_its_curves():
    state = msgspec.convert({"look": {"panels": ["Training"]}}, PageSchema).to_state({}.get)
    assert state.view_state.view_ids == ("graph", "curves")
    alone = state.with_view_state(side_view=None)
    assert (
        msgspec.json.decode(msgspec.json.encode(PageSchema.from_state(alone)), type=PageSchema).to_state(
            {}.get
        )
        == alone
    )


def test_a_page_with_an_unknown_view_shows_the_network(open_window, tmp_path):
    page = open_window("iris").workspace.get_controller(LessonController).capture_page()
    write_lesson((replace(page, state=page.state.with_view_state(view="future")),), tmp_path / "a.visnet")
    assert open_window(tmp_path / "a.visnet").findChild(MainArea).view_ids == ["graph"]


def test_a_presented_page_has_a_large_boundary_and_can_be_trained(open_window, qtbot, wait_until_idle):
    window = open_window(get_guided_lesson_path("overfitting"))
    area, panel = window.findChild(MainArea), window.findChild(TrainingPanel)
    press_keys(window, "F5")
    qtbot.waitUntil(panel.buttons["Train"].isVisible)
    assert area.view_ids == ["boundary", "curves"] and not area.panes[0].bar.isVisible()
    view = area.view_widgets["boundary"].view
    assert view.figure.get_plot_rect(view.area).width() > 0.75 * min(view.area.width(), view.area.height())
    window.workspace.get_controller(TrainingController).change_settings(steps=2)
    QTest.mouseClick(panel.buttons["Train"], LEFT)
    wait_until_idle(window)
    assert window.model.state.step == 2


def test_the_input_panel_calls_rows_unverified_as_the_scores_do(open_window, wait_until_idle):
    window = open_window(visnet.build("input 4 | dense 3 softmax", {"output.bias": [0, 1, 0]}), "iris")
    split = window.findChild(SampleBrowser).split
    assert split.itemText(0) == "Unverified"
    window.bound_actions["Reset"].trigger()
    wait_until_idle(window)
    assert split.itemText(0) == "Test"


def test_the_rewind_bar_and_a_notification_are_never_stacked(open_window, wait_until_idle):
    window = open_window("spiral")
    workspace, bars = window.workspace, (window.findChild(RewindBar), window.notification_bar)
    window.bound_actions["Train One Batch"].trigger()
    wait_until_idle(window)
    for change, expected in (
        (lambda: workspace.show_info("Saved."), [False, True]),
        (lambda: workspace.get_controller(TrainingController).rewind(0), [True, False]),
        (lambda: workspace.show_info("Saved."), [False, True]),
        (lambda: workspace.notification.set(None), [True, False]),
    ):
        change()
        assert [bar.isVisible() for bar in bars] == expected


COLOR_VISION = {
    "normal": np.eye(3),
    # Viénot, Brettel and Mollon's projections, in linear RGB.
    "protanopia": [[0.1124, 0.8876, 0], [0.1124, 0.8876, 0], [0.004, -0.004, 1]],
    "deuteranopia": [[0.2928, 0.7072, 0], [0.2928, 0.7072, 0], [-0.0223, 0.0223, 1]],
}


@pytest.mark.parametrize("vision", COLOR_VISION)
@pytest.mark.parametrize("theme", THEMES.values(), ids=THEMES)
def test_the_colors_of_a_family_differ_with_color_blindness(theme, vision):
    families = [
        theme.classes,
        [theme.splits[name] for name in ("training", "validation", "test")],
        *(
            [each.to_color(-1), each.to_color(1)]
            for each in (theme.weights, theme.activations, theme.gradients)
        ),
    ]
    for family in families:
        linear = np.array([color.getRgbF()[:3] for color in family]) ** 2.2
        perceived = (linear @ np.transpose(COLOR_VISION[vision])).clip(0, 1) ** (1 / 2.2)
        assert min(np.linalg.norm(one - other) for one, other in combinations(perceived, 2)) > 0.2, family


def test_the_view_menu_lists_the_views_and_fits_a_small_screen(open_window):
    area = (window := open_window("iris")).findChild(MainArea)
    for _ in range(2):
        (menu := window.menus["View/Second View"]).aboutToShow.emit()
    titles = [action.text() for action in menu.actions() if not action.isSeparator()]
    assert titles == [*area.get_titles().values(), "Next Second View", "Previous Second View"]
    menu.actions()[titles.index("Boundary")].trigger()
    assert area.view_ids == ["graph", "boundary"]
    view_menu = window.menus["View"]
    assert sum(view_menu.actionGeometry(action).height() for action in view_menu.actions()) <= 650


@pytest.mark.parametrize(("model", "is_offered"), [("iris", False), ("tiny-attention", True)])
def test_the_transformer_menu_is_offered_only_for_transformers(open_window, model, is_offered):
    window = open_window(model)
    window.menus["Network"].aboutToShow.emit()
    assert window.menus["Network/Transformer"].menuAction().isVisible() == is_offered
