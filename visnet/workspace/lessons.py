"""Navigating a lesson's pages, and capturing new pages from the window's state."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from psygnal import Signal

from visnet.analysis.transformer_location import get_default_view
from visnet.analysis.view_state import ViewState
from visnet.data.dataset import Dataset
from visnet.explanation.steps import Step
from visnet.explanation.timeline import PlaybackPosition
from visnet.formats.visnet.lesson import (
    Lesson,
    LessonPage,
    ModelWithData,
    PageState,
    StepRef,
    get_granularity_name,
    list_page_steps,
)
from visnet.formats.visnet.lesson_archive import is_embedded
from visnet.model.model import Model
from visnet.workspace.observable import Observable
from visnet.workspace.sample import InputSample
from visnet.workspace.stepper import Stepper
from visnet.workspace.view_state import ViewStateController
from visnet.workspace.workspace import Workspace


class LessonController:
    """Changes to a page's model apply to all pages that share it, and are saved with them.

    The open model is detached when it is not the current page's: it was opened while the lesson was being
    authored, or the page was captured from an earlier checkpoint of it. If it has changes, it gets its own
    page when the lesson is saved or another model replaces it.
    """

    page_opened = Signal(ViewState)
    """A page was opened. The argument is the view state to apply to the window."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._stepper, self._view_controller = (
            workspace.get_controller(Stepper),
            workspace.get_controller(ViewStateController),
        )
        self.pages: Observable[Lesson] = workspace.create_observable(())
        """Empty while a plain model is open."""
        self.page_index = workspace.create_observable(0)
        self.get_open_panels: Callable[[], tuple[str, ...] | None] = lambda: None
        """Returns the titles of the open panels. The window assigns it."""
        self.is_authoring = False
        """Whether the lesson is being authored, so that opening another model leaves it open."""
        self.is_detached = workspace.create_observable(False)
        self._working_setups: dict[ModelWithData, ModelWithData] = {}
        self._edited_setups: set[ModelWithData] = set()
        """The keys of `_working_setups` whose model was edited or trained, not just given other data."""
        self._has_earlier_work = False
        """Whether the open model, which is on no page, has changes that its undo stack may not record."""
        self._pending_page: LessonPage | None = None
        workspace.recording.changed.connect(self._apply_pending_page)

    @property
    def page(self) -> LessonPage | None:
        pages = self.pages.value
        return pages[self.page_index.value] if self.page_index.value < len(pages) else None

    @property
    def needs_page(self) -> bool:
        """Whether the open model is detached, and has changes that no page holds."""
        if not (self.is_detached.value and self._is_model_edited):
            return False
        return all(
            page.setup.model is not self._workspace.document_model for page in self.get_working_pages()
        )

    def set_lesson(self, pages: Lesson) -> None:
        """Reset for a new document, whose first model is open. `pages` is empty for a plain model."""
        if self.page:
            view_state = ViewState(get_default_view(self._workspace.network.graph))
            self._apply_settings(PageState(view_state=view_state))
        self._working_setups, self._edited_setups, self._pending_page = {}, set(), None
        self._has_earlier_work = False
        self.is_detached.set(False)
        self.page_index.set(0)
        self.pages.set(pages)
        if pages:
            self._show_page(0)

    def show_model(self, model: Model, dataset: Dataset | None, source: Path | None) -> None:
        """Open a detached model, from which pages can be added. `source` is the lesson's file."""
        self._leave_page()
        self._pending_page = None
        self.is_detached.set(True)
        self._apply_settings(PageState())
        self._workspace.open(model, dataset, source, same_document=True)

    def has_page(self, offset: int) -> bool:
        return 0 <= self.page_index.value + offset < len(self.pages.value)

    def turn_page(self, offset: int) -> None:
        if self.has_page(offset):
            self.open_page(self.page_index.value + offset)

    def open_page(self, index: int) -> None:
        self._leave_page()
        self._show_page(index)

    def restore_page(self) -> None:
        """Restore the page to its saved state. Undo restores the changed model."""
        assert self.page
        workspace, setup = self._workspace, self.page.setup
        self.turn_page(0)
        self._working_setups.pop(setup, None)
        if workspace.document_model is not setup.model or workspace.dataset.value is not setup.dataset:
            workspace.edit("Restore Page", setup.model, setup.dataset)
            workspace.replace_dataset(setup.dataset)
        self._apply_page(self.page)

    def go_forward(self) -> None:
        """Go to the page's next step if it has one, and otherwise to the next page."""
        stepper, page = self._stepper, self.page
        if page is None:
            stepper.step_forward()
            return
        next_page = self.pages.value[self.page_index.value + 1] if self.has_page(1) else None
        steps = [] if self._pending_page else list_page_steps(page, next_page, stepper.timeline)
        if not (
            steps and stepper.step and self._get_step_time(stepper.step) < self._get_step_time(steps[-1])
        ):
            self.turn_page(1)
        elif answer_step := page.state.find_answer_step(stepper.timeline):
            stepper.go_to(answer_step)
        else:
            stepper.step_forward()

    def go_back(self) -> None:
        """Step back as far as the page's initial step, and then go to the previous page."""
        stepper = self._stepper
        start = self.page.state.find_initial_step(stepper.timeline) if self.page else None
        if not self.page or (
            start and stepper.step and self._get_step_time(stepper.step) > self._get_step_time(start)
        ):
            stepper.step_back()
        else:
            self.turn_page(-1)

    def capture_page(self) -> LessonPage:
        """Capture the window's state as a page, whether or not a lesson is open."""
        workspace, stepper = self._workspace, self._stepper
        sample = workspace.sample.value
        state = PageState(
            row=sample.row,
            step_ref=StepRef.from_step(stepper.step) if stepper.step else None,
            granularity_name=None
            if stepper.granularity is None
            else get_granularity_name(stepper.granularity),
            dropout_seed=workspace.dropout_seed.value,
            # The font scale belongs to the presentation in progress, not to the page.
            view_state=replace(
                self._view_controller.state, panels=self.get_open_panels(), font_scale=1.0, asked_element=None
            ),
        )
        return LessonPage(self._find_setup(workspace.unbound_model), sample.values, sample.target, state)

    def get_working_pages(self) -> Lesson:
        working_setups = self._get_working_setups()
        return tuple(page.with_setup(working_setups.get(page.setup, page.setup)) for page in self.pages.value)

    def get_pages_to_save(self) -> Lesson:
        pages = self.get_working_pages()
        return (*pages, self._make_detached_page()) if self.needs_page else pages

    def get_edited_models(self) -> list[Model]:
        """The document's models that the user has edited or trained, whether or not they are saved."""
        if not self.page:
            return [self._workspace.document_model] * self._is_model_edited
        working_setups, edited = self._get_working_setups(), self._get_edited_setups()
        setups = dict.fromkeys(page.setup for page in self.pages.value if page.setup in edited)
        models = [working_setups.get(setup, setup).model for setup in setups]
        return models + [self._workspace.document_model] * self.needs_page

    def add_page(self) -> None:
        """Insert a page after the current one. Changes to the model apply only to the new page."""
        index = self.page_index.value + 1 if self.page else 0
        page = self._capture_with_notes(PageState(f"Page {len(self.pages.value) + 1}"))
        self._set_pages((*self.pages.value[:index], page, *self.pages.value[index:]), index)
        dataset = page.setup.dataset
        if (
            dataset
            and is_embedded(dataset)
            and sum(each.setup.dataset is dataset for each in self.pages.value) == 1
        ):
            self._workspace.show_info(f"The lesson's file will hold a copy of all of {dataset.title}.")

    def recapture_page(self) -> None:
        """Replace the page with the window's state, keeping its title, notes and question."""
        assert self.page
        page, was_detached = self.page, self.is_detached.value
        self._replace_page(self._capture_with_notes(page.state))
        if was_detached:  # The page's model is not in the undo stack.
            undo = partial(self._reinsert_page, page, self.page_index.value)
            self._workspace.show_info(
                f"Replaced the page that had {page.setup.model.title}.", ("Put It Back", undo)
            )

    def update_page(self, **changes: Any) -> None:
        """Change fields of the current page's PageState."""
        if self.page and (state := replace(self.page.state, **changes)) != self.page.state:
            self._replace_page(replace(self.page, state=state))

    def move_page(self, offset: int) -> None:
        pages, index = list(self.pages.value), self.page_index.value
        pages.insert(index + offset, pages.pop(index))
        self._set_pages(tuple(pages), index + offset)

    def remove_page(self) -> None:
        self._leave_page()
        pages, index = self.pages.value, self.page_index.value
        self._set_pages(pages[:index] + pages[index + 1 :], max(min(index, len(pages) - 2), 0))
        if self.page:
            self._show_page(self.page_index.value)
        else:
            self._has_earlier_work = True
            self.is_detached.set(False)
        undo = partial(self._reinsert_page, pages[index], index)
        self._workspace.show_info(f"Removed the page “{pages[index].state.title}”.", ("Put It Back", undo))

    def _get_step_time(self, step: Step) -> float:
        return PlaybackPosition(self._stepper.timeline, step).time

    def _reinsert_page(self, page: LessonPage, index: int) -> None:
        if not self.page:  # The model may have changed since its page was removed.
            self.is_detached.set(
                self._with_working_setup(page).setup.model is not self._workspace.document_model
            )
        self._leave_page()
        pages = self.pages.value
        self._set_pages((*pages[:index], page, *pages[index:]), min(index, len(pages)))
        self._show_page(self.page_index.value)

    @property
    def _is_model_edited(self) -> bool:
        return self._has_earlier_work or self._workspace.has_edits

    def _leave_page(self) -> None:
        """Store the changes to the open model, before another model replaces it."""
        self._working_setups, self._edited_setups = self._get_working_setups(), self._get_edited_setups()
        if self.needs_page:
            self._set_pages((*self.pages.value, self._make_detached_page()), self.page_index.value)
        self._has_earlier_work = False

    def _make_detached_page(self) -> LessonPage:
        model, page = self._workspace.document_model, self.capture_page()
        return replace(page, setup=self._find_setup(model), state=replace(page.state, title=model.title))

    def _show_page(self, index: int) -> None:
        workspace, page = self._workspace, self._with_working_setup(self.pages.value[index])
        setup = page.setup
        if setup.model is workspace.document_model and setup.dataset is workspace.dataset.value:
            workspace.show_latest()
        else:
            workspace.open(setup.model, setup.dataset, workspace.source.value, same_document=True)
        self.page_index.set(index)
        self.is_detached.set(False)
        self._apply_page(page)

    def _apply_page(self, page: LessonPage) -> None:
        workspace, state = self._workspace, page.state
        self._pending_page = page
        workspace.notification.set(None)
        self._apply_settings(state)
        self.page_opened.emit(state.view_state)
        workspace.sample.set(
            InputSample(page.values, page.target, state.row if _is_row_current(page) else None)
        )

    def _apply_settings(self, state: PageState) -> None:
        view_state = state.view_state
        self._view_controller.restore_views(view_state)
        self._view_controller.update(
            all_channels=view_state.all_channels,
            direction=view_state.direction,
            textbook_names=view_state.textbook_names,
        )
        self._workspace.decimals.set(view_state.decimals)
        self._workspace.dropout_seed.set(state.dropout_seed)
        self._stepper.set_granularity(state.granularity)

    def _apply_pending_page(self) -> None:
        """Apply the page's step, selection and region once its recording has defined the steps."""
        if (
            self._pending_page is None
            or self._workspace.recording.value is None
            or self._workspace.jobs.is_busy("record")
        ):
            return
        state, self._pending_page = self._pending_page.state, None
        self._stepper.go_to(state.find_initial_step(self._stepper.timeline))
        # The inspector would explain a selected element, and so reveal the answer.
        selection = None if state.question else state.view_state.selection
        exists = selection and selection.exists_in(self._workspace.network.graph)
        self._workspace.selection.set(selection if exists else None)
        self._view_controller.update(region=state.view_state.region)

    def _find_setup(self, model: Model) -> ModelWithData:
        """Pair `model` with the open dataset, reusing an existing pair so that pages share it."""
        dataset = self._workspace.dataset.value
        known = (*(page.setup for page in self.pages.value), *self._working_setups.values())
        matches = (setup for setup in known if setup.model is model and setup.dataset is dataset)
        return next(matches, ModelWithData(model, dataset))

    def _get_working_setups(self) -> dict[ModelWithData, ModelWithData]:
        """`_working_setups`, with the open model as the current page's entry."""
        if self.page is None or self.is_detached.value:
            return self._working_setups
        return self._working_setups | {self.page.setup: self._find_setup(self._workspace.document_model)}

    def _get_edited_setups(self) -> set[ModelWithData]:
        if self.page is None or self.is_detached.value or not self._is_model_edited:
            return self._edited_setups
        return self._edited_setups | {self.page.setup}

    def _with_working_setup(self, page: LessonPage) -> LessonPage:
        return page.with_setup(self._working_setups.get(page.setup, page.setup))

    def _capture_with_notes(self, text_source: PageState) -> LessonPage:
        if self.page and not self.is_detached.value:
            self._working_setups.pop(self.page.setup, None)
        # A page made from a checkpoint does not hold the latest weights.
        self._has_earlier_work = self._workspace.is_rewound
        self.is_detached.set(self._workspace.is_rewound)
        captured = self.capture_page()
        authored_fields = {
            name: getattr(text_source, name) for name in ("title", "notes", "images", "has_math", "question")
        }
        return replace(captured, state=replace(captured.state, **authored_fields))

    def _replace_page(self, page: LessonPage) -> None:
        pages, index = self.pages.value, self.page_index.value
        self._set_pages((*pages[:index], page, *pages[index + 1 :]), index)

    def _set_pages(self, pages: Lesson, index: int) -> None:
        with self.pages.changed.paused(), self.page_index.changed.paused():
            self.pages.set(pages)
            self.page_index.set(index)
        self.is_authoring = bool(pages)


def _is_row_current(page: LessonPage) -> bool:
    """Whether the page's row still holds its input values. The dataset may have been replaced."""
    dataset, row = page.setup.dataset, page.state.row
    if dataset is None or row is None:
        return False
    inputs = (dataset.train if row[0] == "train" else dataset.test).inputs
    return 0 <= row[1] < len(inputs) and np.array_equal(inputs[row[1]], page.values)
