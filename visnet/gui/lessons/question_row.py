"""The row under a page's notes in which the reader answers its question, or the author adjusts it."""

from dataclasses import replace

from PySide6.QtGui import QFont
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QWidget

from visnet.data.inputs import parse_number
from visnet.errors import VisnetError, require
from visnet.formats.visnet.lesson import format_question
from visnet.formatting import format_number
from visnet.gui.widgets import (
    ElidedLabel,
    StyleRole,
    connect_weakly,
    create_button,
    create_label,
    create_link,
    describe_widget,
    set_role,
)
from visnet.workspace.lessons import LessonController
from visnet.workspace.observable import Observable
from visnet.workspace.questions import AnswerFeedback, QuestionController
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.what_if import WhatIfController
from visnet.workspace.workspace import Workspace

FIELD_EMS = 7


class QuestionRow(QWidget):
    def __init__(self, workspace: Workspace, is_editing: Observable[bool]) -> None:
        super().__init__()
        self._workspace, self._is_editing = workspace, is_editing
        self._lessons = workspace.get_controller(LessonController)
        self._questions, self._stepper = (
            workspace.get_controller(QuestionController),
            workspace.get_controller(Stepper),
        )
        self.prompt, self.feedback = create_label(), ElidedLabel(role="muted")
        self.answer_field = describe_widget(QLineEdit(maxLength=40), "Answer", "Type a number, then Enter")
        self.tolerance_field = describe_widget(
            QLineEdit(maxLength=20), "Tolerance", "The largest error of a correct answer"
        )
        self.check_button = create_button("Check", self._check_answer, tip="Check the answer")
        self.reveal_link = create_link(
            "Show the answer", "Take the step that computes it", self._reveal_answer
        )
        self.remove_link = create_link(
            "Remove question", "Keep the page", lambda: self._lessons.update_page(question=None)
        )
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 3, 4, 0)
        row.setSpacing(8)
        for widget in (self.prompt, self.answer_field, self.tolerance_field, self.check_button):
            row.addWidget(widget)
        row.addWidget(self.feedback, 1)
        row.addWidget(self.reveal_link)
        row.addWidget(self.remove_link)
        self.answer_field.returnPressed.connect(self._check_answer)
        self.tolerance_field.editingFinished.connect(self._store_tolerance)
        self._lessons.page_opened.connect(self._reset)
        is_editing.changed.connect(self._reset)
        self._stepper.stepped.connect(self._refresh)
        update = workspace.get_controller(WhatIfController).update
        states = self._lessons.pages, self._lessons.is_detached, workspace.recording, workspace.decimals
        connect_weakly(self, self._refresh, *states, update, is_editing)
        self.hide()

    def set_text_font(self, font: QFont) -> None:
        for widget in (
            self.prompt,
            self.feedback,
            self.answer_field,
            self.tolerance_field,
            self.check_button,
        ):
            widget.setFont(font)
        for field in (self.answer_field, self.tolerance_field):
            field.setFixedWidth(FIELD_EMS * font.pixelSize())

    def _reset(self) -> None:
        self.answer_field.clear()
        self._show_feedback("")

    def _refresh(self) -> None:
        question, step, is_editing = self._questions.question, self._questions.step, self._is_editing.value
        self.setVisible(step is not None)
        if question is None or step is None:
            return
        is_open = not (is_editing or self._questions.is_revealed)
        textbook_names = self._workspace.get_controller(ViewStateController).state.textbook_names
        prompt = format_question(self._stepper.timeline.graph, step, textbook_names)
        if is_editing:
            self.prompt.setText(f"Asks for {prompt}, within ±")
            self.tolerance_field.setText(f"{question.tolerance:g}")
        else:
            answer = self._questions.get_revealed_answer()
            decimals = self._workspace.decimals.value
            self.prompt.setText(
                f"{prompt} =" + ("" if answer is None else f" {format_number(answer, decimals)}")
            )
            self.answer_field.setPlaceholderText(f"± {question.tolerance:g}" if question.tolerance else "")
        if not is_open and self.feedback.property("role") == "error":
            self._show_feedback("")
        for widget in (self.answer_field, self.check_button, self.reveal_link):
            widget.setVisible(is_open)
        for widget in (self.tolerance_field, self.remove_link):
            widget.setVisible(is_editing)

    def _check_answer(self) -> None:
        self._questions.submit_answer(self.answer_field.text(), self._show_result)

    def _show_result(self, result: AnswerFeedback) -> None:
        self._show_feedback(result.message, "muted" if result.is_correct else "error")
        if result.is_correct:
            self.window().setFocus()
        else:
            self.answer_field.setFocus()
            self.answer_field.selectAll()

    def _reveal_answer(self) -> None:
        self._questions.reveal_answer()
        self.window().setFocus()

    def _store_tolerance(self) -> None:
        try:
            tolerance = parse_number(self.tolerance_field.text(), "The tolerance")
            require(tolerance >= 0, "The tolerance must not be negative.")
        except VisnetError as error:
            self._show_feedback(str(error), "error")
            return
        if question := self._questions.question:
            self._show_feedback("")
            self._lessons.update_page(question=replace(question, tolerance=tolerance))

    def _show_feedback(self, text: str, role: StyleRole = "muted") -> None:
        self.feedback.setText(text)
        set_role(self.feedback, role)
