"""The input normalization fields, and the dialog that evaluates normalizations on the data."""

from dataclasses import replace
from functools import partial
from typing import Any

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QDialog, QHBoxLayout, QLineEdit, QMenu, QTreeWidgetItem, QVBoxLayout, QWidget

from visnet.data.images.preprocess import get_effective_normalization
from visnet.data.normalization import NAMED_NORMALIZATIONS, format_normalization, list_named_normalizations
from visnet.errors import VisnetError, require
from visnet.formats.inference.rank import ScoredCandidate
from visnet.formatting import MINUS
from visnet.gui.main_window import MainWindow
from visnet.gui.structure.lists import RankingList, create_flat_list, fit_list_height
from visnet.gui.widgets import connect_weakly, create_button, create_icon_button, create_label, set_role
from visnet.model.network import NO_NORMALIZATION, Normalization
from visnet.workspace.input_normalization import NormalizationController

DIALOG_WIDTH = 540


class NormalizationFields(QWidget):
    changed = Signal(Normalization)

    def __init__(self) -> None:
        super().__init__()
        self._normalization, self._channel_count = NO_NORMALIZATION, 1
        self.fields = {"mean": _create_field("Subtract"), "deviation": _create_field("Divide by")}
        self.presets_menu = QMenu(self)
        self.error_label = create_label(role="error", wrap=True)
        presets_button = create_icon_button("caret-down", "Standard pixel normalizations", lambda: None)
        presets_button.setMenu(self.presets_menu)
        presets_button.setPopupMode(presets_button.ToolButtonPopupMode.InstantPopup)
        row = QHBoxLayout()
        for part in (
            create_label(f"( x {MINUS}"),
            self.fields["mean"],
            create_label(") /"),
            self.fields["deviation"],
            presets_button,
        ):
            row.addWidget(part)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addLayout(row)
        column.addWidget(self.error_label)
        self.presets_menu.aboutToShow.connect(self._update_presets_menu)
        for name, field in self.fields.items():
            field.editingFinished.connect(partial(self._parse_field, name))
        self._update_fields()

    def show_normalization(self, normalization: Normalization, channel_count: int) -> None:
        if (normalization, channel_count) != (self._normalization, self._channel_count):
            self._normalization, self._channel_count = normalization, channel_count
            self._update_fields()

    def _update_fields(self) -> None:
        for name, field in self.fields.items():
            field.setText(", ".join(f"{number:.6g}" for number in getattr(self._normalization, name)))
            field.setCursorPosition(0)
            set_role(field, "")
        self.error_label.hide()

    def _update_presets_menu(self) -> None:
        self.presets_menu.clear()
        for each in list_named_normalizations(self._channel_count).values():
            self.presets_menu.addAction(
                f"{each.name}\t{format_normalization(each.normalization)}",
                partial(self._apply_normalization, each.normalization),
            )

    def _parse_field(self, name: str) -> None:
        """Parse only a modified field, since the others display rounded values."""
        field = self.fields[name]
        if not field.isModified():
            return
        expected = "one number" + f", or {self._channel_count} separated by commas" * (
            self._channel_count > 1
        )
        try:
            numbers = tuple(map(float, field.text().replace(MINUS, "-").replace(",", " ").split()))
            changes: dict[str, Any] = {name: numbers}
            normalization = replace(self._normalization, **changes)
            require(normalization.matches_channels(self._channel_count), f"Write {expected}.")
        except (ValueError, VisnetError) as error:
            self.error_label.setText(str(error) if isinstance(error, VisnetError) else f"Write {expected}.")
            self.error_label.show()
            set_role(field, "error")
        else:
            self._apply_normalization(normalization)

    def _apply_normalization(self, normalization: Normalization) -> None:
        self._normalization = normalization
        self._update_fields()
        self.changed.emit(normalization)


def _create_field(name: str) -> QLineEdit:
    field = QLineEdit()
    field.setAccessibleName(name)
    field.setToolTip(f"{name}: one number, or one for each channel or column")
    return field


