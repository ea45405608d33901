"""The decision boundary in the main area: choosing the axes, trying inputs and adding points."""

from dataclasses import replace

from PySide6.QtCore import QPointF, Qt

from visnet.analysis.decision_boundary import DecisionSurface, get_feature_names
from visnet.data.builtin.synthetic import SYNTHETIC_CLASS_NAMES
from visnet.gui.analysis.charts import Chart, build_metric_charts
from visnet.gui.analysis.decision_boundary import BoundaryFigure
from visnet.gui.analysis.figure_view import FigureView
from visnet.gui.analysis.option_fields import create_option_field
from visnet.gui.analysis.plotting import format_short
from visnet.gui.analysis.view_widget import ViewWidget
from visnet.gui.controls import NarrowComboBox, set_items
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_button, create_label
from visnet.model.element import ElementRef
from visnet.model.model import Model
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.responses import ResponseController
from visnet.workspace.sample import InputSample
from visnet.workspace.synthetic_data import SyntheticDataController
from visnet.workspace.training import TrainingController
from visnet.workspace.view_controls import Toggle
from visnet.workspace.view_definition import View

POINT_SPACING = 7
"""The distance between the points that dragging adds, in the figure's units."""


class BoundaryWidget(ViewWidget):
    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self._points = self.workspace.get_controller(SyntheticDataController)
        self._split_name = self.workspace.get_controller(EvaluationController).split_name
        self._response_controller = self.workspace.get_controller(ResponseController)
        self._last_added = QPointF()
        self._hovered: ElementRef | None = None
        self.view = FigureView[BoundaryFigure](window, "Decision boundary")
        self.view.on_press, self.view.on_drag = self._on_press, self._on_drag
        self.view.on_hover, self.view.get_tooltip = self._on_hover, self._get_tooltip
        self.x_choice, self.y_choice = (
            NarrowComboBox("The feature on the x axis"),
            NarrowComboBox("The feature on the y axis"),
        )
        self.tool = NarrowComboBox("What a click in the plot does")
        set_items(self.tool, ["Try input", *(f"Add {name}" for name in SYNTHETIC_CLASS_NAMES)])
        self.tool.setMinimumContentsLength(6)
        self.remove_button = create_button(
            "", self._points.remove_added_points, tip="Remove the points that were added by clicking"
        )
        self._pair_controls = (
            create_label("x", "muted"),
            self.x_choice,
            create_label("y", "muted"),
            self.y_choice,
        )
        self.fields = {
            control.key: create_option_field(control, self.set_options)
            for control in registered_view.controls
            if isinstance(control, Toggle)
        }
        toggles = (widget for field in self.fields.values() for widget in field.widgets)
        self.build_layout(self.view, *toggles, *self._pair_controls, self.tool, self.remove_button)
        self.x_choice.activated.connect(self._select_axes)
        self.y_choice.activated.connect(self._select_axes)

    def get_dependencies(self) -> tuple[object, ...]:
        return (
            self._surface,
            self.workspace.sample.value,
            self._neuron,
            self.workspace.selection.value,
            self._split_name.value,
            self._is_beside_responses,
        )

    def refresh(self) -> None:
        surface, workspace, options = (
            self._surface,
            self.workspace,
            self._points.options,
        )
        figure = None
        if result := self.result:
            figure = BoundaryFigure(
                result.value,
                workspace.sample.value.values,
                self._neuron,
                workspace.selection.value,
                self._split_name.value,
                has_thumbnails=bool(result.input.options["neurons"]) and not self._is_beside_responses,
                loss_chart=self._build_loss_chart(result.input.model) if self._is_beside_responses else None,
                has_test_samples=bool(result.input.options["test"]),
            )
            for field in self.fields.values():
                field.refresh(result.input)
            self.fields["neurons"].widgets[0].setHidden(self._is_beside_responses)
        self.view.show_figure(figure, self.placeholder)
        has_choice = surface is not None and len(surface.domain.mean_sample) > 2
        for control in self._pair_controls:
            control.setVisible(has_choice)
        self.tool.setVisible(self._points.accepts_points)
        self.remove_button.setVisible(bool(options and options.points))
        if surface:
            set_items(self.x_choice, list(get_feature_names(surface.dataset)), surface.domain.feature_pair[0])
            set_items(self.y_choice, list(get_feature_names(surface.dataset)), surface.domain.feature_pair[1])
        if options:
            self.remove_button.setText(f"Remove {len(options.points):,}")

    def _select_axes(self) -> None:
        if surface := self._surface:
            x_index, y_index = self.x_choice.currentIndex(), self.y_choice.currentIndex()
            if x_index == y_index:
                y_index, x_index = surface.domain.feature_pair
            names = get_feature_names(surface.dataset)
            self.set_options({"x": names[x_index], "y": names[y_index]})

    def _build_loss_chart(self, model: Model) -> Chart | None:
        if not model.curves:
            return None
        trainer = self.workspace.get_controller(TrainingController)
        last_step = trainer.last_step if trainer.active else 0
        *_, chart = build_metric_charts(model, {}, classifies=False, last_step=last_step)
        return replace(chart, lines=[line.subsample() for line in chart.lines])

    @property
    def _is_beside_responses(self) -> bool:
        """If the network's neurons display their responses, the loss takes the space of the thumbnails."""
        return self._response_controller.is_active

    @property
    def _surface(self) -> DecisionSurface | None:
        return self.result.value if self.result else None

    @property
    def _neuron(self) -> ElementRef | None:
        """The hidden neuron under the pointer, here or on the canvas."""
        surface, element = self._surface, self.workspace.hover.value
        return (
            element
            if surface and element and element.tensor is None and element.layer in surface.hidden
            else None
        )

    @property
    def _class_to_add(self) -> int | None:
        return (
            self.tool.currentIndex() - 1
            if self._points.accepts_points and self.tool.currentIndex() > 0
            else None
        )

    def _find_neuron(self, figure: BoundaryFigure, point: QPointF) -> ElementRef | None:
        return next(
            (
                element
                for element, box in figure.layout_thumbnails(self.view.area).items()
                if box.contains(point)
            ),
            None,
        )

    def _on_press(self, figure: BoundaryFigure, point: QPointF) -> None:
        row = (
            figure.find_row(self.view.area, point)
            if figure.surface.dataset is self.workspace.dataset.value
            else None
        )
        if neuron := self._find_neuron(figure, point):
            self.workspace.reveal_element(neuron)
        elif row and self._class_to_add is None:
            self.workspace.show_row(*row)
        else:
            self._last_added = point + QPointF(POINT_SPACING, POINT_SPACING)
            self._on_drag(figure, point)

    def _on_drag(self, figure: BoundaryFigure, point: QPointF) -> None:
        inputs, target = figure.map_to_input(self.view.area, point), self._class_to_add
        if inputs is None:
            return
        if target is None:
            self.workspace.sample.set(InputSample(inputs))
        elif (point - self._last_added).manhattanLength() >= POINT_SPACING:
            self._last_added = point
            self._points.add_point(inputs, target)

    def _on_hover(self, figure: BoundaryFigure, point: QPointF) -> None:
        if (neuron := self._find_neuron(figure, point)) != self._hovered:
            self._hovered = neuron
            self.workspace.hover.set(neuron)
        inside = figure.get_plot_rect(self.view.area).contains(point)
        outside_cursor = Qt.CursorShape.PointingHandCursor if neuron else Qt.CursorShape.ArrowCursor
        self.view.setCursor(Qt.CursorShape.CrossCursor if inside else outside_cursor)

    def _get_tooltip(self, figure: BoundaryFigure, point: QPointF) -> str:
        if neuron := self._find_neuron(figure, point):
            values = figure.surface.hidden[neuron.layer][..., neuron.index[0]]
            return (
                f"{neuron}: from {format_short(values.min().item())} to {format_short(values.max().item())}"
            )
        row = figure.find_row(self.view.area, point)
        split_name = figure.split_name if row and row[0] == "test" else "training"
        return f"{split_name.capitalize()} sample {row[1] + 1:,}" if row else ""
