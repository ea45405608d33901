"""The Values tab: a layer's values or one of its tensors, as statistics, a histogram and a table."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QSpinBox, QVBoxLayout, QWidget

from visnet.analysis.array_statistics import ArrayStatistics
from visnet.arrays import Array
from visnet.explanation.terms import get_array, has_gradient
from visnet.formatting import format_count, format_number
from visnet.gui.inspector.page_view import PageView
from visnet.gui.inspector.value_table import ValueTable
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.colors import ColorMap
from visnet.gui.typesetting.document import add_note
from visnet.gui.typesetting.figures import CAPTION
from visnet.gui.typesetting.page import FontStyle, TypesetPage, find_font_size
from visnet.gui.widgets import (
    create_button,
    create_check_box,
    create_column_layout,
    create_combo_box,
    create_label,
    describe_widget,
)
from visnet.model.element import ElementRef, get_intermediate_shapes
from visnet.model.graph import MAX_AXIS_COUNT
from visnet.workspace.clipboard import TensorSlice, get_axis_names, get_row_axis
from visnet.workspace.inspection import InspectionController
from visnet.workspace.stepper import Stepper

HISTOGRAM_HEIGHT = 54


class ValuesTab(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._arrays: list[ElementRef] = []
        self._summarized_array: Array | None = None
        self.statistics: ArrayStatistics | None = None
        self.array_selector = create_combo_box("Layer or tensor")
        self.gradient = create_check_box(
            "Gradient", "Show the gradient of the loss for each number. It needs a target."
        )
        self.summary, self.table = PageView(window, "Statistics", self._build_page), ValueTable(window)
        self.slices = [QSpinBox() for _ in range(MAX_AXIS_COUNT - 2)]
        self.copy_button = create_button(
            "Copy", self.table.copy, tip="Copy the selected cells, or all, for a spreadsheet"
        )
        self.paste_button = create_button("Paste", self.table.paste, tip="Paste cells from a spreadsheet")
        self._axes = create_label(role="muted", wrap=True)
        self._build_layout()
        self.array_selector.activated.connect(self._refresh)
        self.gradient.clicked.connect(self._refresh)
        for box in self.slices:
            box.valueChanged.connect(self._refresh)
        for state in (self._workspace.recording, self._workspace.decimals, window.theme):
            state.changed.connect(self._refresh)
        self._workspace.selection.changed.connect(self._sync_selection)
        self._workspace.structure_changed.connect(self._sync_selection)
        self._workspace.get_controller(Stepper).stepped.connect(self._sync_selection)

    def showEvent(self, event: QShowEvent) -> None:
        self._sync_selection()

    def _build_layout(self) -> None:
        top, slices, bottom = QHBoxLayout(), QHBoxLayout(), QHBoxLayout()
        top.setSpacing(8)
        top.addWidget(self.array_selector, 1)
        top.addWidget(self.gradient)
        for box in self.slices:
            slices.addWidget(box)
        bottom.addWidget(self._axes, 1)
        bottom.addWidget(self.copy_button)
        bottom.addWidget(self.paste_button)
        lower = QVBoxLayout()
        lower.setSpacing(6)
        lower.addLayout(slices)
        lower.addWidget(self.table, 1)
        lower.addLayout(bottom)
        top.setContentsMargins(12, 4, 8, 0)
        lower.setContentsMargins(12, 0, 8, 8)
        layout = create_column_layout(self)
        layout.addLayout(top)
        layout.addWidget(self.summary)
        layout.addLayout(lower, 1)

    def _sync_selection(self) -> None:
        """Show the array that contains the inspected element, and select that element in the table."""
        if not self.isVisible():
            return
        graph = self._workspace.network.graph
        arrays = [
            ElementRef(layer.name, (), tensor)
            for layer in graph
            for tensor in (
                *graph.weight_shapes[layer.name],
                *get_intermediate_shapes(graph, layer.name),
                None,
            )
        ]
        if arrays != self._arrays:
            self._arrays = arrays
            self.array_selector.clear()
            self.array_selector.addItems(list(map(str, arrays)))
            self.array_selector.setCurrentIndex(
                next((i for i, each in enumerate(arrays) if each.is_parameter(graph)), 0)
            )
        element = self._workspace.get_controller(InspectionController).current_element
        if element is None or not element.exists_in(graph):
            self._refresh()
            return
        self.array_selector.setCurrentIndex(arrays.index(ElementRef(element.layer, (), element.tensor)))
        self._refresh()
        row_axis = get_row_axis(graph, element)
        for box, index in zip(
            self.slices, element.index[:row_axis] + element.index[row_axis + 2 :], strict=False
        ):
            box.setValue(index)
        if element.index:
            row, column, *_ = (*element.index[row_axis:], 0)
            self.table.setCurrentIndex(self.table.slice_model.index(row, column))

    def _refresh(self) -> None:
        recording = self._workspace.recording.value
        if not self.isVisible() or not self._arrays:
            return
        array_ref = self._arrays[self.array_selector.currentIndex()]
        is_parameter = self._shows_parameter
        self._workspace.request_weight_gradients(self, [array_ref.layer] * is_parameter)
        available = recording is not None and (is_parameter or array_ref.layer in recording.after)
        self.table.setVisible(available)
        self.copy_button.setEnabled(available)
        if recording is None or not available:
            self.paste_button.setEnabled(False)
            self._set_statistics(None)
            return
        graph = recording.network.graph
        self.gradient.setEnabled(has_gradient(recording, array_ref))
        is_input = graph[array_ref.layer].op.is_input and not self._shows_gradient
        array = (
            recording.before[array_ref.layer]
            if is_input
            else get_array(recording, array_ref, gradient=self._shows_gradient)
        )
        names, row_axis = get_axis_names(graph, array_ref), get_row_axis(graph, array_ref)
        for axis, box in zip(
            (*range(row_axis), *range(row_axis + 2, MAX_AXIS_COUNT)), self.slices, strict=True
        ):
            box.setVisible(axis < array.ndim and array.shape[axis] > 1)
            describe_widget(box, f"The {names[axis]} that the table shows" if axis < array.ndim else "Slice")
            box.setPrefix(f"{names[axis]} " if axis < array.ndim else "")
            box.setMaximum(array.shape[axis] - 1 if axis < array.ndim else 0)
        self._axes.setText(f"[{', '.join(names)}]")
        tensor_slice = TensorSlice(
            array_ref, tuple(box.value() for box in self.slices[: max(array.ndim - 2, 0)]), row_axis
        )
        editable = is_input or (is_parameter and not self._shows_gradient)
        limit = self.statistics.limit if self.statistics else 1.0
        self.paste_button.setEnabled(editable)
        self.table.slice_model.set_slice(tensor_slice, array, self._get_color_map(), limit, editable)
        self.table.fit_columns()
        self.table.viewport().update()
        if array is not self._summarized_array:
            self._summarized_array = array
            self._workspace.jobs.submit(
                "statistics",
                lambda _: ArrayStatistics.from_array(array),
                self._on_statistics_ready,
                cancel_running=False,
            )

    @property
    def _shows_gradient(self) -> bool:
        return self.gradient.isEnabled() and self.gradient.isChecked()

    @property
    def _shows_parameter(self) -> bool:
        array_ref = self._arrays[self.array_selector.currentIndex()]
        return array_ref.tensor in self._workspace.network.graph.weight_shapes.get(array_ref.layer, {})

    def _get_color_map(self) -> ColorMap:
        theme = self._window.theme.value
        if self._shows_gradient:
            return theme.gradients
        return theme.weights if self._shows_parameter else theme.activations

    def _on_statistics_ready(self, statistics: ArrayStatistics) -> None:
        self._set_statistics(statistics)
        self._refresh()

    def _set_statistics(self, statistics: ArrayStatistics | None) -> None:
        self.statistics = statistics
        if statistics is None:
            self._summarized_array = None
        self.summary.refresh()

    def _build_page(self, width: float) -> TypesetPage:
        page = TypesetPage(width, self._window.theme.value, self._workspace.decimals.value)
        if self.statistics:
            add_statistics(page, self.statistics, self._get_color_map())
        else:
            add_note(page, "This layer has no values yet.")
        return page


def add_statistics(page: TypesetPage, statistics: ArrayStatistics, color_map: ColorMap) -> None:
    theme, baseline, bins = page.theme, 10 + HISTOGRAM_HEIGHT, len(statistics.bin_counts)
    for bin_index, count in enumerate(statistics.bin_counts.tolist()):
        if count:
            height = max(HISTOGRAM_HEIGHT * count / int(statistics.bin_counts.max()), 1.5)
            sign = (bin_index > bins // 2) - (bin_index < bins // 2)
            bar = QRectF(page.width * bin_index / bins, baseline - height, page.width / bins - 1, height)
            page.add_box(bar, color_map.to_color(0.75 * sign) if sign else theme.muted)
    page.add_rule(0, page.width, baseline, theme.muted)
    for fraction, value in ((0, -statistics.limit), (0.5, 0), (1, statistics.limit)):
        page.add_text(
            page.width * fraction,
            baseline + 13,
            f"{value:.3g}".replace("-", "−"),
            CAPTION,
            theme.muted,
            align=fraction,
        )
    summary = {
        "min": statistics.minimum,
        "mean": statistics.mean,
        "std": statistics.std,
        "max": statistics.maximum,
    }
    texts = [format_number(value, page.decimals) for value in summary.values()]
    font_style = FontStyle(
        find_font_size(
            13, lambda size: FontStyle(size).measure_text(max(texts, key=len)) + 6 <= page.width / 4
        )
    )
    for index, (name, text) in enumerate(zip(summary, texts, strict=True)):
        page.add_text(page.width * (index + 0.5) / 4, baseline + 34, name, CAPTION, theme.muted, align=0.5)
        page.add_text(page.width * (index + 0.5) / 4, baseline + 50, text, font_style, align=0.5)
    page.height = baseline + 54
    zeros = f", {statistics.zero_count / statistics.count:.0%} exactly 0" * bool(statistics.zero_count)
    non_finite = f", {statistics.non_finite_count:,} not finite" * bool(statistics.non_finite_count)
    add_note(page, f"{format_count(statistics.count, 'number')}{zeros}{non_finite}")
    page.height -= 6
