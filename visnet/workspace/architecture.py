"""Editing the open model's architecture. Each valid draft is applied immediately, as an undoable edit."""

from dataclasses import replace

from visnet.errors import VisnetError
from visnet.model.editable import EditableArchitecture
from visnet.model.model import Model
from visnet.workspace.changes import ChangeReason, ModelChanged
from visnet.workspace.observable import Observable
from visnet.workspace.workspace import Workspace

JOB = "architecture"


class ArchitectureController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # Drafts copy weights from the base model, not from the previous draft, so that a layer keeps its
        # weights through the intermediate sizes that occur while a number is typed.
        self._base = workspace.document_model
        self.draft = workspace.create_observable(EditableArchitecture.from_graph(self._base.network.graph))
        self.error: Observable[VisnetError | None] = workspace.create_observable(None)
        """The validation error of the draft, or the parse error of its text."""
        workspace.model_changed.connect(self._on_model_changed)

    def set_text(self, text: str) -> None:
        try:
            self.set_draft(self._parse_draft(text))
        except VisnetError as error:
            self._workspace.jobs.cancel(JOB)
            self.error.set(error)

    def set_draft(self, draft: EditableArchitecture) -> None:
        self._workspace.jobs.cancel(JOB)
        self.draft.set(draft)
        try:
            graph = draft.to_graph()
        except VisnetError as error:
            self.error.set(error)
            return
        self.error.set(None)
        if graph != self._workspace.network.graph:
            base = self._base
            self._workspace.jobs.submit(JOB, lambda _: draft.apply_to(base), self._apply_model)

    def _parse_draft(self, text: str) -> EditableArchitecture:
        """Parse `text` against the draft or the base model, whichever preserves more layers' weights."""
        draft = self.draft.value.with_text(text)
        from_base = EditableArchitecture.from_graph(self._base.network.graph).with_text(text)
        return max(draft, from_base, key=lambda each: sum(row.origin is not None for row in each.rows))

    def _apply_model(self, model: Model) -> None:
        shape = model.network.graph.input_shape
        if model.encoding.context_length and shape != self._base.network.graph.input_shape:
            model = replace(model, encoding=replace(model.encoding, context_length=shape[0]))
        self._workspace.edit("Architecture Change", model, reason=ChangeReason.ARCHITECTURE)

    def _on_model_changed(self, change: ModelChanged) -> None:
        if change.reason is ChangeReason.ARCHITECTURE:
            return
        self._base, graph = self._workspace.document_model, self._workspace.network.graph
        is_draft_pending = self.error.value or self._workspace.jobs.is_busy(JOB)
        if is_draft_pending and graph == change.previous_model.network.graph:
            return  # A training update must not discard a draft that is still being edited.
        self._workspace.jobs.cancel(JOB)
        self.draft.set(EditableArchitecture.from_graph(graph))
        self.error.set(None)
