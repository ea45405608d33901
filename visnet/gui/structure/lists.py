"""Flat multi-column lists, and the list of ranked candidates."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from visnet.data.normalization import format_normalization
from visnet.errors import VisnetError
from visnet.formats.inference.rank import Ranking, ScoredCandidate
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import create_label, format_tooltip, set_role

SCORE, LOSS, INPUT, DIFFERENCE = range(4)


def create_flat_list(name: str, headings: Sequence[str], stretch_column: int) -> QTreeWidget:
    tree = QTreeWidget()
    tree.setRootIsDecorated(False)
    tree.setUniformRowHeights(True)
    tree.setAccessibleName(name)
    tree.setFont(create_font(12))
    tree.setHeaderLabels(list(headings))
    tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    tree.header().setStretchLastSection(False)
    tree.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    tree.header().setSectionResizeMode(stretch_column, QHeaderView.ResizeMode.Stretch)
    return tree


def fit_list_height(tree: QTreeWidget) -> None:
    height = tree.topLevelItemCount() * tree.sizeHintForRow(0) + tree.header().sizeHint().height()
    tree.setFixedHeight(height + 4 * tree.frameWidth())


class RankingList(QWidget):
    selected = Signal(ScoredCandidate)

    def __init__(self) -> None:
        super().__init__()
        self._candidates: tuple[ScoredCandidate, ...] = ()
        self.rows = create_flat_list("Ranking", [""] * 4, stretch_column=DIFFERENCE)
        self.summary_label = create_label(role="muted", wrap=True)
        self.summary_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self.rows)
        column.addWidget(self.summary_label, 1)
        self.rows.itemSelectionChanged.connect(self._on_selection_changed)

    def show_ranking(self, ranking: Ranking | VisnetError | None, placeholder: str) -> None:
        self._candidates = ranking.candidates if isinstance(ranking, Ranking) else ()
        with QSignalBlocker(self.rows):
            self.rows.clear()
        self.rows.setVisible(bool(self._candidates))
        set_role(self.summary_label, "error" if isinstance(ranking, VisnetError) else "muted")
        self.summary_label.setText(
            ranking.summary if isinstance(ranking, Ranking) else str(ranking or placeholder)
        )
        if isinstance(ranking, Ranking):
            title = ranking.best.score_title[0].upper() + ranking.best.score_title[1:]
            self.rows.setHeaderLabels(
                [title, "Loss", "Input", "Architecture" if ranking.best.arch else "Normalization"]
            )
            self.rows.addTopLevelItems(
                [_create_candidate_item(ranking, candidate) for candidate in ranking.candidates]
            )
            fit_list_height(self.rows)

    def select_matching(self, is_in_use: Callable[[ScoredCandidate], bool]) -> None:
        with QSignalBlocker(self.rows):
            self.rows.clearSelection()
            for row in (row for row, candidate in enumerate(self._candidates) if is_in_use(candidate)):
                self.rows.setCurrentIndex(self.rows.model().index(row, 0))

    def _on_selection_changed(self) -> None:
        for item in self.rows.selectedItems():
            self.selected.emit(self._candidates[self.rows.indexOfTopLevelItem(item)])


def _create_candidate_item(ranking: Ranking, candidate: ScoredCandidate) -> QTreeWidgetItem:
    description = ranking.describe_difference(candidate) or candidate.normalization_name
    loss, formula = (
        f"{candidate.evaluation.loss:.3f}",
        format_normalization(candidate.model.network.normalization),
    )
    item = QTreeWidgetItem([candidate.score_text, loss, formula, description])
    item.setToolTip(INPUT, format_tooltip(candidate.normalization_name))
    item.setToolTip(DIFFERENCE, format_tooltip(description))
    for column in (SCORE, LOSS):
        item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    return item
