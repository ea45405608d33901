"""SVG output with real text elements, which keep their positions if the viewer lacks visnet's typeface."""

import hashlib
import math
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from PySide6.QtCore import QBuffer, QRect
from PySide6.QtGui import QFontMetricsF, QPainter
from PySide6.QtSvg import QSvgGenerator

from visnet.gui.export.renderable import DOTS_PER_INCH, Renderable
from visnet.gui.theme.fonts import create_font

SVG, XLINK = "http://www.w3.org/2000/svg", "http://www.w3.org/1999/xlink"
FONT_FAMILIES = "Inter, Helvetica, Arial, sans-serif"
MAX_RUN_GAP = 0.5
"""In pixels, between two text elements that are pieces of one line."""
_FONT_ATTRIBUTES = ("font-family", "font-size", "font-weight", "font-style")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NUMBER = re.compile(r"[−+±]?[\d.,]+(e−?\d+|%)?")

ElementTree.register_namespace("", SVG)
ElementTree.register_namespace("xlink", XLINK)


def render_svg(figure: Renderable) -> str:
    source = _generate_qt_svg(figure)
    root = ElementTree.fromstring(_NOT_XML.sub("\N{REPLACEMENT CHARACTER}", source))
    _prune_groups(root)
    for group in root.iter(f"{{{SVG}}}g"):
        _join_text_runs(group)
    for text in root.iter(f"{{{SVG}}}text"):
        _set_text_metrics(text)
    _make_ids_unique(root, hashlib.sha256(source.encode()).hexdigest()[:8])
    root.set("font-family", FONT_FAMILIES)
    return ElementTree.tostring(root, "unicode") + "\n"


def _generate_qt_svg(figure: Renderable) -> str:
    buffer, generator = QBuffer(), QSvgGenerator(QSvgGenerator.SvgVersion.Svg11)
    page = QRect(0, 0, math.ceil(figure.size.width()), math.ceil(figure.size.height()))
    generator.setOutputDevice(buffer)
    generator.setResolution(DOTS_PER_INCH)
    generator.setSize(page.size())
    generator.setViewBox(page)
    generator.setTitle(figure.title)
    generator.setDescription("Drawn by visnet")
    with QPainter(generator) as painter:
        figure.paint(painter)
    return bytes(buffer.data().data()).decode()


def _prune_groups(parent: Element) -> None:
    """Remove empty groups and group fonts: Qt opens a group for every change of pen."""
    for child in parent:
        _prune_groups(child)
    parent[:] = [child for child in parent if len(child) or child.tag != f"{{{SVG}}}g"]
    if parent.tag == f"{{{SVG}}}g":
        for name in _FONT_ATTRIBUTES:
            parent.attrib.pop(name, None)


def _join_text_runs(group: Element) -> None:
    """Qt splits a line where Latin meets Greek. In a wider fallback typeface, the pieces would overlap."""
    children: list[Element] = []
    for child in group:
        if children and _continues_line(children[-1], child):
            children[-1].text = f"{children[-1].text}{child.text}"
        else:
            children.append(child)
    group[:] = children


def _continues_line(first: Element, second: Element) -> bool:
    return (
        first.tag == second.tag == f"{{{SVG}}}text"
        and first.attrib | {"x": ""} == second.attrib | {"x": ""}
        and _is_in_bundled_typeface(f"{first.text}{second.text}")
        and abs(float(first.attrib["x"]) + _measure_text(first) - float(second.attrib["x"])) < MAX_RUN_GAP
    )


def _is_in_bundled_typeface(content: str) -> bool:
    """Whether its letters are Latin, Greek or Cyrillic, whose widths are known."""
    return not any(map(str.isalpha, re.sub("[\x00-\u052f]", "", content)))


def _measure_text(text: Element) -> float:
    typeface = create_font(
        round(float(text.attrib["font-size"])),
        bold=text.get("font-weight") != "400",
        italic=text.get("font-style") == "italic",
        tabular="Tabular" in text.attrib["font-family"],
    )
    return QFontMetricsF(typeface).horizontalAdvance(text.text or "")


def _set_text_metrics(text: Element) -> None:
    """Set `textLength`. Numbers are also center-anchored, for renderers that ignore it."""
    content, width = text.text or "", _measure_text(text)
    is_tabular = "Tabular" in text.attrib.pop("font-family")
    if len(content) > 1 and _is_in_bundled_typeface(content):
        text.set("textLength", f"{width:.2f}")
    if is_tabular:
        text.set("style", "font-variant-numeric: tabular-nums")
    if _NUMBER.fullmatch(content):
        text.attrib |= {"x": f"{float(text.attrib['x']) + width / 2:.2f}", "text-anchor": "middle"}


def _make_ids_unique(root: Element, suffix: str) -> None:
    """Append `suffix` to every id, or figures in one web page would share each other's gradients."""
    for element in root.iter():
        for name, value in element.items():
            if name == "id":
                element.set(name, f"{value}-{suffix}")
            elif value.startswith("url(#"):
                element.set(name, f"{value[:-1]}-{suffix})")