class NormalizationDialog(QDialog):
    """Every change applies immediately and can be undone."""

    def __init__(self, window: MainWindow) -> None:
        super().__init__(window)
        self.setWindowTitle("Input Normalization")
        self._workspace, self._controller = (
            window.workspace,
            window.workspace.get_controller(NormalizationController),
        )
        self.fields = NormalizationFields()
        self.origin_label = create_label(role="muted", wrap=True)
        self.predictions = create_flat_list(
            "Predictions", ["Prediction for this image", "Input", "Normalization"], stretch_column=2
        )
        self.ranking = RankingList()
        self.check_button = create_button(
            "Check Against the Data", self._controller.start_ranking, tip="Score the standard normalizations"
        )
        buttons = QHBoxLayout()
        buttons.addWidget(self.check_button)
        buttons.addStretch()
        buttons.addWidget(create_button("Close", self.close))
        column = QVBoxLayout(self)
        column.setContentsMargins(18, 16, 18, 16)
        column.setSpacing(10)
        for widget in (
            create_label("For each raw input x, the network receives"),
            self.fields,
            self.origin_label,
        ):
            column.addWidget(widget)
        column.addWidget(self.predictions)
        column.addWidget(self.ranking)
        column.addLayout(buttons)
        self.setMinimumWidth(DIALOG_WIDTH)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.fields.changed.connect(self._controller.set_normalization)
        self.ranking.selected.connect(self._apply_candidate)
        self.predictions.itemClicked.connect(self._on_prediction_clicked)
        self.predictions.itemActivated.connect(self._on_prediction_clicked)
        connect_weakly(self, self._show_predictions, self._controller.disagreement)
        connect_weakly(self, self._show_model, self._workspace.model)
        connect_weakly(self, self._show_ranking, self._controller.ranking, self._workspace.dataset)
        self._controller.start_ranking()
        self._show_predictions()
        self._show_ranking()

    def event(self, event: QEvent) -> bool:
        """Follow the height of the content, whose lists appear when their jobs end."""
        is_handled = super().event(event)
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Show):
            self.resize(self.width(), self.heightForWidth(self.width()))
        return is_handled

    def _apply_candidate(self, candidate: ScoredCandidate) -> None:
        self._controller.set_normalization(candidate.model.network.normalization)

    def _on_prediction_clicked(self, item: QTreeWidgetItem) -> None:
        self._controller.set_normalization(
            NAMED_NORMALIZATIONS[item.data(0, Qt.ItemDataRole.UserRole)].normalization
        )

    def _show_predictions(self) -> None:
        """The rows remain after the ambiguity is resolved, so that the user can try each in turn."""
        if predictions := self._controller.disagreement.value:
            self.predictions.clear()
        for key, prediction in predictions.items():
            preset = NAMED_NORMALIZATIONS[key]
            item = QTreeWidgetItem(
                self.predictions, [prediction, format_normalization(preset.normalization), preset.name]
            )
            item.setData(0, Qt.ItemDataRole.UserRole, key)
        fit_list_height(self.predictions)
        self.predictions.setVisible(self.predictions.topLevelItemCount() > 0)

    def _show_model(self) -> None:
        model = self._workspace.model.value
        normalization = get_effective_normalization(model)
        self.fields.show_normalization(normalization, model.network.graph.input_shape[-1])
        self.origin_label.setText(
            "This is inferred or assumed: the model does not record how it was trained."
        )
        self.origin_label.setVisible(not model.scaling_known)
        self.ranking.select_matching(lambda candidate: candidate.model.network.normalization == normalization)

    def _show_ranking(self) -> None:
        dataset = self._workspace.dataset.value
        self.check_button.setEnabled(dataset is not None)
        hint = f"The presets can be ranked on {dataset.title if dataset else 'data, once some is open'}."
        self.ranking.show_ranking(self._controller.ranking.value, hint)
        self._show_model()
