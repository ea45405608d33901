"""A widget that displays a figure."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QToolTip, QWidget

from visnet.gui.analysis.plotting import Figure, compute_figure_scale
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import format_tooltip

PADDING = 7


def get_scale(widget: QWidget) -> float:
    return compute_figure_scale(QSizeF(widget.size()))


def get_content_rect(widget: QWidget) -> QRectF:
    """The figure's area, in its own units: the widget's pixels divided by `get_scale`."""
    size = QSizeF(widget.size()) / get_scale(widget)
    return QRectF(QPointF(), size).adjusted(PADDING, PADDING, -PADDING, -PADDING)


class FigureView[FigureT: Figure](QWidget):
    """The owner assigns the handlers. Each receives the figure and a point in `area`."""

    def __init__(self, window: MainWindow, name: str) -> None:
        super().__init__()
        self._theme = window.theme
        self.figure: FigureT | None = None
        self.placeholder = ""
        self.on_press: Callable[[FigureT, QPointF], object] = lambda figure, point: None
        self.on_drag: Callable[[FigureT, QPointF], object] = lambda figure, point: None
        self.on_hover: Callable[[FigureT, QPointF], object] = lambda figure, point: None
        self.get_tooltip: Callable[[FigureT, QPointF], str] = lambda figure, point: ""
        self.setAccessibleName(name)
        self.setMouseTracking(True)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    @property
    def area(self) -> QRectF:
        return get_content_rect(self)

    def show_figure(self, figure: FigureT | None, placeholder: str = "") -> None:
        """`placeholder` is displayed if `figure` is None."""
        self.figure, self.placeholder = figure, placeholder
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        theme = self._theme.value
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.canvas)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.scale(get_scale(self), get_scale(self))
            if self.figure:
                self.figure.paint(painter, self.area, theme)
            else:
                painter.setFont(create_font(tabular=False))
                painter.setPen(theme.muted)
                painter.drawText(
                    self.area, Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap, self.placeholder
                )

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.figure and event.button() == Qt.MouseButton.LeftButton:
            self.on_press(self.figure, event.position() / get_scale(self))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.figure:
            dragging = event.buttons() & Qt.MouseButton.LeftButton
            (self.on_drag if dragging else self.on_hover)(self.figure, event.position() / get_scale(self))

    def leaveEvent(self, event: QEvent) -> None:
        if self.figure:
            self.on_hover(self.figure, QPointF(-1e6, -1e6))

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.figure:
            text = self.get_tooltip(self.figure, QPointF(event.pos()) / get_scale(self))
            QToolTip.showText(event.globalPos(), text and format_tooltip(text), self)
            return True
        return super().event(event)
