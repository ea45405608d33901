"""The gallery, and the Lesson menu for reading and writing pages."""

from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt

from visnet.analysis.view_state import ViewState
from visnet.formats.gallery import GALLERY, GUIDED_LESSONS, get_guided_lesson_path
from visnet.gui.actions import Action
from visnet.gui.features.appearance import DEFAULT_PANELS
from visnet.gui.lessons.banner import LessonBanner
from visnet.gui.lessons.gallery import GalleryDialog, GalleryEntry
from visnet.gui.main_window import MainWindow
from visnet.gui.save_prompts import confirm_closing, confirm_opening_model
from visnet.gui.widgets import create_link
from visnet.workspace.documents import DocumentController
from visnet.workspace.lessons import LessonController
from visnet.workspace.loading import load_document
from visnet.workspace.observable import Observable
from visnet.workspace.questions import QuestionController

OPENED_LESSON_KEY = "has_opened_lesson"


def install(window: MainWindow) -> None:
    (gallery,) = window.add_actions(
        "File",
        10,
        Action(
            "Gallery…",
            partial(_show_gallery, window),
            "Guided lessons and ready-made networks",
            ("Ctrl+G",),
            "squares-four",
        ),
    )
    gallery.setIconText("Gallery")
    window.add_tools(10, gallery, show_text=True)
    _add_lessons_link(window)
    is_editing = window.workspace.create_observable(False)
    _add_page_actions(window, is_editing)
    window.add_banner(LessonBanner(window, is_editing))
    _bind_panels_to_pages(window)
    window.workspace.get_controller(DocumentController).document_replaced.connect(
        lambda: is_editing.set(False)
    )


def _add_lessons_link(window: MainWindow) -> None:
    """A link in the status bar, until the user has opened a lesson once."""
    if window.settings.contains(OPENED_LESSON_KEY):
        return
    link = create_link("New here? Start with the lessons", "Open the gallery", partial(_show_gallery, window))
    link.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    window.statusBar().addPermanentWidget(link)
    window.statusBar().setContentsMargins(0, 0, 8, 0)

    def hide_link() -> None:
        if not link.isHidden():
            window.settings.setValue(OPENED_LESSON_KEY, True)
            link.hide()

    window.workspace.get_controller(LessonController).page_opened.connect(hide_link)


def _show_page_overview(window: MainWindow) -> None:
    from visnet.gui.lessons.overview import show_page_overview  # Lazy, to keep the launch fast.

    show_page_overview(window)


def _show_gallery(window: MainWindow) -> None:
    documents = window.workspace.get_controller(DocumentController)

    def open_lesson(name: str) -> None:
        """Load with `path=None`, so that Save never overwrites the bundled file."""
        confirm_closing(
            window,
            partial(
                documents.open_with, lambda _: replace(load_document(get_guided_lesson_path(name)), path=None)
            ),
        )

    def open_network(name: str) -> None:
        confirm_opening_model(window, partial(documents.open, name))

    sections = {
        "Lessons, in the order of a course": [
            GalleryEntry(f"lesson-{name}", f"{number}. {title}", summary, partial(open_lesson, name))
            for number, (name, (title, summary)) in enumerate(GUIDED_LESSONS.items(), 1)
        ],
        "Networks": [
            GalleryEntry(name, model.title, model.summary, partial(open_network, name))
            for name, model in GALLERY.items()
        ],
    }
    GalleryDialog(window, sections, window.theme.value, "Gallery").open()


def _add_page_actions(window: MainWindow, is_editing: Observable[bool]) -> None:
    lessons = window.workspace.get_controller(LessonController)
    is_open, has_earlier, has_later = (partial(lessons.has_page, offset) for offset in (0, -1, 1))

    def add_page() -> None:
        is_editing.set(False)
        lessons.add_page()
        is_editing.set(True)

    def ask_question() -> None:
        window.workspace.get_controller(QuestionController).add_question()
        is_editing.set(True)

    next_action, *_ = window.add_actions(
        "Lesson",
        10,
        Action("Next Page", partial(lessons.turn_page, 1), "", ("Ctrl+PgDown",), "arrow-right", has_later),
        Action(
            "Previous Page", partial(lessons.turn_page, -1), "", ("Ctrl+PgUp",), "arrow-left", has_earlier
        ),
        Action(
            "All Pages…",
            partial(_show_page_overview, window),
            "Go to any page",
            ("Ctrl+Shift+G",),
            is_enabled=is_open,
        ),
        Action(
            "Restore Page",
            lessons.restore_page,
            "Show the page as its author left it",
            (),
            "arrow-counter-clockwise",
            is_open,
        ),
        Action(
            "Close Lesson",
            partial(
                confirm_closing, window, window.workspace.get_controller(DocumentController).close_lesson
            ),
            "Close the pages, and keep the open model",
            is_enabled=is_open,
        ),
    )
    next_action.setIconText("Next")
    window.add_actions(
        "Lesson",
        20,
        Action(
            "Add Page", add_page, "Make a page of a lesson from what the window shows", ("Ctrl+L",), "plus"
        ),
        Action(
            "Write Notes",
            lambda: is_editing.set(not is_editing.value),
            "Edit the page's title and notes",
            ("Ctrl+Shift+L",),
            "pencil-simple",
            is_open,
            lambda: is_editing.value,
        ),
        Action(
            "Update Page from Window",
            lessons.recapture_page,
            "Keep the notes, and take the input, step and view from the window",
            (),
            "camera",
            is_open,
        ),
        Action(
            "Ask for This Number",
            ask_question,
            "Hide the selected element or the step's result until the reader has worked it out",
            (),
            "question",
            is_open,
        ),
        Action("Move Page Earlier", partial(lessons.move_page, -1), "", (), "arrow-line-left", has_earlier),
        Action("Move Page Later", partial(lessons.move_page, 1), "", (), "arrow-line-right", has_later),
        Action("Remove Page", lessons.remove_page, "", (), "trash", is_open),
    )


def _bind_panels_to_pages(window: MainWindow) -> None:
    lessons = window.workspace.get_controller(LessonController)
    closed_by_pages: set[str] = set()

    def apply_panels(view_state: ViewState) -> None:
        for title, dock in window.panels.items() if view_state.panels is not None else ():
            is_visible = title in (view_state.panels or ())
            if not (is_visible or dock.isHidden()):
                closed_by_pages.add(title)
            dock.setVisible(is_visible)

    def restore_panels() -> None:
        if lessons.page is None:
            for title in closed_by_pages.intersection(DEFAULT_PANELS):
                window.panels[title].show()
            closed_by_pages.clear()

    lessons.get_open_panels = lambda: tuple(
        title for title, dock in window.panels.items() if not dock.isHidden()
    )
    lessons.page_opened.connect(apply_panels)
    lessons.pages.changed.connect(restore_panels)
