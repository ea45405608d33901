"""A page's notes: Markdown with mathematics and the page's own images, and no HTML or active links."""

import math
import re
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import QPoint, QRect, QSize, QSizeF, Qt, QUrl
from PySide6.QtGui import (
    QColor,
    QFont,
    QImage,
    QPainter,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextFrameFormat,
    QTextImageFormat,
)
from PySide6.QtWidgets import QTextBrowser

from visnet.formats.visnet.lesson import PageState
from visnet.formats.visnet.note_images import IMAGE_REFERENCE
from visnet.gui.theme.fonts import create_font
from visnet.workspace.jobs import JobQueue

_FEATURES = (
    QTextDocument.MarkdownFeature.MarkdownDialectCommonMark | QTextDocument.MarkdownFeature.MarkdownNoHTML
)
_PLACEHOLDER = "\ue000"
"""A private-use character. Two of them enclose an index into `PreparedNotes.objects`."""
_OBJECT = re.compile(
    r"\\.|(?<!`)(`+)(?!`)(?s:.+?)(?<!`)\1(?!`)"  # Escapes and code spans hide what they contain.
    r"|\$\$(?P<display>(?:\\.|[^$\\])+)\$\$"
    r"|\$(?!\s)(?P<inline>(?:\\.|[^$\\`])+)(?<!\s)\$(?!\d)"  # Pandoc's rule, so "$5 or $6" is text.
    rf"|{IMAGE_REFERENCE.pattern}"
)
MAX_OBJECT_COUNT = 100
MAX_VISIBLE_LINES = 8
"""Longer notes scroll."""
IMAGE_EMS, IMAGE_MARGIN = QSize(24, 9), 16


@dataclass(frozen=True)
class NoteObject:
    source: str
    image: QImage
    is_formula: bool


@dataclass(frozen=True)
class PreparedNotes:
    """Notes whose formulas and images are rendered. Any thread can prepare them."""

    markdown: str
    font: QFont
    objects: tuple[NoteObject, ...] = ()

    def fill_document(self, document: QTextDocument) -> None:
        """Qt would open any file that an image references, so a word joiner disables the image syntax."""
        document.clear()
        document.setDefaultFont(self.font)
        document.setMarkdown(self.markdown.replace("![", "!\N{WORD JOINER}["), _FEATURES)
        _limit_font_weight(document)
        for index, each in enumerate(self.objects):
            if not (cursor := document.find(f"{_PLACEHOLDER}{index}{_PLACEHOLDER}")).isNull():
                _insert_object(cursor, each, f"object:{index}")


def prepare_notes(state: PageState, font_size: int, color: QColor, pixel_ratio: float) -> PreparedNotes:
    """A formula that cannot be typeset, and an image that the page does not hold, stay as text."""
    font, objects = create_font(font_size, tabular=False), list[NoteObject]()

    def render_object(match: re.Match[str]) -> QImage | None:
        if (tex := match["inline"] or match["display"]) and state.has_math:
            from visnet.gui.lessons.formulas import render_formula  # Lazy, to keep the launch fast.

            return render_formula(tex, font, color, pixel_ratio, is_inline=bool(match["inline"]))
        content = state.images.get(match["image"])
        return _render_image(content, IMAGE_EMS * font_size, pixel_ratio) if content else None

    def replace_object(match: re.Match[str]) -> str:
        if len(objects) >= MAX_OBJECT_COUNT or (image := render_object(match)) is None:
            return match[0]
        objects.append(NoteObject(match[0], image, is_formula=not match["image"]))
        return f"{_PLACEHOLDER}{len(objects) - 1}{_PLACEHOLDER}"

    markdown = _OBJECT.sub(replace_object, state.notes.replace(_PLACEHOLDER, ""))
    return PreparedNotes(markdown, font, tuple(objects))


def _render_image(content: bytes, max_size: QSize, pixel_ratio: float) -> QImage | None:
    """On white, since a transparent drawing in black would vanish in the dark theme."""
    if (source := QImage.fromData(content)).isNull():
        return None
    size = source.size().scaled(max_size.boundedTo(source.size()), Qt.AspectRatioMode.KeepAspectRatio)
    area = QRect(QPoint(round(IMAGE_MARGIN * pixel_ratio), 0), (size * pixel_ratio).expandedTo(QSize(1, 1)))
    image = QImage(area.right() + 1, area.height(), QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    with QPainter(image) as painter:
        painter.fillRect(area, Qt.GlobalColor.white)
        painter.drawImage(area, source.scaled(area.size(), mode=Qt.TransformationMode.SmoothTransformation))
    image.setDevicePixelRatio(pixel_ratio)
    return image


def _insert_object(cursor: QTextCursor, note_object: NoteObject, name: str) -> None:
    """Replace the selection. An image floats at the right of its paragraph."""
    if cursor.blockFormat().hasProperty(QTextCharFormat.Property.BlockCodeLanguage):
        cursor.insertText(note_object.source)
        return
    document, size = cursor.document(), note_object.image.deviceIndependentSize()
    document.addResource(QTextDocument.ResourceType.ImageResource, QUrl(name), note_object.image)
    image_format = QTextImageFormat()
    image_format.setName(name)
    image_format.setWidth(size.width())
    image_format.setHeight(size.height())
    if note_object.is_formula:
        image_format.setFont(document.defaultFont())
        image_format.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignMiddle)
        cursor.insertImage(image_format)
    else:
        cursor.removeSelectedText()
        cursor.movePosition(QTextCursor.MoveOperation.StartOfBlock)
        cursor.insertImage(image_format, QTextFrameFormat.Position.FloatRight)


def _limit_font_weight(document: QTextDocument) -> None:
    """The typeface has no weight above semibold, and Qt would synthesize a blurry one."""
    semibold, block = QTextCharFormat(), document.begin()
    semibold.setFontWeight(QFont.Weight.DemiBold)
    while block.isValid():
        for span in block.textFormats():
            if span.format.fontWeight() > QFont.Weight.DemiBold:
                cursor = QTextCursor(block)
                cursor.setPosition(block.position() + span.start)
                cursor.setPosition(
                    block.position() + span.start + span.length, QTextCursor.MoveMode.KeepAnchor
                )
                cursor.mergeCharFormat(semibold)
        block = block.next()


class NotesView(QTextBrowser):
    """Its height follows its text, up to MAX_VISIBLE_LINES."""

    def __init__(self, jobs: JobQueue) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName("Notes")
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setStyleSheet("QTextBrowser { background: transparent; border: none; padding: 0; }")
        self.document().setDocumentMargin(0)
        self.document().documentLayout().documentSizeChanged.connect(self._fit_height)
        self._jobs = jobs
        self._displayed: tuple[object, ...] = ()

    def show_notes(self, state: PageState, font_size: int, color: QColor) -> None:
        style = font_size, color, self.devicePixelRatioF()
        if (displayed := (state.notes, state.has_math, *state.images, *style)) == self._displayed:
            return
        self._displayed, prepare = displayed, partial(prepare_notes, state, *style)
        if state.images or "$" in state.notes:
            self._jobs.submit("notes", lambda _: prepare(), self._set_notes)
        else:
            self._jobs.cancel("notes")
            self._set_notes(prepare())

    def _set_notes(self, notes: PreparedNotes) -> None:
        self.setFont(notes.font)
        notes.fill_document(self.document())

    def _fit_height(self, size: QSizeF) -> None:
        self.setFixedHeight(
            min(math.ceil(size.height()), MAX_VISIBLE_LINES * self.fontMetrics().lineSpacing()) + 1
        )
