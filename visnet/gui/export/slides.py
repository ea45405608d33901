"""One slide per step: the main area's views, the arithmetic, and a lesson's title and notes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import QRectF, QSizeF
from PySide6.QtGui import QAbstractTextDocumentLayout, QPainter, QPalette, QTextDocument

from visnet.analysis.view_state import NETWORK_VIEW, ViewState
from visnet.errors import require
from visnet.explanation.document import Explanation
from visnet.explanation.steps import Granularity, Phase, Step
from visnet.explanation.timeline import PlaybackPosition, format_step_caption
from visnet.formats.visnet.lesson import Lesson, PageState, format_question, list_page_steps
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import LEFT, RIGHT, Figure, draw_text, paint_scaled
from visnet.gui.canvas.drawing import VECTOR_PIXEL_RATIO
from visnet.gui.export.figures import compute_figure
from visnet.gui.export.renderable import Renderable
from visnet.gui.export.snapshot import MAX_STEP_COUNT, ExportSnapshot
from visnet.gui.lessons.notes import prepare_notes
from visnet.gui.theme import Theme
from visnet.gui.typesetting.document import typeset_explanation
from visnet.model.element import ElementRef
from visnet.workspace.view_definition import View, ViewKind
from visnet.workspace.views import list_main_area_views, needs_stacking, select_views

SLIDE_SIZE = QSizeF(1280, 720)
MARGIN, GAP, TITLE_HEIGHT, FOOTER_HEIGHT, MAX_NOTES_HEIGHT = 36, 24, 44, 34, 200
QUESTION_HEIGHT = 32
THUMBNAIL_AREA = QRectF(0, 0, 760, 400)
PAGE_WIDTHS, ARITHMETIC_WIDTH = (280, 340, 400, 460), 350
DIAGRAM_SCALE = 1.15
"""Enlarges the diagram's text for projection."""


