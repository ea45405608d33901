"""The live charts of the main area: accuracy and loss, and the statistics of each layer."""

from PySide6.QtCore import QPointF
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from visnet.gui.analysis.charts import build_layer_charts, build_metric_charts, get_displayed_scores
from visnet.gui.analysis.figure_view import FigureView
from visnet.gui.analysis.layer_statistics import HISTOGRAM_FRACTION, HistogramsFigure, shows_curves
from visnet.gui.analysis.live_plots import LivePlots
from visnet.gui.analysis.view_widget import ViewWidget
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import create_check_box, create_column_layout, create_link
from visnet.training.metrics import TRAINING_ACCURACY, WEIGHTS, get_layer_curves
from visnet.workspace.evaluation import EvaluationController
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController
from visnet.workspace.view_definition import View


class ChartsWidget(ViewWidget):
    """Dragging over the charts rewinds the run to that step."""

    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self._trainer = self.workspace.get_controller(TrainingController)
        self._runs = self.workspace.get_controller(RunHistory)
        self.plots = LivePlots(registered_view.title)
        self.plots.scrubbed.connect(self._on_scrubbed)

    def _compute_axis_end(self) -> int:
        """During a run the axis end grows by doubling, so that the curves are not rescaled on every step."""
        end, step = self._trainer.last_step, self.workspace.model.value.state.step
        if step and self._trainer.status.value == "idle":
            return 0
        while end > max(100, 2 * step):
            end = (end + 1) // 2
        return end

    def _on_scrubbed(self, step: int) -> None:
        if not self._trainer.active:  # A stray click must not end a run.
            self.main_window.run_action(lambda: self._trainer.rewind(self._runs.find_checkpoint_index(step)))


class MetricsWidget(ChartsWidget):
    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self._evaluator = self.workspace.get_controller(EvaluationController)
        self.log_loss = create_check_box("Log scale", "A logarithmic loss axis")
        self.log_loss.clicked.connect(lambda: self.set_options({"log": self.log_loss.isChecked()}))
        self.pin_button = create_link(
            "Keep this run", "Keep it to compare later runs with", self._runs.retain_current
        )
        self.clear_button = create_link("Clear kept runs", "", self._runs.clear_retained)
        self.build_layout(self.plots, self.log_loss, self.pin_button, self.clear_button)

    def get_dependencies(self) -> tuple[object, ...]:
        return self.result, self._trainer.status.value, self._evaluator.evaluation.value

    def refresh(self) -> None:
        model, dataset, runs = self.workspace.model.value, self.workspace.dataset.value, self._runs
        self.log_loss.setChecked(bool(self.result.input.options["log"]) if self.result else True)
        charts = build_metric_charts(
            model,
            get_displayed_scores(self.workspace),
            runs.overlaid,
            classifies=dataset.classifies if dataset else TRAINING_ACCURACY in model.curves,
            last_step=self._compute_axis_end(),
            log_loss=self.log_loss.isChecked(),
        )
        self.plots.show_charts(charts, self.main_window.theme.value)
        self.pin_button.setVisible(bool(model.curves))
        self.clear_button.setVisible(bool(runs.retained.value))

    def showEvent(self, event: QShowEvent) -> None:
        self._evaluator.set_requested(self, is_requested=True)

    def hideEvent(self, event: QHideEvent) -> None:
        self._evaluator.set_requested(self, is_requested=False)


class LayerStatisticsWidget(ChartsWidget):
    def __init__(self, window: MainWindow, registered_view: View) -> None:
        super().__init__(window, registered_view)
        self.view = FigureView[HistogramsFigure](window, "Activation histograms")
        self.view.get_tooltip = lambda figure, point: figure.format_tooltip_at(self.view.area, point)
        self.view.on_press = self._select_layer
        self.curves_box = create_check_box("Curves", "Each layer's statistics over the run")
        self.curves_box.clicked.connect(lambda: self.set_options({"curves": self.curves_box.isChecked()}))
        column = create_column_layout(both := QWidget())
        for widget, fraction in ((self.view, HISTOGRAM_FRACTION), (self.plots, 1 - HISTOGRAM_FRACTION)):
            widget.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
            column.addWidget(widget, round(100 * fraction))
        self.build_layout(both, self.curves_box)

    def get_dependencies(self) -> tuple[object, ...]:
        return self.result, self.workspace.model.value, self._trainer.status.value

    def refresh(self) -> None:
        model, result = self.workspace.model.value, self.result
        figure = HistogramsFigure(result.value) if result and result.value else None
        self.view.show_figure(figure, self.placeholder)
        self.view.setVisible(not result or result.value is not None)
        self.plots.setVisible(has_plots := result is not None and shows_curves(result))
        self.curves_box.setVisible(bool(figure and get_layer_curves(model.curves, WEIGHTS)))
        self.curves_box.setChecked(has_plots)
        if has_plots:
            charts = build_layer_charts(model, self._compute_axis_end())
            self.plots.show_charts(charts, self.main_window.theme.value)

    def _select_layer(self, figure: HistogramsFigure, point: QPointF) -> None:
        element = figure.find_element(self.view.area, point)
        if element is None or element.exists_in(self.workspace.network.graph):
            self.workspace.selection.set(element)
