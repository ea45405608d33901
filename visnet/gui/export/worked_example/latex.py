"""A standalone LaTeX document that uses only standard packages."""

import unicodedata
from collections.abc import Sequence

from visnet.gui.export.worked_example.tex_math import SYMBOLS
from visnet.gui.export.worked_example.writer import DocumentWriter, TableLine, TexMath

PREAMBLE = r"""\usepackage[margin=18mm]{geometry}
\usepackage{amsmath,graphicx,iftex}
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\setlength{\tabcolsep}{4pt}
\renewcommand{\arraystretch}{1.25}
\raggedbottom
\raggedright"""
_HEADINGS = {1: r"\section*", 2: r"\subsection*", 3: r"\subsubsection*", 4: r"\textit"}
_ESCAPES = {
    **{character: rf"\ensuremath{{{name}}}" for character, name in SYMBOLS.items()},
    **{character: rf"\{character}" for character in "&%#_"},
    **{character: f"{{{character}}}" for character in "[]*-`"},
    **{character: rf"{{\upshape\ttfamily\char{ord(character)}}}" for character in '\\{}$~^"<>'},
    "²": r"\ensuremath{{}^2}",
    "³": r"\ensuremath{{}^3}",
}
_KNOWN_TO_PDFTEX = "ßæÆœŒøØłŁ‘’“”–—"
_OGONEK = "\N{COMBINING OGONEK}"


class LatexWriter(DocumentWriter):
    def format_title(self, text: str, diagram: bytes | None) -> str:
        """It spans both columns. The document also compiles without the diagram's file."""
        title = self.format_heading(1, text)
        if diagram:
            name, size = (
                self.attach_diagram(diagram),
                r"width=0.8\textwidth,height=0.33\textheight,keepaspectratio",
            )
            title += (
                rf"\IfFileExists{{{name}}}{{\centerline{{\includegraphics[{size}]{{{name}}}}}\medskip}}{{}}"
            )
        return rf"\pagetitle{{{title}}}"

    def format_heading(self, level: int, text: str) -> str:
        return f"{_HEADINGS[level]}{{{_escape_text(text)}}}" + r"\nopagebreak" * (level == 4)

    def format_paragraph(self, text: str) -> str:
        return _escape_text(text)

    def format_equation(self, tex: str) -> str:
        return rf"\quad$\displaystyle {tex}$\nopagebreak[2]"

    def format_table(self, header: TableLine, rows: Sequence[TableLine], has_total: bool) -> str:
        top, *body = (" & ".join(map(_format_cell, row)) + r" \\" for row in (header, *rows))
        if has_total:
            body.insert(-1, r"\hline")
        heading = [top, r"\hline"] if top.strip(" &\\") else []
        opening = rf"\quad\begin{{tabular}}{{@{{}}l{'r' * (len(header) - 1)}}}"
        return "\n".join((opening, *heading, *body, r"\end{tabular}"))

    def format_document(self, parts: Sequence[str], *, wide: bool) -> str:
        body, kind = "\n\n".join(parts), rf"\documentclass[{'one' if wide else 'two'}column]{{article}}"
        page_title = r"\newcommand{\pagetitle}[1]{\clearpage " + ("#1}" if wide else r"\twocolumn[{#1}]}")
        return "\n".join(
            (
                kind,
                PREAMBLE,
                page_title,
                *_declare_non_latin(body),
                r"\begin{document}",
                body,
                r"\end{document}",
                "",
            )
        )


def _format_cell(content: str | TexMath) -> str:
    if isinstance(content, TexMath):
        return f"${content.tex}$" if content.tex else ""
    return _escape_text(content)


def _escape_text(text: str) -> str:
    characters = unicodedata.normalize("NFC", text)
    return "".join(
        _ESCAPES.get(character, character) if character.isprintable() else " " for character in characters
    )


def _declare_non_latin(body: str) -> list[str]:
    """Make pdfLaTeX print the code point of each character that it has no font for, instead of failing."""
    codes = sorted(f"{ord(character):04X}" for character in set(body) if not _is_latin(character))
    if not codes:
        return []
    return [
        r"\ifPDFTeX",
        *(rf"\DeclareUnicodeCharacter{{{code}}}{{{{\tiny[U+{code}]}}}}" for code in codes),
        r"\else",
        r"\usepackage{fontspec} % Choose a font that has the names' letters with \setmainfont.",
        r"\fi",
    ]


def _is_latin(character: str) -> bool:
    parts = unicodedata.normalize("NFD", character)
    return character in _KNOWN_TO_PDFTEX or (
        parts[0].isascii() and character < "\u0180" and _OGONEK not in parts
    )
