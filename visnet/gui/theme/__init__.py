"""The light and dark themes. Painting code takes a Theme, so that an export can use either.

Weights, activations, gradients, classes and splits each have their own family of colors.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from PySide6.QtGui import QColor

from visnet.gui.theme.colors import ColorMap


@dataclass(frozen=True, eq=False)
class Theme:
    name: str
    canvas: QColor
    """The background of diagrams, plots and fields."""
    panel: QColor
    line: QColor
    """Borders, grids and rules."""
    text: QColor
    muted: QColor
    """Captions and other secondary text."""
    accent: QColor
    """For selected, hovered and current items."""
    error: QColor
    weights: ColorMap
    activations: ColorMap
    gradients: ColorMap
    classes: tuple[QColor, ...]
    """Cyan, red and lime come first, as the three color maps have none of these hues."""
    splits: Mapping[str, QColor]
    """Neutral, so that they combine with any other family. Curves also differ in their dash pattern."""
    series: tuple[QColor, ...]
    """For lines that stand for layers or runs."""

    def get_class_color(self, index: int) -> QColor:
        return self.classes[index % len(self.classes)]

    def get_series_color(self, index: int) -> QColor:
        return self.series[index % len(self.series)]


def _parse_colors(names: str) -> tuple[QColor, ...]:
    return tuple(map(QColor, names.split()))


def _parse_splits(names: str) -> dict[str, QColor]:
    return dict(zip(("training", "validation", "test", "unverified"), _parse_colors(names), strict=True))


LIGHT = Theme(
    name="light",
    canvas=QColor("#ffffff"),
    panel=QColor("#f5f6f8"),
    line=QColor("#d9dde4"),
    text=QColor("#1b2230"),
    muted=QColor("#626c7e"),
    accent=QColor("#4653e0"),
    error=QColor("#c22f3d"),
    weights=ColorMap(("#c2500a", "#f3ad6b", "#f4f4f4", "#7db4e0", "#135fa7")),
    activations=ColorMap(("#6a2c91", "#b99bd4", "#f4f4f4", "#6cc3a8", "#056b56")),
    gradients=ColorMap(("#8a7400", "#dcc85a", "#f4f4f4", "#ee92bd", "#bd1766")),
    classes=_parse_colors("#12b0c9 #c4183c #a3c414 #2b2f86 #97eda5 #e78774 #852fda #571b0f #bacdf3 #507aa5"),
    splits=_parse_splits("#9aa5b8 #5a667c #141a26 #141a26"),
    series=_parse_colors("#4653e0 #c9a66b #882255 #58b8b0 #6b7a1e #d98a94 #2d2a6e #9bb7e8"),
)

DARK = Theme(
    name="dark",
    canvas=QColor("#14171d"),
    panel=QColor("#1d212a"),
    line=QColor("#363c49"),
    text=QColor("#e6e9f0"),
    muted=QColor("#9aa3b5"),
    accent=QColor("#8f9bff"),
    error=QColor("#ff7d87"),
    weights=ColorMap(("#ffb066", "#ad6124", "#242831", "#2c6cab", "#7cc4ff")),
    activations=ColorMap(("#d5a8ff", "#7b4fab", "#242831", "#1c8670", "#7af0cb")),
    gradients=ColorMap(("#f2dd5c", "#8f7d1e", "#242831", "#ab3570", "#ff92c6")),
    classes=_parse_colors("#35cfe6 #f0435c #cde84a #6a70f0 #c3f3ba #bf8a22 #883399 #685a12 #66cc88 #c383b9"),
    splits=_parse_splits("#6b768c #a9b2c4 #f4f6fa #f4f6fa"),
    series=_parse_colors("#8f9bff #e0c48f #d0609a #58b8b0 #9aab3c #f2b8bf #6a5fd0 #c4d8f7"),
)

THEMES = {theme.name: theme for theme in (LIGHT, DARK)}
