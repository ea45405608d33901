"""The palette and style sheet that apply a theme to Qt's widgets."""

from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from visnet.files import get_resource_path
from visnet.gui.theme import DARK, LIGHT, Theme
from visnet.gui.theme.colors import apply_opacity, blend_colors, get_contrast_color
from visnet.gui.theme.icons import recolor_icons

Role = QPalette.ColorRole


def detect_desktop_theme() -> Theme:
    return DARK if QApplication.styleHints().colorScheme() is Qt.ColorScheme.Dark else LIGHT


def apply_theme(window: QWidget, theme: Theme) -> None:
    QApplication.setPalette(_build_palette(theme))
    colors = {name: value for name, value in vars(theme).items() if isinstance(value, QColor)} | {
        "on_accent": get_contrast_color(theme.accent),
        "wash": apply_opacity(theme.text, 0.07),
        "disabled": apply_opacity(theme.text, 0.35),
        # Opaque, because Qt paints parts of a selected row twice.
        "selection": blend_colors(theme.panel, theme.accent, 0.15),
        "accent_wash": apply_opacity(theme.accent, 0.13),
        "error_wash": apply_opacity(theme.error, 0.13),
    }
    names = {name: color.name(QColor.NameFormat.HexArgb) for name, color in colors.items()}
    template = Template(get_resource_path("style/window.qss").read_text("utf-8"))
    window.setStyleSheet(template.substitute(names, icon_directory=get_resource_path("style").as_posix()))
    recolor_icons(window)


def _build_palette(theme: Theme) -> QPalette:
    palette = QPalette(theme.panel, theme.panel)
    text_roles = (Role.WindowText, Role.Text, Role.ButtonText, Role.ToolTipText)
    for color, roles in (
        (theme.text, text_roles),
        (theme.canvas, (Role.Base, Role.ToolTipBase)),
        (theme.panel, (Role.AlternateBase,)),
        (theme.muted, (Role.PlaceholderText,)),
        (theme.line, (Role.Mid,)),
        (theme.accent, (Role.Highlight, Role.Accent, Role.Link)),
        (get_contrast_color(theme.accent), (Role.HighlightedText,)),
    ):
        for role in roles:
            palette.setColor(role, color)
    for role in text_roles:
        palette.setColor(QPalette.ColorGroup.Disabled, role, apply_opacity(theme.text, 0.35))
    return palette