@dataclass(frozen=True)
class ExportSlide:
    snapshot: ExportSnapshot
    step: Step | None
    """None shows the completed pass."""
    is_lesson: bool = False
    result_title: str = "Result"
    """The title of a slide that has no step and belongs to no lesson."""

    def to_renderable(self, number: str = "", progress: float = 1.0) -> Renderable:
        position = PlaybackPosition(self.snapshot.timeline, self.step, progress) if self.step else None

        def draw(painter: QPainter) -> None:
            body = self._paint_text(painter, number)
            self._paint_body(painter, body, position)

        return Renderable(self.snapshot.model.title, SLIDE_SIZE, self.snapshot.theme.canvas, draw)

    def _paint_text(self, painter: QPainter, number: str) -> QRectF:
        """Paint the title, footer and notes, and return the remaining area."""
        snapshot, page_state, theme = self.snapshot, self.snapshot.page.state, self.snapshot.theme
        step_caption = (
            format_step_caption(snapshot.timeline, self.step, snapshot.view_state.textbook_names)
            if self.step
            else ""
        )
        title = page_state.title if self.is_lesson else step_caption or self.result_title
        footnote = step_caption if self.is_lesson else snapshot.model.title
        width = SLIDE_SIZE.width() - 2 * MARGIN
        draw_text(
            painter,
            QRectF(MARGIN, 18, width, TITLE_HEIGHT),
            title,
            theme.text,
            LEFT,
            size=28,
            bold=True,
            tabular=False,
        )
        footer = QRectF(MARGIN, SLIDE_SIZE.height() - FOOTER_HEIGHT - 6, width, FOOTER_HEIGHT)
        draw_text(
            painter, footer.adjusted(0, 0, -100, 0), footnote, theme.muted, LEFT, size=15, tabular=False
        )
        draw_text(painter, footer, number, theme.muted, RIGHT, size=15)
        top = 22.0 + TITLE_HEIGHT
        if self.is_lesson and page_state.notes:
            top += _paint_notes(painter, QRectF(MARGIN, top, width, MAX_NOTES_HEIGHT), page_state, theme)
        if question := self._format_question():
            area = QRectF(MARGIN, top + 4, width, QUESTION_HEIGHT)
            draw_text(painter, area, question, theme.accent, LEFT, size=21, bold=True)
            top = area.bottom()
        return QRectF(MARGIN, top + 10, width, footer.top() - top - 10)

    @property
    def _answer_step(self) -> Step | None:
        return self.snapshot.page.state.find_answer_step(self.snapshot.timeline) if self.is_lesson else None

    @property
    def _selection(self) -> ElementRef | None:
        is_initial = self.is_lesson and self.step == self.snapshot.step and not self._answer_step
        return self.snapshot.view_state.selection if is_initial else None

    def _format_question(self) -> str:
        """Empty if the page has none. The page's second slide has the answer."""
        snapshot, step = self.snapshot, self._answer_step
        if step is None:
            return ""
        answer = snapshot.build_explanation(step).result if self.step == step else None
        subject = format_question(snapshot.timeline.graph, step, snapshot.view_state.textbook_names)
        return f"{subject} = {format_number(answer.value, snapshot.decimals) if answer else '?'}"

    def paint_views(self, painter: QPainter, area: QRectF, position: PlaybackPosition | None) -> None:
        snapshot, views, answer_step = self.snapshot, self._select_views(), self._answer_step
        asked = answer_step.first_element if answer_step and answer_step != self.step else None
        for view, view_area in zip(views, _split_area(area, views), strict=True):
            if view.kind is ViewKind.DIAGRAM:
                state = replace(
                    snapshot.view_state, view=view.id, selection=self._selection, asked_element=asked
                )
                self._paint_diagram(painter, view_area, state, position)
            else:
                figure = _compute_cached_figure(snapshot, view, self.step if view.shows_steps else None)
                paint_scaled(painter, figure, view_area, snapshot.theme)

    def _paint_body(self, painter: QPainter, body: QRectF, position: PlaybackPosition | None) -> None:
        snapshot, view_state, views = self.snapshot, self.snapshot.view_state, self._select_views()
        has_arithmetic = (
            self.step is not None
            or not self.is_lesson
            or "Inspector" in (view_state.panels or ())
            or all(view.kind is ViewKind.DIAGRAM for view in views)
        )
        left = body.adjusted(-10, 0, -(ARITHMETIC_WIDTH + GAP) * has_arithmetic, 0)
        self.paint_views(painter, left, position)
        if not has_arithmetic:
            return
        current_element = (
            position.element if position and position.step.granularity > Granularity.NODE else None
        )
        right = QRectF(left.right() + GAP, body.top(), ARITHMETIC_WIDTH, body.height())
        self._paint_arithmetic(
            painter, right, snapshot.build_explanation(self.step, self._selection or current_element)
        )

    def _select_views(self) -> tuple[View, ...]:
        """Slides of every step include the network if the view state has no diagram to show the steps."""
        snapshot, view_ids = self.snapshot, self.snapshot.view_state.view_ids
        available = list_main_area_views(snapshot.view_input)
        views = select_views(view_ids, available)
        if self.is_lesson or any(view.shows_steps for view in views):
            return views
        return available[NETWORK_VIEW], views[0]

    def _paint_diagram(
        self, painter: QPainter, area: QRectF, view_state: ViewState, position: PlaybackPosition | None
    ) -> None:
        size = area.width() // DIAGRAM_SCALE, area.height() // DIAGRAM_SCALE
        drawing = self.snapshot.build_drawing(position, view_state, size)
        _paint_fitted(painter, area, drawing.size, drawing.paint, DIAGRAM_SCALE)

    def _paint_arithmetic(self, painter: QPainter, area: QRectF, explanation: Explanation) -> None:
        """Typeset a long explanation at a greater width if that allows a larger scale."""
        scales = {}
        for width in PAGE_WIDTHS:
            page = typeset_explanation(explanation, width, self.snapshot.theme, self.snapshot.decimals)
            scales[page] = min(area.width() / width, area.height() / page.height)
            if scales[page] == area.width() / width:
                break
        page = max(scales, key=scales.__getitem__)
        area.setHeight(page.height * scales[page])
        _paint_fitted(painter, area, QSizeF(page.width, page.height), page.paint, 2)


