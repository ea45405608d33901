"""Typesets an explanation as a page. The screen and every export paint the same page."""

from visnet.explanation.document import (
    Curve,
    Equation,
    Explanation,
    ExplanationBlock,
    Formula,
    Grids,
    Matrices,
    Note,
    Sum,
    Table,
    to_table,
)
from visnet.explanation.notation import EQUALS, parse_sides
from visnet.gui.theme import Theme
from visnet.gui.typesetting.figures import add_curve, add_grids
from visnet.gui.typesetting.formulas import MathLayout, add_equation, add_formula
from visnet.gui.typesetting.matrices import add_matrices
from visnet.gui.typesetting.page import MIDLINE_OFFSET, FontStyle, TypesetPage, find_font_size
from visnet.gui.typesetting.tables import add_table

TITLE_SIZE = 19
NOTE = FontStyle(12, tabular=False)
HEADING = FontStyle(12, bold=True, tabular=False)


def typeset_explanation(
    explanation: Explanation, width: float, theme: Theme, decimals: int = 4
) -> TypesetPage:
    """The layout is designed for a `width` of about 290. Scale the painter for larger text."""
    page = TypesetPage(width, theme, decimals)
    result = explanation.result.format(decimals) if explanation.result else ""
    add_title(page, explanation.title, explanation.subtitle, result, explanation.symbol if result else "")
    for section in explanation.sections:
        add_heading(page, section.heading)
        for previous, block, following in zip(
            (None, *section.blocks), section.blocks, (*section.blocks[1:], None), strict=False
        ):
            if isinstance(block, Equation):
                add_equation(page, block, _find_leading_formula(previous, block))
            elif not _find_leading_formula(block, following):
                _add_block(page, block)
    return page


def _find_leading_formula(
    formula: ExplanationBlock | None, equation: ExplanationBlock | None
) -> Formula | None:
    """Return `formula` if `equation` substitutes numbers into it."""
    if isinstance(formula, Formula) and isinstance(equation, Equation):
        has_cases = " if " in formula.text  # Chained, "… else 0" would read as "0 = 1".
        return formula if formula.text.startswith(f"{equation.symbol} = ") and not has_cases else None
    return None


def add_title(page: TypesetPage, title: str, subtitle: str = "", result: str = "", symbol: str = "") -> None:
    """`result` is right-aligned, after `symbol` and an equals sign."""
    caption = MathLayout(page, 13, page.theme.muted)
    items = (*parse_sides([symbol], stacked=False)[0], EQUALS) if symbol else ()
    available_width = page.width - caption.measure_width(items)
    size = max(
        find_font_size(
            TITLE_SIZE,
            lambda size: FontStyle(size, True).measure_text(f"{title}  {result}") <= available_width,
        ),
        12,
    )
    font_style, number_style = FontStyle(size, bold=True, tabular=False), FontStyle(size, bold=True)
    page.height += TITLE_SIZE + 2
    page.add_text(
        0,
        page.height,
        font_style.elide_text(title, available_width - number_style.measure_text(f" {result}")),
        font_style,
    )
    caption.place_items(
        items,
        available_width - number_style.measure_text(result),
        page.height - caption.size * MIDLINE_OFFSET,
    )
    page.add_text(page.width, page.height, result, number_style, page.theme.accent, align=1)
    page.height += 5
    if subtitle:
        page.add_paragraph(subtitle, NOTE, page.theme.muted)


def add_heading(page: TypesetPage, heading: str) -> None:
    page.height += 8
    if heading:
        page.add_rule(0, page.width, page.height, page.theme.line)
        page.height += 7
        page.add_paragraph(heading, HEADING, page.theme.muted)
        page.height += 1


def add_note(page: TypesetPage, text: str) -> None:
    page.height += 3
    page.add_paragraph(text, NOTE, page.theme.muted)
    page.height += 3


def _add_block(page: TypesetPage, block: ExplanationBlock) -> None:
    match block:
        case Formula():
            add_formula(page, block)
        case Sum():
            add_table(page, to_table(block))
        case Table():
            add_table(page, block)
        case Grids():
            add_grids(page, block)
        case Matrices():
            add_matrices(page, block)
        case Curve():
            add_curve(page, block)
        case Note():
            add_note(page, block.text)
