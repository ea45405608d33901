"""Replaces the element names in an explanation's text with textbook names."""

import re
from dataclasses import replace

from visnet.explanation.document import Explanation, ExplanationBlock, Note, Sum, Table
from visnet.model.element import ElementRef
from visnet.model.graph import Graph
from visnet.model.textbook_names import TextbookNames


def apply_textbook_names(explanation: Explanation, graph: Graph) -> Explanation:
    """A renamed title moves to the subtitle, so that both names of the element are visible."""
    names = TextbookNames(graph)
    layers = "|".join(map(re.escape, graph.shapes))
    pattern = re.compile(rf"(?<![\w.])({layers})(?:\.(weight|bias))?\[(\d+(?:, \d+)?)\]")

    def rename_match(match: re.Match[str]) -> str:
        element = ElementRef(match[1], tuple(map(int, match[3].split(","))), match[2])
        return (element.exists_in(graph) and names.get_name(element)) or match[0]

    def rename_text(text: str) -> str:
        return pattern.sub(rename_match, text)

    def rename_label(label: str, element: ElementRef | None) -> str:
        is_index = element and label == str(list(element.index))
        return (element and is_index and names.get_name(element)) or rename_text(label)

    def rename_block(block: ExplanationBlock) -> ExplanationBlock:
        match block:
            case Note(text):
                return Note(rename_text(text))
            case Sum(terms=terms):
                return replace(block, terms=tuple(replace(t, label=rename_text(t.label)) for t in terms))
            case Table(rows=rows):
                renamed = (replace(row, label=rename_label(row.label, row.cell)) for row in rows)
                return replace(block, rows=tuple(renamed))
        return block

    sections = tuple(
        replace(each, heading=rename_text(each.heading), blocks=tuple(map(rename_block, each.blocks)))
        for each in explanation.sections
    )
    title, subtitle = rename_text(explanation.title), explanation.subtitle
    if title != explanation.title:
        subtitle = f"{explanation.title} · {subtitle}"
    return replace(explanation, title=title, subtitle=subtitle, sections=sections)
