"""The Arithmetic tab's controls: target, loss, optimizer, weight, dropout and ablation.

Each row is visible only when it applies.
"""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QFrame, QHBoxLayout, QLineEdit, QWidget

from visnet.analysis.heads import find_head
from visnet.data.inputs import parse_number
from visnet.explanation.loss import LOSS_TITLES
from visnet.explanation.steps import Phase
from visnet.explanation.update import OPTIMIZER_TITLES
from visnet.gui.canvas.editor import ElementEditor
from visnet.gui.controls import set_text_unless_modified
from visnet.gui.main_window import MainWindow
from visnet.gui.widgets import (
    create_button,
    create_check_box,
    create_combo_box,
    create_label,
    describe_widget,
    set_role,
)
from visnet.model.element import ElementRef
from visnet.ops import Noise
from visnet.workspace.inspection import InspectionController
from visnet.workspace.stepper import Stepper
from visnet.workspace.targets import format_target, parse_target
from visnet.workspace.what_if import WhatIfController


class InspectorControls(QFrame):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._window, self._workspace = window, window.workspace
        self._what_if = what_if = window.workspace.get_controller(WhatIfController)
        self._class_names: tuple[str, ...] | None = None
        self.target_class = self._create_combo_box(
            "The target class",
            [],
            lambda index: what_if.set_target(index - 1 if index else None),
        )
        self.target_values = self._create_line_edit(
            "The target values of the output", self._on_target_entered
        )
        losses = [None, *LOSS_TITLES]
        self.loss = self._create_combo_box(
            "Loss function",
            ["automatic", *LOSS_TITLES.values()],
            lambda index: what_if.set_loss(losses[index]),
        )
        self.optimizer = self._create_combo_box(
            "Optimizer",
            list(OPTIMIZER_TITLES.values()),
            lambda index: what_if.set_recipe(optimizer=list(OPTIMIZER_TITLES)[index]),
        )
        self.learning_rate = self._create_line_edit(
            "Learning rate",
            lambda text: what_if.set_recipe(learning_rate=parse_number(text, "The learning rate")),
        )
        self.apply_button = create_button("Apply", lambda: window.run_action(what_if.apply_update), "primary")
        self.apply_button.setToolTip("Apply this optimizer step to every weight (Ctrl+U). It can be undone.")
        self.weight = self._create_line_edit("The selected weight", self._on_weight_entered)
        self.ablation = self._create_check_box(
            "", "Ablation: force its output to 0", self._on_ablation_toggled
        )
        self.frozen = self._create_check_box(
            "", "Updates and training leave this whole tensor unchanged", self._on_frozen_toggled
        )
        self.dropout = self._create_check_box(
            "Apply dropout, as in training", "Draws new random numbers each time", what_if.set_dropout
        )
        self.apply_button.setFocusPolicy(Qt.FocusPolicy.TabFocus)

        self._optimizer_row = QHBoxLayout()
        self._optimizer_row.setSpacing(6)
        for widget in (self.optimizer, create_label("η", "muted"), self.learning_rate):
            self._optimizer_row.addWidget(widget)
        self._form = QFormLayout(self)
        self._form.setContentsMargins(12, 8, 12, 8)
        self._form.setVerticalSpacing(6)
        for title, field in (
            ("Value", self.weight),
            ("Target", self.target_class),
            ("Target", self.target_values),
            ("Loss", self.loss),
        ):
            self._form.addRow(create_label(title, "muted"), field)
        self._form.addRow(create_label("Optimizer", "muted"), self._optimizer_row)
        for row in (self.apply_button, self.frozen, self.dropout, self.ablation):
            self._form.addRow(row)
        for state in (
            self._workspace.recording,
            self._workspace.selection,
            self._workspace.decimals,
            what_if.update,
        ):
            state.changed.connect(self.refresh)
        window.workspace.get_controller(Stepper).stepped.connect(self.refresh)
        if editor := window.findChild(ElementEditor):
            editor.advanced.connect(self._on_editor_advanced)
        self.refresh()

    def refresh(self) -> None:
        self._show_rows()
        self._show_values()

    def _show_rows(self) -> None:
        workspace, what_if = self._workspace, self._what_if
        model, target = workspace.model.value, workspace.sample.value.target
        graph, selected = model.network.graph, workspace.selection.value
        step = workspace.get_controller(Stepper).step
        element = workspace.get_controller(InspectionController).current_element
        is_noise = element and element.layer in graph and isinstance(graph[element.layer].op, Noise)
        self.dropout.setText(f"{'Draw noise' if is_noise else 'Apply dropout'}, as in training")
        needs_target = target is None and step is None
        shows_loss = (element is None or needs_target) and graph.is_runnable
        updating = what_if.update.value is not None or (step is not None and step.phase is Phase.UPDATE)
        by_class = bool(model.class_names) and (target is None or isinstance(target, int))
        visible: dict[QWidget | QHBoxLayout, bool] = {
            self.target_class: shows_loss and by_class,
            self.target_values: shows_loss and not by_class,
            self.loss: shows_loss and target is not None,
            self.weight: self._find_selected_weight() is not None,
            self._optimizer_row: updating,
            self.apply_button: updating,
            self.dropout: element is not None and what_if.is_dropout_layer(element.layer),
            self.frozen: what_if.can_freeze(selected),
            self.ablation: what_if.can_ablate(selected),
        }
        for row, is_visible in visible.items():
            if self._form.isRowVisible(row) != is_visible:
                self._form.setRowVisible(row, is_visible)
        set_role(self, "footer" if any(visible.values()) else "")

    def _show_values(self) -> None:
        workspace, what_if = self._workspace, self._what_if
        model, target = workspace.model.value, workspace.sample.value.target
        selected, update = workspace.selection.value, what_if.update.value
        if model.class_names != self._class_names:
            self._class_names = model.class_names
            self.target_class.clear()
            self.target_class.addItems(["none: choose one to see the loss", *model.class_names])
        self.target_class.setCurrentIndex(target + 1 if isinstance(target, int) else 0)
        recording = workspace.recording.value
        automatic_loss = recording.loss_function if recording and not model.recipe.loss else None
        self.loss.setItemText(
            0, f"automatic: {LOSS_TITLES[automatic_loss]}" if automatic_loss else "automatic"
        )
        self.loss.setCurrentIndex([None, *LOSS_TITLES].index(model.recipe.loss))
        self.optimizer.setCurrentText(OPTIMIZER_TITLES[model.recipe.optimizer])
        losses = update.format_losses(min(workspace.decimals.value, 6)) if update else None
        self.apply_button.setText("Apply: loss {} → {}".format(*losses) if losses else "Apply")
        self.dropout.setChecked(workspace.dropout_seed.value is not None)
        self.frozen.setChecked(what_if.is_frozen(selected))
        self.frozen.setText(f"Freeze this layer's {selected and selected.tensor}")
        self.ablation.setChecked(what_if.is_ablated(selected))
        head = find_head(model.network.graph, selected)
        unit = "neuron" if selected and len(selected.index) < 3 else "filter"
        self.ablation.setText(f"Ablate head {head}" if head else f"Ablate this {unit}")
        outputs = model.network.graph.outputs
        self.target_values.setPlaceholderText(
            "; ".join(f"{each.name}=…" for each in outputs) if len(outputs) > 1 else "target output values"
        )
        set_text_unless_modified(self.target_values, format_target(target, model))
        set_text_unless_modified(self.learning_rate, f"{model.recipe.learning_rate:g}")
        if element := self._find_selected_weight():
            weight = model.network.weights[element.layer][str(element.tensor)][element.index]
            set_text_unless_modified(self.weight, str(weight).removesuffix(".0"))

    def _find_selected_weight(self) -> ElementRef | None:
        element, graph = self._workspace.selection.value, self._workspace.network.graph
        return (
            element
            if element and element.index and element.exists_in(graph) and element.is_parameter(graph)
            else None
        )

    def _on_editor_advanced(self, next_element: ElementRef | None) -> None:
        """Exercises state the target last, so Tab moves there after the last weight on the canvas."""
        if next_element is None and self.target_values.isVisible():
            self.target_values.setFocus(Qt.FocusReason.TabFocusReason)

    def _on_target_entered(self, text: str) -> None:
        self._what_if.set_target(parse_target(text, self._workspace.model.value) if text.strip() else None)

    def _on_weight_entered(self, text: str) -> None:
        if element := self._find_selected_weight():
            self._workspace.set_weight(element, parse_number(text, str(element)))

    def _on_frozen_toggled(self, frozen: bool) -> None:
        if element := self._workspace.selection.value:
            self._what_if.toggle_freezing(element)

    def _on_ablation_toggled(self, ablated: bool) -> None:
        if element := self._workspace.selection.value:
            self._what_if.toggle_ablation(element)

    def _create_combo_box(
        self, name: str, titles: list[str], on_selected: Callable[[int], object]
    ) -> QComboBox:
        box = create_combo_box(name, titles)

        def on_activated(index: int) -> None:
            self._window.run_action(lambda: on_selected(index))
            self.refresh()

        box.activated.connect(on_activated)
        return box

    def _create_check_box(self, title: str, tooltip: str, on_toggled: Callable[[bool], object]) -> QCheckBox:
        box = create_check_box(title, tooltip)
        box.clicked.connect(lambda on=False: self._window.run_action(lambda: on_toggled(box.isChecked())))
        return box

    def _create_line_edit(self, name: str, on_entered: Callable[[str], object]) -> QLineEdit:
        field = describe_widget(QLineEdit(), name)

        def on_editing_finished() -> None:
            if field.isModified():
                field.setModified(False)
                self._window.run_action(lambda: on_entered(field.text()))

        field.editingFinished.connect(on_editing_finished)
        field.returnPressed.connect(self._window.setFocus)
        return field
