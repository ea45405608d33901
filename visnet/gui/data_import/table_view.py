"""A table's first rows, under a header that displays and edits each column's role."""

from functools import partial

from PySide6.QtCore import QAbstractTableModel, QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QPainter
from PySide6.QtWidgets import QHeaderView, QMenu, QTableView

from visnet.data.tables.preview import ColumnPreview, ColumnRole, TablePreview
from visnet.gui.inputs.grid import Index, Role
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity, get_contrast_color
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import format_tooltip
from visnet.model.encoding import parse_column_name

HEADER_HEIGHT, ROW_HEIGHT = 68, 23
MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH, MARGIN = 92, 190, 8
ROLE_ACTIONS: dict[ColumnRole, str] = {
    "target": "Predict This Column",
    "number": "Use as Numeric Feature",
    "categories": "Use as Categorical Feature",
    "text": "Read Only This Column, as Text",
    "excluded": "Exclude This Column",
}
ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
EMPTY_PREVIEW = TablePreview((), [], "", has_header=False, sheets=(), is_encoding_detected=False)


def _format_detail(column: ColumnPreview) -> str:
    missing = (
        f"{column.missing_count:,} missing" if column.missing_count and column.role != "excluded" else ""
    )
    return ", ".join(filter(None, (column.detail, missing)))


class _PreviewTableModel(QAbstractTableModel):
    def __init__(self, theme: Theme, parent: QTableView) -> None:
        super().__init__(parent)
        self.preview, self.error, self._theme = EMPTY_PREVIEW, "", theme

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.preview.row_numbers)

    def columnCount(self, parent: Index | None = None) -> int:
        return len(self.preview.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> object:
        if orientation is Qt.Orientation.Vertical:
            return str(self.preview.row_numbers[section]) if role == Role.DisplayRole else None
        column = self.preview.columns[section]
        text = f"{column.name}: {', '.join(filter(None, (column.role, _format_detail(column))))}"
        if role == Role.ToolTipRole:
            return format_tooltip(f"{text}\nClick to change its role.")
        return text if role in (Role.DisplayRole, Role.AccessibleTextRole) else None

    def data(self, index: Index, role: int = Role.DisplayRole) -> object:
        column, theme = self.preview.columns[index.column()], self._theme
        cell = column.cells[index.row()]
        is_missing = cell is None and column.role != "excluded"
        location = f", row {self.preview.row_numbers[index.row()]}, column {parse_column_name(column.name)}:"
        match role:
            case Role.DisplayRole:
                return column.missing_text if cell is None else cell[:200]
            case Role.FontRole:
                return create_font(12, italic=is_missing)
            case Role.ForegroundRole:
                return apply_opacity(theme.text, 0.4) if column.role == "excluded" else theme.text
            case Role.BackgroundRole if location in self.error and column.role in ("number", "target"):
                return apply_opacity(theme.error, 0.35)
            case Role.BackgroundRole if is_missing:
                return apply_opacity(theme.series[1], 0.25)
            case Role.BackgroundRole if column.role == "target":
                return apply_opacity(theme.accent, 0.08)
        return None


class _ColumnRoleHeader(QHeaderView):
    def __init__(self, model: _PreviewTableModel, theme: Theme, parent: QTableView) -> None:
        super().__init__(Qt.Orientation.Horizontal, parent)
        self._model, self._theme = model, theme
        self.setSectionsClickable(True)
        self.setCursor(Qt.CursorShape.PointingHandCursor)

    def sizeHint(self) -> QSize:
        return QSize(0, HEADER_HEIGHT)

    def paintSection(self, painter: QPainter, rect: QRect, section: int) -> None:
        column, theme = self._model.preview.columns[section], self._theme
        content_rect = rect.adjusted(MARGIN - 4, 0, -MARGIN + 4, 0)

        def draw_text(
            text: str, top: int, color: QColor, size: int, bold: bool = False, indent: int = 0
        ) -> None:
            painter.setFont(create_font(size, bold=bold, tabular=False))
            painter.setPen(color)
            elided = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, content_rect.width())
            painter.drawText(
                QRect(content_rect.x() + indent, top, content_rect.width(), 19), ALIGN_LEFT, elided
            )

        is_target, is_excluded = column.role == "target", column.role == "excluded"
        painter.fillRect(rect, theme.panel)
        painter.fillRect(QRect(rect.bottomLeft(), rect.bottomRight()), theme.line)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        draw_text(column.name, 4, theme.muted if is_excluded else theme.text, 12, bold=True)
        badge = f"{column.role} ▾"
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(
            theme.accent if is_target else apply_opacity(theme.muted if is_excluded else theme.accent, 0.14)
        )
        painter.drawRoundedRect(
            content_rect.x(), 25, QFontMetrics(create_font(11)).horizontalAdvance(badge) + 14, 19, 9, 9
        )
        text_color = (
            get_contrast_color(theme.accent) if is_target else theme.muted if is_excluded else theme.accent
        )
        draw_text(badge, 25, text_color, 11, indent=7)
        draw_text(_format_detail(column), 46, theme.muted, 11)


class TablePreviewView(QTableView):
    role_selected = Signal(str, str)
    """Emitted with a column's name and its new role."""

    def __init__(self, theme: Theme) -> None:
        super().__init__()
        self._model = _PreviewTableModel(theme, self)
        self.setHorizontalHeader(_ColumnRoleHeader(self._model, theme, self))
        self.setModel(self._model)
        self.setAccessibleName("The first rows")
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setCornerButtonEnabled(False)
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        self.horizontalHeader().sectionClicked.connect(self._show_role_menu)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(lambda: self._show_role_menu(self.currentIndex().column()))

    def show_preview(self, preview: TablePreview, error: str) -> None:
        """Highlight each cell whose location occurs in `error`, which may include notes."""
        scroll_position = self.horizontalScrollBar().value()
        self._model.beginResetModel()
        self._model.preview, self._model.error = preview, error
        self._model.endResetModel()
        heading, small = QFontMetrics(create_font(12, bold=True)), QFontMetrics(create_font(11))
        for section, column in enumerate(preview.columns):
            longest = max((cell or column.missing_text for cell in column.cells[:20]), key=len)[:40]
            widths = [*map(heading.horizontalAdvance, (column.name, longest))]
            required_width = max(*widths, small.horizontalAdvance(_format_detail(column))) + 2 * MARGIN
            self.setColumnWidth(section, min(MAX_COLUMN_WIDTH, max(MIN_COLUMN_WIDTH, required_width)))
        self.horizontalScrollBar().setValue(scroll_position)

    def _show_role_menu(self, section: int) -> None:
        if section < 0:
            return
        column, header = self._model.preview.columns[section], self.horizontalHeader()
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for column_role, title in ROLE_ACTIONS.items():
            action = menu.addAction(title, partial(self.role_selected.emit, column.name, column_role))
            is_possible = column.role != "target" and column_role != (
                "text" if column.is_numeric else "number"
            )
            action.setEnabled(is_possible and column_role != column.role)
        menu.popup(header.mapToGlobal(QPoint(max(0, header.sectionViewportPosition(section)), 46)))
