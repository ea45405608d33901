"""Figures, slides, animations and worked examples, with no display."""

import os
import threading
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Self, TypedDict, Unpack

from visnet.analysis.transformer_location import (
    TRANSFORMER_VIEW,
    get_default_view,
    locate_element,
    resolve_location,
)
from visnet.analysis.view_state import ViewOptions, ViewState
from visnet.api.explanation import AnyInput, Label, bind_single_sample, parse_label
from visnet.api.models import AnyModel, AnyPath, load
from visnet.api.training import AnyData, read_in_memory_data
from visnet.api.worker_process import WorkerProcess
from visnet.errors import require
from visnet.explanation.steps import Granularity
from visnet.formats.visnet.lesson import (
    MAX_DECIMALS,
    GranularityName,
    Lesson,
    LessonPage,
    ModelWithData,
    PageState,
    StepRef,
)
from visnet.model.network import Network
from visnet.model.textbook_names import parse_element
from visnet.progress import Progress, ignore_progress
from visnet.workspace import loading
from visnet.workspace.export_files import ExportFiles, write_export
from visnet.workspace.loading import LoadedDocument
from visnet.workspace.sample import InputSample
from visnet.workspace.views import get_exportable_view, get_suffix, resolve_view

MAX_SCALE = 16
_worker_process = WorkerProcess()


class RenderOptions(TypedDict, total=False):
    """None is the same as omitting an option. docs/export.md describes them."""

    view: str | None
    label: Label | None
    """Adds the loss, the gradients and the update."""
    node: str | None
    step: int | None
    """Counted from 1, as the slides are."""
    by: GranularityName | None
    page: int | None
    """Of a lesson, counted from 1."""
    decimals: int | None
    all_channels: bool | None
    backward: bool | None
    """Draws the loss and every gradient. It requires `label`."""
    textbook_names: bool | None
    start: AnyModel | None
    """The model at the start of the run, which the kernels view's option `change` subtracts."""
    dark: bool | None
    scale: float | None
    options: ViewOptions | None
    """Values for the view's own controls. docs/views.md lists them."""


def render(
    model: AnyModel,
    path: AnyPath,
    input: AnyInput | None = None,
    *,
    data: AnyData | None = None,
    progress: Progress = ignore_progress,
    **options: Unpack[RenderOptions],
) -> None:
    """Write a figure, slides, an animation or a worked example. The suffix of `path` selects the format."""
    request = _make_request(model, input, data, get_suffix(Path(path)), options)
    write_export(Path(path), partial(_render_request, request), progress)


def render_svg(
    model: AnyModel,
    input: AnyInput | None = None,
    *,
    data: AnyData | None = None,
    **options: Unpack[RenderOptions],
) -> str:
    """A figure as the text of an SVG file."""
    return _render_request(
        _make_request(model, input, data, "svg", options), ignore_progress
    ).content.decode()


@dataclass(frozen=True)
class _RenderRequest:
    """The parameters of one rendering. It holds no Qt object."""

    page: LessonPage
    lesson: Lesson
    has_input: bool
    view_id: str
    suffix: str
    step_number: int | None
    is_dark: bool
    scale: float | None
    view_options: ViewOptions
    start_network: Network | None

    def render(self, progress: Progress) -> ExportFiles:
        """Call it only on the main thread."""
        from visnet.gui.application import get_application  # Loads Qt.
        from visnet.gui.export.output import Export
        from visnet.gui.export.snapshot import ExportSnapshot
        from visnet.gui.theme import DARK, LIGHT

        get_application(needs_display=False)
        snapshot = ExportSnapshot(
            self.page,
            DARK if self.is_dark else LIGHT,
            self.has_input,
            self.start_network,
            requested_options=self.view_options,
        )
        if (number := self.step_number) is not None:
            steps = snapshot.list_steps()
            require(1 <= number <= len(steps), f"There is no step {number}: they go from 1 to {len(steps)}.")
            state = replace(self.page.state, step_ref=StepRef.from_step(steps[number - 1]))
            snapshot = replace(snapshot, page=replace(self.page, state=state))
        return Export(snapshot, get_exportable_view(self.view_id), self.lesson, self.scale).encode_files(
            self.suffix, progress
        )

    def make_picklable(self) -> Self:
        """Drop each dataset's closure for rereading, which only matching needs."""

        @cache
        def convert_setup(setup: ModelWithData) -> ModelWithData:
            return replace(setup, dataset=setup.dataset and replace(setup.dataset, reload_for_model=None))

        page, *lesson = (replace(page, setup=convert_setup(page.setup)) for page in (self.page, *self.lesson))
        return replace(self, page=page, lesson=tuple(lesson))


