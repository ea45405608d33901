"""The comparison of runs in the main area, from which a run can be restored."""

from PySide6.QtCore import QPointF, Qt

from visnet.analysis.view_input import RunSummary
from visnet.gui.analysis.plotting import Figure
from visnet.gui.analysis.run_comparison import RunsFigure
from visnet.gui.analysis.view_widget import FigureWidget
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController


class RunsWidget(FigureWidget):
    def _find_run(self, figure: Figure, point: QPointF) -> RunSummary | None:
        assert isinstance(figure, RunsFigure)
        return figure.find_restorable_run(self.view.area, point)

    def _on_press(self, figure: Figure, point: QPointF) -> None:
        if run := self._find_run(figure, point):
            self.workspace.get_controller(TrainingController).stop()
            self.main_window.run_action(lambda: self.workspace.get_controller(RunHistory).restore_run(run))

    def _on_hover(self, figure: Figure, point: QPointF) -> None:
        is_clickable = self._find_run(figure, point)
        self.view.setCursor(Qt.CursorShape.PointingHandCursor if is_clickable else Qt.CursorShape.ArrowCursor)
