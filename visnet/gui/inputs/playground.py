"""The one-click controls for a toy set: the features, the data and the size of the network."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QRectF, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap
from PySide6.QtWidgets import QGridLayout, QHBoxLayout, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from visnet.data.builtin.synthetic import REGRESSION_TARGETS, SYNTHETIC_DATASETS, generate_dataset
from visnet.data.options import DataOptions
from visnet.gui.analysis.plotting import paint_dots, to_points, to_polygon
from visnet.gui.controls import JumpSlider
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import Theme
from visnet.gui.theme.fonts import BODY_SIZE
from visnet.gui.widgets import ALIGN_RIGHT, create_label, describe_widget, set_role
from visnet.model.mlp_edits import get_feature_terms, is_plain_mlp, list_hidden_layers
from visnet.workspace.mlp_editing import MAX_HIDDEN_LAYER_COUNT, MAX_UNIT_COUNT, MlpController
from visnet.workspace.synthetic_data import SyntheticDataController

SAMPLE_COUNTS = (20, 50, 100, 200, 500, 1000, 2000, 5000)
NOISE_LEVELS = tuple(step / 20 for step in range(21))
TEST_FRACTIONS = tuple(step / 10 for step in range(1, 10))
ICON_SIZE, ICON_PIXEL_RATIO, ICON_OPTIONS = 28, 3, DataOptions(noise=0, sample_count=400)
STEPPERS_PER_ROW = 2


def _create_chip(text: str, name: str, on_click: Callable[[], object], *, tip: str = "") -> QToolButton:
    """A small button. A click leaves the focus on the canvas."""
    button = describe_widget(QToolButton(), name, tip)
    button.setText(text)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    set_role(button, "chip")
    button.clicked.connect(lambda: on_click())
    return button


def _create_row(widgets: Sequence[QWidget], spacing: int = 3) -> QHBoxLayout:
    row = QHBoxLayout()
    row.setContentsMargins(0, 0, 0, 0)
    row.setSpacing(spacing)
    for widget in widgets:
        row.addWidget(widget)
    return row


def _render_dataset_icon(name: str, theme: Theme) -> QIcon:
    samples, pixmap = (
        generate_dataset(name, ICON_OPTIONS).train,
        QPixmap(QSize(1, 1) * ICON_SIZE * ICON_PIXEL_RATIO),
    )
    pixmap.setDevicePixelRatio(ICON_PIXEL_RATIO)
    pixmap.fill(Qt.GlobalColor.transparent)
    points = to_points(QRectF(0, 0, ICON_SIZE, ICON_SIZE), (samples.inputs + 1) / 2)
    is_regression = name in REGRESSION_TARGETS
    levels = (samples.targets[:, 0] * 4).round() / 4 if is_regression else samples.targets
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for level in sorted(set(levels.tolist()), key=abs):
            color = theme.activations.to_color(level, 0.8) if is_regression else theme.get_class_color(level)
            paint_dots(painter, to_polygon(points[levels == level]), color, 3 if is_regression else 1.6)
    return QIcon(pixmap)


class CountStepper(QWidget):
    """A count between a minus and a plus button."""

    def __init__(self, noun: str, on_step: Callable[[int], object]) -> None:
        super().__init__()
        self.minus = _create_chip("−", f"Remove {noun}", partial(on_step, -1))
        self.plus = _create_chip("+", f"Add {noun}", partial(on_step, 1))
        self.label = create_label()
        self.label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.label.setMinimumWidth(20)
        self.setLayout(_create_row([self.minus, self.label, self.plus], 0))

    def show_count(self, count: int, minimum: int, maximum: int) -> None:
        self.label.setText(f"{count:,}")
        self.minus.setEnabled(count > minimum)
        self.plus.setEnabled(count < maximum)


class SettingSlider(JumpSlider):
    """A slider over `values`. Its label has the exact value, which may be none of them."""

    def __init__[T: float](
        self, title: str, tip: str, values: Sequence[T], format_spec: str, on_change: Callable[[T], object]
    ) -> None:
        super().__init__()
        describe_widget(self, title, tip)
        self._values, self._format_spec = tuple(map(float, values)), format_spec
        self.title_label, self.value_label = create_label(title, "muted"), create_label()
        self.value_label.setAlignment(ALIGN_RIGHT)
        self.value_label.setMinimumWidth(38)
        self.setRange(0, len(values) - 1)
        self.setPageStep(1)
        self.valueChanged.connect(lambda index: on_change(values[index]))

    def show_value(self, value: float) -> None:
        self.value_label.setText(format(value, self._format_spec))
        with QSignalBlocker(self):
            self.setValue(self._values.index(min(self._values, key=lambda each: abs(each - value))))


class PlaygroundControls(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._data = self._workspace.get_controller(SyntheticDataController)
        self._mlp = self._workspace.get_controller(MlpController)
        self._displayed_key: object = None
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 4, 0, 0)
        column.setSpacing(7)
        self._feature_section, self._layer_section = self._build_features(), self._build_layers()
        for section in (self._feature_section, self._build_data(), self._layer_section):
            column.addWidget(section)
        window.theme.changed.connect(self._refresh_icons)
        self._refresh_icons()

    def refresh(self) -> None:
        network, dataset, options = self._workspace.network, self._workspace.dataset.value, self._data.options
        key = network.graph, network.normalization, dataset
        if not (dataset and options) or key == self._displayed_key:
            return
        self._displayed_key = key
        for name, button in self.dataset_buttons.items():
            button.setChecked(name == dataset.name)
        self.samples.show_value(options.sample_count)
        self.noise.show_value(options.noise)
        self.split.show_value(options.get_test_fraction())
        is_editable = is_plain_mlp(network.graph)
        for section in (self._feature_section, self._layer_section):
            section.setVisible(is_editable)
        if is_editable:
            self._refresh_network()

    def set_font_scale(self, scale: float) -> None:
        style = f"QLabel, QToolButton {{ font-size: {round(BODY_SIZE * scale)}px }}" if scale != 1 else ""
        if style != self.styleSheet():
            self.setStyleSheet(style)

    def _refresh_network(self) -> None:
        graph = self._workspace.network.graph
        for button, term in zip(self.feature_buttons, self._mlp.list_switch_terms(), strict=True):
            label = term.format_label(2)
            button.setText("sin " + label[-1] if term.frequency else label)
            describe_widget(button, f"Feature {label}", f"Give the network {label} as a feature")
            button.setChecked(term in get_feature_terms(graph))
        hidden = list_hidden_layers(graph)
        self._unit_title.setVisible(bool(hidden))
        self.layer_stepper.show_count(len(hidden), 0, MAX_HIDDEN_LAYER_COUNT)
        for index, stepper in enumerate(self.unit_steppers):
            stepper.setVisible(index < len(hidden))
            if index < len(hidden):
                stepper.show_count(graph.shapes[hidden[index].name][0], 1, MAX_UNIT_COUNT)

    def _refresh_icons(self) -> None:
        for name, button in self.dataset_buttons.items():
            button.setIcon(_render_dataset_icon(name, self._window.theme.value))

    def _apply(self, edit: Callable[..., object], *arguments: object) -> None:
        """A click toggles its button even if the edit is refused, so refresh in either case."""
        self._window.run_action(lambda: edit(*arguments))
        self._displayed_key = None
        self.refresh()

    def _build_features(self) -> QWidget:
        self.feature_buttons = [
            _create_chip("", "Feature", partial(self._apply, self._mlp.toggle_feature, index))
            for index in range(len(self._mlp.list_switch_terms()))
        ]
        return self._build_section("Features", self.feature_buttons)

    def _build_data(self) -> QWidget:
        self.dataset_buttons = {
            name: _create_chip(
                title,
                title,
                partial(self._apply, self._data.select_dataset, name),
                tip=f"{title}: {'regression' if name in REGRESSION_TARGETS else 'classification'}",
            )
            for name, (title, _) in SYNTHETIC_DATASETS.items()
        }
        for button in self.dataset_buttons.values():
            button.setIconSize(QSize(ICON_SIZE, ICON_SIZE))
            set_role(button, "tile")
        section, data = self._build_section("Toy set", list(self.dataset_buttons.values())), self._data
        self.samples = SettingSlider(
            "Samples", "The number of points", SAMPLE_COUNTS, ",", partial(self._apply, data.set_sample_count)
        )
        self.noise = SettingSlider(
            "Noise",
            "How far the points are randomly displaced",
            NOISE_LEVELS,
            ".0%",
            partial(self._apply, data.set_noise),
        )
        self.split = SettingSlider(
            "Test split",
            "The fraction of the points that is held out for testing",
            TEST_FRACTIONS,
            ".0%",
            partial(self._apply, data.set_test_fraction),
        )
        grid = QGridLayout()
        grid.setVerticalSpacing(1)
        for row, slider in enumerate((self.samples, self.noise, self.split)):
            for column, widget in enumerate((slider.title_label, slider, slider.value_label)):
                grid.addWidget(widget, row, column)
        layout = section.layout()
        assert isinstance(layout, QVBoxLayout)
        layout.addLayout(grid)
        return section

    def _build_layers(self) -> QWidget:
        self.layer_stepper = CountStepper("a hidden layer", partial(self._apply, self._mlp.step_layer_count))
        self.unit_steppers = [
            CountStepper(
                f"a neuron of hidden layer {index + 1}",
                partial(self._apply, self._mlp.step_unit_count, index),
            )
            for index in range(MAX_HIDDEN_LAYER_COUNT)
        ]
        section, self._unit_title = QWidget(), create_label("Neurons", "muted")
        grid = QGridLayout(section)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(3)
        grid.addWidget(create_label("Hidden layers", "muted"), 0, 0, 1, STEPPERS_PER_ROW)
        grid.addWidget(self.layer_stepper, 0, STEPPERS_PER_ROW)
        grid.addWidget(self._unit_title, 1, 0)
        for index, stepper in enumerate(self.unit_steppers):
            grid.addWidget(stepper, 1 + index // STEPPERS_PER_ROW, 1 + index % STEPPERS_PER_ROW)
        grid.setColumnStretch(0, 1)
        return section

    def _build_section(self, title: str, buttons: Sequence[QToolButton]) -> QWidget:
        """A title above a row of checkable `buttons`, which share its width."""
        section = QWidget()
        column = QVBoxLayout(section)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(3)
        column.addWidget(create_label(title, "muted"))
        column.addLayout(_create_row(buttons))
        for button in buttons:
            button.setCheckable(True)
            button.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        return section
