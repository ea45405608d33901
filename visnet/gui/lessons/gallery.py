"""The gallery: a card for each guided lesson and each network that ships with visnet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QMargins, QRectF, QSize, Qt
from PySide6.QtGui import QImage, QKeyEvent, QPainter, QPainterPath, QPaintEvent, QPen
from PySide6.QtWidgets import QAbstractButton, QDialog, QGridLayout, QScrollArea, QVBoxLayout, QWidget

from visnet.files import get_resource_path
from visnet.gui.theme import Theme
from visnet.gui.theme.colors import apply_opacity
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import create_label, format_tooltip

MAX_COLUMN_COUNT, SPACING, MARGIN = 6, 12, 20
CARD_SIZE, TITLE_CARD_SIZE, THUMBNAIL_SIZE = QSize(196, 182), QSize(196, 150), QSize(196, 104)
RADIUS, INSET = 9, 11


@dataclass(frozen=True)
class GalleryEntry:
    thumbnail_name: str | None
    """None if the thumbnail is set later."""
    title: str
    summary: str
    open: Callable[[], object]


def get_thumbnail_path(name: str, theme: Theme) -> Path:
    """scripts/build_images.py generates the thumbnails."""
    return get_resource_path(f"thumbnails/{name}-{theme.name}.png")


class GalleryCard(QAbstractButton):
    def __init__(self, entry: GalleryEntry, theme: Theme) -> None:
        super().__init__()
        self.entry, self._theme = entry, theme
        self._thumbnail = (
            QImage(get_thumbnail_path(entry.thumbnail_name, theme)) if entry.thumbnail_name else QImage()
        )
        self.setAccessibleName(entry.title)
        self.setToolTip(format_tooltip(entry.summary or entry.title))
        self.setFixedSize(CARD_SIZE if entry.summary else TITLE_CARD_SIZE)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)

    def set_thumbnail(self, thumbnail: QImage) -> None:
        self._thumbnail = thumbnail
        self.update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.click()
        elif event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            self._focus_next_row(1 if event.key() == Qt.Key.Key_Down else -1)
        else:
            super().keyPressEvent(event)

    def _focus_next_row(self, direction: int) -> None:
        candidates = [
            card for card in self.window().findChildren(GalleryCard) if (card.y() - self.y()) * direction > 0
        ]
        if candidates:
            min(candidates, key=lambda card: (abs(card.y() - self.y()), abs(card.x() - self.x()))).setFocus()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, outline = self._theme, QPainterPath()
        outline.addRoundedRect(QRectF(self.rect()).adjusted(1, 1, -1, -1), RADIUS, RADIUS)
        text_rect = QRectF(self.rect()).adjusted(INSET, THUMBNAIL_SIZE.height() + 4, -INSET + 2, -4)
        scale = self.devicePixelRatioF()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillPath(outline, theme.canvas)
            if not self._thumbnail.isNull():
                available_size = THUMBNAIL_SIZE.shrunkBy(QMargins(6, 6, 6, 2)) * scale
                fitted = self._thumbnail.scaled(
                    available_size,
                    Qt.AspectRatioMode.KeepAspectRatio,
                    Qt.TransformationMode.SmoothTransformation,
                )
                fitted.setDevicePixelRatio(scale)
                margins = THUMBNAIL_SIZE - fitted.deviceIndependentSize().toSize()
                painter.drawImage(margins.width() // 2, margins.height() // 2 + 2, fitted)
            if self.underMouse():
                painter.fillPath(outline, apply_opacity(theme.accent, 0.06))
            is_highlighted = self.hasFocus() or self.underMouse()
            painter.strokePath(
                outline, QPen(theme.accent if is_highlighted else theme.line, 2 if self.hasFocus() else 1)
            )
            painter.setPen(theme.text)
            painter.setFont(create_font(13, bold=True, tabular=False))
            wrapping = Qt.TextFlag.TextSingleLine if self.entry.summary else Qt.TextFlag.TextWordWrap
            painter.drawText(text_rect, wrapping, self.entry.title)
            painter.setPen(theme.muted)
            painter.setFont(create_font(12, tabular=False))
            painter.drawText(text_rect.adjusted(0, 20, 0, 0), Qt.TextFlag.TextWordWrap, self.entry.summary)


class GalleryDialog(QDialog):
    def __init__(
        self, parent: QWidget, sections: Mapping[str, Sequence[GalleryEntry]], theme: Theme, title: str
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.cards: list[GalleryCard] = []
        available_size = parent.screen().availableSize().boundedTo(parent.size())
        columns = min(
            max((available_size.width() - 2 * MARGIN) // (CARD_SIZE.width() + SPACING), 2), MAX_COLUMN_COUNT
        )
        columns = min(columns, max(map(len, sections.values())))
        content = QWidget()
        grid = QGridLayout(content)
        grid.setContentsMargins(MARGIN, MARGIN - 6, MARGIN, MARGIN)
        grid.setSpacing(SPACING)
        for heading, entries in sections.items():
            grid.addWidget(create_label(heading, "title"), grid.rowCount(), 0, 1, columns)
            first_row = grid.rowCount()
            for index, entry in enumerate(entries):
                row, column = divmod(index, columns)
                grid.addWidget(self._create_card(entry, theme), first_row + row, column)
        scroll_area = QScrollArea(alignment=Qt.AlignmentFlag.AlignHCenter)
        scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroll_area.setWidget(content)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(scroll_area)
        self.resize((content.sizeHint() + QSize(12, 2)).boundedTo(available_size))
        self.cards[0].setFocus()

    def _create_card(self, entry: GalleryEntry, theme: Theme) -> GalleryCard:
        card = GalleryCard(entry, theme)
        card.clicked.connect(self.accept)
        card.clicked.connect(lambda: entry.open())
        self.cards.append(card)
        return card
