"""The recipe as a form. Every field takes effect immediately, during a run too."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import (
    QComboBox,
    QFormLayout,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLineEdit,
    QMenu,
    QPushButton,
    QTabWidget,
    QWidget,
)

from visnet.gui.controls import NarrowComboBox, set_items
from visnet.gui.main_window import MainWindow
from visnet.gui.training.augmentation import AugmentationPage
from visnet.gui.training.recipe_settings import (
    BASIC_SETTINGS,
    LOSS_SETTINGS,
    OPTIMIZER_SETTINGS,
    SCHEDULE_SETTINGS,
    STOPPING_SETTINGS,
    WEIGHT_SETTINGS,
    RecipeSetting,
    describe_active_settings,
)
from visnet.gui.training.schedule_preview import SchedulePreview
from visnet.gui.widgets import create_button, create_label, describe_widget, escape_mnemonics, format_tooltip
from visnet.training.interactive import AUTO_STEP_RATE, FULL_SPEED
from visnet.workspace.training import TrainingController

FIELD_WIDTH, POPUP_FIELD_WIDTH = 92, 160
OPTIMIZER_FIELD_WIDTH = 108
MORE_TOOLTIP = "Loss, penalties, schedule, initializer, frozen layers, augmentation and early stopping"
STEP_RATES = {"Auto": AUTO_STEP_RATE, "Full speed": FULL_SPEED} | {
    f"{rate:,} steps/s": rate for rate in (2, 20, 200, 2000)
}


class SettingField:
    def __init__(self, window: MainWindow, setting: RecipeSetting) -> None:
        self._window, self.setting = window, setting
        self._displayed_text: str | None = None
        self.widget: QComboBox | QLineEdit = NarrowComboBox(setting.title) if setting.choices else QLineEdit()
        self.line = self.widget if isinstance(self.widget, QLineEdit) else None
        if isinstance(self.widget, QComboBox):
            if setting.value_type is not str:
                self.widget.setEditable(True)
                self.widget.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
                self.widget.setCompleter(None)  # type: ignore[arg-type]  # Or 0.0 would complete to 0.0001.
            set_items(self.widget, list(setting.choices))
            self.widget.textActivated.connect(self._commit_text)
            self.line = self.widget.lineEdit()
        if line := self.line:
            line.setPlaceholderText(setting.placeholder if setting.optional else "")
            line.editingFinished.connect(lambda: self._commit_text(line.text()))
        describe_widget(self.widget, setting.title, setting.tooltip)

    def refresh(self) -> None:
        """Write the text only if the value changed, so that typing is not interrupted during training."""
        text = self.setting.format_value(
            getattr(self._window.workspace.model.value.recipe, self.setting.name)
        )
        if text != self._displayed_text:
            self._displayed_text = text
            if isinstance(self.widget, QComboBox):
                self.widget.setCurrentIndex(self.widget.findText(text))
            if self.line:
                self.line.setText(text)

    def _commit_text(self, text: str) -> None:
        if text != self._displayed_text:
            trainer = self._window.workspace.get_controller(TrainingController)
            self._window.run_action(
                lambda: trainer.change_settings(**{self.setting.name: self.setting.parse_value(text)})
            )
            self._displayed_text = None
            self.refresh()


class SettingsForm(QWidget):
    def __init__(self, window: MainWindow) -> None:
        super().__init__()
        self._workspace, self._trainer = window.workspace, window.workspace.get_controller(TrainingController)
        self.fields = {setting.name: SettingField(window, setting) for setting in BASIC_SETTINGS}
        self._window, self._forms = window, dict[str, QFormLayout]()
        self.step_rate = NarrowComboBox(
            "Step rate", "Auto slows down only networks that would train too fast to watch"
        )
        set_items(self.step_rate, list(STEP_RATES))
        self.step_rate.textActivated.connect(lambda text: self._trainer.step_rate.set(STEP_RATES[text]))
        self.more_button = create_button("More…", self._open_popup)
        self.popup = QFrame(self, Qt.WindowType.Popup, frameShape=QFrame.Shape.StyledPanel)
        self.frozen = describe_widget(
            QPushButton(), "Frozen layers", "Training does not update their weights"
        )
        self.frozen.setStyleSheet("text-align: left; padding-left: 8px")
        self.frozen.setMenu(menu := QMenu(self.frozen))
        menu.aboutToShow.connect(self._update_frozen_menu)
        self.schedule_preview, self.augmentation = SchedulePreview(window), AugmentationPage(window)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.setAccessibleName("Training settings")
        weight_form = self._create_form(WEIGHT_SETTINGS)
        weight_form.addRow(create_label("Frozen layers", "muted"), self.frozen)
        self._add_page("Optimizer", self._create_form(OPTIMIZER_SETTINGS), self._create_form(LOSS_SETTINGS))
        self._add_page("Schedule", self._create_form(SCHEDULE_SETTINGS)).addWidget(self.schedule_preview)
        self._add_page("Weights", weight_form)
        self.tabs.addTab(self.augmentation, "Augmentation")
        self._add_page("Stopping", self._create_form(STOPPING_SETTINGS))
        popup_form = QFormLayout(self.popup)
        popup_form.addRow(self.tabs)
        self.step_rate.setFixedWidth(POPUP_FIELD_WIDTH)
        popup_form.addRow(create_label("Step rate", "muted"), self.step_rate)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(1)
        for column, setting in enumerate(BASIC_SETTINGS):
            self.fields[setting.name].widget.setFixedWidth(FIELD_WIDTH)
            grid.addWidget(create_label(setting.title, "heading"), 0, column)
            grid.addWidget(self.fields[setting.name].widget, 1, column)
        self.fields["optimizer"].widget.setFixedWidth(OPTIMIZER_FIELD_WIDTH)
        grid.addWidget(self.more_button, 1, len(BASIC_SETTINGS))

    def _create_form(self, settings: Sequence[RecipeSetting]) -> QFormLayout:
        form = QFormLayout()
        for setting in settings:
            field = self.fields[setting.name] = SettingField(self._window, setting)
            field.widget.setFixedWidth(POPUP_FIELD_WIDTH)
            form.addRow(create_label(setting.title, "muted"), field.widget)
            self._forms[setting.name] = form
        return form

    def _add_page(self, title: str, *forms: QFormLayout) -> QHBoxLayout:
        row = QHBoxLayout(page := QWidget())
        for form in forms:
            row.addLayout(form)
            row.addStretch()
        self.tabs.addTab(page, title)
        return row

    def refresh(self) -> None:
        model = self._workspace.model.value
        for each in self.fields.values():
            each.refresh()
        for name, form in self._forms.items():
            widget, applies = self.fields[name].widget, self.fields[name].setting.applies_to(model.recipe)
            if form.isRowVisible(widget) != applies:
                form.setRowVisible(widget, applies)
        if self.popup.isVisible():
            self.schedule_preview.refresh()
            self.augmentation.refresh()
        set_items(
            self.step_rate, list(STEP_RATES), list(STEP_RATES.values()).index(self._trainer.step_rate.value)
        )
        frozen_count = sum(layer.frozen or bool(layer.frozen_tensors) for layer in model.network.graph)
        self.frozen.setText(f"{frozen_count or 'None'}")
        active = [*describe_active_settings(model.recipe), *[f"{frozen_count} frozen"] * bool(frozen_count)]
        self.more_button.setText(f"More ({len(active)})…" if active else "More…")
        self.more_button.setToolTip(
            format_tooltip(f"In use: {', '.join(active)}" if active else MORE_TOOLTIP)
        )

    def _update_frozen_menu(self) -> None:
        menu, graph = self.frozen.menu(), self._workspace.network.graph
        menu.clear()
        for layer in graph:
            if graph.weight_shapes[layer.name]:
                action = menu.addAction(escape_mnemonics(layer.name))
                action.setCheckable(True)
                action.setChecked(layer.frozen or bool(layer.frozen_tensors))
                action.toggled.connect(partial(self._trainer.set_frozen, layer.name))

    def _open_popup(self) -> None:
        self.popup.adjustSize()
        left = min(
            self.more_button.mapTo(self._window, QPoint()).x(), self._window.width() - self.popup.width()
        )
        top = self.more_button.mapTo(self._window, QPoint(0, -self.popup.height() - 4)).y()
        self.popup.move(self._window.mapToGlobal(QPoint(max(0, left), top)))
        self.popup.show()
        self.refresh()
        self.tabs.setFocus()
