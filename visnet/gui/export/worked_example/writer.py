"""The interface that each document format implements."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TexMath:
    """Trusted TeX that visnet generated. A plain string may be user text, and is always escaped."""

    tex: str


TableLine = Sequence[str | TexMath]


class DocumentWriter(ABC):
    def __init__(self) -> None:
        self.attachments: dict[str, bytes] = {}
        """The files that the document references, by name. They belong in its directory."""

    def attach_diagram(self, png: bytes) -> str:
        """Return the file's name. It depends on the content, so that it never replaces another diagram."""
        name = f"diagram-{hashlib.sha256(png).hexdigest()[:12]}.png"
        self.attachments[name] = png
        return name

    @abstractmethod
    def format_title(self, text: str, diagram: bytes | None) -> str:
        """Begin a page. `diagram` is a PNG file's content."""

    @abstractmethod
    def format_heading(self, level: int, text: str) -> str:
        """`level` is from 2 to 4."""

    @abstractmethod
    def format_paragraph(self, text: str) -> str: ...

    @abstractmethod
    def format_equation(self, tex: str) -> str: ...

    @abstractmethod
    def format_table(self, header: TableLine, rows: Sequence[TableLine], has_total: bool) -> str:
        """The first column holds labels and the others numbers. `has_total` sets the last row apart."""

    @abstractmethod
    def format_document(self, parts: Sequence[str], *, wide: bool) -> str:
        """`wide` means that some part needs the full page width."""
