"""Encodes any view in any file format that supports it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PySide6.QtGui import QImage

from visnet.analysis.view_input import ViewInput
from visnet.formats.visnet.lesson import Lesson
from visnet.gui.export.figures import build_figure
from visnet.gui.export.renderable import Renderable, encode_pdf, encode_png
from visnet.gui.export.slides import ExportSlide, build_numbered_slide
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.export.svg import render_svg
from visnet.gui.export.worked_example.latex import LatexWriter
from visnet.gui.export.worked_example.markdown import MarkdownWriter
from visnet.progress import Progress, ignore_progress
from visnet.workspace.export_files import ExportFiles, write_export
from visnet.workspace.view_definition import View, ViewKind
from visnet.workspace.views import get_suffix, resolve_view

PNG_SCALE, GIF_SCALE = 2.0, 0.75


@dataclass(frozen=True)
class Export:
    snapshot: ExportSnapshot
    view: View
    lesson: Lesson = ()
    scale: float | None = None
    """The scale factor of a PNG or a GIF."""

    def save(self, path: Path, progress: Progress = ignore_progress) -> None:
        resolve_view(get_suffix(path), self.view.id)
        write_export(path, partial(self.encode_files, get_suffix(path)), progress)

    def encode_files(self, suffix: str, progress: Progress = ignore_progress) -> ExportFiles:
        if not self.is_text:
            return ExportFiles(self.encode(suffix, progress))
        self._check_requirements()
        writer = MarkdownWriter() if suffix == "md" else LatexWriter()
        text: str = self.view.load_painter()(self.snapshot, self.view_input.options, writer, progress)
        return ExportFiles(text.encode(), writer.attachments)

    def encode_markdown(self, progress: Progress) -> str:
        """Without diagrams, which are separate files."""
        snapshot = replace(
            self.snapshot, requested_options={**self.snapshot.requested_options, "diagram": False}
        )
        return replace(self, snapshot=snapshot).encode_files("md", progress).content.decode()

    @property
    def view_input(self) -> ViewInput:
        """With the values of the view's controls."""
        snapshot, options = self.snapshot, self.snapshot.view_state.options.get(self.view.id, {})
        view_input = replace(snapshot.view_input, options=options)
        return self.view.apply_options(view_input, snapshot.requested_options)

    def encode(self, suffix: str, progress: Progress = ignore_progress) -> bytes:
        """Encode a figure or slides."""
        if suffix == "gif":
            from visnet.gui.export.gif import encode_gif

            return encode_gif(self.build_slides(), self.scale or GIF_SCALE, progress)
        if self.has_slides:
            pages = self._iterate_pages(progress)
            return encode_pdf(next(pages), pages)
        if suffix == "png":
            return encode_png(self.to_image())
        renderable = build_figure(self.snapshot, self.view)
        return encode_pdf(renderable) if suffix == "pdf" else render_svg(renderable).encode()

    def to_image(self) -> QImage:
        return build_figure(self.snapshot, self.view).to_image(self.scale or PNG_SCALE)

    @property
    def is_text(self) -> bool:
        return self.view.kind is ViewKind.DOCUMENT

    @property
    def has_slides(self) -> bool:
        return self.view.kind is ViewKind.SLIDES

    def build_slides(self) -> list[ExportSlide]:
        self._check_requirements()
        slides: list[ExportSlide] = self.view.load_painter()(self.snapshot, self.lesson)
        return slides

    def _check_requirements(self) -> None:
        self.view.check_requirements(replace(self.snapshot.view_input, is_lesson=bool(self.lesson)))

    def _iterate_pages(self, progress: Progress) -> Iterator[Renderable]:
        slides = self.build_slides()
        for index in range(len(slides)):
            progress("Drawing slides", index / len(slides))
            yield build_numbered_slide(slides, index)
