"""The Train menu and buttons, and the training row."""

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_save_file
from visnet.gui.main_window import MainWindow
from visnet.gui.training.rewind_bar import BACK_TO_LATEST, RESTORE_STEP, RewindBar
from visnet.gui.widgets import create_column_layout
from visnet.training.metrics import write_csv
from visnet.workspace.changes import ChangeReason, ModelChanged
from visnet.workspace.misclassified_samples import MisclassifiedSamples
from visnet.workspace.runs import RunHistory
from visnet.workspace.training import TrainingController
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.view_state import ViewStateController

if TYPE_CHECKING:
    from visnet.gui.training.panel import TrainingPanel

PANEL_HEIGHT = 54


class PanelHost(QWidget):
    """Shows the training row when it applies. It is built on first use, to keep the launch fast."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._trainer = window, window.workspace.get_controller(TrainingController)
        self.panel: TrainingPanel | None = None
        self._column = create_column_layout(self)
        self._dock = window.add_panel("Training", self, "bottom", heading=False)
        self._dock.hide()
        self.setFixedHeight(PANEL_HEIGHT)
        window.workspace.opened.connect(self._on_model_opened)
        window.workspace.model_changed.connect(self._on_model_changed)
        self._trainer.status.changed.connect(self._on_status_changed)

    def showEvent(self, event: QShowEvent) -> None:
        self._build_panel()

    def commit_pending_edit(self) -> None:
        """Toolbar buttons and shortcuts take no focus, so the field would not emit `editingFinished`."""
        if (field := self.focusWidget()) and field.hasFocus():
            field.clearFocus()

    def _build_panel(self) -> None:
        if self.panel is None:
            from visnet.gui.training.panel import TrainingPanel

            self.panel = TrainingPanel(self._window)
            self._column.addWidget(self.panel)
            self.panel.show()

    def _on_model_opened(self) -> None:
        workspace = self._window.workspace
        has_data, has_curves = workspace.dataset.value is not None, bool(workspace.model.value.curves)
        self._dock.setVisible((has_data or has_curves) and not self._trainer.has_pretrained_weights)

    def _on_model_changed(self, change: ModelChanged) -> None:
        if change.reason is ChangeReason.DATASET and self._window.workspace.dataset.value is not None:
            self._dock.show()

    def _on_status_changed(self, status: str) -> None:
        if status == "preparing":
            self._dock.show()
            workspace = self._window.workspace
            available = workspace.get_controller(ViewResultController).available_views
            # With more than two features, the boundary is only a slice of what the network learns.
            preferred = [
                "generation",
                "forecast",
                *["boundary"] * (workspace.network.graph.input_shape == (2,)),
            ]
            side_view = next(filter(available.__contains__, preferred), "curves")
            workspace.get_controller(ViewStateController).suggest_side_view(side_view)


def install(window: MainWindow) -> None:
    workspace = window.workspace
    trainer, runs = workspace.get_controller(TrainingController), workspace.get_controller(RunHistory)
    host = PanelHost(window)

    def train(single_step: bool = False) -> None:
        host.commit_pending_edit()
        trainer.train(single_step=single_step)

    def reset() -> None:
        host.commit_pending_edit()
        trainer.reset()
        window.panels["Training"].show()

    def has_test_classes() -> bool:
        dataset = workspace.dataset.value
        return dataset is not None and bool(dataset.class_names) and len(dataset.test) > 0

    def has_curves() -> bool:
        return bool(workspace.model.value.curves)

    # Train and Pause share a shortcut, as only one of them is ever enabled.
    buttons = window.add_actions(
        "Train",
        10,
        Action(
            "Train",
            train,
            "Train the network on the data",
            ("Ctrl+T",),
            "lightning",
            lambda: not trainer.active,
        ),
        Action("Pause", trainer.pause, "Pause training", ("Ctrl+T",), "pause", lambda: trainer.active),
        Action(
            "Stop",
            trainer.stop,
            "End the run, and keep its weights",
            ("Ctrl+.",),
            "stop",
            lambda: trainer.status.value != "idle",
        ),
        Action("Reset", reset, "Reinitialize the weights", ("Ctrl+R",), "arrow-counter-clockwise"),
    )
    window.add_tools(60, buttons[0], show_text=True)
    window.add_tools(60, *buttons[1:3])
    window.add_tools(60, buttons[3], show_text=True)
    window.add_actions(
        "Train",
        10,
        Action(
            "Train on This Sample",
            trainer.train_on_sample,
            "Repeat the update for the current input and target",
            is_enabled=lambda: not trainer.active,
        ),
        Action(
            "Train One Batch",
            lambda: train(single_step=True),
            "Take a single training step",
            ("Ctrl+Shift+T",),
            is_enabled=lambda: not trainer.active,
        ),
    )
    window.add_actions(
        "Train",
        20,
        Action(
            "Previous Checkpoint",
            lambda: trainer.rewind(runs.checkpoint_index - 1),
            "Show the network as it was earlier in the run",
            ("Ctrl+Shift+Left",),
            is_enabled=lambda: runs.checkpoint_index > 0,
        ),
        Action(
            "Next Checkpoint",
            lambda: trainer.rewind(runs.checkpoint_index + 1),
            shortcuts=("Ctrl+Shift+Right",),
            is_enabled=lambda: runs.rewound,
        ),
        Action(
            BACK_TO_LATEST,
            workspace.show_latest,
            "Show the latest weights again",
            ("Ctrl+Shift+End",),
            is_enabled=lambda: runs.rewound,
        ),
        Action(
            RESTORE_STEP,
            workspace.restore_checkpoint,
            "Replace the latest weights with those of this step. Undo brings them back.",
            is_enabled=lambda: runs.rewound,
        ),
        Action(
            "Keep This Run", runs.retain_current, "Keep it to compare later runs with", is_enabled=has_curves
        ),
        Action("Clear Kept Runs", runs.clear_retained, is_enabled=lambda: bool(runs.retained.value)),
    )
    window.add_banner(RewindBar(window))
    window.add_actions(
        "Train",
        30,
        Action(
            "Most Confident Mistake",
            workspace.get_controller(MisclassifiedSamples).show_next,
            "Show the most confidently misclassified test sample, and then the next",
            ("Ctrl+Shift+M",),
            is_enabled=has_test_classes,
        ),
        Action(
            "Export Metrics…",
            lambda: _export_metrics(window),
            "Save the curves as CSV",
            is_enabled=has_curves,
        ),
    )


def _export_metrics(window: MainWindow) -> None:
    workspace = window.workspace

    def save(path: Path) -> None:
        curves = workspace.model.value.curves
        workspace.jobs.submit(
            f"save {path}",
            lambda _: write_csv(curves, path),
            lambda _: workspace.show_info(f"Saved {path.name}."),
        )

    prompt_save_file(window, "Export Metrics", "metrics", {"csv": "CSV table"}, save)
