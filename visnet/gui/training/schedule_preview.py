"""The learning rate over one run."""

import numpy as np

from visnet.gui.analysis.charts import Chart, ChartLine
from visnet.gui.analysis.curves import CurvesFigure
from visnet.gui.analysis.figure_view import FigureView
from visnet.gui.main_window import MainWindow
from visnet.model.schedules import compute_learning_rates, compute_next_rate
from visnet.training.run_length import resolve_epochs

POINT_COUNT, SIZE = 400, (320, 190)


class SchedulePreview(FigureView[CurvesFigure]):
    def __init__(self, window: MainWindow) -> None:
        super().__init__(window, "Learning rate schedule")
        self._workspace = window.workspace
        self.setFixedSize(*SIZE)
        self.get_tooltip = lambda figure, point: figure.format_tooltip_at(self.area, point)

    def refresh(self) -> None:
        model = resolve_epochs(self._workspace.model.value, self._workspace.dataset.value)
        recipe, length = model.recipe, max(1, model.recipe.steps)
        steps = np.unique(np.linspace(0, length - 1, POINT_COUNT).round())
        points = np.column_stack([steps, compute_learning_rates(recipe, steps)])
        line = ChartLine("next step", points, series=0, header_value=compute_next_rate(recipe, model.state))
        self.show_figure(CurvesFigure([Chart("Learning rate", [line], last_step=length)]))
