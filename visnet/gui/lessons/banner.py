"""The banner above the canvas that displays and edits a lesson's page."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import (
    QFrame,
    QHBoxLayout,
    QLineEdit,
    QPlainTextEdit,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from visnet.analysis.view_state import ViewState
from visnet.formats.visnet.lesson_archive import is_embedded
from visnet.formats.visnet.note_images import (
    compute_image_name,
    import_image,
    require_valid_images,
    select_referenced_images,
)
from visnet.gui.actions import Action
from visnet.gui.dialogs import prompt_open_file
from visnet.gui.lessons.notes import NotesView
from visnet.gui.lessons.question_row import QuestionRow
from visnet.gui.main_window import MainWindow
from visnet.gui.theme.fonts import create_font
from visnet.gui.widgets import ElidedLabel, connect_weakly, create_check_box, create_label, create_link
from visnet.workspace.lessons import LessonController
from visnet.workspace.observable import Observable
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace

TITLE_SIZE, NOTES_SIZE, EDITOR_HEIGHT, MAX_TITLE_LENGTH = 17, 14, 76, 120
VIEWING_ACTIONS = ("Restore Page", "Write Notes", "Previous Page", "Next Page")
EDITING_ACTIONS = (
    "Add Page",
    "Update Page from Window",
    "Insert Image…",
    "Ask for This Number",
    "Move Page Earlier",
    "Move Page Later",
    "Remove Page",
)


class LessonBanner(QFrame):
    def __init__(self, window: MainWindow, is_editing: Observable[bool]) -> None:
        super().__init__()
        self._window, workspace, actions = window, window.workspace, window.bound_actions
        self.setObjectName("Lesson")
        self._lessons, self._is_editing = workspace.get_controller(LessonController), is_editing
        self._view_controller = workspace.get_controller(ViewStateController)
        insert_image = Action(
            "Insert Image…",
            self._prompt_image,
            "Store a copy of an image in the notes",
            (),
            "image",
            is_enabled=lambda: is_editing.value,
        )
        window.add_actions("Lesson", 20, insert_image)
        self.title, self.notes = create_label(), NotesView(workspace.jobs)
        self.count = create_link("All Pages", actions["All Pages…"].toolTip(), actions["All Pages…"].trigger)
        self.question_row = QuestionRow(workspace, is_editing)
        self.math_box = create_check_box("Typeset $…$ as mathematics", "These notes predate mathematics")
        self.math_box.clicked.connect(lambda: self._lessons.update_page(has_math=True))
        self.title_field = QLineEdit(placeholderText="Title", maxLength=MAX_TITLE_LENGTH)
        self.notes_field = QPlainTextEdit(
            placeholderText="Notes, in Markdown, with $…$ for mathematics", tabChangesFocus=True
        )
        self.buttons = {
            title: _create_tool_button(actions[title]) for title in (*EDITING_ACTIONS, *VIEWING_ACTIONS)
        }
        self.hint = DetachedHint(workspace, actions["Add Page"])
        self._build_layout()
        self.title_field.textEdited.connect(self._store_notes)
        self.notes_field.textChanged.connect(self._store_notes)
        for state in (self._lessons.pages, self._lessons.page_index, is_editing, window.theme):
            state.changed.connect(self._refresh)
        self._view_controller.changed.connect(self._on_view_state_changed)
        is_editing.changed.connect(self._move_focus)
        self.hide()

    def _build_layout(self) -> None:
        self.title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.notes_field.setFixedHeight(EDITOR_HEIGHT)
        self.title_field.setToolTip("The page's title")
        self.title_field.setAccessibleName("Title")
        self.notes_field.setAccessibleName("Notes")
        self.buttons["Next Page"].setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        *tools, next_button = self.buttons.values()
        top = QHBoxLayout()
        top.setSpacing(2)
        top.addWidget(self.title, 1)
        top.addWidget(self.title_field, 1)
        for widget in (*tools, self.count, next_button):
            top.addWidget(widget)
        column = QVBoxLayout(self)
        column.setSpacing(3)
        column.setContentsMargins(16, 6, 10, 9)
        column.addLayout(top)
        column.addWidget(self.notes)
        column.addWidget(self.notes_field)
        column.addWidget(self.math_box)
        column.addWidget(self.question_row)
        column.addWidget(self.hint)

    def _on_view_state_changed(self, previous: ViewState, state: ViewState) -> None:
        if state.font_scale != previous.font_scale:
            self._refresh()

    def _refresh(self) -> None:
        page, is_editing, scale = (
            self._lessons.page,
            self._is_editing.value,
            self._view_controller.state.font_scale,
        )
        self.setVisible(page is not None)
        if page is None:
            return
        title, notes = page.state.title, page.state.notes
        self.title.setFont(create_font(round(TITLE_SIZE * scale), bold=True, tabular=False))
        self.title.setText(title)
        if not is_editing:
            self.notes.show_notes(page.state, round(NOTES_SIZE * scale), self._window.theme.value.text)
        self.question_row.set_text_font(create_font(round(NOTES_SIZE * scale)))
        self.math_box.setChecked(False)
        self.math_box.setVisible(is_editing and not page.state.has_math)
        self.count.setText(f"{self._lessons.page_index.value + 1} of {len(self._lessons.pages.value)}")
        if (title, notes) != (self.title_field.text(), self.notes_field.toPlainText()):
            self.title_field.setText(title)
            self.notes_field.blockSignals(True)
            self.notes_field.setPlainText(notes)
            self.notes_field.blockSignals(False)
        self.title.setVisible(not is_editing)
        self.notes.setVisible(not is_editing and bool(notes))
        for widget in (self.title_field, self.notes_field, *(self.buttons[each] for each in EDITING_ACTIONS)):
            widget.setVisible(is_editing)

    def _store_notes(self) -> None:
        self._lessons.update_page(title=self.title_field.text(), notes=self.notes_field.toPlainText())

    def _prompt_image(self) -> None:
        filters = ["Images (*.png *.jpg *.jpeg *.gif *.bmp *.tif *.tiff *.webp)"]
        prompt_open_file(self._window, "Insert Image", filters, self.insert_image)

    def insert_image(self, path: Path) -> None:
        """The page keeps an image whose reference is deleted until it is saved, so that undo restores it."""
        page_index = self._lessons.page_index.value

        def store_image(content: bytes) -> None:
            if (page := self._lessons.page) and self._lessons.page_index.value == page_index:
                image = {(name := compute_image_name(content)): content}
                require_valid_images(select_referenced_images(page.state.notes, page.state.images) | image)
                self._lessons.update_page(images={**page.state.images, **image})
                self.notes_field.insertPlainText(f"![]({name})")

        self._window.workspace.jobs.submit("note image", lambda _: import_image(path), store_image)

    def _move_focus(self, is_editing: bool) -> None:
        if is_editing:
            self.title_field.setFocus()
            self.title_field.selectAll()
        else:
            self.window().setFocus()


class DetachedHint(QWidget):
    """A line that is visible while the open model is not the current page's."""

    def __init__(self, workspace: Workspace, add_page: QAction) -> None:
        super().__init__()
        self._workspace, self._lessons = workspace, workspace.get_controller(LessonController)
        self.text = ElidedLabel(role="muted")
        self.add = create_link("Add Page", add_page.toolTip(), add_page.trigger)
        self.back = create_link(
            "Back to This Page", "Show the page's own model", partial(self._lessons.turn_page, 0)
        )
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 2, 4, 0)
        row.setSpacing(14)
        row.addWidget(self.text, 1)
        row.addWidget(self.add)
        row.addWidget(self.back)
        connect_weakly(self, self._refresh, workspace.model, self._lessons.is_detached, self._lessons.pages)
        self.hide()

    def _refresh(self) -> None:
        title, is_rewound = self._workspace.model.value.title, self._workspace.is_rewound
        needs_page = self._lessons.needs_page
        if needs_page:
            subject = f"The latest step of {title}" if is_rewound else title
            dataset = self._workspace.dataset.value
            copy = ", with a copy of its data" if dataset and is_embedded(dataset) else ""
            self.text.setText(f"{subject} is on no page. Saving or moving on adds one{copy}.")
        else:
            self.text.setText(f"{title} is not this page's model.")
        for widget in (self.add, self.back):
            widget.setVisible(not is_rewound)
        self.setVisible(needs_page or (self._lessons.is_detached.value and not is_rewound))


def _create_tool_button(action: QAction) -> QToolButton:
    button = QToolButton()
    button.setDefaultAction(action)
    return button
