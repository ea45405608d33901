"""Markdown with tables and $ mathematics, as GitHub, Jupyter and Pandoc read it."""

import re
from collections.abc import Sequence

from visnet.gui.export.worked_example.writer import DocumentWriter, TableLine, TexMath

_MARKUP = re.compile(r"[\\`*_<>&|$~#!@^{}]|(?<=\])[(\[:]|^[-+=]|(?<=:)/|(?<=www)\.")


class MarkdownWriter(DocumentWriter):
    def format_title(self, text: str, diagram: bytes | None) -> str:
        image = f"\n\n![The network]({self.attach_diagram(diagram)})" if diagram else ""
        return self.format_heading(1, text) + image

    def format_heading(self, level: int, text: str) -> str:
        return f"{'#' * level} {_escape_text(text)}"

    def format_paragraph(self, text: str) -> str:
        return _escape_text(text)

    def format_equation(self, tex: str) -> str:
        return f"$$\n{tex}\n$$"

    def format_table(self, header: TableLine, rows: Sequence[TableLine], has_total: bool) -> str:
        top, *body = ("| " + " | ".join(map(_format_cell, row)) + " |" for row in (header, *rows))
        return "\n".join((top, "|:--" + "|--:" * (len(header) - 1) + "|", *body))

    def format_document(self, parts: Sequence[str], *, wide: bool) -> str:
        return "\n\n".join(parts) + "\n"


def _format_cell(content: str | TexMath) -> str:
    if isinstance(content, TexMath):
        return f"${content.tex}$" if content.tex else ""
    return _escape_text(content)


def _escape_text(text: str) -> str:
    one_line = "".join(character if character.isprintable() else " " for character in text).strip()
    return _MARKUP.sub(r"\\\g<0>", one_line)
