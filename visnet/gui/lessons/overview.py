"""The page overview: a card for each page of the open lesson."""

from functools import partial

from PySide6.QtGui import QImage

from visnet.formats.visnet.lesson import LessonPage
from visnet.gui.export.slides import build_page_thumbnail
from visnet.gui.export.snapshot import ExportSnapshot
from visnet.gui.lessons.gallery import THUMBNAIL_SIZE, GalleryDialog, GalleryEntry
from visnet.gui.main_window import MainWindow
from visnet.gui.theme import Theme
from visnet.progress import Progress
from visnet.workspace.lessons import LessonController

JOB_KEY = "page thumbnail"


def show_page_overview(window: MainWindow) -> None:
    """The thumbnails arrive one by one, from a job each."""
    lessons, jobs, theme = (
        window.workspace.get_controller(LessonController),
        window.workspace.jobs,
        window.theme.value,
    )
    pages = lessons.get_working_pages()
    entries = [
        GalleryEntry(None, f"{index + 1}. {page.state.title}", "", partial(lessons.open_page, index))
        for index, page in enumerate(pages)
    ]
    dialog = GalleryDialog(window, {"Pages": entries}, theme, "Pages")

    def request_thumbnail(index: int) -> None:
        def show_thumbnail(image: QImage) -> None:
            dialog.cards[index].set_thumbnail(image)
            request_thumbnail(index + 1)

        if index < len(pages):
            render = partial(_render_thumbnail, pages[index], theme)
            jobs.submit(JOB_KEY, render, show_thumbnail, on_error=lambda _: request_thumbnail(index + 1))

    dialog.finished.connect(lambda: jobs.cancel(JOB_KEY))
    request_thumbnail(0)
    dialog.cards[lessons.page_index.value].setFocus()
    dialog.open()


def _render_thumbnail(page: LessonPage, theme: Theme, progress: Progress) -> QImage:
    renderable = build_page_thumbnail(ExportSnapshot(page, theme))
    return renderable.to_image(3 * THUMBNAIL_SIZE.width() / renderable.size.width())