def _render_request(request: _RenderRequest, progress: Progress) -> ExportFiles:
    """A Qt application that another thread has created crashes the process at exit."""
    if threading.current_thread() is threading.main_thread():
        return request.render(progress)
    return _worker_process.call(request.make_picklable().render, progress)


def _make_request(
    model: AnyModel, input: AnyInput | None, data: AnyData | None, suffix: str, options: RenderOptions
) -> _RenderRequest:
    view, scale = resolve_view(suffix, options.get("view")), options.get("scale")
    require(scale is None or 0.1 <= scale <= MAX_SCALE, f"The scale must be from 0.1 to {MAX_SCALE}.")
    view_options, keys = dict(options.get("options") or {}), [control.key for control in view.controls]
    for key in view_options:
        require(
            key in keys, f"The {view.id} view has no option '{key}'. It has: {', '.join(keys) or 'none'}."
        )
    loaded = _load_document(model, input, data)
    page = _select_page(loaded, options.get("page"))
    page = _apply_options(_with_sample(page, input, options.get("label")), options)
    has_input = any(
        each is not None for each in (input, loaded.model.example, loaded.dataset, *loaded.lesson)
    )
    is_dark = bool(options.get("dark"))
    start_network = None if (start := options.get("start")) is None else load(start).network
    return _RenderRequest(
        page,
        loaded.lesson,
        has_input,
        view.id,
        suffix,
        options.get("step"),
        is_dark,
        scale,
        view_options,
        start_network,
    )


def _load_document(model: AnyModel, input: AnyInput | None, data: AnyData | None) -> LoadedDocument:
    if isinstance(model, LoadedDocument):
        return model
    example = None if isinstance(input, str | os.PathLike) else input
    source = model if isinstance(model, str | os.PathLike) else load(model, example)
    return loading.load_document(source, read_in_memory_data(data, source), infer=True)


def _select_page(loaded: LoadedDocument, number: int | None) -> LessonPage:
    count = len(loaded.lesson)
    if number is None and not count:
        return LessonPage(
            ModelWithData(loaded.model, loaded.dataset),
            InputSample.create_default(loaded.model, loaded.dataset).values,
            state=PageState(view_state=ViewState(get_default_view(loaded.model.network.graph))),
        )
    require(count > 0, "Only a lesson has pages, and this is a plain model.")
    require(number is None or 1 <= number <= count, f"There is no page {number}: they go from 1 to {count}.")
    return loaded.lesson[(number or 1) - 1]


def _with_sample(page: LessonPage, input: AnyInput | None, label: Label | None) -> LessonPage:
    if input is not None:
        model, values = bind_single_sample(page.setup.model, input)
        page = replace(page, setup=replace(page.setup, model=model), values=values, target=None)
    return page if label is None else replace(page, target=parse_label(page.bound_model, label))


def _apply_options(page: LessonPage, options: RenderOptions) -> LessonPage:
    state, node, decimals, by = (
        page.state,
        options.get("node"),
        options.get("decimals"),
        options.get("by"),
    )
    require(0 <= (decimals or 0) <= MAX_DECIMALS, f"The decimals must be from 0 to {MAX_DECIMALS}.")
    require(by is None or by.upper() in Granularity.__members__, "by must be term, node, channel or layer.")
    require(
        page.target is not None or not options.get("backward"),
        "The backward pass needs a target. Add a label.",
    )
    view_state = replace(
        state.view_state,
        selection=parse_element(node, page.setup.model.network.graph) if node else state.view_state.selection,
        decimals=state.view_state.decimals if decimals is None else decimals,
        all_channels=options.get("all_channels") or state.view_state.all_channels,
        direction="backward" if options.get("backward") else state.view_state.direction,
        textbook_names=options.get("textbook_names") or state.view_state.textbook_names,
    )
    graph = page.bound_model.network.graph
    if node and view_state.selection and get_default_view(graph) == TRANSFORMER_VIEW:
        stored = view_state.options.get(TRANSFORMER_VIEW, {})
        location = locate_element(graph, resolve_location(graph, stored), view_state.selection)
        view_options = {**view_state.options, TRANSFORMER_VIEW: {**stored, **location.to_options()}}
        view_state = replace(view_state, options=view_options)
    return replace(
        page, state=replace(state, granularity_name=by or state.granularity_name, view_state=view_state)
    )
