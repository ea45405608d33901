"""Typesetting the TeX mathematics of notes, with ziamath."""

import math
import re
import threading
from functools import lru_cache
from xml.etree import ElementTree

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QImage, QPainter
from PySide6.QtSvg import QSvgRenderer

MAX_FORMULA_LENGTH, MAX_NESTING_DEPTH, MAX_FORMULA_EMS = 600, 12, 80
"""ziamath's time doubles with each nested root or bracket. The depth counts MathML elements."""
SVG_FONT_SIZE = 16
FONT_SCALE = 1.15
"""Matches the math font's x-height to that of the text."""
_MACRO_DEFINITION = re.compile(r"\\(?:[a-z]*(?:new|provide)[a-z]*|def|let|DeclareMathOperator)\b")
_LARGE_LENGTH = re.compile(r"\d{3}|\d[eE][-+\d]")
_lock = threading.Lock()
"""ziamath reads glyphs from one shared stream."""


def render_formula(
    tex: str, font: QFont, color: QColor, pixel_ratio: float, is_inline: bool
) -> QImage | None:
    """Return an image whose baseline is that of `font` when aligned to the middle. None for invalid TeX."""
    if (svg := _typeset_svg(tex, color.name(), is_inline)) is None:
        return None
    renderer, scale = QSvgRenderer(svg), font.pixelSize() * FONT_SCALE / SVG_FONT_SIZE
    box = renderer.viewBoxF()  # Its origin is on the baseline.
    if not renderer.isValid() or max(box.width(), box.height()) > MAX_FORMULA_EMS * SVG_FONT_SIZE:
        return None
    # QTextDocument puts the middle of an object a quarter of the x-height above the baseline.
    # That holds only for an object that reaches the top of the line.
    metrics = QFontMetricsF(font)
    offset, ascent = metrics.xHeight() / 4, max(-box.top() * scale, metrics.ascent())
    half_height = math.ceil(max(ascent - offset, box.bottom() * scale + offset))
    width = math.ceil(box.width() * scale)
    image = QImage(
        round(width * pixel_ratio),
        round(2 * half_height * pixel_ratio),
        QImage.Format.Format_ARGB32_Premultiplied,
    )
    image.fill(0)
    image.setDevicePixelRatio(pixel_ratio)
    with QPainter(image) as painter:
        top = half_height + offset + box.top() * scale
        renderer.render(painter, QRectF(0, top, box.width() * scale, box.height() * scale))
    return image


@lru_cache(256)
def _typeset_svg(tex: str, color: str, is_inline: bool) -> bytes | None:
    from ziamath.config import config
    from ziamath.tex import tex2mml
    from ziamath.zmath import Math

    if len(tex) > MAX_FORMULA_LENGTH or _MACRO_DEFINITION.search(tex):
        return None
    with _lock:
        config.svg2 = False  # Qt reads SVG Tiny, which has no <symbol>.
        try:
            mathml = ElementTree.fromstring(tex2mml(tex, inline=is_inline))
            if not _is_supported(mathml, MAX_NESTING_DEPTH):
                return None
            mathml.set("mathcolor", color)
            svg = Math(mathml, SVG_FONT_SIZE).svg()
        except Exception:  # The errors of latex2mathml and ziamath share no base class.
            return None
    return svg.encode()


def _is_supported(element: ElementTree.Element, max_depth: int) -> bool:
    """An unknown command stays in the MathML as text. A huge length would stretch a bracket for minutes."""
    is_unknown_command = re.match(r"\\[a-zA-Z]", element.text or "")
    lengths = (value.partition(".")[0] for key, value in element.items() if "color" not in key)
    return (
        max_depth > 0
        and not is_unknown_command
        and not any(map(_LARGE_LENGTH.search, lengths))
        and all(_is_supported(child, max_depth - 1) for child in element)
    )
