"""File > Export and Edit > Copy Figure. They export the window's state when the action is triggered."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QMimeData
from PySide6.QtGui import QGuiApplication, QImage

from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import NETWORK_VIEW
from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_save_file
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import DARK, LIGHT
from visnet.progress import Progress
from visnet.workspace.lessons import LessonController
from visnet.workspace.runs import RunHistory
from visnet.workspace.view_definition import View
from visnet.workspace.view_results import ViewResultController
from visnet.workspace.views import FILE_TYPES, get_exportable_view, get_exportable_views

if TYPE_CHECKING:
    from visnet.gui.export.output import Export

ClipboardContent = tuple[dict[str, bytes], QImage | None]
"""Content by media type, and an optional image."""


def install(window: MainWindow) -> None:
    def get_displayed_view() -> str:
        views = window.workspace.get_controller(ViewResultController).displayed_views.value
        return next((view.id for view in views if view.is_exportable), NETWORK_VIEW)

    def get_slides_view() -> str:
        return "lesson" if window.workspace.get_controller(LessonController).page else "steps"

    window.add_actions(
        "File",
        40,
        Action(
            "Export Figure…",
            lambda: _show_export_dialog(window, get_displayed_view()),
            "Save any view as SVG, PDF or PNG",
            ("Ctrl+Shift+E",),
        ),
        Action(
            "Export Slides…",
            lambda: _show_export_dialog(window, get_slides_view()),
            "A PDF with a slide for each step, or a GIF",
            ("Ctrl+P",),
        ),
        Action(
            "Export Worked Example…",
            lambda: _show_export_dialog(window, "worked"),
            "The arithmetic as Markdown or LaTeX",
        ),
    )
    window.add_actions(
        "Edit",
        30,
        Action(
            "Copy Figure",
            lambda: _copy_export(
                window, _create_export_factory(window)(get_exportable_view(get_displayed_view()), False)
            ),
            "Copy the main area's first view, on white",
            ("Ctrl+Shift+C",),
        ),
    )


def _create_export_factory(window: MainWindow) -> Callable[[View, bool], Export]:
    from visnet.gui.export.output import Export
    from visnet.gui.export.snapshot import ExportSnapshot  # Lazy, to keep the launch fast.

    lessons = window.workspace.get_controller(LessonController)
    page, lesson = lessons.capture_page(), lessons.get_working_pages()
    runs = window.workspace.get_controller(RunHistory)
    paths, start, summaries = runs.list_paths(), runs.start_network, runs.list_summaries()
    return lambda view, dark: Export(
        ExportSnapshot(page, DARK if dark else LIGHT, start_network=start, run_paths=paths, runs=summaries),
        view,
        lesson,
    )


def _show_export_dialog(window: MainWindow, view_id: str) -> None:
    from visnet.gui.export.dialog import ExportDialog

    workspace = window.workspace
    view_input = ViewInput(
        workspace.model.value,
        workspace.dataset.value,
        is_lesson=bool(workspace.get_controller(LessonController).page),
        target=workspace.sample.value.target,
        runs=workspace.get_controller(RunHistory).list_summaries(),
    )
    views = [view for view in get_exportable_views().values() if view.applies_to(view_input)]
    dialog = ExportDialog(
        window,
        views,
        _create_export_factory(window),
        partial(_prompt_export_path, window),
        partial(_copy_export, window),
    )
    dialog.select_view(view_id if any(view.id == view_id for view in views) else NETWORK_VIEW)
    dialog.open()


def _prompt_export_path(window: MainWindow, export: Export) -> None:
    workspace, view = window.workspace, export.view

    def save(path: Path) -> None:
        workspace.jobs.submit(
            f"save {path}",
            partial(export.save, path),
            lambda _: workspace.show_info(f"Saved {path.name}."),
            activity="Exporting",
        )

    source, first = (
        workspace.source.value,
        export.lesson[0] if view.id == "lesson" else export.snapshot.page,
    )
    name = source.stem if source else first.setup.model.title
    prompt_save_file(
        window,
        view.title,
        f"{name} - {view.id}",
        {each: FILE_TYPES[each] for each in view.suffixes},
        save,
    )


def _copy_export(window: MainWindow, export: Export) -> None:
    def render_content(progress: Progress) -> ClipboardContent:
        if export.is_text:
            return {"text/plain": export.encode_markdown(progress).encode()}, None
        return {"image/svg+xml": export.encode("svg")}, export.to_image()

    def set_clipboard(copied: ClipboardContent) -> None:
        contents, image = copied
        data = QMimeData()
        for media_type, content in contents.items():
            data.setData(media_type, content)
        if image is not None:
            data.setImageData(image)
        QGuiApplication.clipboard().setMimeData(data)
        window.statusBar().showMessage("Copied.", 4000)

    window.workspace.jobs.submit("copy", render_content, set_clipboard, activity="Copying")
