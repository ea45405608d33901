"""Formulas in the TeX subset that LaTeX, MathJax and KaTeX all support."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import zip_longest

from visnet.explanation.document import Number
from visnet.explanation.notation import Fraction, Glyphs, MathItem, SquareRoot, parse_sides

BLANK = r"\underline{\phantom{-0.0000}}"
MAX_LINE_LENGTH = 48
"""In characters, approximately. A longer equation is broken before its equals signs."""
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
SYMBOLS = {
    **{
        character: "\\"
        + (name.capitalize() if character.isupper() else name.lower()).replace("amda", "ambda")
        for character, name in ((character, unicodedata.name(character).split()[-1]) for character in _GREEK)
    },
    "ε": r"\varepsilon",
    "φ": r"\varphi",
    "∂": r"\partial",
    "×": r"\times",
    "·": r"\cdot",
    "−": "-",
    "′": "{}'",
    "√": r"\surd",
    "½": r"\tfrac{1}{2}",
    "∞": r"\infty",
    "≈": r"\approx",
    "≤": r"\le",
    "≥": r"\ge",
    "…": r"\ldots",
    "→": r"\to",
    "|": r"\vert",
}
_BRACKETED_BLANK = re.compile(rf"(?<![}}']) ?\({re.escape(BLANK)}\)")
"""Parentheses around a blank reveal that the answer is negative, unless they are a function call's."""
_WORDS, _FUNCTIONS = {"if", "else", "or"}, {"max", "min", "exp", "ln", "tanh", "sign"}

NumberFormatter = Callable[[Number], str]
"""Formats a number as TeX, or as a blank."""


def format_number_tex(text: str) -> str:
    """Convert a number as the window formats it to TeX."""
    if text == "NaN":
        return r"\mathrm{NaN}"
    plain = text.replace("−", "-").replace("∞", r"\infty")
    return re.sub(r"e\+?(-?\d+)", r" \\times 10^{\1}", plain)


def format_formula_tex(
    parts: Sequence[str | Number], formatter: NumberFormatter, *, stacked: bool = True
) -> str:
    first, *others = (_format_pieces(side, formatter) for side in parse_sides(parts, stacked=stacked))
    if len(others) > 1 and len(re.sub(r"\\[a-z]+|[{} ]", "", first + "".join(others))) > MAX_LINE_LENGTH:
        return rf"\begin{{aligned}} {first} &= " + r" \\ &= ".join(others) + r" \end{aligned}"
    return " = ".join((first, *others))


def format_matrix_tex(rows: Sequence[Sequence[str]]) -> str:
    body = r" \\ ".join(" & ".join(row) for row in rows)
    return rf"\left[\begin{{array}}{{{'r' * len(rows[0])}}} {body} \end{{array}}\right]"


def _format_pieces(pieces: Sequence[MathItem], formatter: NumberFormatter) -> str:
    tex = ""
    for piece, next_piece in zip_longest(pieces, pieces[1:]):
        match piece:
            case Number():
                text, has_exponent = (
                    formatter(piece),
                    isinstance(next_piece, Glyphs) and next_piece.style == "above",
                )
                tex += f"({text})" if has_exponent and "^" in text else text
            case Fraction(top, bottom):
                tex += rf"\frac{{{_format_pieces(top, formatter)}}}{{{_format_pieces(bottom, formatter)}}}"
            case SquareRoot(inside):
                tex += rf"\sqrt{{{_format_pieces(inside, formatter)}}}"
            case Glyphs(text, style):
                tex += _format_glyphs(text, style)
    return _BRACKETED_BLANK.sub(lambda _: BLANK, tex).strip()


def _format_glyphs(text: str, style: str) -> str:
    if style in ("below", "above"):
        return f"{'_' if style == 'below' else '^'}{{{text}}}"
    if text == "x̂":
        return r"\hat{x}"
    if style == "sum":
        return r"\sum " if text == "Σ" else r"\prod "
    if text in _WORDS:
        return rf"\text{{ {text} }}"
    if len(text) > 1 and text.isalpha():
        return rf"\{'operatorname' if text in _FUNCTIONS else 'mathrm'}{{{text}}}"
    return "".join(_format_symbol(character) for character in text)


def _format_symbol(character: str) -> str:
    """A space terminates a command's name."""
    name = SYMBOLS.get(character, character)
    return f"{name} " if name.startswith("\\") else name