def build_step_slides(snapshot: ExportSnapshot, lesson: Lesson) -> list[ExportSlide]:
    """One slide per step, and then the result, which follows the update if the steps include one."""
    steps = snapshot.list_steps()
    slides = [ExportSlide(snapshot, step) for step in steps]
    if steps[-1].phase is Phase.UPDATE:
        return [*slides, ExportSlide(snapshot.apply_update(), None, result_title="Result after the update")]
    return [*slides, ExportSlide(snapshot, None)]


def build_lesson_slides(current: ExportSnapshot, lesson: Lesson) -> list[ExportSlide]:
    """One slide per step or page that the presentation advances through."""
    slides: list[ExportSlide] = []
    for page, next_page in zip(lesson, (*lesson[1:], None), strict=True):
        snapshot = ExportSnapshot(page, current.theme)
        steps: Sequence[Step | None] = list_page_steps(page, next_page, snapshot.timeline)
        slides += [ExportSlide(snapshot, step, is_lesson=True) for step in steps or [None]]
        require(
            len(slides) <= MAX_STEP_COUNT, f"This lesson makes over {MAX_STEP_COUNT:,} slides. Divide it."
        )
    return slides


def build_page_thumbnail(snapshot: ExportSnapshot) -> Renderable:
    """The views of a lesson's page, as it opens."""
    step = snapshot.page.state.find_initial_step(snapshot.timeline)
    slide, position = (
        ExportSlide(snapshot, step, is_lesson=True),
        PlaybackPosition(snapshot.timeline, step) if step else None,
    )
    draw = partial(slide.paint_views, area=THUMBNAIL_AREA, position=position)
    return Renderable(snapshot.page.state.title, THUMBNAIL_AREA.size(), snapshot.theme.canvas, draw)


def build_numbered_slide(slides: Sequence[ExportSlide], index: int) -> Renderable:
    return slides[index].to_renderable(f"{index + 1} / {len(slides)}")


def _compute_cached_figure(snapshot: ExportSnapshot, view: View, step: Step | None) -> Figure:
    if view.id not in snapshot.figures or snapshot.figures[view.id][0] != step:
        snapshot.figures[view.id] = step, compute_figure(snapshot, view, step)
    return snapshot.figures[view.id][1]


def _split_area(area: QRectF, views: Sequence[View]) -> list[QRectF]:
    if len(views) == 1:
        return [area]
    if needs_stacking(views, area.width(), area.height()):
        offset = (area.height() + GAP) / 2
        return [area.adjusted(0, 0, 0, -offset), area.adjusted(0, offset, 0, 0)]
    offset = (area.width() + GAP) / 2
    return [area.adjusted(0, 0, -offset, 0), area.adjusted(offset, 0, 0, 0)]


def _paint_notes(painter: QPainter, area: QRectF, state: PageState, theme: Theme) -> float:
    """Return the painted height. Long notes use a smaller font."""
    document = QTextDocument()
    document.setDocumentMargin(0)
    document.setTextWidth(area.width())
    for size in (19, 16, 13):
        prepare_notes(state, size, theme.text, VECTOR_PIXEL_RATIO).fill_document(document)
        if document.size().height() <= area.height():
            break
    context = QAbstractTextDocumentLayout.PaintContext()
    context.palette.setColor(QPalette.ColorRole.Text, theme.text)
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    area.setHeight(min(area.height(), document.size().height()))
    _paint_fitted(
        painter, area, document.size(), lambda painter: document.documentLayout().draw(painter, context), 1
    )
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, on=False)
    return area.height()


def _paint_fitted(
    painter: QPainter, area: QRectF, size: QSizeF, paint: Callable[[QPainter], object], max_scale: float
) -> None:
    scale = min(area.width() / size.width(), area.height() / size.height(), max_scale)
    painter.save()
    painter.translate(
        area.center().x() - scale * size.width() / 2, area.center().y() - scale * size.height() / 2
    )
    painter.scale(scale, scale)
    paint(painter)
    painter.restore()
